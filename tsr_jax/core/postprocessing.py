"""From an image's classified proposals to its detections: scoring, filtering and NMS."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.decision import Decision
from tsr_jax.core.detections import NO_CLASS, Detections

# Exponents of the objectness and of the classifier's probability; the larger product counts.
# A classifier is overconfident on unseen objects, so a name requires both scores to be high, or
# the classifier to be almost certain. For a sign without a name, either score suffices.
NAMED_EXPONENTS, UNNAMED_EXPONENTS = ((0.75, 2), (0.3, 300)), ((0.3, 1), (1, 0.2))
MIN_BOARD_AREA_RATIO = 1.5  # of a board to the sign that is printed on it


def filter_detections(proposals: Detections, decision: Decision, min_score: float) -> Detections:
    """Drops proposals below `min_score`, applies NMS, and sorts by descending confidence."""
    class_ids, confidences = score_proposals(proposals.confidences, decision, min_score)
    is_kept = confidences >= min_score
    signs = replace(proposals, class_ids=class_ids, confidences=confidences)[is_kept]
    conflicts = compute_conflicts(signs.boxes, signs.class_ids)
    ranks = compute_ranks(class_ids, confidences, decision.is_zone)[is_kept]
    signs = signs[boxes.apply_nms(np.arange(len(signs)), ranks, lambda a, b: conflicts[a][:, b])]
    return signs[np.argsort(-signs.confidences, kind="stable")]


def score_proposals(
    objectness: np.ndarray, decision: Decision, min_score: float
) -> tuple[np.ndarray, np.ndarray]:
    """Class ids [n] and confidences [n], in NumPy or JAX. An uncertain class is NO_CLASS."""
    xp = objectness.__array_namespace__()

    def combine(probability: np.ndarray, exponents: Sequence[tuple[float, float]]) -> np.ndarray:
        weighted = xp.maximum(*(objectness**a * probability**b for a, b in exponents))
        return xp.where(decision.has_background_output, weighted, objectness * probability)

    named = combine(decision.support, NAMED_EXPONENTS)
    unnamed = combine(decision.presence.clip(0), UNNAMED_EXPONENTS)
    is_named = (decision.class_ids != NO_CLASS) & (named >= min_score)
    return xp.where(is_named, decision.class_ids, NO_CLASS), xp.where(is_named, named, unnamed)


def compute_conflicts(sign_boxes: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """bool [n, n]: nested boxes conflict, except an unnamed board and a named sign on it."""
    is_named, areas = class_ids != NO_CLASS, boxes.compute_areas(sign_boxes)
    on_board = is_named[:, None] & ~is_named & (areas > MIN_BOARD_AREA_RATIO * areas[:, None])
    return boxes.compute_nesting(sign_boxes, sign_boxes) & ~(on_board | on_board.T)


def compute_ranks(
    class_ids: np.ndarray, confidences: np.ndarray, is_zone: np.ndarray | bool = False
) -> np.ndarray:
    """Priorities [n] in NMS: zone boards, which change their face's meaning, then named signs."""
    is_named = class_ids != NO_CLASS
    return confidences + is_named + (is_named & is_zone)
