"""From an image to the boxes that probably hold a sign, of whatever class.

export/detector_graph.py takes the same steps, with the public functions and constants here.
"""

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import Detections

MIN_LOGIT = -3.5  # of a cell; about 3%
MAX_CELLS = 4_000  # bounds the time spent on an image of nothing but sign-like texture
MAX_PROPOSALS = 1_000
MIN_SIGN_SIZE = 13  # pixels; leaves room for an error in the box of a 16-pixel sign
NMS_IOU = 0.4
VOTING_IOU = 0.55  # above which a suppressed box refines the one that is kept


def select_proposals(
    candidates: np.ndarray,
    logits: np.ndarray,
    size: tuple[int, int],
    min_score: float = 0,
    nms_iou: float = NMS_IOU,
    voting_iou: float = VOTING_IOU,
) -> Detections:
    """Apply NMS and box voting to boxes [n, 4], in an image of `size` (width, height).

    Boxes below `min_score` only vote.
    """
    inside, usable = clip_to_image(candidates, size)
    indices = np.flatnonzero(usable)[np.argsort(-logits[usable], kind="stable")[:MAX_CELLS]]
    candidates, scores = inside[indices], 1 / (1 + np.exp(-logits[indices]))
    count = np.count_nonzero(scores >= min_score)
    best = boxes.apply_nms(
        candidates[:count],
        scores[:count],
        lambda a, b: boxes.compute_iou(a, b) > nms_iou,
        MAX_PROPOSALS,
    )
    return Detections.from_boxes(
        vote_boxes(candidates[best], candidates, scores, voting_iou), confidences=scores[best]
    )


def clip_to_image(candidates: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The boxes clipped to the image, and whether enough is left of each."""
    inside = boxes.clip(candidates, size)
    is_visible = boxes.compute_areas(inside) > 0.5 * boxes.compute_areas(candidates)
    return inside, is_visible & (boxes.compute_sizes(inside).max(-1, initial=0) >= MIN_SIGN_SIZE)


def vote_boxes(
    kept: np.ndarray, candidates: np.ndarray, scores: np.ndarray, min_iou: float
) -> np.ndarray:
    """Each of `kept` as the mean of the boxes that agree with it."""
    votes = (boxes.compute_iou(kept, candidates) > min_iou) * scores
    return votes @ candidates / votes.sum(1, keepdims=True).clip(1e-9)
