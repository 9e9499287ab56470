"""Runs per-example functions on each device's shard, inside a step that sees the whole batch.

The compiler partitions the CPU kernels' reshapes and gathers poorly; `shard_map` needs no help.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from tsr_jax.core import batch_axis
from tsr_jax.models.trained import Variables

SHARDED, REPLICATED = jax.P(batch_axis.AXIS), jax.P()
_REPLICATED_COLLECTIONS = {"batch_stats", "losses"}  # no built-in network sows a loss


def map_examples(function: Callable[..., Any], *arrays: Any) -> Any:
    """Return `function(*arrays)`. All inputs and results have the batch on the first axis."""
    if not _is_shardable(arrays):
        return function(*arrays)
    return jax.shard_map(function, in_specs=SHARDED, out_specs=SHARDED, check_vma=False)(*arrays)


def apply_sharded(
    apply: Callable[..., Any], variables: Variables, images: Any, train: bool, **options: Any
) -> Any:
    """Return `apply(variables, images, train, **options)`, for a network that is shardable."""
    mutable = options.get("mutable", False)
    names = [mutable] if isinstance(mutable, str) else mutable or ()
    is_replicated = isinstance(names, list | tuple) and set(names) <= _REPLICATED_COLLECTIONS
    if not (is_replicated and options.keys() <= {"rngs", "mutable"} and _is_shardable(images)):
        return apply(variables, images, train, **options)
    # As one vector, the gradient takes one all-reduce instead of one per leaf.
    flat, unflatten = ravel_pytree(variables["params"])
    others = {name: tree for name, tree in variables.items() if name != "params"}

    def apply_shard(flat: Array, others: Variables, rngs: Any, images: Any) -> Any:
        variables = {"params": unflatten(flat), **others}
        return apply(variables, images, train, rngs=rngs, mutable=mutable)

    return jax.shard_map(
        apply_shard,
        in_specs=(REPLICATED, REPLICATED, REPLICATED, SHARDED),
        out_specs=SHARDED if mutable is False else (SHARDED, REPLICATED),
        check_vma=False,
    )(flat, others, options.get("rngs"), images)


def _is_shardable(arrays: Any) -> bool:
    """True under a mesh of several devices that divides the batch and is not mapped already."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.size == 1 or batch_axis.get_name():
        return False
    return len(jax.tree.leaves(arrays)[0]) % mesh.size == 0
