"""Saves images derived from users' photos: atomically, without metadata, never overwriting."""

import io
import itertools
import ntpath
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.errors import UserError
from tsr_jax.inference.annotation import LabelledBox
from tsr_jax.inference.predictions import UNKNOWN
from tsr_jax.io.atomic_write import write_bytes
from tsr_jax.io.output_markers import is_output_directory, mark_directory, mark_file

MAX_JPEG_SIZE = 65_500  # pixels a side
_MAX_STEM_BYTES = 200  # bytes; most file systems allow 255 for a name
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\0-\x1f]|^[.~ ]|[. ]$')


class ImageWriter:
    """Writes JPEG files, and marks them as outputs so that later searches skip them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._names: dict[str, Iterator[str]] = {}

    def save(self, image: Image.Image, stem: str) -> Path:
        """Save as the first of stem.jpg, stem-2.jpg, and so on, that does not exist."""
        if max(image.size) > MAX_JPEG_SIZE:
            raise UserError(
                f"A copy of {image.width:,}x{image.height:,} pixels cannot be saved: JPEG allows "
                f"{MAX_JPEG_SIZE:,} a side. Cut the image up, or scale it down."
            )
        content = _encode_image(image, "JPEG", quality=92)
        names = self._names.setdefault(stem, _generate_names(stem, ".jpg"))
        while True:
            if not os.path.lexists(path := self.directory / next(names)):
                mark_file(path)
                if _write_new(path, content):
                    return path

    def find_free_path(self, stem: str, suffix: str) -> Path:
        """Return an unused path for a file that is written incrementally, such as a video."""
        paths = (self.directory / name for name in _generate_names(stem, suffix))
        return next(path for path in paths if not os.path.lexists(path))


class CropWriter:
    """Writes crops into one directory per class, as `train` reads them."""

    def __init__(
        self, directory: Path, class_names: Sequence[str], searched: Sequence[Path]
    ) -> None:
        """`searched` are the input directories, whose searches must never find the crops."""
        self.directory, self._subfolders = directory, _make_directory_names(class_names)
        existing_names = [path.name for path in directory.iterdir()] if directory.is_dir() else []
        if not existing_names:
            mark_directory(directory)
        elif not is_output_directory(str(directory), existing_names) and any(
            directory.resolve().is_relative_to(path.resolve()) for path in searched
        ):
            raise UserError(
                f"{directory} holds other files, among the photos. Name a new directory."
            )

    def save(self, photo: Image.Image, stem: str, sign: LabelledBox) -> Path:
        """Save the crop that `detect` classifies. An identical existing file is reused."""
        box = np.array(sign.box, float)
        framed = boxes.compute_crop_regions(box)
        content = _encode_image(photo.crop(tuple(boxes.clip(framed, photo.size))), "PNG")
        names = _generate_names(f"{_truncate_stem(stem)}-x{box[0]:.0f}y{box[1]:.0f}", ".png")
        while True:
            path = self.directory / self._subfolders[sign.class_id] / next(names)
            if _write_new(path, content) or (path.is_file() and path.read_bytes() == content):
                return path


def _encode_image(image: Image.Image, kind: str, **options: int) -> bytes:
    stripped, file = image.copy(), io.BytesIO()
    stripped.info = {}  # Pillow would copy comments and colour profiles
    stripped.save(file, kind, **options)
    return file.getvalue()


def _write_new(path: Path, content: bytes) -> bool:
    try:
        write_bytes(path, content, replace=False)
    except FileExistsError:
        return False
    return True


def _generate_names(stem: str, suffix: str) -> Iterator[str]:
    stem = _truncate_stem(stem, _MAX_STEM_BYTES + 20)
    return (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))


def _truncate_stem(stem: str, max_bytes: int = _MAX_STEM_BYTES) -> str:
    while len(os.fsencode(stem)) > max_bytes:
        stem = stem[: min(len(stem) - 1, max_bytes)]
    return stem


def _make_directory_names(class_names: Sequence[str]) -> dict[int | None, str]:
    """Return a distinct, portable directory name for each class id."""
    names: dict[int | None, str] = defaultdict(lambda: UNKNOWN)
    safe = [_NOT_IN_NAMES.sub("_", _truncate_stem(name)) for name in class_names]
    counts = Counter(name.casefold() for name in [*safe, UNKNOWN])
    for class_id, name in enumerate(safe):
        unusable = counts[name.casefold()] > 1 or not name or ntpath.isreserved(name)
        names[class_id] = f"{class_id} {name}".strip() if unusable else name
    return names
