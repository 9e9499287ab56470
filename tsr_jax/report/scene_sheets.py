"""Sheets of a detector's false negatives and false positives, each with its context."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.evaluate.scenes import SceneEvaluation
from tsr_jax.io.images import open_image
from tsr_jax.io.output_markers import mark_file
from tsr_jax.metrics.detection import DetectionError, find_errors
from tsr_jax.report.gallery import Cell, Gallery, Strip

MAX_CELLS = 60  # under each title
CELL_SIZE = 128
_CONTEXT_SCALE = 2.2  # of a box's longer side
_FALSE_NEGATIVE_COLOR, _FALSE_POSITIVE_COLOR = "#00e5ff", "#ff1744"


def build_error_sheets(result: SceneEvaluation) -> dict[str, Gallery | None]:
    """`misses` and `false_alarms` at the detector's threshold; None where there are none."""
    false_negatives, false_positives = find_errors(
        result.truths, result.detections, result.scores.threshold
    )
    groups = {
        "Not detected": [e for e in false_negatives if e.prediction == NO_CLASS],
        "Below the threshold": [e for e in false_negatives if e.prediction == e.label],
        "Misclassified": [e for e in false_negatives if e.prediction not in (NO_CLASS, e.label)],
    }
    false_positive_groups = {
        "No labelled sign is there": [e for e in false_positives if e.label == NO_CLASS],
        "On a labelled sign": [e for e in false_positives if e.label != NO_CLASS],
    }
    return {
        "misses": _build_sheet(result, groups, _FALSE_NEGATIVE_COLOR),
        "false_alarms": _build_sheet(result, false_positive_groups, _FALSE_POSITIVE_COLOR),
    }


def save_sheets(sheets: dict[str, Gallery | None], directory: Path) -> list[Path]:
    """An empty sheet is saved too, so that none from an earlier scoring stays."""
    paths = []
    for name, sheet in sheets.items():
        mark_file(path := directory / f"{name}.png")
        (sheet or Gallery([Strip("None", [Cell(Image.new("RGB", (1, 1), "white"))])])).savefig(path)
        paths.append(path)
    return paths


def _build_sheet(
    result: SceneEvaluation, groups: Mapping[str, Sequence[DetectionError]], color: str
) -> Gallery | None:
    strips = []
    for title, errors in groups.items():
        if cells := [_build_cell(result, error, color) for error in errors[:MAX_CELLS]]:
            prefix = f"the first {len(cells)} of " if len(cells) < len(errors) else ""
            strips.append(Strip(f"{title} ({prefix}{len(errors):,})", cells))
    return Gallery(strips, CELL_SIZE) if strips else None


def _build_cell(result: SceneEvaluation, error: DetectionError, color: str) -> Cell:
    path, names = result.scenes[error.image_index].path, result.data.classes.names
    side = max(boxes.compute_sizes(error.box).max() * _CONTEXT_SCALE, 8)
    window = boxes.make_boxes(boxes.compute_centres(error.box), side).round()
    crop = open_image(path)[0].crop(tuple(window))
    crop = crop.resize((CELL_SIZE, CELL_SIZE), Image.Resampling.BICUBIC)
    crop.info = {}
    box_in_crop = (error.box - np.tile(window[:2], 2)) * CELL_SIZE / side
    ImageDraw.Draw(crop).rectangle(box_in_crop.tolist(), outline=color)
    label = [] if error.label == NO_CLASS else [names[error.label]]
    predicted_name = "" if error.prediction in (NO_CLASS, error.label) else names[error.prediction]
    prediction = (
        [] if error.prediction == NO_CLASS else [f"{predicted_name} {error.confidence:.0%}".strip()]
    )
    return Cell(crop, f"{path.stem[:16]}: {' → '.join(label + prediction)}")
