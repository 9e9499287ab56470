"""What a cheap camera makes of a scene: few pixels, shake, dusk, sharpening and compression."""

import io

import numpy as np
from PIL import Image, ImageFilter

from tsr_jax.drawing.pen import sample_choice

MIN_DEVIATION = 24  # levels
_LUMA = np.array([0.299, 0.587, 0.114])
# Sodium lamps, thrice as the most common; then brake lights, mercury lamps and twilight.
_ILLUMINANTS = (*[(1, 0.58, 0.18)] * 3, (1, 0.3, 0.2), (0.4, 0.95, 0.9), (0.55, 0.72, 1))


def simulate_camera(image: Image.Image, rng: np.random.Generator, scale: float = 1) -> Image.Image:
    """The RGB image as a camera with `scale` times its pixels would store it, at its own size."""
    size = image.size
    image = image.resize([round(side * scale) for side in size], Image.Resampling.BICUBIC)
    kind = rng.random()
    if kind < 0.12:
        image = image.filter(ImageFilter.BoxBlur((rng.uniform(0.4, 1.4) * scale, 0)))
    elif kind < 0.35:
        image = image.filter(ImageFilter.UnsharpMask(1, int(rng.uniform(50, 200)), 0))
    if rng.random() < 0.15:
        grain = rng.standard_normal((image.height, image.width, 3), np.float32)
        dim = np.asarray(image) * np.float32(rng.uniform(0.12, 0.5)) + grain * rng.uniform(0.5, 3)
        image = Image.fromarray((dim + 0.5).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.55:
        stored = io.BytesIO()
        image.save(stored, "JPEG", quality=int(rng.uniform(35, 95)))
        image = Image.open(stored)
    return image.resize(size, Image.Resampling.BICUBIC)


def subsample_chroma(image: Image.Image, factor: float) -> Image.Image:
    """Lowers the resolution of the colours by `factor`, as compressed video does to small signs."""
    small = image.resize(
        [max(1, round(side / factor)) for side in image.size], Image.Resampling.BOX
    )
    _, blue, red = small.resize(image.size, Image.Resampling.BILINEAR).convert("YCbCr").split()
    return Image.merge("YCbCr", (image.convert("L"), blue, red)).convert("RGB")


def has_contrast(pixels: np.ndarray) -> bool:
    """Whether a sign in uint8 `pixels` would stay legible through one more degradation."""
    return bool(pixels[::2, ::2, 1].std() > MIN_DEVIATION)


def compress_as_video(image: Image.Image, rng: np.random.Generator, scale: float) -> Image.Image:
    """`image` after VP8 coding at `scale` times its size, which smooths detail as H.264 does."""
    small = image.resize([round(side * scale) for side in image.size], Image.Resampling.BICUBIC)
    small.save(stored := io.BytesIO(), "WEBP", quality=int(rng.uniform(15, 75)), method=0)
    return Image.open(stored).resize(image.size, Image.Resampling.BICUBIC)


def apply_night_lighting(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """`image` under a lamp with a narrow spectrum, and behind that lamp's veiling glare."""
    colour = np.multiply(sample_choice(rng, _ILLUMINANTS), np.exp(rng.normal(0, 0.12, 3)))
    saturation = rng.uniform(0.15, 0.9)
    matrix = saturation * np.eye(3) + (1 - saturation) * colour / colour.sum()
    affine = np.hstack([matrix * rng.uniform(0.22, 0.9), np.full((3, 1), rng.uniform(0, 100))])
    return image.convert("RGB", tuple((colour[:, None] * affine).ravel().tolist()))


def shift_colours(
    image: Image.Image, rng: np.random.Generator, swap_hues: float = 0.3
) -> Image.Image:
    """A photo with the colours and the contrast of another place and camera."""
    saturation = np.exp(rng.uniform(-0.3, 1.1))
    matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    if rng.random() < swap_hues:
        matrix = matrix[rng.permutation(3)]
    matrix *= np.exp(rng.uniform(-0.2, 0.9) + rng.normal(0, 0.07, (3, 1)))
    offset = np.full((3, 1), sample_choice(rng, (0, 0, -25, 20)))
    return image.convert("RGB", tuple(np.hstack([matrix, offset]).ravel().tolist()))
