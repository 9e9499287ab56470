import numpy as np
import pytest

from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.core.postprocessing import filter_detections

LIMIT, ZONE, OTHER, NO_SIGN = 20 * np.eye(4, dtype=np.float32)  # two classes, and "unknown"
BOX, BOARD = [10, 10, 40, 40], [5, 5, 45, 80]


def detect_classes(corners, scores, logits):
    proposals = Detections.from_boxes(np.array(corners, float), confidences=np.array(scores))
    decision = DecisionRule(2, threshold=0.5, zone_ids=(1,)).decide(np.array(logits))
    return filter_detections(proposals, decision, 0.6).class_ids.tolist()


def test_a_classifier_with_a_background_output_outweighs_a_low_objectness():
    assert detect_classes([BOX], [0.3], [LIMIT]) == [0]
    assert detect_classes([BOX], [0.6], [LIMIT / 4]) == [0]
    assert detect_classes([BOX], [0.3], [LIMIT / 4]) == [NO_CLASS]
    assert not detect_classes([BOX], [0.55], [LIMIT[:2]])
    assert not detect_classes([BOX], [0.99], [NO_SIGN])


@pytest.mark.parametrize(
    ("outer", "logits", "expected"),
    [(BOARD, OTHER, [NO_CLASS, 0]), ([9, 9, 42, 42], OTHER, [0]), (BOARD, LIMIT, [0])],
    ids=["a board", "the same sign", "two names"],
)
def test_nested_boxes(outer, logits, expected):
    assert detect_classes([BOX, outer], [0.8, 0.9], [LIMIT, logits]) == expected


def test_a_zone_board_suppresses_the_more_confident_limit_on_it():
    assert detect_classes([BOX, BOARD], [0.99, 0.6], [LIMIT, ZONE]) == [1]
