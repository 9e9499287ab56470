"""The types that are accepted as images."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from tsr_jax.errors import UserError

type ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


def convert_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        raise UserError(
            f"The range of a {array.dtype} array is ambiguous. Give uint8 RGB, from 0 to 255."
        )
    channels_last = array.ndim == 3 and array.shape[2] in (1, 3, 4)
    if not (array.ndim == 2 or channels_last) or min(array.shape[:2]) <= 4:
        raise UserError(
            f"The axes of an array of shape {array.shape} are ambiguous. Give [height, width] or "
            "[height, width, 1, 3 or 4], over 4 pixels a side; several as a list or a 4-D batch."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def list_image_sources(sources: ImageSource | Iterable[ImageSource]) -> list[ImageSource]:
    """Convert one image, an iterable or a batch [N, height, width, channels] to a list."""
    if hasattr(sources, "shape"):  # also JAX's and PyTorch's arrays
        array = np.asarray(sources)
        return list(array) if array.ndim == 4 or array.dtype.kind in "UO" else [array]
    if isinstance(sources, str | bytes | os.PathLike) or not isinstance(sources, Iterable):
        return [_validate_source(sources)]
    return [_validate_source(source) for source in sources]


def _validate_source(source: Any) -> ImageSource:
    if isinstance(source, str | os.PathLike | Image.Image):
        return source
    if hasattr(source, "shape"):
        return np.asarray(source)
    raise UserError(f"An image is a path, a PIL image or an array, not {type(source).__name__}.")
