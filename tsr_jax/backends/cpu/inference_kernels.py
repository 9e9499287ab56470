"""Forward-only convolution, pooling and resampling on HNWC activations, for any batch size."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsr_jax.backends.cpu.fusion import materialize, matmul
from tsr_jax.backends.cpu.layout import (
    HNWC,
    POOL_OFFSETS,
    ConvolutionSpec,
    Permuted,
    shift_kernel,
    to_order,
)
from tsr_jax.backends.cpu.winograd import MAX_POINTS, apply_transform, make_transforms
from tsr_jax.core import warp

ORDER = HNWC
WINOGRAD_SIZES = range(2, 6)
MAX_NARROW_CHANNELS = 4  # with so few inputs, copying patches costs more than multiplying them
MAX_ROW_WINOGRAD_HEIGHT = 48  # its transforms are dense, so their cost is quadratic in the height
TILE_SIZE = 4  # output pixels a side in `_convolve_narrow_tiles`


def accepts_kernel(kernel: Any) -> bool:
    """NumPy transforms a kernel while the function is traced, so it must be concrete."""
    return not isinstance(kernel, jax.core.Tracer)


def convolve(source: Array | Permuted, kernel: Any, spec: ConvolutionSpec) -> Array:
    """Convolve a logical NHWC array with an HWIO kernel. Returns HNWC."""
    x, kernel = jnp.asarray(to_order(source, ORDER)), np.asarray(kernel)
    (size, _, channels, _), (stride, padding, pool, dtype) = kernel.shape, spec
    if np.any(padding):
        x = jnp.pad(x, (padding[0], (0, 0), padding[1], (0, 0)))
    height, width = ((side - size) // stride + 1 for side in x.shape[::2])
    allows_winograd = dtype == jnp.float32 and stride == 1 and size in WINOGRAD_SIZES
    if channels != x.shape[3]:  # depthwise
        x = materialize(x)
        terms = (
            x[i::stride, :, j::stride][:height, :, :width] * kernel[i, j, 0]
            for i, j in np.ndindex(size, size)
        )
        y = reduce(jnp.add, terms)
    elif pool and stride == 1 and channels <= MAX_NARROW_CHANNELS:
        if allows_winograd and size > 3 and height % TILE_SIZE == width % TILE_SIZE == 0:
            return _convolve_narrow_tiles(x, kernel)
        y = _convolve_patches(x, shift_kernel(kernel), 2, dtype)
        return reduce(jnp.maximum, jnp.split(y, len(POOL_OFFSETS), axis=3))
    elif allows_winograd and channels > MAX_NARROW_CHANNELS:
        is_small = len(x) <= MAX_ROW_WINOGRAD_HEIGHT
        y = _convolve_rows(x, kernel) if is_small else _convolve_tiles(x, kernel)
    else:
        y = _convolve_patches(x, kernel, stride, dtype)
    return max_pool(y) if pool else y


def max_pool(x: Array) -> Array:
    """2x2 max-pooling of HNWC."""
    height, width = (side // 2 * 2 for side in x.shape[::2])
    return reduce(jnp.maximum, (x[i:height:2, :, j:width:2] for i, j in POOL_OFFSETS))


def resample(images: Array, warps: Array, size: int) -> Array:
    """`warp.resample_bilinear`, from NHWC to HNWC."""
    batch, side, _, _ = images.shape
    warps = materialize(jnp.broadcast_to(warps, (batch, 2, 3)))
    coordinates = (materialize(warps[:, row] @ warp.make_points(size)) for row in (0, 1))
    (left, x_weight), (top, y_weight) = (
        warp.split_coordinates(c.reshape(batch, size, size).swapaxes(0, 1), side)
        for c in coordinates
    )
    corners = materialize((jnp.arange(batch)[:, None] * side + top) * side + left)
    neighbors = warp.gather_neighbors(materialize(images), corners)
    weights = (materialize(weight)[..., None] for weight in (x_weight, y_weight))
    return materialize(warp.interpolate(neighbors, *weights))


def _convolve_patches(x: Array, kernel: np.ndarray, stride: int, dtype: Any) -> Array:
    """im2col."""
    (height, batch, width, _), size = x.shape, len(kernel)
    shape = ((height - size) // stride + 1, batch, (width - size) // stride + 1)
    x = x.astype(dtype)
    if size > 1 or stride > 1:
        row, example, column, offset = jnp.indices((*shape, size), sparse=True)
        starts = ((stride * row + offset) * batch + example) * width + stride * column
        x = _gather_runs(x, starts, size)
    matrix = jnp.asarray(kernel.reshape(-1, kernel.shape[3]).astype(dtype))
    return matmul(x.reshape(-1, len(matrix)), matrix).reshape(*shape, -1)


def _convolve_rows(x: Array, kernel: np.ndarray) -> Array:
    """Winograd along the height and im2col along the width, which suits small images."""
    (height, batch, width, channels), size = x.shape, len(kernel)
    transforms = make_transforms(height, size)
    kernel = np.tensordot(transforms.kernel, kernel.reshape(size, size * channels, -1), 1)
    x = materialize(transforms.input @ materialize(x).reshape(height, -1)).reshape(
        -1, width, channels
    )
    starts = jnp.arange(len(x))[:, None] * width + jnp.arange(width - size + 1)
    x = _gather_runs(x, starts, size).reshape(len(kernel), -1, size * channels)
    y = transforms.output @ materialize(x @ kernel).reshape(len(transforms.input), -1)
    return y.reshape(len(transforms.output), batch, width - size + 1, -1)


def _convolve_tiles(x: Array, kernel: np.ndarray) -> Array:
    """Winograd in 2D on square tiles, which suits large images."""
    (height, batch, width, channels), size = x.shape, len(kernel)
    for_kernel, for_input, for_output = make_transforms(MAX_POINTS, size)
    step, offsets = len(for_output), np.arange(MAX_POINTS)[:, None]
    rows, columns = (
        np.minimum(offsets + np.arange(0, side - size + 1, step), side - 1)
        for side in (height, width)
    )
    row_starts = (rows[:, None, :, None, None] * batch + np.arange(batch)[:, None]) * width
    indices = row_starts + columns[:, None, None]  # [points, points, rows, batch, columns]
    tiles = materialize(x).reshape(-1, channels).at[indices].get(mode="promise_in_bounds")
    tiles = apply_transform((for_input, for_input), materialize(tiles))
    kernel = np.einsum("pi,qj,ijco->pqco", for_kernel, for_kernel, kernel, optimize=True)
    y = materialize(tiles.reshape(MAX_POINTS, MAX_POINTS, -1, channels) @ kernel)
    y = apply_transform((for_output, for_output), y).reshape(step, step, *indices.shape[2:], -1)
    y = y.transpose(2, 0, 3, 4, 1, 5).reshape(rows.shape[1] * step, batch, -1, y.shape[-1])
    return y[: height - size + 1, :, : width - size + 1]


def _convolve_narrow_tiles(x: Array, kernel: np.ndarray) -> Array:
    """Convolution and pooling of few channels: Winograd along the height of each tile.

    A tile's columns become output channels: first the even ones, then those they are pooled with.
    """
    (height, batch, width, _), size = x.shape, len(kernel)
    field = TILE_SIZE + size - 1
    rows, columns = ((side - size + 1) // TILE_SIZE for side in (height, width))
    transforms = make_transforms(field, size)
    paddings = (((0, 0), (left, TILE_SIZE - 1 - left), (0, 0), (0, 0)) for left in (0, 2, 1, 3))
    kernel = np.concatenate([np.pad(kernel, padding) for padding in paddings], axis=3)
    kernel = np.tensordot(transforms.kernel, kernel.reshape(size, -1, kernel.shape[3]), 1)
    offset, row, example, column = jnp.indices((field, rows, batch, columns), sparse=True)
    starts = ((TILE_SIZE * row + offset) * batch + example) * width + TILE_SIZE * column
    x = materialize(transforms.input @ _gather_runs(x, starts, field).reshape(field, -1))
    y = materialize(x.reshape(field, -1, kernel.shape[1]) @ kernel)
    y = materialize(transforms.output @ y.reshape(field, -1)).reshape(
        2, 2, rows, batch, columns, 2, -1
    )
    y = reduce(jnp.maximum, (y[:, i, :, :, :, j] for i, j in POOL_OFFSETS))
    return y.swapaxes(0, 1).reshape(2 * rows, batch, 2 * columns, -1)


def _gather_runs(x: Array, starts: Array, length: int) -> Array:
    """Copy `length` consecutive pixels from each flat pixel index: [starts, length * channels]."""
    channels, numbers = x.shape[-1], lax.GatherDimensionNumbers((1,), (), (0,))
    # Without the outer barrier, XLA may fuse a transpose into the gather, and copy single elements.
    flat = materialize(materialize(x).reshape(-1))
    starts = materialize(starts.reshape(-1, 1) * channels)
    return materialize(
        lax.gather(flat, starts, numbers, (length * channels,), mode="promise_in_bounds")
    )
