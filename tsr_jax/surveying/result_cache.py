"""What a survey keeps in `save_dir`: each finished file's result, and each sign's images."""

import base64
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.errors import UserError
from tsr_jax.inference.predictions import Box
from tsr_jax.io.atomic_write import write_bytes
from tsr_jax.models.trained import TrainedModel
from tsr_jax.storage import model_format
from tsr_jax.surveying.transforms import ImageTransform

CACHE_DIRECTORY = ".survey"  # hidden, so that no command takes its images for input
_FRAME_SIDE, _CROP_SIDE = 960, 128

type EncodedImages = tuple[bytes, bytes]  # a sign's crop and frame, as WebP


class ResultCache:
    """A failed write, as on a full disk, stops nothing: it is kept in `write_error`."""

    def __init__(self, save_dir: Path, settings: object) -> None:
        """`settings` is all that every result depends on besides its file."""
        self.directory, self._settings = save_dir / CACHE_DIRECTORY, repr(settings)
        self.write_error: str | None = None

    def compute_key(self, path: Path, *dependencies: object) -> str:
        """Changes with the file and with `dependencies`. Raises OSError if there is no file."""
        status = path.stat()
        identity = os.fspath(path.resolve()), status.st_size, status.st_mtime_ns, dependencies
        return hashlib.sha256(ascii((self._settings, identity)).encode()).hexdigest()[:24]

    def read_entry(self, key: str) -> Any:
        """None for an entry that is missing or damaged, whose file is then searched again."""
        try:
            return json.loads((self.directory / f"{key}.json").read_bytes())
        except OSError, ValueError:
            return None

    def write_entry(self, key: str, entry: Any) -> None:
        self._write_file(self.directory / f"{key}.json", json.dumps(entry).encode())

    def get_image_paths(self, name: str) -> tuple[Path, Path]:
        return self.directory / f"{name}-crop.webp", self.directory / f"{name}-frame.webp"

    def has_images(self, name: str) -> bool:
        return all(path.is_file() and path.stat().st_size for path in self.get_image_paths(name))

    def write_images(self, name: str, images: EncodedImages) -> None:
        for path, content in zip(self.get_image_paths(name), images, strict=True):
            self._write_file(path, content)

    def _write_file(self, path: Path, content: bytes) -> None:
        try:
            write_bytes(path, content, durable=False)
        except UserError as error:
            self.write_error = self.write_error or str(error)


def encode_images(pixels: np.ndarray, box: Box, transform: ImageTransform) -> EncodedImages:
    """The crop around `box`, upright and unmirrored, and the frame as the file has it."""
    frame, corners = Image.fromarray(pixels), np.array(box, float)
    side = 1.3 * max(boxes.compute_sizes(corners).max(), 4)
    square = boxes.make_boxes(boxes.compute_centres(corners), side)
    if not transform.panorama:
        square = boxes.clip(square, frame.size)
    left, top, right, bottom = square.round().astype(int).tolist()
    region = pixels[max(top, 0) : bottom].take(range(left, right), axis=1, mode="wrap")
    crop = ImageTransform(transform.is_mirrored, transform.is_upside_down).apply(region)
    return _encode_webp(Image.fromarray(crop), _CROP_SIDE, 80), _encode_webp(frame, _FRAME_SIDE, 40)


def pack_array(array: np.ndarray) -> str:
    """Base64 of little-endian float32, for a cache entry."""
    return base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()


def unpack_array(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4")


def hash_model(model: TrainedModel) -> str:
    """Of what a model file would hold, and so the same in every process."""
    description = model_format.describe_model(model_format.strip_local_paths(model))
    stored = description, model_format.collect_arrays(model)
    text = json.dumps(stored, default=lambda array: hashlib.sha256(array.tobytes()).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()


def _encode_webp(image: Image.Image, max_side: int, quality: int) -> bytes:
    image.thumbnail((max_side, max_side), Image.Resampling.BILINEAR, reducing_gap=1)
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=quality, method=0)
    return buffer.getvalue()
