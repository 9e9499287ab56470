"""ONNX for matrix products, convolutions and pooling, whatever the order of their axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tsr_jax.export.graph import Graph, Unsupported, Value


def emit_dot(g: Graph, left: Value, right: Value, *, dimension_numbers: Any, **_: Any) -> str:
    (left_summed, right_summed), (left_shared, right_shared) = dimension_numbers
    rows = _get_other_axes(left, [*left_summed, *left_shared])
    columns = _get_other_axes(right, [*right_summed, *right_shared])
    y = g.emit(
        "MatMul",
        _reshape_to_matrices(g, left, left_shared, rows, left_summed),
        _reshape_to_matrices(g, right, right_shared, right_summed, columns),
    )
    if len(rows) == len(columns) == 1:
        return y
    return g.reshape(y, _get_sizes(left, [*left_shared, *rows]) + _get_sizes(right, columns))


def emit_convolution(
    g: Graph, x: Value, kernel: Value, *, dimension_numbers: Any, window_strides: Any, padding: Any,
    lhs_dilation: Any, rhs_dilation: Any, feature_group_count: int, batch_group_count: int,
    **_: Any,
) -> Value | str:  # fmt: skip
    if batch_group_count > 1:
        raise Unsupported("with batch groups")
    ordered_x = g.transpose(x, dimension_numbers.lhs_spec)
    if max(lhs_dilation) > 1:  # a transposed convolution
        ordered_x = _dilate(g, ordered_x, _get_sizes(x, dimension_numbers.lhs_spec), lhs_dilation)
        padding = [(a, b - step + 1) for (a, b), step in zip(padding, lhs_dilation, strict=True)]
    if np.min(padding) < 0:
        ordered_x = g.emit(
            "Pad", ordered_x, g.add_constant(np.transpose([(0, 0), (0, 0), *padding]).ravel())
        )
        padding = np.zeros_like(padding)
    y = g.emit(
        "Conv",
        ordered_x,
        g.transpose(kernel, dimension_numbers.rhs_spec),
        kernel_shape=_get_sizes(kernel, dimension_numbers.rhs_spec[2:]),
        strides=window_strides,
        pads=np.transpose(padding).ravel().tolist(),
        dilations=rhs_dilation,
        group=feature_group_count,
    )
    return g.transpose(y, np.argsort(dimension_numbers.out_spec))


def _dilate(g: Graph, x: Value | str, shape: list[Any], steps: Sequence[int]) -> str:
    """Each element of [batch, channels, ...] is followed by step - 1 zeros along each axis."""
    apart = g.reshape(x, [*shape[:2], *(size for side in shape[2:] for size in (side, 1))])
    after = [0, 0, *(zeros for step in steps for zeros in (0, step - 1))]
    padded = g.emit("Pad", apart, g.add_constant([0] * len(after) + after))
    return g.reshape(padded, [*shape[:2], *np.multiply(shape[2:], steps)])


def emit_pool(
    g: Graph, kind: str, x: Value, *, window_dimensions: Any, window_strides: Any, padding: Any,
    base_dilation: Any, window_dilation: Any, **attributes: Any,
) -> Value | str:  # fmt: skip
    def is_pooled(axis: int) -> bool:
        return (window_dimensions[axis], window_strides[axis], *padding[axis]) != (1, 1, 0, 0)

    # ONNX expects the batch, which is the symbolic axis, then the channels, then the pooled axes.
    order = sorted(range(len(x.shape)), key=lambda a: (is_pooled(a), isinstance(x.shape[a], int)))
    if len(order) < 3 or is_pooled(order[1]) or max(*base_dilation, *window_dilation) > 1:
        raise Unsupported("dilated, or without a batch and a channel axis")
    windows = [window_dimensions[axis] for axis in order[2:]]
    pads = np.transpose([padding[axis] for axis in order])
    ordered = g.transpose(x, order)
    if (pads[:, 2:] >= windows).any():  # more than a pooling operator may add itself
        fill_value = g.add_constant(-np.inf if kind == "MaxPool" else 0, x.dtype)
        ordered, pads = g.emit("Pad", ordered, g.add_constant(pads.ravel()), fill_value), 0 * pads
    strides = [window_strides[axis] for axis in order[2:]]
    y = g.emit(
        kind, ordered, kernel_shape=windows, strides=strides, pads=pads[:, 2:].ravel().tolist(),
        **attributes,
    )  # fmt: skip
    return g.transpose(y, np.argsort(order))


def emit_window_sum(g: Graph, x: Value, **window: Any) -> str:
    mean = emit_pool(g, "AveragePool", x, count_include_pad=1, **window)
    return g.emit("Mul", mean, g.add_constant(math.prod(window["window_dimensions"]), x.dtype))


def emit_window_min(g: Graph, x: Value, **window: Any) -> str:
    negated = Value(g.emit("Neg", x), x.shape, x.dtype)
    return g.emit("Neg", emit_pool(g, "MaxPool", negated, **window))


def _reshape_to_matrices(
    g: Graph, x: Value, shared: Sequence[int], rows: Sequence[int], columns: Sequence[int]
) -> Value | str:
    ordered = g.transpose(x, [*shared, *rows, *columns])
    if len(rows) == len(columns) == 1:
        return ordered
    matrix = [math.prod(_get_sizes(x, axes)) for axes in (rows, columns)]
    return g.reshape(ordered, _get_sizes(x, shared) + matrix)


def _get_other_axes(x: Value, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _get_sizes(x: Value, axes: Sequence[int]) -> list[Any]:
    return [x.shape[axis] for axis in axes]


RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": emit_convolution,
    "dot_general": emit_dot,
    "reduce_window_max": lambda g, x, **window: emit_pool(g, "MaxPool", x, **window),
    "reduce_window_min": emit_window_min,
    "reduce_window_sum": emit_window_sum,
}
