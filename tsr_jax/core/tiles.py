"""Packs an image pyramid into tiles of a few fixed shapes, so that the proposer rarely compiles.

The network is unpadded: each output cell has a receptive field of RECEPTIVE_FIELD pixels, and
cells are STRIDE apart. Each piece of the pyramid includes its margin, so the result does not
depend on the packing. Pixels outside the image are black.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsr_jax.core import boxes

STRIDE = 8
RECEPTIVE_FIELD = 48
MARGIN = (RECEPTIVE_FIELD - STRIDE) // 2
SIGN_SIZES = (14, 34)  # of `compute_sign_size`; just over an octave, so that levels overlap
ANCHOR_SIZE = 24  # a cell predicts the logs of its box's sides relative to this
GRIDS = ((90, 40), (30, 20))  # rows and columns of cells: for video frames, and for small images
SHAPE = (GRIDS[0][0] * STRIDE + 2 * MARGIN, GRIDS[0][1] * STRIDE + 2 * MARGIN, 3)  # the largest
_GAP = 2 * MARGIN // STRIDE  # cells between two pieces


class Piece(NamedTuple):
    """A rectangle of one pyramid level, and its position in a tile. All lengths are in cells."""

    level: int
    top: int
    left: int
    rows: int
    columns: int
    tile_top: int = 0
    tile_left: int = 0


class Packing(NamedTuple):
    shape: tuple[int, int, int]  # of each tile, in pixels
    tiles: list[list[Piece]]


def compute_sign_size(sides: Any) -> Any:
    """Reduce sides [..., 2] to slightly less than the longer one, so thin signs are magnified."""
    return sides.max(-1) ** 0.8 * sides.min(-1) ** 0.2


def has_level(short_side: Any, long_side: Any, scale: int) -> Any:
    """Halving continues until a sign that fills the image is small enough, or none would fit."""
    return (short_side >= STRIDE * scale) & (long_side >= (2 * SIGN_SIZES[0] + 1) * (scale // 2))


def count_levels(height: int, width: int) -> int:
    sides = min(height, width), max(height, width)
    return next(level for level in itertools.count() if not has_level(*sides, 2**level))


def list_levels(height: int, width: int) -> list[Piece]:
    """Return each pyramid level of an image as one piece."""
    return [
        Piece(level, 0, 0, *(math.ceil((side >> level) / STRIDE) for side in (height, width)))
        for level in range(count_levels(height, width))
    ]


def build_pyramid(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """Lazily yield uint8 [height, width, 3] at each half size."""
    for level in range(count_levels(*pixels.shape[:2])):
        pixels = downsample(pixels) if level else pixels
        yield pixels


def downsample(pixels: np.ndarray) -> np.ndarray:
    """Return the rounded mean of each 2x2 pixels. An odd last row or column is dropped."""
    height, width = (side // 2 for side in pixels.shape[:2])
    pairs = np.add(pixels[: 2 * height : 2], pixels[1 : 2 * height : 2], dtype=np.uint16)
    pairs = pairs.reshape(height, -1)
    # NumPy is slow along an axis of length 3, so whole rows are added and half is discarded.
    means = np.empty((height, 6 * width), np.uint8)
    sums = pairs[:, : 6 * width - 3] + pairs[:, 3 : 6 * width]
    sums += 2
    np.right_shift(sums, 2, out=means[:, :-3], casting="unsafe")
    half = np.empty((height, width, 3), np.uint8)
    for channel in range(3):
        half[..., channel] = means[:, channel::6]
    return half


@functools.lru_cache(64)
def plan_packing(height: int, width: int) -> Packing:
    """Pack the pyramid of an image of this size, in whichever of GRIDS needs the fewest pixels."""
    packings = [_pack_levels(list_levels(height, width), *grid) for grid in GRIDS]
    return min(packings, key=lambda packing: math.prod(packing.shape) * len(packing.tiles))


def plan_partial_packing(height: int, width: int, regions: np.ndarray) -> Packing:
    """As `plan_packing`, but the finest level, which is most of the work, only within `regions`.

    `regions` [n, 4] are boxes in pixels. Signs of twice SIGN_SIZES[0] or more are found anywhere.
    """
    full = plan_packing(height, width)
    if len(full.tiles) <= 1:
        return full
    finest, *pieces = list_levels(height, width)
    cells = np.floor(regions / STRIDE).astype(int) + np.array([0, 0, 1, 1])
    for left, top, right, bottom in boxes.clip(cells, (finest.columns, finest.rows)).tolist():
        pieces.append(Piece(0, top, left, bottom - top, right - left))
    partial = _pack_levels(pieces, *((side - 2 * MARGIN) // STRIDE for side in full.shape[:2]))
    return min(full, partial, key=lambda packing: len(packing.tiles))


def _pack_levels(levels: Sequence[Piece], rows: int, columns: int) -> Packing:
    """Guillotine packing of vertical strips, widest first. A strip may be cut at any row."""
    tiles: list[list[Piece]] = []
    free: list[tuple[int, ...]] = []  # columns, rows, tile index, top, left
    strips = [
        level._replace(left=level.left + left, columns=min(columns, level.columns - left))
        for level in levels
        for left in range(0, level.columns, columns)
    ]
    for strip in sorted(strips, key=lambda strip: -strip.columns):
        top, width = 0, strip.columns
        while top < strip.rows:
            if not any(space[0] >= width for space in free):
                free.append((columns, rows, len(tiles), 0, 0))
                tiles.append([])
            free.remove(best := min(space for space in free if space[0] >= width))
            free_columns, free_rows, index, y, x = best
            height = min(free_rows, strip.rows - top)
            tiles[index].append(
                strip._replace(top=strip.top + top, rows=height, tile_top=y, tile_left=x)
            )
            beside = (free_columns - width - _GAP, height, index, y, x + width + _GAP)
            below = (free_columns, free_rows - height - _GAP, index, y + height + _GAP, x)
            free += [space for space in (beside, below) if min(space[:2]) > 0]
            top += height
    return Packing((rows * STRIDE + 2 * MARGIN, columns * STRIDE + 2 * MARGIN, 3), tiles)


def render_tile(
    levels: Sequence[np.ndarray], pieces: Sequence[Piece], shape: tuple[int, ...]
) -> np.ndarray:
    """Copy `pieces` of the pyramid `levels`, with their margins, into a black uint8 tile."""
    tile = np.zeros(shape, np.uint8)
    for level, *cell_lengths in pieces:
        top, left, height, width, tile_top, tile_left = (STRIDE * length for length in cell_lengths)
        y, x = max(top - MARGIN, 0), max(left - MARGIN, 0)
        source = levels[level][y : top + height + MARGIN, x : left + width + MARGIN]
        target = tile[tile_top + y - top + MARGIN :, tile_left + x - left + MARGIN :]
        target[: source.shape[0], : source.shape[1]] = source
    return tile


def decode_piece(
    piece: Piece, cells: np.ndarray, min_logit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the image-space boxes and the logits of a piece's cells above `min_logit`.

    `cells` are the proposer's output for the piece's whole tile, [rows, columns, 5].
    """
    cells = cells[piece.tile_top :, piece.tile_left :][: piece.rows, : piece.columns]
    rows, columns = np.nonzero(cells[..., 0] > min_logit)
    if not len(rows):
        return np.zeros((0, 4)), np.zeros(0, np.float32)
    scale, cells = np.float64(2**piece.level), cells[rows, columns]
    centers = (np.stack([columns + piece.left, rows + piece.top], -1) + 0.5) * STRIDE * scale
    return decode_boxes(cells, centers, scale), cells[:, 0]


def decode_boxes(cells: np.ndarray, centers: np.ndarray, scales: Any) -> np.ndarray:
    """Convert cells to boxes [..., 4].

    Args:
        cells: [..., 5]: a logit, the sign's offset in strides, and its log width and height.
        centers: [..., 2]: of the cells, in image pixels.
        scales: Image pixels for each pixel of the cells' level.
    """
    sides = ANCHOR_SIZE * cells.__array_namespace__().exp(cells[..., 3:].clip(-2, 2))
    return boxes.make_boxes(centers + cells[..., 1:3] * STRIDE * scales, sides * scales)
