"""Runs a detector on labelled scenes, for evaluation."""

from collections.abc import Sequence
from pathlib import Path

from tsr_jax.core.detections import Detections
from tsr_jax.data.scenes import Scene
from tsr_jax.errors import UserError
from tsr_jax.inference.detector import Detector
from tsr_jax.inference.predictions import Failure
from tsr_jax.runtime.progress import ProgressBar

type SceneDetections = dict[Path, Detections]  # passed from training to its report


def detect_scenes(detector: Detector, scenes: Sequence[Scene]) -> list[Detections]:
    """Return the results of `detect --threshold=0` for each scene."""
    results = detector.stream([scene.path for scene in scenes], threshold=0)
    detections = []
    for result in ProgressBar(
        results, "Searching", len(scenes), leave=False, disable=None, unit="photo"
    ):
        if isinstance(result, Failure):
            raise UserError(result.error)
        columns = (
            [getattr(s, key) for s in result.signs] for key in ("box", "class_id", "confidence")
        )
        detections.append(Detections.from_boxes(*columns))
    return detections
