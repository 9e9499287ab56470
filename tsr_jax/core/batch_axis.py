"""The devices that share a batch under `pmap` or `shard_map`. Under plain `jit` there is one."""

import contextvars
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

AXIS = "batch"

# The index of the microbatch being traced, and how many each device has.
_microbatch = contextvars.ContextVar[tuple[Any, int]]("microbatch", default=(0, 1))


def get_name() -> str | None:
    """Return `AXIS` inside a function that is mapped over it, and None elsewhere."""
    try:
        lax.axis_size(AXIS)
    except NameError:
        return None
    return AXIS


def get_example_indices(count: int) -> Array:
    """Return the indices in the whole batch of the `count` examples that are being traced."""
    index, microbatch_count = _microbatch.get()
    device = lax.axis_index(AXIS) if get_name() else 0
    return jnp.arange(count) + (device * microbatch_count + index) * count


def gather(local: Array) -> Array:
    """Return the whole batch, on every device."""
    return lax.all_gather(local, AXIS, tiled=True) if get_name() else local


def sum_microbatches(
    function: Callable[[Any], Any], batch: Any, size: int, axis_name: str | None
) -> Any:
    """Sum `function`, which returns a float pytree, over the microbatches of all devices.

    The order of additions is one binary tree, so the sum is bitwise equal on any power of two of
    devices. A device whose examples are not a multiple of `size` treats them as one microbatch.
    """
    length = len(jax.tree.leaves(batch)[0])
    count = 1 if length % size else length // size
    microbatches = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]), batch)
    unflatteners = []

    def evaluate(index: Any, microbatch: Any) -> tuple[Any, Array]:
        token = _microbatch.set((index, count))
        try:
            # XLA inlines a loop of one iteration, and would then fuse and round differently.
            flat, unflatten = ravel_pytree(function(lax.optimization_barrier(microbatch)))
        finally:
            _microbatch.reset(token)
        unflatteners.append(unflatten)
        return index + 1, lax.optimization_barrier(flat)

    total = _sum_pairwise(lax.scan(evaluate, 0, microbatches)[1])
    if axis_name and lax.axis_size(axis_name) > 2:
        total = _sum_pairwise(lax.all_gather(total, axis_name))
    elif axis_name:
        total = lax.psum(total, axis_name)
    return unflatteners[-1](total)


def _sum_pairwise(rows: Array) -> Array:
    half = len(rows) // 2
    return _sum_pairwise(rows[:half]) + _sum_pairwise(rows[half:]) if half else rows[0]
