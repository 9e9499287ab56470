"""A recipe's augmentation, for display."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tsr_jax.config import AugmentConfig, Config
from tsr_jax.core import augment
from tsr_jax.core.preprocess import to_float
from tsr_jax.core.randomness import make_example_keys
from tsr_jax.runtime.compilation import CompiledFunction


class Augmenter:
    """Returns the augmented and the noisy copies of uint8 [count, size, size, 3] images."""

    def __init__(self, config: Config, count: int) -> None:
        self._augment = CompiledFunction(_build_augment, config.augment, fast_compile=True)
        size = config.data.image_size
        self._augment.precompile(
            np.zeros((count, size, size, 3), np.uint8), np.zeros(count, np.int32)
        )

    def __call__(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return jax.device_get(self._augment(images, labels.astype(np.int32)))


def _build_augment(config: AugmentConfig) -> Callable[..., Any]:
    from tsr_jax.core.warp import apply_warps

    def apply_augmentation(images: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
        keys = make_example_keys(jax.random.key(0), len(images))
        flipped, _ = augment.flip_horizontally(images, labels, keys, config.flip)
        pixels = apply_warps(augment.augment(keys, to_float(flipped), config))
        augmented = (255 * pixels.clip(0, 1)).round().astype(np.uint8)
        return augmented, augment.make_noisy_copy(images, keys, config.copy_noise)

    return apply_augmentation
