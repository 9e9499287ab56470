"""The two steps, called as a Flax user would call them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax.training import train_state

from tsr_jax.core.steps import TrainState, eval_step, train_step

LABELS = np.arange(8, dtype=np.int32) % 2
IMAGES = np.random.default_rng(0).random((8, 4, 4, 3), np.float32) + LABELS[:, None, None, None]
BATCH = {"images": IMAGES, "labels": LABELS}
KEY = jax.random.key(0)


class Net(nn.Module):
    norm: bool = False
    dropout: float = 0.0
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(6)(x.reshape(len(x), -1))
        if self.norm:
            x = nn.BatchNorm(not train, axis_name=self.axis_name)(x)
        return nn.Dense(2)(nn.Dropout(self.dropout, deterministic=not train)(nn.relu(x)))


def create_state(kind=TrainState, rate=1.0, **options):
    net = Net(**options)
    return kind.create(apply_fn=net.apply, tx=optax.sgd(rate), **net.init(KEY, IMAGES, False))


def assert_close(first, second):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), first, second)


@pytest.mark.parametrize("kind", [TrainState, train_state.TrainState])
def test_a_step_descends_the_mean_loss_of_all_but_the_padding(kind):
    state = create_state(kind)

    def compute_mean_loss(params):
        logits = state.apply_fn({"params": params}, IMAGES[:3], False)
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS[:3]).mean()

    loss, gradients = jax.jit(jax.value_and_grad(compute_mean_loss))(state.params)
    after, metrics = jax.jit(train_step)(state, BATCH | {"weights": np.arange(8.0) < 3}, KEY)
    assert (after.step, metrics["count"]) == (1, 3)
    assert_close(metrics["loss"], loss)
    assert_close(after.params, jax.tree.map(np.subtract, state.params, gradients))


def test_dropout_follows_the_key_and_the_step():
    state, step = create_state(rate=0.0, dropout=0.5), jax.jit(train_step)
    later, first = step(state, BATCH, KEY)
    assert step(state, BATCH, KEY)[1]["loss"] == first["loss"]
    assert step(state, BATCH, jax.random.key(1))[1]["loss"] != first["loss"]
    assert step(later, BATCH, KEY)[1]["loss"] != first["loss"]


def test_a_batch_split_over_a_named_axis_gives_the_whole_batchs_step():
    whole, metrics = jax.jit(train_step)(create_state(norm=True), BATCH, KEY)
    assert np.all(whole.batch_stats["BatchNorm_0"]["mean"] != 0)
    halves = jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), BATCH)
    step = jax.vmap(functools.partial(train_step, axis_name="x"), (None, 0, None), 0, "x")
    split, shared = jax.jit(step)(create_state(norm=True, axis_name="x"), halves, KEY)
    second = jax.tree.map(lambda x: x[1], (split.params, split.batch_stats, shared))
    assert_close(second, (whole.params, whole.batch_stats, metrics))


def test_evaluation_scores_each_image_by_itself_with_any_loss():
    state = create_state(norm=True, dropout=0.5)
    soft = {"images": IMAGES[:3], "labels": np.eye(2, dtype=np.float32)[LABELS[:3]]}
    whole, part = jax.jit(eval_step)(state, BATCH), jax.jit(eval_step)(state, soft)
    assert_close(jax.tree.map(lambda x: x[:3] * 1.0, whole), part)
    np.testing.assert_array_equal(whole["correct"], whole["outputs"].argmax(axis=1) == LABELS)
    own = eval_step(state, BATCH, loss=lambda logits, targets: jnp.sum(logits * targets, axis=1))
    assert_close(own["loss"], whole["outputs"][np.arange(8), LABELS])


class Regularized(nn.Module):
    reduce: bool

    @nn.compact
    def __call__(self, x, train):
        logits = nn.Dense(2)(x.reshape(len(x), -1))
        penalty = jnp.square(logits).sum(axis=1)
        self.sow("losses", "penalty", penalty.mean() if self.reduce else penalty)
        return logits


@pytest.mark.parametrize("reduce", [True, False])
def test_a_sown_loss_joins_the_loss_and_its_gradient_on_any_number_of_devices(reduce):
    network = Regularized(reduce)
    params = jax.jit(network.init, static_argnums=2)(KEY, IMAGES, False)["params"]
    state = TrainState.create(apply_fn=network.apply, tx=optax.sgd(1.0), params=params)

    def compute_total_loss(params):
        logits = network.apply({"params": params}, IMAGES, True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, LABELS)
        return jnp.mean(losses + jnp.square(logits).sum(axis=1))

    loss, gradients = jax.jit(jax.value_and_grad(compute_total_loss))(params)
    halves = jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), BATCH)
    step = jax.vmap(functools.partial(train_step, axis_name="x"), (None, 0, None), None, "x")
    for updated, metrics in (
        jax.jit(train_step)(state, BATCH, KEY),
        jax.jit(step)(state, halves, KEY),
    ):
        assert_close(metrics["loss"], loss)
        assert_close(updated.params, jax.tree.map(np.subtract, params, gradients))
