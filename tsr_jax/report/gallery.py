"""Captioned images in a grid. The page lays them out itself; files and notebooks get a PNG."""

import functools
import io
import math
import textwrap
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.image import imsave
from PIL import Image, ImageDraw, ImageFont

from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.fonts import get_dejavu_path
from tsr_jax.report.chart import BLUE, GRID_COLOR, TEXT_COLOR

_GAP, _TILE_GAP, _LINE_HEIGHT, _CHARACTER_WIDTH = 12, 4, 15, 7  # pixels
_CAPTION_LINES = 8


@dataclass(frozen=True)
class Cell:
    image: Image.Image
    caption: str = ""


@dataclass(frozen=True)
class Strip:
    """Cells that belong together, under an optional title."""

    title: str
    cells: list[Cell]


@dataclass(frozen=True)
class Gallery:
    strips: list[Strip]
    cell_width: int = 96  # the width of a cell in the PNG

    def to_image(self) -> Image.Image:
        """The whole gallery as one image."""
        columns = min(
            max(len(strip.cells) for strip in self.strips), max(1, 1000 // self.cell_width)
        )
        width = _GAP + columns * (self.cell_width + _GAP)
        bands = []
        for strip in self.strips:
            if strip.title:
                bands.append(_render_text(strip.title, width - _GAP))
            for start in range(0, len(strip.cells), columns):
                bands.append(self._render_row(strip.cells[start : start + columns], width - _GAP))
        sheet = Image.new("RGB", (width, _GAP + sum(band.height for band in bands)), "white")
        top = _GAP
        for band in bands:
            sheet.paste(band, (_GAP, top))
            top += band.height
        return sheet

    def savefig(self, path: str | Path) -> None:
        """Named like matplotlib's, so that every figure is saved the same way."""
        with write_atomically(Path(path)) as partial:
            imsave(partial, np.asarray(self.to_image()))  # Pillow has no SVG, and its PDF is lossy

    def to_png(self) -> bytes:
        file = io.BytesIO()
        self.to_image().save(file, "PNG", compress_level=1)
        return file.getvalue()

    _repr_png_ = to_png

    def _render_row(self, cells: list[Cell], width: int) -> Image.Image:
        images = [_resize_to_fit(cell.image, self.cell_width) for cell in cells]
        captions = [_render_text(cell.caption, self.cell_width + _GAP // 2) for cell in cells]
        max_height = max(image.height for image in images)
        height = max_height + max(caption.height for caption in captions) + _GAP // 2
        row = Image.new("RGB", (width, height), "white")
        for column, (image, caption) in enumerate(zip(images, captions, strict=True)):
            row.paste(image, (column * (self.cell_width + _GAP), 0))
            row.paste(caption, (column * (self.cell_width + _GAP), max_height))
        return row


def create_cell(pixels: np.ndarray, caption: str = "") -> Cell:
    """A cell of uint8 pixels as they are, or of floats stretched to their full range."""
    if pixels.dtype != np.uint8:
        pixels = stretch_contrast(pixels)
    return Cell(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), caption)


def stretch_contrast(values: np.ndarray, axis: tuple[int, ...] | None = None) -> np.ndarray:
    low, high = values.min(axis, keepdims=True), values.max(axis, keepdims=True)
    return (255.5 * (values - low) / np.maximum(high - low, 1e-12)).astype(np.uint8)


def apply_colormap(levels: np.ndarray, colormap: str) -> Image.Image:
    """uint8 [H, W] in false color, as a palette image, which is a third of the size of RGB."""
    image = Image.fromarray(levels)
    image.putpalette(matplotlib.colormaps[colormap](np.arange(256), bytes=True)[:, :3].tobytes())
    return image


def tile_feature_maps(maps: np.ndarray, width: int = 480) -> Image.Image:
    """Feature maps [H, W, channels] side by side, each stretched over the whole color scale."""
    _, side, count = maps.shape
    columns = min(count, 8 if count <= 64 else 16)
    zoom = max(1, width // (columns * side))
    levels = np.minimum(stretch_contrast(maps, axis=(0, 1)), 254).repeat(zoom, 0).repeat(zoom, 1)
    rows = math.ceil(count / columns)
    padding = ((0, _TILE_GAP), (0, _TILE_GAP), (0, rows * columns - count))
    cells = np.pad(levels, padding, constant_values=255)
    grid = cells.reshape(*cells.shape[:2], rows, columns).transpose(2, 0, 3, 1)
    image = apply_colormap(grid.reshape(rows * len(cells), -1), "viridis")
    image.putpalette([*(image.getpalette() or [])[:-3], 255, 255, 255])  # level 255 is the gaps
    return image


def draw_bars(fractions: list[tuple[str, float]], side: int) -> Image.Image:
    """Up to five named bars from 0 to 1, in a square."""
    image = Image.new("RGB", (side, side), "white")
    draw = ImageDraw.Draw(image)
    for row, (name, fraction) in enumerate(fractions):
        top = row * side // 5
        lines = textwrap.wrap(f"{fraction:.1%} {name}", side // 6, max_lines=2, placeholder="...")
        draw.text((0, top), "\n".join(lines), TEXT_COLOR, _load_font(), spacing=1)
        top += 12 * len(lines) + 3
        draw.rectangle((0, top, side, top + 6), GRID_COLOR)
        draw.rectangle((0, top, fraction * side, top + 6), BLUE)
    return image


def _resize_to_fit(image: Image.Image, width: int) -> Image.Image:
    scale = width / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR)


@functools.cache
def _load_font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(get_dejavu_path(), 11, layout_engine=ImageFont.Layout.BASIC)


@functools.lru_cache(maxsize=64)  # many captions repeat, and text is the slow part
def _render_text(text: str, width: int) -> Image.Image:
    lines = textwrap.wrap(
        text, width // _CHARACTER_WIDTH, max_lines=_CAPTION_LINES, placeholder="..."
    )
    block = Image.new("RGB", (width, _LINE_HEIGHT * len(lines) + 4), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(block).text((0, 2 + row * _LINE_HEIGHT), line, TEXT_COLOR, _load_font())
    return block
