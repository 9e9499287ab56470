"""GTSDB's metrics: the class-agnostic average precision of each group of signs."""

from collections.abc import Sequence

import numpy as np

from tsr_jax.core.detections import Detections
from tsr_jax.metrics.average_precision import compute_average_precision
from tsr_jax.metrics.detection import GroundTruth, select_classes
from tsr_jax.signs.gtsrb import GTSDB_GROUPS

OFFICIAL_IOU_THRESHOLD = float(np.nextafter(0.6, 1))  # the benchmark's kit asks for more than 0.6
_LAST_PIXEL = (0, 0, 1, 1)  # gt.txt's right and bottom edges are inclusive


def compute_group_scores(
    truths: Sequence[GroundTruth], detections: Sequence[Detections]
) -> dict[str, object]:
    """Return AP at IoU 0.5 and by the official rule, for each group that has ground truth."""
    standard, official = {}, {}
    for group, labels in GTSDB_GROUPS.items():
        frames = [
            select_classes(*pair, list(labels)) for pair in zip(truths, detections, strict=True)
        ]
        if (precision := compute_average_precision(frames)) is not None:
            standard[group] = precision
            inclusive = [
                frame._replace(ground_truth=frame.ground_truth + _LAST_PIXEL) for frame in frames
            ]
            official[group] = compute_average_precision(inclusive, OFFICIAL_IOU_THRESHOLD) or 0.0
    return {
        "mean_average_precision": sum(standard.values()) / max(len(standard), 1),
        "average_precision": standard,
        "official_mean_average_precision": sum(official.values()) / max(len(standard), 1),
        "official_average_precision": official,
    }
