"""Resizes an image or a box to a network's square input."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tsr_jax.errors import UserError
from tsr_jax.io.image_sources import ImageSource
from tsr_jax.io.images import open_image

type Edges = Sequence[float] | np.ndarray  # left, top, right, bottom, in pixels

# A JPEG decoded at this many times the final size resizes to within a few gray levels.
_DRAFT_MARGIN = 16


def read_resized(image: ImageSource, size: int) -> np.ndarray:
    """Read a whole image as uint8 [size, size, 3], identically for training and prediction."""
    return resize_image(open_image(image, min_size=compute_draft_size(size))[0], size)


def compute_draft_size(size: int) -> int:
    """Return the `min_size` for decoding an image that will be resized to `size`."""
    return size * _DRAFT_MARGIN


def resize_image(image: Image.Image, size: int, box: Edges | None = None) -> np.ndarray:
    """Return uint8 [size, size, 3]. A `box` gives the same pixels as a file cropped to it."""
    within = None
    if box is not None:
        left, top = max(float(box[0]), 0), max(float(box[1]), 0)
        right, bottom = min(float(box[2]), image.width), min(float(box[3]), image.height)
        if not (left < right and top < bottom):
            raise UserError(f"The box is outside the {image.width}x{image.height} image.")
        x, y = math.floor(left), math.floor(top)
        image = image.crop((x, y, math.ceil(right), math.ceil(bottom)))
        within = (left - x, top - y, right - x, bottom - y)
    pixels = image.resize((size, size), Image.Resampling.BILINEAR, within).tobytes()
    return np.frombuffer(pixels, np.uint8).reshape(size, size, 3)
