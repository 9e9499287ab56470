"""Classification metrics, in NumPy."""

from typing import NamedTuple

import numpy as np

_Z95 = 1.959964
CALIBRATION_BINS = 15


def compute_accuracy_interval(
    hits: np.ndarray, tracks: np.ndarray | None = None
) -> tuple[float, float]:
    """A 95% interval for the mean of bool `hits`, where the images of a track fail together.

    It is Agresti and Coull's interval with tracks as the trials: about two wholly right and two
    wholly wrong tracks are added, and the variance is taken between tracks. Without `tracks`,
    each image is a track.
    """
    groups = np.arange(len(hits)) if tracks is None else np.unique(tracks, return_inverse=True)[1]
    sizes, correct = np.bincount(groups), np.bincount(groups, weights=hits)
    added, mean_size = _Z95**2 / 2, sizes.mean()
    total = sizes.sum() + 2 * added * mean_size
    centre = (correct.sum() + added * mean_size) / total
    squares = np.sum((correct - centre * sizes) ** 2)
    squares += added * mean_size**2 * (centre**2 + (1 - centre) ** 2)
    half_width = _Z95 * np.sqrt(squares) / total
    return float(max(0.0, centre - half_width)), float(min(1.0, centre + half_width))


class ClassScores(NamedTuple):
    """Per-class metrics. A value is NaN where it is undefined."""

    counts: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


def compute_class_scores(labels: np.ndarray, predicted: np.ndarray, classes: int) -> ClassScores:
    counted = labels[labels == predicted], labels, predicted
    correct, label_count, predicted_count = (
        np.bincount(each, minlength=classes) for each in counted
    )
    with np.errstate(invalid="ignore"):
        return ClassScores(
            label_count,
            correct / predicted_count,
            correct / label_count,
            2 * correct / (label_count + predicted_count),
        )


def count_confusions(labels: np.ndarray, predicted: np.ndarray) -> list[tuple[int, int, int]]:
    """Return (label, prediction, count) for each confusion, most frequent first."""
    wrong = np.column_stack([labels, predicted])[labels != predicted]
    pairs, counts = np.unique(wrong, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return list(zip(*pairs[order].T.tolist(), counts[order].tolist(), strict=True))


class Reliability(NamedTuple):
    """Statistics of each non-empty confidence bin."""

    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def compute_reliability(confidence: np.ndarray, hits: np.ndarray) -> Reliability:
    """Return the mean confidence and accuracy in equal-width bins."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return Reliability(
        counts, np.bincount(bins, confidence) / counts, np.bincount(bins, hits) / counts
    )


def compute_calibration_error(confidence: np.ndarray, hits: np.ndarray) -> float:
    """Return the expected calibration error."""
    bins = compute_reliability(confidence, hits)
    return float(np.average(np.abs(bins.confidence - bins.accuracy), weights=bins.counts))


def compute_accuracy_coverage(
    confidence: np.ndarray, hits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage and accuracy at every confidence threshold, from high to low."""
    # No threshold separates images of equal confidence, so they enter together.
    _, level, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    predicted_count = np.cumsum(counts)
    return predicted_count / len(hits), np.cumsum(np.bincount(level, hits)) / predicted_count


def summarize_predictions(
    confidence: np.ndarray, hits: np.ndarray, tracks: np.ndarray | None = None
) -> dict:
    """Return `accuracy`, `count`, the 95% `interval` and `calibration_error`."""
    return {
        "accuracy": float(hits.mean()),
        "count": len(hits),
        "interval": list(compute_accuracy_interval(hits, tracks)),
        "calibration_error": compute_calibration_error(confidence, hits),
    }
