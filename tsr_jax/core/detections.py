"""The boxes of one image, detected or labelled, with their classes and confidences."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

NO_CLASS = -1  # a sign that is none of the classes


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: np.ndarray  # float [n, 4]: left, top, right, bottom, in the upright image
    class_ids: np.ndarray  # int [n]
    confidences: np.ndarray  # float [n]; 1 for a label
    logits: np.ndarray | None = None  # [n, outputs], where the boxes were classified
    board_logits: np.ndarray | None = None  # [n]: log odds of a zone board; 0 for other boxes

    @classmethod
    def from_boxes(
        cls, boxes: ArrayLike, class_ids: ArrayLike = NO_CLASS, confidences: ArrayLike = 1
    ) -> Self:
        """From lists or arrays; a scalar class id or confidence is broadcast."""
        corners = np.asarray(boxes, float).reshape(-1, 4)
        count = len(corners)
        return cls(corners, np.full(count, class_ids, int), np.full(count, confidences, float))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        columns = vars(self).items()
        return replace(self, **{name: x[indices] for name, x in columns if x is not None})
