"""Preprocessing, shared by training, prediction and export.

Images are [batch, height, width, channels].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.config import InputConfig

LUMA = (0.299, 0.587, 0.114)


def to_float(images: Array) -> Array:
    """Convert uint8 to float32 in [0, 1]. Floats pass through."""
    pixels = jnp.asarray(images, jnp.float32)
    return pixels * (1 / 255) if images.dtype == np.uint8 else pixels


def to_luma(pixels: Array) -> Array:
    return LUMA[0] * pixels[..., 0:1] + LUMA[1] * pixels[..., 1:2] + LUMA[2] * pixels[..., 2:3]


def preprocess(pixels: Array, config: InputConfig, statistics: Array | None = None) -> Array:
    """Convert color and scale. `statistics` is the training set's mean and standard deviation."""
    if config.scaling == "local":
        return normalize_local_contrast(pixels, color=config.color == "rgb")
    x = to_luma(pixels) if config.color == "gray" else pixels
    if config.scaling == "symmetric":
        return 2 * x - 1
    if config.scaling == "standard":
        centered = x - compute_image_mean(x)
        return centered / jnp.sqrt(compute_image_mean(centered**2) + 1e-6)
    if statistics is not None:
        return (x - statistics[0]) / statistics[1]
    return x


def normalize_local_contrast(pixels: Array, *, color: bool) -> Array:
    """Return locally normalized luma and, with `color`, two exposure-invariant chroma channels."""
    gray = to_luma(pixels)
    sigma = gray.shape[2] / 10
    mean = apply_gaussian_blur(gray, sigma)
    detail = gray - mean
    deviation = jnp.sqrt(apply_gaussian_blur(detail**2, sigma) + 1e-6)
    contrast = detail / (deviation + 0.3 * compute_image_mean(deviation) + 0.004)
    if not color:
        return contrast
    gain = 2 / (mean + 0.04)
    red, blue = (pixels[..., 0:1] - gray) * gain, (pixels[..., 2:3] - gray) * gain
    return jnp.concatenate([contrast, red, blue], axis=-1)


def compute_image_mean(x: Array) -> Array:
    return x.mean(axis=(1, 2, 3), keepdims=True)


def apply_gaussian_blur(x: Array, sigma: float) -> Array:
    """Blur with two matrix products; the weights are renormalized at the edges."""

    _, height, width, channels = x.shape

    def make_weights(size: int) -> np.ndarray:
        distance = np.subtract.outer(np.arange(size), np.arange(size))
        kernel = np.exp(-0.5 * (distance / sigma) ** 2)
        kernel[kernel < 1e-6] = 0  # denormal numbers are slow
        return (kernel / kernel.sum(axis=1, keepdims=True)).astype(np.float32)

    column_weights = np.kron(make_weights(width).T, np.eye(channels, dtype=np.float32))
    rows = jnp.matmul(x.reshape(-1, width * channels), column_weights, precision="highest")
    rows = rows.reshape(-1, height, width * channels)
    row_weights = jnp.broadcast_to(make_weights(height), (rows.shape[0], height, height))
    return jnp.matmul(row_weights, rows, precision="highest").reshape(x.shape)
