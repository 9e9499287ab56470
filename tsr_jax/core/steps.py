"""The train and evaluation steps, as pure functions of a Flax `TrainState` and a batch.

A batch has "images" and "labels"; labels are class ids [batch] or probabilities [batch, classes].
`state.apply_fn(variables, images, train=...)` returns logits, as a Linen module's `apply` does.

    state, metrics = jax.jit(train_step)(state, batch, key)
    state, metrics = jax.pmap(partial(train_step, axis_name="batch"), "batch")(state, batch, keys)
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.training import train_state
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from tsr_jax.core import batch_axis

type Batch = dict[str, Any]  # arrays with the batch on the first axis
type PerExampleMetric = Callable[[Array, Array], Array]  # (outputs, targets) to [batch]

MUTABLE_COLLECTIONS = ("batch_stats", "losses")


class TrainState(train_state.TrainState):
    """Flax's `TrainState` with BatchNorm's statistics. Both steps accept either class."""

    batch_stats: Any = None


def is_top1_correct(logits: Array, targets: Array) -> Array:
    return logits.argmax(axis=-1) == targets.argmax(axis=-1)


def create_rngs(key: Array) -> dict[str, Array]:
    """Return keys for any RNG stream: Linen falls back to "params", and NNX to "default"."""
    fallback = jax.random.fold_in(key, 1)
    return {"dropout": key, "params": fallback, "default": jax.random.fold_in(fallback, 1)}


def train_step[State: train_state.TrainState](
    state: State,
    batch: Batch,
    key: Array,
    *,
    loss: PerExampleMetric = optax.softmax_cross_entropy,
    correct: PerExampleMetric = is_top1_correct,
    axis_name: str | None = None,
    microbatch_size: int | None = None,
) -> tuple[State, dict[str, Array]]:
    """Apply one optimizer update.

    Args:
        state: The parameters and the optimizer.
        batch: "images", "labels" and optionally "weights" [batch], which is 0 for padding.
        key: Folded with `state.step`, so one key serves a whole run.
        loss: The loss of each example. What the network sows in "losses" is added.
        correct: Whether each example counts as correct.
        axis_name: The mapped axis over which the batch is split, as under `pmap`.
        microbatch_size: Accumulate gradients over this many examples at a time, in an order that
            does not depend on the device count. Only for a network without batch statistics.

    Returns:
        The new state, and the scalars "loss", "accuracy" and "count" of the whole batch.
    """
    batch = {"weights": jnp.ones(len(batch["labels"])), **batch}
    rngs = create_rngs(jax.random.fold_in(key, state.step))

    def sum_losses(params: Any, batch: Batch) -> tuple[Array, tuple[Array, Any]]:
        variables, weights = _get_variables(state, params), batch["weights"]
        outputs, mutated = state.apply_fn(
            variables, batch["images"], train=True, rngs=rngs, mutable=MUTABLE_COLLECTIONS
        )
        mutated, targets = dict(mutated), _encode_targets(batch["labels"], outputs)
        losses = loss(outputs, targets)
        for sown in jax.tree.leaves(mutated.pop("losses", ())):
            losses += _expand_sown_loss(jnp.asarray(sown), len(weights), axis_name)
        metrics = losses, correct(outputs, targets), jnp.ones_like(weights)
        sums = (jnp.stack(metrics) * weights).sum(axis=1)
        return sums[0], (sums, mutated)

    differentiate = functools.partial(jax.grad(sum_losses, has_aux=True), state.params)
    if microbatch_size:
        total = batch_axis.sum_microbatches(differentiate, batch, microbatch_size, axis_name)
    gradients, (sums, mutated) = total if microbatch_size else differentiate(batch)
    if axis_name and not microbatch_size:  # one all-reduce instead of one per leaf
        flat, unflatten = ravel_pytree((gradients, sums, mutated))
        gradients, sums, mutated = unflatten(lax.psum(flat, axis_name))
        mutated = optax.tree.scale(1 / lax.axis_size(axis_name), mutated)
    loss_sum, correct_count, count = sums
    metrics = {"loss": loss_sum / count, "accuracy": correct_count / count, "count": count}
    gradients = optax.tree.scale(1 / count, gradients)
    return _apply_gradients(state, gradients, metrics["loss"], mutated), metrics


def eval_step(
    state: train_state.TrainState,
    batch: Batch,
    *,
    loss: PerExampleMetric = optax.softmax_cross_entropy,
    correct: PerExampleMetric = is_top1_correct,
) -> dict[str, Array]:
    """Return each example's "outputs", "loss" and "correct", so that any batches sum exactly."""
    outputs = state.apply_fn(_get_variables(state, state.params), batch["images"], train=False)
    targets = _encode_targets(batch["labels"], outputs)
    return {
        "outputs": outputs,
        "loss": loss(outputs, targets),
        "correct": correct(outputs, targets),
    }


def _get_variables(state: train_state.TrainState, params: Any) -> dict[str, Any]:
    statistics = getattr(state, "batch_stats", None)
    return {"params": params} | ({} if statistics is None else {"batch_stats": statistics})


def _encode_targets(labels: Array, logits: Array) -> Array:
    return jax.nn.one_hot(labels, logits.shape[-1]) if labels.ndim == 1 else labels


def _expand_sown_loss(sown: Array, batch_size: int, axis_name: str | None) -> Array:
    """A scalar is the whole batch's loss, and a vector has one value per example."""
    if sown.shape == (batch_size,):
        return sown
    if sown.size != 1:
        raise ValueError(
            f'A value sown in "losses" must be a scalar or have shape [{batch_size}], one per '
            f"example, but has shape {list(sown.shape)}. Reduce it with .mean() or .sum()."
        )
    return (lax.pmean(sown, axis_name) if axis_name else sown).reshape(())


def _apply_gradients(state: Any, gradients: Any, loss: Array, mutated: dict[str, Any]) -> Any:
    """Also pass the loss as `value`, which optimizers such as `optax.polyak_sgd` require."""
    update = functools.partial(optax.with_extra_args_support(state.tx).update, value=loss)
    bound = state.replace(tx=optax.GradientTransformation(state.tx.init, update))
    return bound.apply_gradients(grads=gradients, **mutated).replace(tx=state.tx)
