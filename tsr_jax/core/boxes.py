"""Geometry of boxes: float arrays [N, 4] of left, top, right and bottom.

All but `apply_nms` also take JAX's arrays, which is how the export gets them.
"""

import math
from collections.abc import Callable

import numpy as np

MARGIN = 0.11  # of a sign's side, added all round: how GTSRB frames its signs
# A crop is squashed to a square. Widened by this power of its aspect, an oblong still looks oblong.
SQUARING = 0.35


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def compute_centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    return compute_sizes(boxes).prod(-1)


def make_boxes(centre: np.ndarray, side: np.ndarray | float) -> np.ndarray:
    return centre.__array_namespace__().concat([centre - side / 2, centre + side / 2], axis=-1)


def compute_crop_regions(boxes: np.ndarray) -> np.ndarray:
    """The region that a classifier is shown of the sign in each box."""
    longer = compute_sizes(boxes).max(-1, keepdims=True, initial=0)
    squarer = compute_sizes(boxes) ** (1 - SQUARING) * longer**SQUARING
    return make_boxes(compute_centres(boxes), squarer * (1 + 2 * MARGIN))


def clip(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    xp = boxes.__array_namespace__()
    return boxes.clip(0, xp.tile(xp.asarray(size), 2))


def compute_intersections(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """[N, M] areas that each of `boxes_a` shares with each of `boxes_b`."""
    xp = boxes_a.__array_namespace__()
    starts = xp.maximum(boxes_a[:, None, :2], boxes_b[None, :, :2])
    ends = xp.minimum(boxes_a[:, None, 2:], boxes_b[None, :, 2:])
    return xp.maximum(ends - starts, 0).prod(-1)


def compute_iou(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """[N, M] intersection over union."""
    intersections = compute_intersections(boxes_a, boxes_b)
    return intersections / (
        compute_areas(boxes_a)[:, None] + compute_areas(boxes_b) - intersections
    ).clip(1e-9)


def compute_nesting(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """[N, M] whether most of the smaller box lies in the other, like the 0 in a speed limit."""
    smaller = boxes_a.__array_namespace__().minimum(
        compute_areas(boxes_a)[:, None], compute_areas(boxes_b)
    )
    return compute_intersections(boxes_a, boxes_b) > 0.6 * smaller


def apply_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    compute_conflicts: Callable[[np.ndarray, np.ndarray], np.ndarray],
    max_count: float = math.inf,
) -> np.ndarray:
    """Indices, best first, of the boxes that do not `conflict` with a better one that is kept."""
    remaining = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(remaining) and len(kept) < max_count:
        best, remaining = remaining[0], remaining[1:]
        kept.append(best)
        remaining = remaining[~compute_conflicts(boxes[best, None], boxes[remaining])[0]]
    return np.array(kept, int)
