"""Data augmentation, as pure functions of one key per example.

Pixels are [batch, height, width, 3] in [0, 1]. To add an augmentation, write a function like
`add_shadow`, give it a setting in `AugmentConfig`, and list it in `apply_photometric`.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.config import AugmentConfig
from tsr_jax.core import warp
from tsr_jax.core.preprocess import apply_gaussian_blur, to_luma
from tsr_jax.core.randomness import Keys, sample_normal, sample_symmetric, sample_uniform
from tsr_jax.signs.gtsrb import GTSRB_MIRRORS


def augment(keys: Keys, pixels: Array, config: AugmentConfig) -> warp.WarpedImages:
    """Apply all label-preserving augmentations. The geometric one is returned as a warp."""
    return warp.WarpedImages(apply_photometric(pixels, keys, config), sample_warps(keys, config))


def apply_photometric(pixels: Array, keys: Keys, config: AugmentConfig) -> Array:
    """Apply the non-geometric augmentations, in the order of image formation."""
    for transform, amount in (
        (occlude, config.occlusion),
        (add_shadow, config.shadow),
        (add_motion_blur, config.smear),
        (add_glare, config.glare),
        (add_blur, config.blur),
        (jitter_color, config.light),
        (drop_color, config.grayscale),
        (add_sensor_noise, config.noise),
    ):
        if amount:
            pixels = transform(pixels, keys, amount)
    return pixels


def sample_warps(keys: Keys, config: AugmentConfig) -> Array | None:
    if not (config.rescale or config.skew or config.rotate or config.shift):
        return None
    u = sample_symmetric(keys, "pose", (6,))
    return warp.make_affine(
        scale=config.rescale * u[0],
        aspect=2 * config.skew * u[1],
        shear=config.skew * u[2],
        angle=config.rotate * u[3],
        shift=2 * config.shift * u[4:],
    )


def flip_horizontally(
    images: Array, labels: Array, keys: Keys, probability: float
) -> tuple[Array, Array]:
    """Flip the GTSRB images whose mirror image is also a class, and relabel them."""
    table = np.array([GTSRB_MIRRORS.get(label, -1) for label in range(max(GTSRB_MIRRORS) + 2)])
    mirrored = jnp.asarray(table).take(labels, mode="clip")
    is_flipped = (sample_uniform(keys, "flip") < probability) & (mirrored >= 0)
    images = jnp.where(is_flipped[:, None, None, None], images[:, :, ::-1], images)
    return images, jnp.where(is_flipped, mirrored, labels)


def sample_per_image(keys: Keys, stream: str, *shape: int) -> Array:
    """Return uniform samples [*shape, batch, 1, 1, 1], which broadcast over pixels."""
    return sample_uniform(keys, stream, shape)[..., None, None, None]


def occlude(pixels: Array, keys: Keys, probability: float) -> Array:
    """Paste up to two ellipses, about as bright as the image's center."""
    size = pixels.shape[1]
    xs, ys = warp.make_grid(size)
    center = pixels[:, size // 4 : -size // 4 : 2, size // 4 : -size // 4 : 2]
    brightness = center.mean(axis=(1, 2, 3), keepdims=True)
    for u in sample_per_image(keys, "occlude", 2, 9):
        dx = (xs - (1.2 * u[1] - 0.6)) / (0.06 + 0.24 * u[2])
        dy = (ys - (1.2 * u[3] - 0.6)) / (0.06 + 0.24 * u[4])
        inside = dx**2 + (u[0] >= probability) + dy**2 < 1
        tint = 0.7 + 0.6 * jnp.concatenate(list(u[6:]), axis=-1)
        pixels = jnp.where(inside, jnp.minimum(brightness * 2 * u[5] * tint, 1), pixels)
    return pixels


def add_shadow(pixels: Array, keys: Keys, probability: float) -> Array:
    """Darken one side of a soft straight edge, or a band."""
    xs, ys = warp.make_grid(pixels.shape[1])
    u = sample_per_image(keys, "shadow", 6)
    angle = 2 * np.pi * u[1]
    distance = xs * jnp.cos(angle) + (ys * jnp.sin(angle) + (1.2 * u[2] - 0.6))
    inside = jnp.minimum(distance, 0.2 + 2 * u[3] ** 2 - distance)
    depth = jnp.where(u[0] < probability, 0.3 + 0.45 * u[4], 0)
    return pixels * (1 - depth * jnp.clip(0.5 + inside * (3 + 15 * u[5]), 0, 1))


def add_motion_blur(pixels: Array, keys: Keys, probability: float) -> Array:
    """Mix in horizontally shifted copies, which gives a streak or a double image."""
    u = sample_per_image(keys, "smear", 6)
    weights = jnp.where(u[0] < probability, u[1:] ** 2, 0).at[2].add(0.1)
    weights /= weights.sum(axis=0)
    first, last = pixels[:, :, :1], pixels[:, :, -1:]
    padded = jnp.concatenate([first, first, pixels, last, last], axis=2)
    width = pixels.shape[2]
    return functools.reduce(
        jnp.add, (w * padded[:, :, n : n + width] for n, w in enumerate(weights))
    )


def add_glare(pixels: Array, keys: Keys, probability: float) -> Array:
    u = sample_per_image(keys, "glare", 2)
    return jnp.minimum(pixels * jnp.where(u[0] < probability, 1 + 3 * u[1] ** 2, 1), 1)


def add_blur(pixels: Array, keys: Keys, probability: float) -> Array:
    u = sample_per_image(keys, "blur", 2)
    amount = jnp.where(u[0] < probability, 0.4 + 0.6 * u[1], 0)
    return pixels + amount * (apply_gaussian_blur(pixels, pixels.shape[1] / 28) - pixels)


def jitter_color(pixels: Array, keys: Keys, strength: float) -> Array:
    """Jitter saturation, color cast and tone curve."""
    u = strength * (2 * sample_per_image(keys, "light", 5) - 1)
    saturation, gamma = jnp.exp(0.5 * u[0]), jnp.exp(0.7 * u[1])
    cast = jnp.exp(0.2 * jnp.concatenate(list(u[2:]), axis=-1))
    gray = to_luma(pixels)
    pixels = jnp.clip((gray + (pixels - gray) * saturation) * cast, 0, 1)
    # Close to a gamma curve, without a power function per pixel.
    return pixels * gamma / (1 + (gamma - 1) * pixels)


def drop_color(pixels: Array, keys: Keys, probability: float) -> Array:
    return jnp.where(sample_per_image(keys, "grayscale") < probability, to_luma(pixels), pixels)


def add_sensor_noise(pixels: Array, keys: Keys, probability: float) -> Array:
    u = sample_per_image(keys, "noise", 2)
    amount = jnp.where(u[0] < probability, 0.15 * u[1], 0)
    grain = jnp.moveaxis(sample_symmetric(keys, "grain", (*pixels.shape[1:3], 1)), -1, 0)
    return jnp.clip(pixels + amount * grain * (pixels + 0.05), 0, 1)


def make_noisy_copy(images: Array, keys: Keys, kind: str) -> Array:
    """Add "gaussian" or "salt_pepper" noise to uint8 images."""
    shape = (*images.shape[1:3], 1)
    if kind == "salt_pepper":
        u = jnp.moveaxis(sample_uniform(keys, "copy", shape), -1, 0)
        return jnp.where(u < 0.025, 0, jnp.where(u > 0.975, 255, images)).astype(jnp.uint8)
    deviation = images.astype(jnp.float32).std(axis=(1, 2, 3), keepdims=True)
    noisy = images + 0.3 * deviation * jnp.moveaxis(sample_normal(keys, "copy", shape), -1, 0)
    return jnp.clip(jnp.round(noisy), 0, 255).astype(jnp.uint8)
