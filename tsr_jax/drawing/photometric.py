"""What light, air and a camera do to images, a batch at a time."""

import numpy as np

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def apply_photometric_effects(
    images: np.ndarray, rng: np.random.Generator, strength: np.ndarray | float
) -> np.ndarray:
    """Fades, lights, blurs and adds noise to uint8 RGB images [N, H, W, 3], each in its own way.

    A strength (one, or [N]) of 0 changes nothing, 0.4 is a good photo and 1 a dashboard camera.
    Blur is in proportion to the image's size, as suits a crop of one sign.
    """
    count, height, width, _ = images.shape
    amount = np.broadcast_to(np.float32(strength), count).reshape(-1, 1, 1, 1)

    def sample_normal(channels: int = 1) -> np.ndarray:
        return amount * rng.standard_normal((count, channels, 1, 1), np.float32).clip(-2, 2)

    def sample_uniform() -> np.ndarray:
        return amount * rng.random((count, 1, 1, 1), np.float32)

    saturation = (1 - 0.6 * sample_uniform() + 0.1 * sample_normal())[..., 0]
    saturation[rng.random(count) < 0.03 * amount.ravel()] = 0
    colouring = saturation * np.eye(3, dtype=np.float32) + (1 - saturation) * _LUMA
    planes = images.reshape(count, -1, 3).swapaxes(1, 2).astype(np.float32, order="C")
    light = (colouring @ planes).reshape(count, 3, height, width)

    x, y = (np.linspace(-1, 1, side, dtype=np.float32) for side in (width, height))
    slope = sample_normal() * x + sample_normal() * y[:, None]
    shadow = (6 * slope + 3 * sample_normal()).clip(0, 1) * (
        0.6 * sample_uniform() * (sample_uniform() > 0.7 * amount)
    )
    haze = 70 * sample_uniform() ** 3
    # Capped so that black paint stays below white: a blank image has no label.
    exposure = np.minimum(np.exp(0.62 * sample_normal() - 0.4 * amount**2), 150 / (65 + haze))
    light += haze
    light *= (1 + 0.1 * slope) * (1 - shadow) * exposure
    light *= np.exp(0.07 * sample_normal(3))
    np.minimum(light, 255, out=light)

    blur = 0.038 * sample_uniform() ** 1.5
    fringe = 0.012 * sample_uniform() ** 2 * sample_normal(3)  # a sensor's colours lie side by side
    across = _compute_blur_matrices(width, blur * np.exp(0.2 * sample_normal()), fringe)
    light = _compute_blur_matrices(height, blur) @ light @ across.mT
    grain = rng.integers(-127, 128, light.shape, np.int8)
    light += grain * (0.06 * sample_uniform() ** 2 * np.sqrt(exposure)) + 0.5
    return np.stack(list(light.clip(0, 255).astype(np.uint8).swapaxes(0, 1)), axis=-1)


def _compute_blur_matrices(
    side: int, sigma: np.ndarray, shift: np.ndarray | float = 0
) -> np.ndarray:
    """Gaussian blurs along one axis, as matrices; `sigma` and `shift` are fractions of the side."""
    steps = np.arange(side, dtype=np.float32)
    distance = steps[:, None] - steps + shift * side
    exponent = -0.5 * (distance / np.maximum(sigma * side, 0.05)) ** 2
    weights = np.exp(np.maximum(exponent, -30))  # Smaller weights would be slow denormals.
    return weights / weights.sum(axis=-1, keepdims=True)
