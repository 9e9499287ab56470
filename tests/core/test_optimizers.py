"""Schedules and optimizers, against optax and NumPy."""

import jax
import numpy as np
import optax
import pytest

from tsr_jax.config import TrainingConfig
from tsr_jax.core import optimizers

PARAMS = {"a": {"kernel": np.ones((2, 3), np.float32)}, "b": {"bias": np.ones(3, np.float32)}}
GRADIENTS = jax.tree.map(lambda leaf: 3 * leaf, PARAMS)


def compute_update(factory=None, **settings):
    tx = optimizers.create_optimizer(TrainingConfig(learning_rate=0.1, **settings), 10, factory)
    tx = optimizers.store_keys_as_arrays(tx)
    params = jax.tree.map(jax.numpy.asarray, PARAMS)
    return tx.update(GRADIENTS, tx.init(params), params, value=np.float32(2))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "constant", "warmup_steps": 4}, optax.warmup_constant_schedule(0, 2, 4)),
        ({"schedule": "cosine"}, optax.cosine_decay_schedule(2, 100)),
        (
            {"schedule": "cosine", "warmup_steps": 4},
            optax.warmup_cosine_decay_schedule(0, 2, 4, 100),
        ),
        ({"schedule": "linear"}, lambda step: 2 * np.minimum((step + 1) / 3, 1 - step / 100)),
        ({"schedule": "linear", "warmup_steps": 4}, lambda s: np.interp(s, (0, 4, 100), (0, 2, 0))),
    ],
)
def test_schedule_values(settings, expected):
    schedule, steps = optimizers.create_schedule(TrainingConfig(**settings), 2, 100), np.arange(100)
    np.testing.assert_allclose(schedule(steps), expected(steps), atol=1e-6)


def test_warmup_scales_a_user_schedule():
    config = TrainingConfig(warmup_steps=2)
    schedule = optimizers.create_schedule(
        config, 2, 100, lambda rate, total: lambda _: rate * total
    )
    np.testing.assert_allclose(schedule(np.arange(4)), [0, 100, 200, 200])


@pytest.mark.parametrize("name", optimizers.ALIASES)
def test_every_alias_takes_a_schedule_and_has_a_storable_state(name):
    settings = {"optimizer": name, "schedule": "cosine", "weight_decay": 0.1}
    updates, state = jax.eval_shape(lambda: compute_update(**settings))
    assert jax.tree.map(np.shape, updates) == jax.tree.map(np.shape, PARAMS)
    assert all(isinstance(leaf.dtype, np.dtype) for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize(("name", "step"), [("sgd", 3), ("adamw", 1), ("lion", 1)])
def test_weight_decay_is_decoupled_and_skips_vectors(name, step):
    updates, _ = compute_update(optimizer=name, weight_decay=0.5)
    np.testing.assert_allclose(updates["b"]["bias"], -0.1 * step, rtol=1e-4)
    np.testing.assert_allclose(updates["a"]["kernel"], -0.1 * (step + 0.5), rtol=1e-4)


def test_clipping_ignores_frozen_parameters():
    updates, _ = compute_update(optax.sgd, clip_norm=2.0, freeze="^a/")
    assert not updates["a"]["kernel"].any()
    assert np.linalg.norm(updates["b"]["bias"]) == pytest.approx(0.2)


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (1, 1, 4, 16)])
def test_muon_is_newton_schulz_and_equalizes_singular_values(shape):
    kernel = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 10, 16)
    actual = np.asarray(jax.jit(optimizers.orthogonalize)(kernel)).reshape(-1, 16)
    x = kernel.reshape(-1, 16) / np.linalg.norm(kernel)
    for a, b, c in optimizers.NEWTON_SCHULZ:
        x = a * x + b * x @ (x.T @ x) + c * x @ (x.T @ x) @ (x.T @ x)
    np.testing.assert_allclose(actual, x, atol=1e-4)
    values = np.linalg.svd(actual, compute_uv=False)
    assert 0.25 < values.min() < values.max() < 1.4
