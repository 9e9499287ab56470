import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.core import text_geometry as geometry
from tsr_jax.core.text_decoding import decode_beams, decode_greedy, parse_value
from tsr_jax.core.text_geometry import ALPHABET


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3,5t", (3.5, "t")),
        ("3.5 T", (3.5, "t")),
        ("4 m ,75", (4.75, "m")),
        ("5t5", (5.5, "t")),
        ("14'-6\"", (14.5, "ft")),
        ("9'", (9, "ft")),
        ("↑ 1,2 Km ↑", (1.2, "km")),
        ("1.000 m", (1000, "m")),
        ("STOP 100 m", (100, "m")),
        ("à 150 m", (150, "m")),
        ("mt. 100", (100, "m")),
        ("200 yds", (200, "yd")),
        ("NEXT 2 MILES", (2, "mi")),
        ("12%", (12, "%")),
        ("40 km/h", (40, "km/h")),
        ("50", (50, None)),
        *((text, None) for text in ("", "050 m", "7-18 h", "10-50 m", "Zone 7", "14'13\"", "m")),
        ("inferiore 100 m", None),
    ],
)
def test_values_are_parsed_in_each_national_notation(text, expected):
    assert parse_value(text) == expected


@given(st.text(ALPHABET, max_size=12))
def test_any_text_parses_to_none_or_a_finite_value(text):
    result = parse_value(text)
    assert result is None or 0 <= result[0] < 1e7


@given(st.integers(0, 1000))
@settings(max_examples=20)
def test_beam_probabilities_equal_the_sum_over_all_paths(seed):
    indices = [0, ALPHABET.index("1"), ALPHABET.index("m")]
    probabilities = np.zeros((3, len(ALPHABET)))
    probabilities[:, indices] = 0.1 + 0.7 * np.random.default_rng(seed).dirichlet([1] * 3, 3)
    expected = Counter()
    for path in itertools.product(indices, repeat=3):
        text = decode_greedy(np.eye(len(ALPHABET))[list(path)])
        expected[text] += probabilities[range(3), path].prod()
    for text, probability in decode_beams(probabilities):
        assert probability == pytest.approx(expected[text])


def test_case_and_decimal_mark_do_not_divide_a_probability():
    def encode(text):
        return np.eye(len(ALPHABET))[[ALPHABET.index(character) for character in text]]

    assert decode_beams((encode("3,5 t") + encode("3.5_T")) / 2) == [("3.5t", 1)]


@pytest.mark.parametrize("scale", [1, 12])
@pytest.mark.parametrize("rise", [-20, 0, 20])
def test_a_slanted_line_is_cropped_level_and_centred(rise, scale):
    y, x = (np.mgrid[: 100 * scale, : 120 * scale] + 0.5) / scale
    is_ink = (np.abs(y - 50 - rise * (x - 60) / 80) < 10) & (np.abs(x - 60) < 40)
    pixels = np.repeat(np.where(is_ink, 0, 255).astype(np.uint8)[..., None], 3, axis=2)
    crop = geometry.crop_line(pixels, scale * np.array([20.0, 100, 50, 20, rise]), 68)
    is_dark = crop < (crop.min() + crop.max()) / 2
    assert is_dark[7:17, 10:58].all()
    assert not (is_dark[:4].any() or is_dark[20:].any() or is_dark[:, :6].any())


@given(st.integers(-300, 300), st.integers(-300, 300), st.integers(1, 900))
@settings(max_examples=30)
def test_a_region_outside_the_image_repeats_its_edge(left, top, side):
    pixels = np.full((20, 30, 3), 77, np.uint8)
    region = np.array([left, top, left + side, top + side], float)
    np.testing.assert_array_equal(geometry.crop_region(pixels, region, (8, 6)), pixels[:6, :8])
