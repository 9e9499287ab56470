"""A model with its data, and its run if it has one: all that figures and tables are made from."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax import evaluate, recipes
from tsr_jax.config import DataConfig
from tsr_jax.data import Dataset, Split
from tsr_jax.errors import UserError
from tsr_jax.evaluate.predictions import SplitPredictions, compute_padded_logits, predict_split
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.predictions import CachedScores, Failure
from tsr_jax.metrics import classification
from tsr_jax.models.trained import TrainedModel
from tsr_jax.report import activations
from tsr_jax.report.augmenter import Augmenter
from tsr_jax.report.samples import Sample, read_samples
from tsr_jax.signs.selection import Signs
from tsr_jax.storage import model_files, runs, trained_on

DEFAULT_SAMPLE_COUNT = 6  # held-out images to show when the user gives none
STRIP_LENGTH = 8  # images in a strip


@dataclass(frozen=True)
class Study:
    """Expensive results are computed on first use and cached."""

    title: str
    run: runs.Run | None  # None for a model file
    classifier: Classifier
    dataset: Dataset
    user_samples: list[Sample]
    failures: list[Failure]
    scored: CachedScores | None = None

    @property
    def model(self) -> TrainedModel:
        return self.classifier.model

    @property
    def names(self) -> tuple[str, ...]:
        return self.classifier.class_names

    @property
    def is_own_data(self) -> bool:
        return self.run is not None and trained_on.is_own_data(self.run, self.dataset)

    @property
    def held_out(self) -> str:
        return evaluate.get_held_out_split(self.dataset)[0]

    @property
    def example_split(self) -> Split:
        """Where examples come from: the training split, or else the first that there is."""
        return next(iter(self.dataset.splits.values()))

    @property
    def example_class_sizes(self) -> np.ndarray:
        return next(iter(self.class_sizes.values()))

    @cached_property
    def predictions(self) -> SplitPredictions:
        logits = self.scored.held_out if self.scored else None
        return predict_split(self.classifier, self.dataset.splits[self.held_out], logits)

    def compute_logits(self, images: np.ndarray) -> np.ndarray:
        return (
            self.scored.logits(images)
            if self.scored
            else compute_padded_logits(self.classifier, images)
        )

    @cached_property
    def scores(self) -> classification.ClassScores:
        predictions = self.predictions
        return classification.compute_class_scores(
            predictions.split.labels, predictions.predicted, len(self.names)
        )

    @cached_property
    def confusions(self) -> list[tuple[int, int, int]]:
        return classification.count_confusions(
            self.predictions.split.labels, self.predictions.predicted
        )

    @cached_property
    def present_classes(self) -> np.ndarray:
        """The classes that have images."""
        return np.flatnonzero(sum(self.class_sizes.values()))

    @cached_property
    def class_sizes(self) -> dict[str, np.ndarray]:
        return {
            name: np.bincount(split.labels, minlength=len(self.names))
            for name, split in self.dataset.splits.items()
        }

    @cached_property
    def brightness(self) -> np.ndarray:
        """The mean of subsampled pixels, for each image of `example_split`."""
        step = self.classifier.input_size // 8
        return self.example_split.images[:, step // 2 :: step, step // 2 :: step].mean((1, 2, 3))

    @cached_property
    def extract_activations(self) -> activations.ActivationExtractor:
        return activations.ActivationExtractor(self.model)

    @cached_property
    def augment(self) -> Augmenter:
        return Augmenter(self.model.config, 3 * STRIP_LENGTH)

    def prepare(self) -> None:
        """Starts compiling, in the background, what the figures will need."""
        _ = self.extract_activations, self.augment

    def get_network_input(self, image: np.ndarray) -> np.ndarray:
        return activations.convert_for_display(
            self.extract_activations(image).transformed, self.model.config
        )

    def select_examples(self, label: int, count: int) -> np.ndarray:
        """Return up to `count` sharp images of class `label`, from different tracks."""
        train = self.example_split
        indices = np.flatnonzero(train.labels == label)
        indices = indices[:: 1 + len(indices) // 60]
        return train.images[
            select_first_per_track(train, indices[_argsort_by_sharpness(train.images[indices])])[
                :count
            ]
        ]

    @cached_property
    def samples(self) -> list[Sample]:
        """The user's images, or else some held-out ones of different classes."""
        if self.user_samples:
            return self.user_samples
        name, split = evaluate.get_held_out_split(self.dataset)
        labels = split.labels.tolist()
        indices = np.resize(
            np.random.default_rng(0).permutation(len(split)), 8 * DEFAULT_SAMPLE_COUNT
        )
        indices = indices[_argsort_by_sharpness(split.images[indices])]
        indices = select_first_per_group(indices, split.labels[indices])[:DEFAULT_SAMPLE_COUNT]
        predictions = self.classifier.predict_from_logits(
            self.compute_logits(split.images[indices])
        )
        return [
            Sample(f"{name} image {index}", split.images[index], prediction, labels[index])
            for index, prediction in zip(indices, predictions, strict=True)
        ]

    @cached_property
    def first_image(self) -> np.ndarray:
        """The image that the feature maps and the saliency map are of."""
        return self.samples[0].load_pixels(self.classifier.input_size)


