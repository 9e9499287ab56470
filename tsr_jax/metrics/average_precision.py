"""Detection matching and average precision, by COCO's rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.core import boxes

IOU_THRESHOLD = 0.5
COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MAX_DETECTIONS = 100  # per class and image
# The results of `match_detections` for an unmatched detection.
FALSE_POSITIVE, IGNORED = -1, -2


class FrameBoxes(NamedTuple):
    """One image's boxes of one class."""

    ground_truth: np.ndarray  # [n, 4]
    detections: np.ndarray  # [m, 4]
    scores: np.ndarray  # [m]
    ignored: np.ndarray = np.zeros((0, 4))  # regions whose detections are not scored


def match_detections(frame: FrameBoxes, iou_threshold: float = IOU_THRESHOLD) -> np.ndarray:
    """Greedily match by score. Return each detection's ground-truth index, or a code above."""
    ious = boxes.compute_iou(frame.detections, frame.ground_truth)
    covered = boxes.compute_intersections(frame.detections, frame.ignored).max(1, initial=0)
    is_ignored = covered / np.maximum(boxes.compute_areas(frame.detections), 1e-9) >= iou_threshold
    matches = np.where(is_ignored, IGNORED, FALSE_POSITIVE)
    order = np.argsort(-frame.scores, kind="stable")
    matches[order[MAX_DETECTIONS:]] = IGNORED
    for index in order[:MAX_DETECTIONS]:
        if ious[index].max(initial=0) >= iou_threshold:
            matches[index] = ious[index].argmax()
            ious[:, matches[index]] = 0
    return matches


def compute_average_precision(
    frames: Sequence[FrameBoxes], iou_threshold: float = IOU_THRESHOLD
) -> float | None:
    """Return the 101-point interpolated AP, or None without ground truth."""
    if not (total := sum(len(frame.ground_truth) for frame in frames)):
        return None
    if not (frames := [frame for frame in frames if len(frame.detections)]):
        return 0.0
    order = np.argsort(-np.concatenate([frame.scores for frame in frames]), kind="stable")
    matches = np.concatenate([match_detections(frame, iou_threshold) for frame in frames])[order]
    hits = np.cumsum(matches[matches != IGNORED] >= 0)
    precisions = np.append(hits / np.arange(1, len(hits) + 1), 0)
    best_from = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(best_from[np.searchsorted(hits / total, np.linspace(0, 1, 101))].mean())
