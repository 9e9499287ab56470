import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tsr_jax.core import tiles


def make_noise(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


@settings(max_examples=25)
@given(st.integers(1, 900), st.integers(1, 900))
def test_each_cell_is_packed_once_with_its_receptive_field(width, height):
    levels = list(tiles.build_pyramid(make_noise(height, width)))
    shape, packed = tiles.plan_packing(height, width)
    counts = [np.zeros(np.ceil(np.divide(level.shape[:2], 8)).astype(int)) for level in levels]
    for pieces in packed:
        tile = tiles.render_tile(levels, pieces, shape)
        for level, top, left, rows, columns, y, x in pieces:
            counts[level][top : top + rows, left : left + columns] += 1
            box = 8 * np.array([left, top, left + columns, top + rows]) + [-20, -20, 20, 20]
            actual = tile[8 * y : 8 * (y + rows) + 40, 8 * x : 8 * (x + columns) + 40]
            assert np.array_equal(actual, Image.fromarray(levels[level]).crop(box.tolist()))
    assert all((count == 1).all() for count in counts)


@settings(max_examples=15)
@given(st.integers(-50, 1300), st.integers(-50, 750), st.integers(1, 400))
def test_a_partial_packing_covers_its_region_and_all_coarser_levels(left, top, side):
    levels = list(tiles.build_pyramid(make_noise(720, 1280)))
    shape, packed = tiles.plan_partial_packing(
        720, 1280, np.array([[left, top, left + side, top + side]])
    )
    covered = [np.zeros(level.shape[:2], bool) for level in levels]
    for pieces in packed:
        tile = tiles.render_tile(levels, pieces, shape)
        for level, *cells in pieces:
            y, x, height, width, tile_y, tile_x = (8 * length for length in cells)
            covered[level][y : y + height, x : x + width] = True
            expected = Image.fromarray(levels[level]).crop((x, y, x + width, y + height))
            assert np.array_equal(tile[tile_y + 20 :, tile_x + 20 :][:height, :width], expected)
    assert shape == tiles.plan_packing(720, 1280).shape and len(packed) <= 3
    assert covered[0][max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)].all()
    assert all(mask.all() for mask in covered[1:])


@pytest.mark.parametrize(
    ("size", "max_tiles"), [((96, 160), 0.25), ((720, 1280), 6), ((1080, 1920), 13)]
)
def test_the_packed_area_follows_the_image_size(size, max_tiles):
    shape, packed = tiles.plan_packing(*size)
    assert len(packed) * np.prod(shape) <= max_tiles * np.prod(tiles.SHAPE)


@given(st.integers(2, 40), st.integers(2, 40))
def test_halving_is_the_rounded_mean_of_four_pixels(width, height):
    pixels = make_noise(height, width)
    even = pixels[: height // 2 * 2, : width // 2 * 2].reshape(height // 2, 2, width // 2, 2, 3)
    assert np.array_equal(tiles.downsample(pixels), np.floor(even.mean(axis=(1, 3)) + 0.5))


def test_an_image_too_thin_for_a_sign_is_not_searched():
    assert tiles.count_levels(3_000_000, 1) == tiles.count_levels(5, 100_000) == 0


def test_the_last_level_shows_a_sign_that_fills_the_image():
    for side in (16, 68, 69, 720, 5000):
        assert side >> (tiles.count_levels(side, side) - 1) <= tiles.SIGN_SIZES[1]


def test_no_cell_beyond_a_levels_edge_proposes():
    piece, *_ = tiles.list_levels(16, 20)
    assert len(tiles.decode_piece(piece, np.zeros((30, 20, 5)), min_logit=-1)[0]) == 2 * 3
