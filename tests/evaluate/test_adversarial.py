"""FGSM and PGD, against the exact robustness of a linear classifier."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from tsr_jax.data import Split
from tsr_jax.errors import UserError
from tsr_jax.evaluate.adversarial import Attack, evaluate_attack, parse_epsilon

RNG = np.random.default_rng(0)
IMAGES = RNG.choice(np.uint8([0, 90, 160, 255]), (150, 4, 4, 3))
WEIGHTS = RNG.normal(size=(4, 4, 3)).astype(np.float32)


def compute_score(images):
    return ((images - 0.5) * WEIGHTS).sum(axis=(1, 2, 3))


LINEAR = SimpleNamespace(apply=lambda x: compute_score(x)[:, None] * jnp.float32([0, 1]))
LABELS = np.int32(compute_score(IMAGES / 255) > 0) ^ (np.arange(150) < 15)


@pytest.mark.parametrize(("method", "epsilon"), [("fgsm", 0.05), ("pgd", 0.05), ("pgd", 0)])
def test_the_attack_finds_the_worst_case_of_a_linear_model(method, epsilon):
    signs = 2 * LABELS - 1
    worst = np.clip(IMAGES / 255 - epsilon * np.multiply.outer(signs, np.sign(WEIGHTS)), 0, 1)
    result = evaluate_attack(LINEAR, Split(IMAGES, LABELS), Attack(method, epsilon))
    assert (result.count, result.clean_accuracy) == (150, 0.9)
    assert result.accuracy == np.mean(signs * compute_score(worst) > 0)
    assert (result.accuracy < 0.9) == (epsilon > 0)


def test_a_nan_gradient_is_not_reported_as_robustness():
    classifier = SimpleNamespace(apply=lambda x: LINEAR.apply(x + jnp.sqrt(0 * x)))
    with pytest.raises(UserError, match="gradient"):
        evaluate_attack(classifier, Split(IMAGES, LABELS), Attack())


@pytest.mark.parametrize("text", ["8", "-0.1", "8/0", "nan", "eight", "1e999", ""])
def test_an_invalid_epsilon_is_refused(text):
    with pytest.raises(UserError, match="--epsilon="):
        Attack(epsilon=parse_epsilon(text))
