import numpy as np
import pytest

from tsr_jax.metrics import calibration


@pytest.mark.parametrize("temperature", [0.4, 1.0, 3.0])
def test_the_true_temperature_is_found(temperature):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 6))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    fitted = calibration.fit_temperature(logits * temperature, labels)
    assert fitted == pytest.approx(temperature, rel=0.05)


def test_a_few_right_answers_do_not_make_the_model_certain():
    logits, labels = 3 * np.eye(4)[np.arange(20) % 4], np.arange(20) % 4
    scaled = logits / calibration.fit_temperature(logits, labels)
    assert 0.9 < np.exp(calibration.log_softmax(scaled)).max() < 0.99
