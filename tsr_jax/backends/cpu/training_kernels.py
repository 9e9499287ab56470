"""Convolution, pooling and resampling with fast gradients, on CHWN activations.

With the batch innermost, every operation vectorizes however few the channels are.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsr_jax.backends.cpu import im2col, winograd_gradients
from tsr_jax.backends.cpu.fusion import is_partitioned, materialize, matmul, transpose_blocked
from tsr_jax.backends.cpu.layout import (
    CHWN,
    POOL_OFFSETS,
    ConvolutionSpec,
    Permuted,
    shift_kernel,
    to_order,
)
from tsr_jax.core import batch_axis, warp

ORDER = CHWN
MAX_FUSED_POOL_CHANNELS = 8


def accepts_kernel(_: Any) -> bool:
    return True


def convolve(x: Array | Permuted, kernel: Array, spec: ConvolutionSpec) -> Array:
    """Convolve a logical NHWC array with an HWIO kernel. Returns CHWN."""
    data = (
        to_order(x, ORDER)
        if isinstance(x, Permuted)
        else _map_over_devices(_move_batch_last, [0])(x)
    )
    return _map_over_devices(partial(_convolve, spec=spec), [3, None])(data, jnp.asarray(kernel))


def max_pool(x: Array) -> Array:
    """2x2 max-pooling of CHWN. The first maximum of a window receives the gradient."""
    channels, height, width = x.shape[0], x.shape[1] // 2, x.shape[2] // 2
    windows = x[:, : 2 * height, : 2 * width].reshape(channels, height, 2, width, 2, -1)
    return _reduce_max(materialize(windows), (2, 4))


def resample(images: Array, warps: Array, size: int) -> Array:
    """`warp.resample_bilinear`, from NHWC to CHWN."""
    axes = [0, 0 if len(warps) > 1 else None]
    return _map_over_devices(partial(_resample, size=size), axes)(images, jnp.asarray(warps))


def _map_over_devices(
    function: Callable[..., Array], axes: list[int | None]
) -> Callable[..., Array]:
    """Run `function` on each device's examples. `axes` has the batch axis of each argument.

    The kernels merge the batch axis with others, which XLA's partitioner would all-gather.
    """

    def run(*arrays: Array) -> Array:
        mesh = jax.sharding.get_abstract_mesh()
        if not is_partitioned() or arrays[0].shape[axes[0] or 0] % mesh.shape[batch_axis.AXIS]:
            return function(*arrays)
        *inputs, output = (
            jax.P() if axis is None else jax.P(*[None] * axis, batch_axis.AXIS)
            for axis in (*axes, 3)
        )
        mapped = jax.shard_map(function, in_specs=tuple(inputs), out_specs=output, check_vma=False)
        return mapped(*arrays)

    return run


def _move_batch_last(x: Array) -> Array:
    columns = transpose_blocked(x.reshape(len(x), -1)).reshape(*x.shape[1:], -1)
    return materialize(columns.transpose(2, 0, 1, 3))


def _convolve(x: Array, kernel: Array, spec: ConvolutionSpec) -> Array:
    (size, _, channels, features), (stride, padding, pool, dtype) = kernel.shape, spec
    # Winograd's sums cancel, which bfloat16 has too few digits for.
    allows_winograd = dtype == jnp.float32 and stride == 1 and channels == len(x)
    if allows_winograd and winograd_gradients.is_cheaper(x.shape, kernel.shape, padding):
        y = winograd_gradients.convolve(x, kernel, padding)
        return max_pool(y) if pool else y
    if np.any(padding):
        x = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    height, width = ((side - size) // stride + 1 for side in x.shape[1:3])
    if channels != len(x):  # depthwise
        x = materialize(x)
        terms = (
            x[:, i::stride, j::stride][:, :height, :width] * kernel[i, j].reshape(-1, 1, 1, 1)
            for i, j in np.ndindex(size, size)
        )
        y = materialize(reduce(jnp.add, terms))
    elif pool and stride == 1 and channels <= MAX_FUSED_POOL_CHANNELS:
        patches = im2col.Patches(x.shape, size + 1, 2, height // 2, width // 2)
        y = im2col.convolve(x, shift_kernel(kernel).reshape(-1, 4 * features), patches, dtype)
        return _reduce_max(y.reshape(2, 2, -1), (0, 1)).reshape(features, *y.shape[1:])
    else:
        patches = im2col.Patches(x.shape, size, stride, height, width)
        y = im2col.convolve(x, kernel.reshape(-1, features), patches, dtype)
    return max_pool(y) if pool else y


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _reduce_max(y: Array, axes: tuple[int, int]) -> Array:
    """The maximum over two axes of length 2."""
    return _reduce_max_forward(y, axes)[0]


def _reduce_max_forward(y: Array, axes: tuple[int, int]) -> tuple[Array, Array]:
    a, b, c, d = (
        lax.index_in_dim(lax.index_in_dim(y, j, axes[1], False), i, axes[0], False)
        for i, j in POOL_OFFSETS
    )
    maximum = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    argmax = jnp.where(a == maximum, 0, jnp.where(b == maximum, 1, jnp.where(c == maximum, 2, 3)))
    return materialize(maximum), materialize(argmax)


def _reduce_max_backward(axes: tuple[int, int], argmax: Array, dy: Array) -> tuple[Array]:
    indices = np.arange(4).reshape([2 if axis in axes else 1 for axis in range(dy.ndim + 2)])
    is_maximum = jnp.expand_dims(argmax, axes) == indices
    return (jnp.where(is_maximum, jnp.expand_dims(materialize(dy), axes), 0),)


_reduce_max.defvjp(_reduce_max_forward, _reduce_max_backward)


def _resample(images: Array, warps: Array, size: int) -> Array:
    batch, side, _, channels = images.shape
    points = jnp.asarray(warp.make_points(size).T)
    (left, x_weight), (top, y_weight) = (
        warp.split_coordinates(matmul(points, warps[:, row].T, exact=True), side) for row in (0, 1)
    )
    corners = materialize(((jnp.arange(batch) * side + top) * side + left) * channels)
    offsets = np.add.outer(np.int32([0, 1, side, side + 1]) * channels, np.arange(channels))
    selected = materialize(images).reshape(-1).at[corners + offsets[:, :, None, None]]
    neighbors = materialize(selected.get(mode="promise_in_bounds", wrap_negative_indices=False))
    pixels = materialize(warp.interpolate(neighbors, x_weight, y_weight))
    return pixels.reshape(channels, size, size, batch)