def open_study(
    workdir: str | Path | None,
    pictures: Iterable[str | Path] = (),
    labels: str | Path | None = None,
    data_dir: str | Path = "",
    network: Any = None,
    *,
    signs: Signs = None,
    class_names: str = "",
) -> Study:
    """Load a run, a model file, or with `workdir=None` the bundled model, with its data.

    `pictures` are files or directories, `labels` their CSV, and `data_dir` where the data is now.
    """
    run = None if model_files.is_model_file(workdir) else runs.read_run(workdir or "")
    if run and not run.metrics:
        raise UserError(f"The run in {workdir} is not finished. Repeat its train command first.")
    data = dataclasses.replace(_resolve_data_config(run, str(data_dir)), class_names=class_names)
    classifier = Classifier(model_files.read_model(workdir, network=network), signs=signs)
    inputs = [pictures] if isinstance(pictures, str | Path) else pictures
    samples, failures = read_samples(classifier, inputs, labels)
    dataset = evaluate.load_evaluation_dataset(classifier, data)
    title = run.config.run.recipe if run else Path(workdir or "bundled").stem
    return Study(title, run, classifier, dataset, samples, failures)


def select_first_per_group(indices: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return indices[np.sort(np.unique(groups, return_index=True)[1])]


def select_first_per_track(split: Split, indices: np.ndarray) -> np.ndarray:
    """Keep the first of `indices` in each track, whose other frames are near duplicates."""
    return (
        indices if split.tracks is None else select_first_per_group(indices, split.tracks[indices])
    )


def _argsort_by_sharpness(images: np.ndarray) -> np.ndarray:
    """Sort by descending gradient magnitude in the center, penalizing saturated pixels."""
    margin = images.shape[1] // 4
    center = images[:, margin:-margin, margin:-margin, 1].astype(np.int16)
    detail = np.abs(np.diff(center, axis=2)).mean(axis=(1, 2))
    saturated = (center > 250).mean(axis=(1, 2))
    return np.argsort(-detail * (1 - saturated) ** 8, kind="stable")


def _resolve_data_config(run: runs.Run | None, data_dir: str) -> DataConfig:
    data = dataclasses.replace(run.config.data, drawn_if_offline=False) if run else DataConfig()
    if data_dir := data_dir or ("" if run else recipes.resolve_data_dir(data)):
        return dataclasses.replace(data, data_dir=data_dir)
    if run is None:
        raise UserError("A model file has no data of its own. Give --data_dir=DIR to score it on.")
    if run.metrics["dataset"] == "drawn":  # perhaps in place of a download that failed
        return dataclasses.replace(data, dataset="drawn")
    if data.data_dir and not Path(data.data_dir).exists():
        raise UserError(f"The run's data is no longer in {data.data_dir}. Give --data_dir=DIR.")
    return data
