"""Evaluates a classifier on a data set, optionally under corruptions and attacks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsr_jax.config import AugmentConfig, DataConfig
from tsr_jax.data import Dataset, Split
from tsr_jax.drawing.corruptions import CORRUPTIONS, corrupt
from tsr_jax.evaluate.adversarial import Attack, AttackResult, evaluate_attack
from tsr_jax.evaluate.predictions import predict_split
from tsr_jax.evaluate.splitting import load_evaluation_dataset
from tsr_jax.inference.classifier import Classifier
from tsr_jax.metrics import classification
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.selection import Signs

CORRUPTION_SAMPLE_SIZE = 4000  # images per corruption and strength

# The augmentation settings that resemble each corruption. None resembles JPEG.
_RELATED_AUGMENTATIONS = {
    "blur": ("blur", "drawn_share"),
    "noise": ("noise", "noisy_copies", "drawn_share"),
    "darkness": ("light", "shadow", "drawn_share"),
    "glare": ("glare", "drawn_share"),
    "fog": ("drawn_share",),
    "occlusion": ("occlusion",),
    "rotation": ("rotate", "drawn_share"),
    "loose_framing": ("rescale",),
}


@dataclass(frozen=True)
class ClassRow:
    class_id: int
    name: str
    count: int
    precision: float | None  # None where there is nothing to count
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class RobustnessRow:
    corruption: str  # "none" for the clean baseline
    level: int  # from 1, the mildest
    strength: float
    unit: str
    accuracy: float
    count: int
    in_training: bool  # whether the recipe's augmentation does something similar


@dataclass(frozen=True)
class Evaluation:
    """The results, as values that `dataclasses.asdict` makes JSON-serializable."""

    splits: dict[str, dict[str, Any]]  # the keys of `summarize_predictions`, and `unknown_share`
    held_out: str  # the split of `classes` and `robustness`
    classes: list[ClassRow]
    robustness: list[RobustnessRow]
    notices: tuple[str, ...]
    leak: str  # as in `Dataset`
    attack: AttackResult | None = None  # on the held-out split


def evaluate(
    model: TrainedModel,
    data: DataConfig,
    corruptions: bool = False,
    signs: Signs = None,
    attack: Attack | None = None,
) -> Evaluation:
    """Evaluate `model` on every split of `data`, among the classes that `signs` selects.

    Accuracy is top-1, even where the prediction is "unknown". With `corruptions`, the held-out
    split is also scored under each corruption, and with `attack` under that attack.
    """
    classifier = Classifier(model, signs=signs)
    dataset = load_evaluation_dataset(classifier, data)
    name, split = get_held_out_split(dataset)
    predictions = {
        each: predict_split(classifier, samples) for each, samples in dataset.splits.items()
    }
    scores = classification.compute_class_scores(
        split.labels, predictions[name].predicted, len(dataset.classes)
    )
    return Evaluation(
        splits={each: result.summarize() for each, result in predictions.items()},
        held_out=name,
        classes=build_class_rows(scores, dataset.class_names),
        robustness=evaluate_robustness(classifier, split) if corruptions else [],
        notices=dataset.notices,
        leak=dataset.leak,
        attack=evaluate_attack(classifier, split, attack) if attack else None,
    )


def get_held_out_split(dataset: Dataset) -> tuple[str, Split]:
    """Return the name and images of the test split, or else of validation, or else of train."""
    return list(dataset.splits.items())[-1]


def build_class_rows(scores: classification.ClassScores, names: tuple[str, ...]) -> list[ClassRow]:
    columns = (values.tolist() for values in scores)
    return [
        ClassRow(label, name, count, *(None if math.isnan(x) else x for x in fractions))
        for label, (name, count, *fractions) in enumerate(zip(names, *columns, strict=True))
    ]


def evaluate_robustness(
    classifier: Classifier, split: Split, sample_size: int = CORRUPTION_SAMPLE_SIZE
) -> list[RobustnessRow]:
    """Return the accuracy under each corruption and strength, on a seeded sample of `split`."""
    sample = split.take(np.sort(np.random.default_rng(0).permutation(len(split))[:sample_size]))

    def evaluate_corruption(name: str, level: int, strength: float, unit: str) -> RobustnessRow:
        images = corrupt(sample.images, name, strength) if level else sample.images
        accuracy = float(predict_split(classifier, Split(images, sample.labels)).hits.mean())
        is_augmented = _is_augmented(name, classifier.model.config.augment)
        return RobustnessRow(name, level, strength, unit, accuracy, len(sample), is_augmented)

    return [evaluate_corruption("none", 0, 0, "")] + [
        evaluate_corruption(name, level, strength, corruption.unit)
        for name, corruption in CORRUPTIONS.items()
        for level, strength in enumerate(corruption.strengths, 1)
    ]


def _is_augmented(corruption: str, augment: AugmentConfig) -> bool:
    return any(getattr(augment, setting) for setting in _RELATED_AUGMENTATIONS.get(corruption, ()))
