"""ONNX for the primitives that move values without computing: reshapes, slices and gathers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from tsr_jax.export.graph import Graph, Unsupported, Value, to_onnx_type

INT64 = to_onnx_type(np.int64)


def broadcast(
    g: Graph, x: Value, *, shape: Sequence[Any], broadcast_dimensions: Sequence[int], **_: Any
) -> str:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    aligned = [sizes.get(axis, 1) for axis in range(len(shape))]
    new_axes = [axis for axis in range(len(shape)) if axis not in sizes]
    y = g.emit("Unsqueeze", x, g.add_constant(new_axes)) if new_axes else g.emit("Identity", x)
    return y if aligned == list(shape) else g.emit("Expand", y, g.emit_shape(shape))


def emit_dimension(g: Graph, *, dim: Any, dtype: Any = np.int32) -> str:
    return g.emit("Cast", g.reshape(g.emit_shape([dim]), []), to=to_onnx_type(dtype))


def emit_iota(g: Graph, *, dtype: Any, shape: Sequence[Any], dimension: int, **_: Any) -> str:
    length = emit_dimension(g, dim=shape[dimension], dtype=np.int64)
    counted = g.emit(
        "Cast",
        g.emit("Range", g.add_constant(0), length, g.add_constant(1)),
        to=to_onnx_type(dtype),
    )
    line = Value(counted, (shape[dimension],), dtype)
    return broadcast(g, line, shape=shape, broadcast_dimensions=[dimension])


def reshape(g: Graph, x: Value, *, new_sizes: Any, dimensions: Any, **_: Any) -> str:
    return g.reshape(g.transpose(x, dimensions or ()), new_sizes)


def emit_slice(g: Graph, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    # Axes taken whole are left out, which keeps the batch out of most slices.
    steps = strides or [1] * len(x.shape)
    spans = zip(start_indices, limit_indices, itertools.count(), steps)
    cut = [span for span in spans if span != (0, x.shape[span[2]], span[2], 1)]
    return (
        g.emit("Slice", x, *map(g.emit_shape, zip(*cut, strict=True)))
        if cut
        else g.emit("Identity", x)
    )


def emit_dynamic_slice(g: Graph, x: Value, *starts: Value, slice_sizes: Sequence[Any]) -> str:
    corner = g.emit("Concat", *(g.reshape(start, [1]) for start in starts), axis=0)
    return _slice_window(g, x, corner, range(len(starts)), slice_sizes)


def split(g: Graph, x: Value, *, sizes: Sequence[Any], axis: int) -> list[str]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        g.emit("Slice", x, g.emit_shape([a]), g.emit_shape([b]), g.add_constant([axis]))
        for a, b in edges
    ]


def reverse(g: Graph, x: Value, *, dimensions: Sequence[int]) -> str:
    backwards, past_first = (
        g.add_constant([n] * len(dimensions)) for n in (-1, np.iinfo(np.int64).min)
    )
    return g.emit("Slice", x, backwards, past_first, g.add_constant(dimensions), backwards)


def pad(g: Graph, x: Value, value: Value, *, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Unsupported("with padding between elements")
    return g.emit("Pad", x, g.emit_shape(before + after), value)


def gather(
    g: Graph, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any,
    mode: lax.GatherScatterMode, fill_value: Any, **_: Any,
) -> Value | str:  # fmt: skip
    """One window, as slicing is traced with a symbolic batch, or indexing by integer arrays."""
    numbers, grid = dimension_numbers, indices.shape[:-1]
    indexed = [*numbers.start_index_map, *numbers.operand_batching_dims]
    whole = [axis for axis in range(len(x.shape)) if axis not in indexed]
    dropped = [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims]
    if _takes_along_one_axis(x, indices, numbers, slice_sizes):
        return g.emit(
            "Gather", x, g.add_constant(np.asarray(indices.literal)[..., 0]), axis=indexed[0]
        )
    if any(slice_sizes[axis] != x.shape[axis] for axis in whole):
        limits = [x.shape[axis] if axis in indexed else n for axis, n in enumerate(slice_sizes)]
        cut = emit_slice(g, x, start_indices=[0] * len(limits), limit_indices=limits, strides=None)
        x = Value(cut, tuple(limits), x.dtype)
    if not grid and mode != lax.GatherScatterMode.FILL_OR_DROP:
        window = _slice_window(g, x, indices, indexed, slice_sizes)
        return g.emit("Squeeze", window, g.add_constant(dropped)) if dropped else window
    batches = [
        emit_iota(g, dtype=np.int64, shape=[*grid, 1], dimension=axis)
        for axis in numbers.start_indices_batching_dims
    ]
    corners = requested = g.emit("Concat", g.emit("Cast", indices, to=INT64), *batches, axis=-1)
    if mode != lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        corners = _clip(
            g, requested, g.emit_shape(x.shape[axis] - slice_sizes[axis] for axis in indexed)
        )
    points, wide = corners, [axis for axis in indexed if axis not in dropped]
    if wide:
        sizes = [slice_sizes[axis] for axis in indexed]
        if not all(isinstance(size, int) for size in sizes):
            raise Unsupported("with windows along the batch")
        offsets = np.moveaxis(np.indices(sizes), 0, -1)
        offsets = offsets.reshape(*(slice_sizes[axis] for axis in wide), len(indexed))
        spread = g.reshape(corners, [*grid, *[1] * len(wide), len(indexed)])
        points = g.emit("Add", spread, g.add_constant(offsets))
    y = g.emit("GatherND", g.transpose(x, indexed + whole), points)
    kept = wide + whole
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        moved = g.emit("ReduceL1", g.emit("Sub", requested, corners), g.add_constant([-1]))
        fits = g.reshape(g.emit("Equal", moved, g.add_constant(0)), [*grid, *[1] * len(kept)])
        y = g.emit("Where", fits, y, g.add_constant(fill_value, x.dtype))
    positions = [axis for axis in range(len(grid) + len(kept)) if axis not in numbers.offset_dims]
    positions += [numbers.offset_dims[sorted(kept).index(axis)] for axis in kept]
    return g.transpose(y, np.argsort(positions))


def _takes_along_one_axis(x: Value, indices: Value, numbers: Any, slice_sizes: Any) -> bool:
    """Whether this is `x[:, ids]` with constant ids in range, which every runtime can do."""
    if indices.literal is None or numbers.operand_batching_dims or indices.shape[-1] != 1:
        return False
    (axis,), grid = numbers.start_index_map, len(indices.shape) - 1
    return (
        numbers.collapsed_slice_dims == (axis,)
        and tuple(slice_sizes) == (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        and numbers.offset_dims == (*range(axis), *range(axis + grid, len(x.shape) + grid - 1))
        and isinstance(x.shape[axis], int)
        and bool(np.all((indices.literal >= 0) & (indices.literal < x.shape[axis])))
    )


def _slice_window(g: Graph, x: Value, corner: Value | str, axes: Sequence[int], sizes: Any) -> str:
    """Starts at `corner` on `axes`, moved back where it would reach past the edge."""
    last = g.emit_shape(x.shape[axis] - sizes[axis] for axis in axes)
    first = _clip(g, g.emit("Cast", corner, to=INT64), last)
    ends = g.emit("Add", first, g.emit_shape(sizes[axis] for axis in axes))
    return g.emit("Slice", x, first, ends, g.emit_shape(axes))


def _clip(g: Graph, positions: str, last: str) -> str:
    return g.emit("Min", g.emit("Max", positions, g.add_constant(0)), last)


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": broadcast,
    "concatenate": lambda g, *parts, dimension: g.emit("Concat", *parts, axis=dimension),
    "dim_as_value": emit_dimension,
    "dynamic_slice": emit_dynamic_slice,
    "gather": gather,
    "iota": emit_iota,
    "pad": pad,
    "reshape": reshape,
    "rev": reverse,
    "slice": emit_slice,
    "split": split,
    "squeeze": lambda g, x, *, dimensions: g.emit("Squeeze", x, g.add_constant(dimensions)),
    "stack": lambda g, *parts, axis: g.emit(
        "Concat", *(g.emit("Unsqueeze", part, g.add_constant([axis])) for part in parts), axis=axis
    ),
    "tile": lambda g, x, *, reps: g.emit("Tile", x, g.emit_shape(reps)),
    "transpose": lambda g, x, *, permutation: g.transpose(x, permutation),
    "unstack": lambda g, x, *, axis: [
        g.emit("Gather", x, g.add_constant(n), axis=axis) for n in range(x.shape[axis])
    ],
}
