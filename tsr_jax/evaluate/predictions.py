"""A classifier's predictions for a split, in memory independent of the class count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tsr_jax.core.detections import NO_CLASS
from tsr_jax.data import Split
from tsr_jax.inference.classifier import Classifier
from tsr_jax.metrics import classification

_BATCH_SIZE = 256


@dataclass(frozen=True)
class SplitPredictions:
    split: Split
    predicted: np.ndarray  # top-1, even where the prediction is "unknown"
    confidence: np.ndarray
    known: np.ndarray

    @property
    def hits(self) -> np.ndarray:
        return self.predicted == self.split.labels

    def summarize(self) -> dict[str, Any]:
        scores = classification.summarize_predictions(self.confidence, self.hits, self.split.tracks)
        return scores | {"unknown_share": float(np.mean(~self.known))}


def predict_split(
    classifier: Classifier, split: Split, logits: np.ndarray | None = None
) -> SplitPredictions:
    """Classify `split`, reusing its `logits` [N, outputs] if they are given."""
    parts = []
    for start in range(0, len(split), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        batch_logits = (
            compute_padded_logits(classifier, split.images[batch])
            if logits is None
            else logits[batch]
        )
        decision = classifier.decide(batch_logits)
        confidence = decision.probabilities.max(axis=1)
        parts.append((decision.nearest, confidence, decision.class_ids != NO_CLASS))
    return SplitPredictions(split, *map(np.concatenate, zip(*parts, strict=True)))


def compute_padded_logits(classifier: Classifier, images: np.ndarray) -> np.ndarray:
    """Pad `images` to whole batches, which is faster than compiling for a smaller one."""
    padding = np.zeros((-len(images) % _BATCH_SIZE, *images.shape[1:]), np.uint8)
    return classifier.compute_logits(np.concatenate([images, padding]))[: len(images)]
