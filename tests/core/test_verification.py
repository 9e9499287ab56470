import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.core import boxes, tiles
from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.verification import WINDOW_SIZE, append_boards, compute_windows, decode_cells


def test_a_window_is_a_square_of_twice_the_size():
    assert compute_windows(np.array([[10.0, 20, 40, 50]])).tolist() == [[-5, 5, 55, 65]]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(0, 2000), st.floats(0, 2000), st.floats(13, 500), st.floats(0.4, 2.5))
def test_decoding_inverts_a_box_in_window_coordinates(x, y, width, aspect):
    box = np.array([[x, y, x + width, y + width * aspect]])
    windows = compute_windows(box)
    scale = boxes.compute_sizes(windows) / WINDOW_SIZE
    offset = (boxes.compute_centres(box) - boxes.compute_centres(windows)) / scale / tiles.STRIDE
    log_size = np.log(boxes.compute_sizes(box) / scale / tiles.ANCHOR_SIZE)
    decoded = decode_cells(np.column_stack([[2], offset, log_size]), windows)
    np.testing.assert_allclose(decoded, box, atol=1e-2)


def test_a_board_needs_a_confident_face_and_scores_below_it():
    cells = np.pad([[5.0], [-5], [5]], ((0, 0), (0, 4)))
    scores, board_logits = append_boards(np.ones(1), cells, np.array([0.9, 0.9, 0.3]))
    assert scores[0] == 1 and 0.6 < scores[1] < 0.9 and not scores[2:].any()
    assert board_logits[:2].tolist() == [0, 5]


def test_a_boards_log_odds_raise_only_the_speed_zones():
    rule = DecisionRule(3, temperature=0.5, zone_ids=(1, 2), speed_zone_ids=(1,))
    logits = rule.add_board_evidence(np.zeros((2, 5), np.float32), np.float32([0, 4]))
    assert logits.tolist() == [[0] * 5, [0, 4, 0, 0, 0]]
