"""Per-class detection metrics, and lists of false negatives and false positives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.metrics.average_precision import (
    COCO_IOU_THRESHOLDS,
    FALSE_POSITIVE,
    IOU_THRESHOLD,
    FrameBoxes,
    compute_average_precision,
    match_detections,
)


class GroundTruth(NamedTuple):
    """One image's labels."""

    signs: Detections
    ignored: Detections  # regions where that class is not scored; for NO_CLASS, any class


@dataclass(frozen=True)
class ClassScore:
    """One class's metrics. A value is None where it is undefined."""

    class_id: int
    name: str
    count: int  # labelled boxes
    ap50: float | None
    ap50_95: float | None
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class BoxScores:
    """The means are over the classes that have boxes. Precision and recall are at `threshold`."""

    frames: int
    signs: int
    threshold: float
    map50: float
    map50_95: float
    precision: float
    recall: float
    classes: list[ClassScore]


class DetectionError(NamedTuple):
    image_index: int
    box: np.ndarray
    label: int  # the ground-truth class at this box, or NO_CLASS
    prediction: int  # the predicted class, or NO_CLASS
    confidence: float  # of the prediction


def score_boxes(
    truths: Sequence[GroundTruth],
    detections: Sequence[Detections],
    names: Sequence[str],
    threshold: float,
) -> BoxScores:
    """Compute the metrics. `detections` should include low scores, which AP needs."""
    frames: dict[int, list[FrameBoxes]] = defaultdict(list)
    for truth, signs in zip(truths, detections, strict=True):
        for label in {*truth.signs.class_ids.tolist(), *signs.class_ids.tolist()} - {NO_CLASS}:
            frames[label].append(select_classes(truth, signs, [label]))
    classes, totals = [], np.zeros(3, int)
    for label, class_frames in sorted(frames.items()):
        matches = np.concatenate(
            [match_detections(frame)[frame.scores >= threshold] for frame in class_frames]
        )
        hits, count = (
            int((matches >= 0).sum()),
            sum(len(frame.ground_truth) for frame in class_frames),
        )
        listed = hits + int((matches == FALSE_POSITIVE).sum())
        totals += hits, listed, count
        if count or listed:
            each = [
                compute_average_precision(class_frames, iou_threshold) or 0.0
                for iou_threshold in COCO_IOU_THRESHOLDS
            ]
            averages = (each[0], sum(each) / len(each)) if count else (None, None)
            fractions = (hits / whole if whole else None for whole in (listed, count))
            classes.append(ClassScore(label, names[label], count, *averages, *fractions))
    hits, listed, count = totals.tolist()
    present = max(sum(row.count > 0 for row in classes), 1)
    return BoxScores(
        frames=len(truths),
        signs=count,
        threshold=threshold,
        map50=sum(row.ap50 or 0 for row in classes) / present,
        map50_95=sum(row.ap50_95 or 0 for row in classes) / present,
        precision=hits / max(listed, 1),
        recall=hits / max(count, 1),
        classes=classes,
    )


def find_best_threshold(
    truths: Sequence[GroundTruth], detections: Sequence[Detections], limits: tuple[float, float]
) -> float:
    """Return the threshold within `limits` that maximizes F1; the median one on a tie."""
    frames = [
        select_classes(truth, signs, [label])
        for truth, signs in zip(truths, detections, strict=True)
        for label in set(signs.class_ids.tolist()) - {NO_CLASS}
    ]
    matches = np.concatenate([np.zeros(0), *map(match_detections, frames)])
    thresholds = np.arange(limits[0], limits[1] + 0.01, 0.05).round(2)
    kept = np.concatenate([np.zeros(0), *(f.scores for f in frames)]) >= thresholds[:, None]
    hits, false_positives = (
        (kept & (matches >= 0)).sum(1),
        (kept & (matches == FALSE_POSITIVE)).sum(1),
    )
    f1 = hits / (hits + false_positives + max(sum(len(truth.signs) for truth in truths), 1))
    best = thresholds[f1 == f1.max()]
    return float(best[len(best) // 2])


def select_classes(truth: GroundTruth, detections: Detections, labels: Sequence[int]) -> FrameBoxes:
    """Return the boxes of `labels`, treated as one class."""
    signs, detections = (
        each[np.isin(each.class_ids, labels)] for each in (truth.signs, detections)
    )
    ignored = truth.ignored[np.isin(truth.ignored.class_ids, [*labels, NO_CLASS])]
    return FrameBoxes(signs.boxes, detections.boxes, detections.confidences, ignored.boxes)


def find_errors(
    truths: Sequence[GroundTruth], detections: Sequence[Detections], threshold: float
) -> tuple[list[DetectionError], list[DetectionError]]:
    """Return the false negatives, largest first, and the false positives, by descending score."""
    false_negatives, false_positives = [], []
    for image_index, (truth, signs) in enumerate(zip(truths, detections, strict=True)):
        listed = signs[signs.confidences >= threshold]
        for label in sorted({*truth.signs.class_ids, *listed.class_ids} - {NO_CLASS}):
            frame = select_classes(truth, listed, [label])
            matches = match_detections(frame)
            for box in np.delete(frame.ground_truth, matches[matches >= 0], axis=0):
                false_negatives.append(
                    DetectionError(
                        image_index, box, int(label), *_find_best_overlapping(box, signs)
                    )
                )
            for row in np.flatnonzero(matches == FALSE_POSITIVE):
                box, confidence = frame.detections[row], float(frame.scores[row])
                overlapping = _find_best_overlapping(box, truth.signs)[0]
                false_positives.append(
                    DetectionError(image_index, box, overlapping, int(label), confidence)
                )
    false_negatives.sort(key=lambda miss: -boxes.compute_areas(miss.box))
    false_positives.sort(key=lambda false_positive: -false_positive.confidence)
    return false_negatives, false_positives


def _find_best_overlapping(box: np.ndarray, signs: Detections) -> tuple[int, float]:
    """Return the class and score of the best box of `signs` that overlaps `box`."""
    overlapping = signs[boxes.compute_iou(box[None], signs.boxes)[0] >= IOU_THRESHOLD]
    if not len(overlapping):
        return NO_CLASS, 0.0
    best = overlapping.confidences.argmax()
    return int(overlapping.class_ids[best]), float(overlapping.confidences[best])
