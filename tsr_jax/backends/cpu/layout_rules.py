"""Evaluates common primitives on `Permuted` arrays without restoring their logical order."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tsr_jax.backends.cpu.fusion import is_partitioned, materialize, transpose_blocked
from tsr_jax.backends.cpu.layout import Permuted, to_order

MAX_UNROLLED_SUM = 12  # terms along one axis
_ELEMENTWISE = (
    "abs add add_any and clamp convert_element_type copy div eq erf erfc exp expm1 ge gt "
    "integer_pow le log log1p logistic lt max min mul ne neg not or pow rsqrt select_n sign sqrt "
    "square stop_gradient sub tanh"
)


def apply_rule(equation: Any, inputs: list[Any]) -> Permuted | None:
    """Return the result of `equation`, or None if it needs its inputs in their logical order."""
    permuted = [x for x in inputs if isinstance(x, Permuted) and x.order]
    if not permuted or (rule := _RULES.get(equation.primitive.name)) is None:
        return None
    return rule(equation, max(permuted, key=lambda x: x.data.size), inputs)


def _bind(equation: Any, x: Permuted, inputs: list[Any], **changes: Any) -> Permuted:
    """Bind the primitive with all inputs in the order of `x`, and with changed parameters."""
    arrays = (to_order(value, x.order) for value in inputs)
    return Permuted(equation.primitive.bind(*arrays, **equation.params | changes), x.order)


def _bind_per_axis(equation: Any, x: Permuted, inputs: list[Any]) -> Permuted:
    """For primitives whose parameters all have one entry for each axis."""
    params = {name: value and x.permute(value) for name, value in equation.params.items()}
    return _bind(equation, x, inputs, **params)


def _concatenate(equation: Any, x: Permuted, inputs: list[Any]) -> Permuted:
    return _bind(equation, x, inputs, dimension=x.order.index(equation.params["dimension"]))


def _transpose(equation: Any, x: Permuted, _: list[Any]) -> Permuted:
    return Permuted(x.data, tuple(map(equation.params["permutation"].index, x.order)))


def _flatten(equation: Any, x: Permuted, _: list[Any]) -> Permuted | None:
    """A reshape to [batch, features], which keeps the batch last if it is."""
    shape = equation.params["new_sizes"]
    if equation.params["dimensions"] or shape[:-1] != (x.data.shape[x.order.index(0)],):
        return None
    if x.order[-1]:  # the producer's loop vectorizes only apart from the transpose
        return Permuted(transpose_blocked(x.data, *np.argsort(x.order)).reshape(shape), (0, 1))
    return Permuted(to_order(x, (*range(1, len(x.order)), 0)).reshape(shape[::-1]), (1, 0))


def _reduce(equation: Any, x: Permuted, _: list[Any]) -> Permuted | None:
    axes, data = sorted(x.locate_axes(equation.params["axes"])), x.data
    if not (kept := [axis for axis in x.order if axis not in equation.params["axes"]]):
        return None
    order = tuple(sorted(kept).index(axis) for axis in kept)
    keeps_last_axis = kept[-1] == x.order[-1] == data.ndim - 1
    is_short = all(0 < data.shape[axis] <= MAX_UNROLLED_SUM for axis in axes)
    if equation.primitive.name == "reduce_sum" and keeps_last_axis and is_short:
        for index, axis in enumerate(axes):  # XLA's reduction is several times slower here
            data = materialize(functools.reduce(jnp.add, jnp.unstack(data, axis=axis - index)))
        return Permuted(data, order)
    if axes == list(range(1, data.ndim)) and not is_partitioned():  # one long row vectorizes
        data, axes = data.reshape(len(data), -1), [1]
    return Permuted(equation.primitive.bind(data, **equation.params | {"axes": tuple(axes)}), order)


def _multiply_matrix(equation: Any, x: Permuted, inputs: list[Any]) -> Permuted | None:
    """A dense layer, whose input has its channels either first or last."""
    channel_axis, matrix, shape = len(x.order) - 1, inputs[1], x.data.shape
    is_dense = equation.params["dimension_numbers"] == (((channel_axis,), (0,)), ((), ()))
    if x is not inputs[0] or isinstance(matrix, Permuted) or not is_dense or np.ndim(matrix) != 2:
        return None
    options = {name: equation.params[name] for name in ("precision", "preferred_element_type")}
    if x.order[-1] == channel_axis:
        rows = materialize(x.data).reshape(math.prod(shape[:-1]), len(matrix))
        return Permuted(lax.dot(rows, matrix, **options).reshape(*shape[:-1], -1), x.order)
    if x.order[0] != channel_axis or (len(shape) > 2 and is_partitioned()):
        return None
    y = lax.dot(matrix.T, x.data.reshape(len(matrix), -1), **options)
    return Permuted((materialize(y) if len(shape) > 2 else y).reshape(-1, *shape[1:]), x.order)


_RULES: dict[str, Callable[..., Permuted | None]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _bind),
    **dict.fromkeys(("pad", "slice", "reduce_window_max", "reduce_window_sum"), _bind_per_axis),
    **dict.fromkeys(("reduce_sum", "reduce_max"), _reduce),
    "concatenate": _concatenate,
    "dot_general": _multiply_matrix,
    "reshape": _flatten,
    "transpose": _transpose,
}
