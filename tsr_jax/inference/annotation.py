"""Draws detected signs on a copy of their image."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.ImageFont import FreeTypeFont

from tsr_jax.core import boxes
from tsr_jax.inference.predictions import Sign, append_value, format_plates
from tsr_jax.io.fonts import get_dejavu_path

KNOWN_COLOUR, UNKNOWN_COLOUR, PLATE_COLOUR = "#00e676", "#ffd740", "#80d8ff"
MAX_NAME_LENGTH = 60  # characters
# For scripts that DejaVu lacks. Pillow looks for these in the system's font directories.
_SYSTEM_FONTS = (
    *("NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf", "FreeSerif.ttf"),
    *("Arial Unicode.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),
)


class LabelledBox(Protocol):
    """The fields that a sign needs to be drawn."""

    @property
    def box(self) -> Sequence[float]: ...
    @property
    def class_id(self) -> int | None: ...
    @property
    def name(self) -> str: ...
    @property
    def confidence(self) -> float: ...


def annotate(photo: Image.Image, signs: Sequence[LabelledBox]) -> Image.Image:
    """A copy of RGB `photo`, without metadata, with a labelled box for each sign and plate."""
    image = photo.copy()
    image.info = {}
    draw = ImageDraw.Draw(image)
    font_size = max(11, min(max(image.size) // 70, min(image.size) // 4))
    thickness = max(2, font_size // 8)
    labels = [label for sign in signs for label in _iterate_labels(sign, font_size)]
    occupied = np.array([box for box, *_ in labels], float).reshape(-1, 4)
    for box, text, colour in labels:
        outline = np.add(box, [-thickness, -thickness, thickness, thickness])
        draw.rectangle(outline.tolist(), outline=colour, width=thickness)
        font = find_font(text, font_size)
        size = np.add(draw.textbbox((0, 0), text, font)[2:], 2 * thickness)
        label_box = _choose_label_box(outline, size, occupied, image.size)
        draw.rectangle(label_box.tolist(), fill=colour)
        draw.text((label_box[0] + thickness, label_box[1]), text, "black", font)
        occupied = np.vstack([occupied, label_box])
    return image


def _iterate_labels(
    sign: LabelledBox, font_size: int
) -> Iterator[tuple[Sequence[float], str, str]]:
    """The box, text and colour of `sign`, and of its plates if it has any."""
    name = " ".join(sign.name.split())[:MAX_NAME_LENGTH]
    if not find_font(name, font_size):
        name = f"class {sign.class_id}"
    if isinstance(sign, Sign):
        name = append_value(name, sign.value, sign.unit)
        for plate in sign.plates:
            yield plate.box, format_plates([plate])[:MAX_NAME_LENGTH], PLATE_COLOUR
    yield (
        sign.box,
        f"{name} {sign.confidence:.0%}",
        UNKNOWN_COLOUR if sign.class_id is None else KNOWN_COLOUR,
    )


@functools.lru_cache(1024)
def find_font(text: str, height: int) -> FreeTypeFont | None:
    """The first font that has every letter of `text`."""
    for font in _iterate_fonts(height):
        missing = bytes(font.getmask("\uffff"))
        if text.isascii() or all(bytes(font.getmask(letter)) != missing for letter in set(text)):
            return font
    return None


def _iterate_fonts(height: int) -> Iterator[FreeTypeFont]:
    return filter(
        None, (_load_font(name, height) for name in (str(get_dejavu_path()), *_SYSTEM_FONTS))
    )


@functools.lru_cache(64)
def _load_font(name: str, height: int) -> FreeTypeFont | None:
    with contextlib.suppress(OSError):
        return ImageFont.truetype(name, height)
    return None


def _choose_label_box(
    box: np.ndarray, size: np.ndarray, occupied: np.ndarray, image_size: tuple[int, int]
) -> np.ndarray:
    """Above, beside or below `box`: the position in the image that overlaps `occupied` least."""
    (left, top, right, bottom), (width, height) = box, size
    corners = np.array([(left, top - height), (right, top), (left - width, top), (left, bottom)])
    corners = np.maximum(np.minimum(corners, image_size - size), 0)
    candidates = np.hstack([corners, corners + size])
    return candidates[boxes.compute_intersections(candidates, occupied).sum(1).argmin()]
