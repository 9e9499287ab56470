"""The geometry of the verifier, a second network that rescores each proposal in its context.

It sees a square window of twice the proposal's size, resized to WINDOW_SIZE pixels, and outputs
one cell as the proposer does: a logit and a box. The functions take NumPy's or JAX's arrays.
"""

import numpy as np

from tsr_jax.core import boxes, tiles

WINDOW_SIZE = tiles.RECEPTIVE_FIELD
MIN_CANDIDATE_SCORE = 0.06  # weaker proposals do not reach the verifier
PRIOR_WEIGHT = 0.5  # of the proposer's logit, which is added to the verifier's
NMS_IOU, VOTING_IOU = 0.5, 0.7
# The board finder has the same geometry, in a window that is wider by BOARD_SCALE.
BOARD_SCALE, MIN_FACE_SCORE = 1.5, 0.5
MIN_BOARD_LOGIT, MAX_BOARD_LOGIT = 0.0, 8.0
BOARD_DISCOUNT = 0.9  # so that the face wins in NMS, unless the board is named as a zone


def compute_priors(scores: np.ndarray) -> np.ndarray:
    """The logits [n] to add to the verifier's, for the proposer's `scores` [n]."""
    clipped = scores.clip(1e-4, 1 - 1e-4)
    return PRIOR_WEIGHT * scores.__array_namespace__().log(clipped / (1 - clipped))


def compute_windows(proposals: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """The integer windows [n, 4] for boxes [n, 4]. They can extend beyond the image."""
    xp, sizes = proposals.__array_namespace__(), scale * boxes.compute_sizes(proposals).clip(1)
    side = xp.round(tiles.compute_sign_size(sizes)[:, None] * (WINDOW_SIZE / tiles.ANCHOR_SIZE))
    starts = xp.round(boxes.compute_centres(proposals) - side / 2)
    return xp.concat([starts, starts + side], axis=-1).astype(np.int32)


def decode_cells(cells: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Boxes [n, 4] in the image, from the outputs [n, 5] for `windows`."""
    windows = windows.astype(np.float32)
    scales = boxes.compute_sizes(windows) / WINDOW_SIZE
    return tiles.decode_boxes(cells, boxes.compute_centres(windows), scales)


def append_boards(
    scores: np.ndarray, cells: np.ndarray, face_scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Objectness and board logits [n + m], of n proposals and then of m faces' boards.

    A face without a board gives an objectness of 0.
    """
    xp = scores.__array_namespace__()
    is_board = (face_scores >= MIN_FACE_SCORE) & (cells[:, 0] > MIN_BOARD_LOGIT)
    return (
        xp.concat([scores, is_board * face_scores * BOARD_DISCOUNT]),
        xp.concat([0 * scores, cells[:, 0].clip(0, MAX_BOARD_LOGIT)]).astype(np.float32),
    )
