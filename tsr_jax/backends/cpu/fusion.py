"""Limits fusion in XLA's CPU compiler, where a fused loop can be ten times slower."""

import collections
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend import core

from tsr_jax.core import batch_axis

COMPILER_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cse_barrier_expander",  # it would drop barriers before fusion
    "xla_cpu_prefer_vector_width": 512,  # where the processor has such registers
    "xla_backend_optimization_level": 1,  # compiles in two thirds of the time, and runs as fast
}
FAST_COMPILE_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_FREE_PRIMITIVES = ("reshape", "squeeze", "slice", "broadcast_in_dim", "convert_element_type")
_COPY_PRIMITIVES = ("concatenate", "transpose", "rev")
_MIN_COST = 4  # operations
_MIN_SIZE = 256  # elements per example


def materialize[T](value: T) -> T:
    """Return `value` behind an optimization barrier, so that it is stored before it is read."""
    return lax.optimization_barrier(value)


def is_partitioned() -> bool:
    """Return whether XLA's partitioner, and not `shard_map` or `pmap`, divides the batch."""
    mesh = jax.sharding.get_abstract_mesh()
    return batch_axis.AXIS in mesh.auto_axes and mesh.shape[batch_axis.AXIS] > 1


def transpose_blocked(x: Array, *axes: int) -> Array:
    """Transpose with a blocked copy. Fused into a consumer, every read would miss the cache."""
    row_major = Layout(tuple(range(x.ndim)))
    return materialize(with_layout_constraint(materialize(x).transpose(*axes), row_major))


def matmul(left: Array, right: Array, *, transposed: bool = False, exact: bool = False) -> Array:
    """left @ right, or left @ right.T: the two forms that XLA's fast CPU kernels accept."""
    axes = (((1,), (1 if transposed else 0,)), ((), ()))
    precision = lax.Precision.HIGHEST if exact else None
    return materialize(lax.dot_general(materialize(left), right, axes, precision, jnp.float32))


def insert_barriers[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Materialize the intermediate values of `function` that a fused loop would recompute."""

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args, **kwargs)
        jaxpr = traced.jaxpr
        inputs = [*traced.consts, *jax.tree.leaves((args, kwargs))]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))
        recomputed = _find_recomputed(jaxpr)

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            primitive = equation.primitive
            result = primitive.bind(
                *map(read, equation.invars), **primitive.get_bind_params(equation.params)
            )
            results = result if primitive.multiple_results else [result]
            for variable, value in zip(equation.outvars, results, strict=True):
                values[variable] = materialize(value) if variable in recomputed else value
        return jax.tree.unflatten(jax.tree.structure(shapes), map(read, jaxpr.outvars))

    return run


def _find_recomputed(jaxpr: Any) -> set[Any]:
    """Return the variables that are costly and read repeatedly, or large and copied."""
    consumers = collections.defaultdict(list)
    for equation in jaxpr.eqns:
        for variable in _get_input_variables(equation):
            consumers[variable].append(equation)
    costs: dict[Any, int] = {}  # operations since the last barrier
    selected = set()
    for equation in jaxpr.eqns:
        cost = sum(costs.get(variable, 0) for variable in _get_input_variables(equation))
        inner = equation.params.get("jaxpr")  # of a `jit`, which is not split
        cost += len(inner.eqns) if inner else equation.primitive.name not in _FREE_PRIMITIVES
        for variable in equation.outvars:
            size, uses = math.prod(variable.aval.shape[1:]), consumers[variable]
            is_broadcast = any(math.prod(use.outvars[0].aval.shape[1:]) > size for use in uses)
            is_copied = equation.primitive.name == "concatenate" or any(
                use.primitive.name in _COPY_PRIMITIVES for use in uses
            )
            is_reread = is_broadcast or len(uses) > 1
            if (cost >= _MIN_COST and is_reread) or (cost and size >= _MIN_SIZE and is_copied):
                selected.add(variable)
            else:
                costs[variable] = cost
    return selected


def _get_input_variables(equation: Any) -> set[Any]:
    return {atom for atom in equation.invars if isinstance(atom, core.Var)}
