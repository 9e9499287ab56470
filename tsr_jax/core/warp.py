"""Affine warps and bilinear resampling.

A warp is [batch, 2, 3], and maps output coordinates to source coordinates, both in [-1, 1].
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class WarpedImages(NamedTuple):
    """Images and a pending warp, so that a spatial transformer resamples them only once."""

    images: Array
    warps: Array | None = None


def make_affine(scale: Array, aspect: Array, shear: Array, angle: Array, shift: Array) -> Array:
    """Build warps from [batch] parameters. `scale` and `aspect` are logs; `shift` is [2, batch]."""
    x_scale, y_scale = jnp.exp(scale + aspect / 2), jnp.exp(scale - aspect / 2)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    x_row = jnp.stack([x_scale * cos, y_scale * (shear * cos - sin), shift[0]], axis=-1)
    y_row = jnp.stack([x_scale * sin, y_scale * (shear * sin + cos), shift[1]], axis=-1)
    return jnp.stack([x_row, y_row], axis=1)


def make_center_crop(fraction: float) -> Array:
    """Build the [1, 2, 3] warp that keeps the central `fraction` of each side."""
    return jnp.asarray(fraction * np.eye(2, 3, dtype=np.float32)[None])


def compose(outer: Array | None, inner: Array) -> Array:
    """Return the warp that applies `inner` to an image already warped by `outer`, if any."""
    if outer is None:
        return inner
    linear = outer[:, :, 0:1] * inner[:, 0:1] + outer[:, :, 1:2] * inner[:, 1:2]
    return linear + outer * np.array([[[0, 0, 1]]], np.float32)


def apply_warps(warped: WarpedImages) -> Array:
    """Resample square NHWC images at their own size."""
    images, warps = warped
    return images if warps is None else resample_bilinear(images, warps, images.shape[1])


@functools.partial(jax.jit, static_argnums=2)
def resample_bilinear(images: Array, warps: Array, size: int) -> Array:
    """Resample with edge padding. Differentiable in `images` and `warps`.

    Args:
        images: float32 [batch, side, side, channels].
        warps: [batch, 2, 3], or [1, 2, 3] for all images.
        size: Side of the result.

    Returns:
        [batch, size, size, channels].
    """
    batch, side, _, channels = images.shape
    xs, ys, _ = make_points(size)
    (left, x_weight), (top, y_weight) = (
        split_coordinates(row[:, 0:1] * xs + row[:, 1:2] * ys + row[:, 2:3], side)
        for row in (warps[:, 0], warps[:, 1])
    )
    neighbors = gather_neighbors(images, (jnp.arange(batch)[:, None] * side + top) * side + left)
    pixels = interpolate(neighbors, x_weight[..., None], y_weight[..., None])
    return pixels.reshape(batch, size, size, channels)


def make_grid(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y of pixel centers, which broadcast to [size, size, 1]."""
    centers = (np.arange(size, dtype=np.float32) + 0.5) * (2 / size) - 1
    return centers.reshape(1, size, 1), centers.reshape(size, 1, 1)


def make_points(size: int) -> np.ndarray:
    """Return the homogeneous coordinates of pixel centers, [3, size * size]."""
    return np.stack(np.broadcast_arrays(*make_grid(size), np.float32(1))).reshape(3, -1)


def split_coordinates(coordinates: Array, side: int) -> tuple[Array, Array]:
    """Convert coordinates in [-1, 1] to the preceding pixel's index and the next one's weight."""
    position = jnp.clip(coordinates * (side / 2) + (side - 1) / 2, 0, side - 1)
    index = lax.stop_gradient(jnp.minimum(jnp.floor(position), side - 2))
    return index.astype(jnp.int32), position - index


def gather_neighbors(images: Array, corners: Array) -> list[Array]:
    """Return the 2x2 pixels of NHWC `images` whose top left ones have the flat index `corners`."""
    pixels, width = images.reshape(-1, images.shape[3]), images.shape[2]
    return [
        pixels.at[corners + offset].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for offset in (0, 1, width, width + 1)
    ]


def interpolate(neighbors: Iterable[Array], x_weight: Array, y_weight: Array) -> Array:
    """Blend the top left, top right, bottom left and bottom right `neighbors`."""
    a, b, c, d = neighbors
    upper, lower = a + x_weight * (b - a), c + x_weight * (d - c)
    return upper + y_weight * (lower - upper)
