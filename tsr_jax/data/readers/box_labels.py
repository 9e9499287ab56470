"""Types shared by the box formats, and the conversion of boxes to upright pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.data.file_tree import File, stamp_files
from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.io.images import MAX_FILE_BYTES
from tsr_jax.io.tables import MAX_TABLE_BYTES, decode_text

type Size = tuple[int, int]  # width and height

_ASPECT_TOLERANCE = 0.02  # the relative difference between the two axes' scales in a resized image


class BoxLabel(NamedTuple):
    box: Sequence[float]  # left, top, right, bottom
    name: str
    locate: Callable[[], str]  # returns the file and line; lazy, as it may be slow
    ignored: bool = False


class LabelledImage(NamedTuple):
    """One image's labels."""

    image: File
    source: File | None  # None if the image has no label file
    labels: Sequence[BoxLabel] = ()
    split: int | None = None
    size: tuple[float, float] | None = None  # of the image that was labelled, if stated
    relative: bool = False  # whether boxes are fractions of the upright image
    is_upright: bool = False  # whether the tool is known to apply EXIF, whatever `size` it states


@dataclass
class BoxListing:
    """The labels of a directory in one format."""

    format: str
    names: list[str] = field(default_factory=list)  # the listed classes, in order
    images: list[LabelledImage] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # images that have labels and no file
    unnamed: bool = False  # whether numbers stand in for the classes' names
    unlisted: set[File] = field(default_factory=set)  # images that the declared splits omit


class ImageHeader(NamedTuple):
    """An image's stored size and EXIF orientation."""

    stored: Size
    orientation: int

    @property
    def upright(self) -> Size:
        return self.stored[::-1] if self.orientation >= 5 else self.stored


def read_text(file: File) -> str:
    return decode_text(file.read(MAX_TABLE_BYTES), str(file))


def materialize_file(file: File) -> Path:
    """Return a path to `file`, extracting a zip member to the cache once."""
    if not file.member:
        return Path(file.path)
    path = get_cache_dir() / "scenes" / stamp_files(Path(file.path))[:32] / file.name
    if not path.is_file() or path.stat().st_size != file.get_size():
        with write_atomically(path, durable=False) as temporary_path:
            temporary_path.write_bytes(file.read(MAX_FILE_BYTES))
    return path


def make_line_locator(file: File, line: int) -> Callable[[], str]:
    return lambda: f"{file}, line {line}"


def parse_numbers(values: Sequence[object], locate: Callable[[], str]) -> list[float]:
    """Parse finite numbers, allowing a decimal comma. `locate` gives the position for errors."""
    numbers = []
    for value in values:
        try:
            numbers.append(float(str(value).replace(",", ".")))
        except ValueError:
            numbers.append(math.nan)
        if not abs(numbers[-1]) < 1e12:
            raise UserError(f"{locate()}: {str(value)[:40]!r} is not a usable number.")
    return numbers


def enclose_polygon(points: Sequence[float]) -> tuple[float, float, float, float]:
    """Return the bounding box of a polygon given as x0, y0, x1, y1, and so on."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def enclose_rotated(box: Sequence[float], degrees: float) -> Sequence[float]:
    """Return the axis-aligned box around `box` after a rotation about its centre."""
    if not degrees:
        return box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    centre, sides = np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2])
    half = sides @ [[cos, sin], [sin, cos]] / 2
    return (*(centre - half), *(centre + half))


def has_upright_boxes(labelled: LabelledImage, header: ImageHeader) -> bool:
    """Return whether the boxes are known to be upright although the stored size is stated."""
    if labelled.is_upright or not (labelled.size and is_labelled_unrotated(labelled, header)):
        return labelled.is_upright
    origins = np.reshape([label.box[:2] for label in labelled.labels], (-1, 2))
    return bool((origins >= labelled.size).any() and (origins < labelled.size[::-1]).all())


def is_labelled_unrotated(labelled: LabelledImage, header: ImageHeader) -> bool | None:
    """Return whether the tool ignored EXIF, or None if the stated size cannot tell."""
    width, height = header.stored
    if not labelled.size or header.orientation < 5 or width == height:
        return None
    return (labelled.size[0] > labelled.size[1]) == (width > height)


def compute_pixel_boxes(
    labelled: LabelledImage, header: ImageHeader, is_unrotated: bool
) -> np.ndarray:
    """Return the boxes [n, 4] in pixels of the upright image, clipped to it."""
    corners = np.array([label.box for label in labelled.labels], float).reshape(-1, 4)
    if not len(corners):
        return corners
    size = header.stored if is_unrotated else header.upright
    if not labelled.relative:
        is_fraction = (np.abs(corners) < 2).all(1) & (boxes.compute_sizes(corners) <= 1).all(1)
        for index in np.flatnonzero(is_fraction & (boxes.compute_areas(corners) > 0)).tolist():
            raise UserError(
                f"{labelled.labels[index].locate()}: the box is normalized (0 to 1), but "
                "this format needs pixels. Multiply it by the image's width and height."
            )
    if labelled.size and not is_unrotated and is_labelled_unrotated(labelled, header):
        labelled = labelled._replace(size=labelled.size[::-1])
    scale = np.array(size) / ((1, 1) if labelled.relative else labelled.size or size)
    if not labelled.relative and abs(scale[0] / scale[1] - 1) > _ASPECT_TOLERANCE:
        width, height = labelled.size or size
        raise UserError(
            f"{labelled.labels[0].locate()}: the labels are for an image of {width:g}x{height:g}, "
            f"but {labelled.image} is {size[0]}x{size[1]}. Give the image that was labelled."
        )
    corners *= np.tile(scale, 2)
    inside = boxes.clip(corners, size)
    backwards = (boxes.compute_sizes(corners) < 0).any(1)
    outside = (boxes.compute_areas(corners) > 0) & (boxes.compute_areas(inside) == 0)
    for index in np.flatnonzero(backwards | outside).tolist():
        problem = f"lies outside {labelled.image.name}, which is {size[0]}x{size[1]}"
        problem = "has a negative width or height" if backwards[index] else problem
        raise UserError(
            f"{labelled.labels[index].locate()}: the box {problem}. Correct or remove it."
        )
    return _apply_orientation(inside, header) if is_unrotated else inside


def _apply_orientation(corners: np.ndarray, header: ImageHeader) -> np.ndarray:
    """Map boxes from the stored image to the upright one."""
    if header.orientation >= 5:
        corners = corners[:, [1, 0, 3, 2]]
    if header.orientation in (2, 3, 6, 7):
        corners[:, [0, 2]] = header.upright[0] - corners[:, [2, 0]]
    if header.orientation in (3, 4, 7, 8):
        corners[:, [1, 3]] = header.upright[1] - corners[:, [3, 1]]
    return corners
