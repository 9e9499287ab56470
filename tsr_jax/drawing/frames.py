"""Palettes and the blank boards of signs. Each board returns a pen for what goes on it."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.drawing.pen import Colour, Pen

_SHADES = {
    "red": ((165, 10, 20), (255, 45, 40)),
    "blue": ((0, 35, 130), (25, 125, 225)),
    "yellow": ((235, 160, 0), (255, 225, 35)),
    "green": ((0, 110, 50), (30, 175, 100)),
    "white": ((228, 228, 226), (255, 255, 255)),
    "black": ((0, 0, 0), (38, 38, 42)),
    "gray": ((50, 50, 50), (150, 150, 152)),
}
_DARK, _LIGHT = np.array(list(_SHADES.values())).transpose(1, 0, 2)


class Palette(NamedTuple):
    red: Colour
    blue: Colour
    yellow: Colour
    green: Colour
    white: Colour
    black: Colour
    gray: Colour


class Style(NamedTuple):
    """What differs between two makers of one sign."""

    rng: np.random.Generator
    palette: Palette
    background: Colour  # Inside a red border: white, or yellow as in the Nordic countries.
    rim: float
    border: float


def sample_style(rng: np.random.Generator) -> Style:
    mix = 0.8 * rng.random((len(_DARK), 1)) + 0.2 * rng.random(_DARK.shape)
    palette = Palette(*map(tuple, (_DARK + mix * (_LIGHT - _DARK)).astype(int).tolist()))
    if rng.random() < 0.06:  # Red bleaches to orange or pink in the sun.
        palette = palette._replace(
            red=(225, int(rng.integers(80, 140)), int(rng.integers(50, 120)))
        )
    background = palette.yellow if rng.random() < 0.06 else palette.white
    return Style(rng, palette, background, max(0, rng.uniform(-0.8, 2.4)), rng.uniform(0.82, 1.15))


def sample_colour(rng: np.random.Generator) -> Colour:
    """Any colour, more often dull than vivid."""
    vividness = rng.random()
    return tuple(int(c) for c in 255 * (vividness * rng.random(3) + (1 - vividness) * rng.random()))


def compute_polygon(sides: int, radius: float, angle: float = 0) -> list[complex]:
    """A regular polygon with a corner on top, turned by degrees."""
    start = math.radians(angle - 90)
    return [cmath.rect(radius, start + math.tau * side / sides) for side in range(sides)]


def draw_rounded_polygon(pen: Pen, corners: Sequence[complex], cut: float) -> None:
    """Fills a polygon whose corners are rounded from `cut` before each."""
    points = []
    for index, corner in enumerate(corners):
        before, after = corners[index - 1] - corner, corners[(index + 1) % len(corners)] - corner
        before, after = cut * before / abs(before), cut * after / abs(after)
        points += [corner + (1 - t) ** 2 * before + t**2 * after for t in (0, 0.25, 0.5, 0.75, 1)]
    pen.draw_polygon(points)


def _jitter_pen(pen: Pen, style: Style) -> Pen:
    x, y, size, x_scale = style.rng.uniform(-1, 1, 4).tolist()
    return pen.transform(x, y, 1 + 0.07 * size, x_scale=1 + 0.06 * x_scale)


def draw_plain_disc(pen: Pen, style: Style, background: Colour) -> Pen:
    pen.set_ink(style.palette.white).draw_disc(50)
    pen.set_ink(background).draw_disc(50 - style.rim)
    return _jitter_pen(pen, style).set_colours(background, style.palette.white)


def draw_blue_disc(pen: Pen, style: Style) -> Pen:
    return draw_plain_disc(pen, style, style.palette.blue)


def draw_red_ring(pen: Pen, style: Style) -> Pen:
    inner = draw_plain_disc(pen, style, style.palette.red)
    pen.set_ink(style.background).draw_disc(50 - style.rim - 11.5 * style.border)
    return inner.set_colours(style.background, style.palette.black)


def draw_white_disc(pen: Pen, style: Style) -> Pen:
    """The board of the signs that end a restriction, whose symbols are gray."""
    inner = draw_plain_disc(pen, style, style.palette.white)
    pen.set_ink(style.palette.black).draw_disc(50 - style.rim, rim=style.rng.uniform(0.8, 2.4))
    return inner.set_ink(style.palette.gray)


def draw_cancellation(pen: Pen, style: Style) -> None:
    """The diagonal band of thin stripes that ends a restriction."""
    pen = pen.transform(angle=style.rng.uniform(38, 47)).set_ink(style.palette.black)
    spacing = style.rng.uniform(3.4, 4.6)
    if style.rng.random() < 0.12:
        pen.draw_stroke([-48j, 48j], 3 * spacing)
        return
    if style.rng.random() < 0.4:
        pen.set_ink(style.palette.white).draw_stroke([-46j, 46j], 4.6 * spacing)
    for stripe in range(-2, 3):
        pen.transform(stripe * spacing).draw_stroke([-47.5j, 47.5j], 0.45 * spacing)


def draw_triangle(pen: Pen, style: Style) -> Pen:
    centred = pen.transform(y=12.5)
    draw_rounded_polygon(centred.set_ink(style.palette.white), compute_polygon(3, 62), 8)
    draw_rounded_polygon(
        centred.set_ink(style.palette.red), compute_polygon(3, 62 - 1.6 * style.rim), 7
    )
    centred.set_ink(style.background).draw_polygon(
        compute_polygon(3, 62 - style.rim - 17 * style.border)
    )
    # Makers differ most in how far the pictogram reaches towards the border.
    inner = pen.transform(y=24, scale=style.rng.uniform(0.95, 1.12)).transform(y=-24)
    return _jitter_pen(inner, style).set_colours(style.background, style.palette.black)


def draw_diamond(pen: Pen, style: Style, background: Colour) -> Pen:
    draw_rounded_polygon(pen.set_ink(background), compute_polygon(4, 52), 5)
    draw_rounded_polygon(pen.set_ink(style.palette.black), compute_polygon(4, 51.5 - style.rim), 5)
    draw_rounded_polygon(
        pen.set_ink(background), compute_polygon(4, 51.5 - style.rim - style.rng.uniform(1, 3)), 4
    )
    return _jitter_pen(pen, style).set_colours(background, style.palette.black)


def draw_board(pen: Pen, width: float, height: float, background: Colour, ink: Colour) -> Pen:
    """A rectangle with a thin line round it."""
    for inset, colour in ((0, background), (1, ink), (3, background)):
        corner = complex(width / 2 - inset, height / 2 - inset)
        draw_rounded_polygon(
            pen.set_ink(colour), [corner, -corner.conjugate(), -corner, corner.conjugate()], 5
        )
    return pen.set_colours(background, ink)
