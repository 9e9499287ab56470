"""The image pyramid in ONNX, for a frame of any size, with the traced proposer on each level."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tsr_jax.core import tiles
from tsr_jax.export.dynamic_graph import DynamicGraph
from tsr_jax.export.graph import Value, to_onnx_type
from tsr_jax.models.builtin import create_proposer
from tsr_jax.models.proposer import to_log_intensity
from tsr_jax.models.trained import TrainedModel

ABSENT_LOGIT = -1e4
_FLOAT = np.dtype(np.float32)


def emit_cells(g: DynamicGraph, model: TrainedModel, image: Value, max_levels: int) -> list[Value]:
    """Return the cells [n, 5] of all levels, and their anchors [n, 3]: x, y and scale.

    Args:
        g: The graph to extend.
        model: The proposer.
        image: uint8 [height, width, 3].
        max_levels: The levels to emit. Those that `tiles.count_levels` omits get ABSENT_LOGIT.
    """
    # A lookup table takes one pass over the pixels, where the formula takes four.
    table = g.add_constant(to_log_intensity(jnp.arange(256, dtype=jnp.uint8))[None], _FLOAT)
    size = Value(
        g.emit("Cast", g.emit("Shape", image, end=2), to=to_onnx_type(_FLOAT)), (2,), _FLOAT
    )
    level, parts = g.emit("Unsqueeze", g.transpose(image, (2, 0, 1)), g.add_constant([0])), []
    for index in range(max_levels):
        level = _downsample(g, level) if index else level
        predict = functools.partial(_predict_level, model, 2**index)
        parts.append(g.call(predict, _pad_and_convert(g, level, table), size))
    cells, anchors = (g.emit("Concat", *values, axis=0) for values in zip(*parts, strict=True))
    count = g.declare_size(g.emit("Shape", cells, end=1))
    return [Value(cells, (count, 5), _FLOAT), Value(anchors, (count, 3), _FLOAT)]


def _predict_level(
    model: TrainedModel, scale: int, planes: jax.Array, size: jax.Array
) -> tuple[jax.Array, ...]:
    proposer = create_proposer(model.config.model)
    cells = jnp.asarray(
        proposer.apply(model.variables, planes.transpose(0, 2, 3, 1), method="predict_cells")
    )
    rows, columns = (jax.lax.broadcasted_iota(_FLOAT, cells.shape[1:3], axis) for axis in (0, 1))
    x, y = ((steps + 0.5) * (tiles.STRIDE * scale) for steps in (columns, rows))
    anchors = jnp.stack([x, y, jnp.full_like(x, scale)], axis=-1)
    is_used = tiles.has_level(size.min(), size.max(), scale)
    return jnp.where(is_used, cells, ABSENT_LOGIT).reshape(-1, 5), anchors.reshape(-1, 3)


def _pad_and_convert(g: DynamicGraph, level: str, table: Value) -> Value:
    """uint8 [1, 3, height, width] to log intensities of whole cells, with a black margin."""
    sides, stride = g.emit("Shape", level, start=2), g.add_constant(tiles.STRIDE)
    after = g.emit("Add", g.emit("Mod", g.emit("Neg", sides), stride), g.add_constant(tiles.MARGIN))
    before = g.add_constant([0, 0, tiles.MARGIN, tiles.MARGIN, 0, 0])
    padded = g.emit("Pad", level, g.emit("Concat", before, after, axis=0))
    indices = g.emit("Cast", g.emit("Flatten", padded, axis=3), to=to_onnx_type(np.int32))
    table_shape = g.emit("Concat", g.emit("Shape", indices, end=1), g.add_constant([256]), axis=0)
    logs = g.emit("GatherElements", g.emit("Expand", table, table_shape), indices, axis=1)
    lengths = (g.emit("Shape", padded, start=axis, end=axis + 1) for axis in (2, 3))
    margins = g.add_constant(2 * tiles.MARGIN)
    counts = (g.declare_size(g.emit("Div", g.emit("Sub", n, margins), stride)) for n in lengths)
    shape = (1, 3, *(tiles.STRIDE * count + 2 * tiles.MARGIN for count in counts))
    return Value(g.reshape(logs, shape), shape, _FLOAT)


def _downsample(g: DynamicGraph, level: str) -> str:
    """`tiles.downsample`. A side of 1 is padded, since runtimes mishandle empty arrays."""
    missing = g.emit("Sub", g.add_constant([1, 3, 2, 2]), g.emit("Shape", level))
    padding = g.emit(
        "Concat", g.add_constant([0] * 4), g.emit("Max", missing, g.add_constant(0)), axis=0
    )
    pixels = g.emit("Cast", g.emit("Pad", level, padding), to=to_onnx_type(_FLOAT))
    means = g.emit("AveragePool", pixels, kernel_shape=[2, 2], strides=[2, 2])
    return g.emit(
        "Cast", g.emit("Add", means, g.add_constant(0.5, _FLOAT)), to=to_onnx_type(np.uint8)
    )
