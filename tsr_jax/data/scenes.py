"""Road images with labelled boxes, independent of the label format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tsr_jax.core.detections import Detections
from tsr_jax.metrics.detection import GroundTruth
from tsr_jax.signs.classes import Classes


@dataclass(frozen=True, eq=False)
class Scene:
    """One image. Boxes are left, top, right and bottom, in pixels of the upright image."""

    path: Path
    number: int  # the index in the set; in GTSDB, the frame number
    boxes: np.ndarray  # float32 [n, 4]
    labels: np.ndarray  # int32 [n]
    # Regions where detections of that class are not scored; for NO_CLASS, those of any class.
    ignored: Detections = field(default_factory=lambda: Detections.from_boxes([]))

    @property
    def truth(self) -> GroundTruth:
        return GroundTruth(Detections.from_boxes(self.boxes, self.labels), self.ignored)


@dataclass(frozen=True)
class SceneSet:
    name: str  # "gtsdb", or the label formats that were read
    classes: Classes
    splits: dict[str, list[Scene]]  # train, validation and test; any may be empty
    notices: Sequence[str] = ()
    has_generated_validation: bool = False  # whether validation was held out by `hold_out_runs`

    @property
    def scenes(self) -> list[Scene]:
        return [scene for split in self.splits.values() for scene in split]
