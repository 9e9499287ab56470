import pytest

from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.inference.locate import compute_prominence

STOP = 14


@pytest.mark.parametrize(
    ("class_id", "confidence", "side", "is_main"),
    [
        pytest.param(NO_CLASS, 0.7, 300, False, id="a large uncertain box"),
        pytest.param(STOP, 0.6, 200, False, id="a large uncertain class"),
        pytest.param(NO_CLASS, 0.99, 300, True, id="a large sign of a new class"),
        pytest.param(STOP, 0.95, 100, True, id="a larger known sign"),
    ],
)
def test_the_main_sign_beside_a_small_confident_one(class_id, confidence, side, is_main):
    boxes = [(0, 0, 60, 60), (100, 0, 100 + side, side)]
    signs = Detections.from_boxes(boxes, [STOP, class_id], [0.98, confidence])
    assert compute_prominence(signs).argmax() == is_main
