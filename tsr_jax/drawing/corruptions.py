"""Seeded corruptions to images, for scoring a model under conditions that its test set lacks.

None of this is shared with the training augmentation, so a model never meets these exact effects
before it is scored. Lengths are fractions of the image's side, to mean the same at any input size.
"""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

Random = np.random.Generator


def apply_blur(pixels: np.ndarray, sigma: float, rng: Random) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma * len(pixels))))


def add_noise(pixels: np.ndarray, sigma: float, rng: Random) -> np.ndarray:
    return pixels + sigma * rng.standard_normal(pixels.shape, np.float32)


def reduce_exposure(pixels: np.ndarray, stops: float, rng: Random) -> np.ndarray:
    # Without a sensor's noise, any normalisation would undo the dimming exactly.
    return add_noise(pixels / np.float32(2**stops), 1.0, rng)


def add_glare(pixels: np.ndarray, peak: float, rng: Random) -> np.ndarray:
    along = np.linspace(0, 1, len(pixels))
    rows, columns = (np.exp(-(((along - at) / 0.25) ** 2)) for at in rng.uniform(0.3, 0.7, 2))
    return pixels + peak * np.outer(rows, columns)[..., None]


def add_fog(pixels: np.ndarray, opacity: float, rng: Random) -> np.ndarray:
    clouds = Image.fromarray(rng.uniform(0.6, 1.4, (4, 4)).astype(np.float32))
    density = np.asarray(clouds.resize(pixels.shape[:2], Image.Resampling.BICUBIC))
    clear = ((1 - opacity) ** density)[..., None]
    return clear * pixels + (1 - clear) * 200


def compress_jpeg(pixels: np.ndarray, quality: float, rng: Random) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
    return np.asarray(Image.open(file))


def add_occlusion(pixels: np.ndarray, area: float, rng: Random) -> np.ndarray:
    side = round(len(pixels) * area**0.5)
    top, left = rng.integers(0, len(pixels) - side + 1, 2)
    covered = pixels.copy()
    covered[top : top + side, left : left + side] = rng.uniform(0, 1, 3) * pixels.max()
    return covered


def apply_rotation(pixels: np.ndarray, degrees: float, rng: Random) -> np.ndarray:
    margin = len(pixels) // 4 + 1  # keeps black corners out of the turned image
    padded = Image.fromarray(np.pad(pixels, ((margin,), (margin,), (0,)), mode="edge"))
    rotated = padded.rotate(degrees if rng.random() < 0.5 else -degrees, Image.Resampling.BILINEAR)
    return np.asarray(rotated)[margin:-margin, margin:-margin]


def widen_framing(pixels: np.ndarray, widening: float, rng: Random) -> np.ndarray:
    size, side = len(pixels), round(len(pixels) / widening)
    # The surroundings are unknown: blotches in the colours of the image's rim stand in for them.
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    blotches = Image.fromarray(rim[rng.integers(0, len(rim), (8, 8))])
    scene = blotches.resize((size, size), Image.Resampling.BICUBIC)
    left, top = np.rint(rng.uniform(0.25, 0.75, 2) * (size - side)).astype(int).tolist()
    scene.paste(
        Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR), (left, top)
    )
    return np.asarray(scene)


class Corruption(NamedTuple):
    apply: Callable[[np.ndarray, float, Random], np.ndarray]
    strengths: tuple[float, ...]  # from mild to severe
    unit: str


CORRUPTIONS = {
    "blur": Corruption(apply_blur, (0.02, 0.03, 0.045, 0.06), "sigma, as a share of the side"),
    "noise": Corruption(add_noise, (4, 8, 16, 32), "sigma, in levels of 255"),
    "darkness": Corruption(reduce_exposure, (1, 2, 3, 4), "halvings of the light"),
    "glare": Corruption(add_glare, (50, 100, 200, 400), "peak, in levels of 255"),
    "fog": Corruption(add_fog, (0.3, 0.5, 0.7, 0.85), "opacity"),
    "jpeg": Corruption(compress_jpeg, (60, 30, 15, 8), "quality"),
    "occlusion": Corruption(add_occlusion, (0.04, 0.08, 0.16, 0.25), "share of the image covered"),
    "rotation": Corruption(apply_rotation, (10, 20, 30, 40), "degrees"),
    "loose_framing": Corruption(widen_framing, (1.15, 1.3, 1.6, 2), "times as wide a frame"),
}


def corrupt(images: np.ndarray, name: str, strength: float, seed: int = 0) -> np.ndarray:
    """A corrupted copy of uint8 [N, size, size, 3]. One seed gives every model the same images."""
    rng, apply = np.random.default_rng(seed), CORRUPTIONS[name].apply
    corrupted = np.empty_like(images)
    for index, pixels in enumerate(images):
        corrupted[index] = np.clip(apply(pixels, strength, rng) + np.float32(0.5), 0, 255)
    return corrupted
