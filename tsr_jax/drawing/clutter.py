"""Things that are no signs but draw the eye as signs do: logos, lamps, wheels, backs of signs."""

import cmath
import math

from tsr_jax.drawing import frames, symbols
from tsr_jax.drawing.font import sample_word, write_lines, write_text
from tsr_jax.drawing.frames import Style, sample_colour
from tsr_jax.drawing.pen import Colour, Pen, sample_choice


def _sample_paint(style: Style) -> Colour:
    return (
        sample_choice(style.rng, style.palette)
        if style.rng.random() < 0.5
        else sample_colour(style.rng)
    )


def _draw_shape(pen: Pen, style: Style) -> None:
    sides, angle = sample_choice(
        style.rng, ((32, 0), (32, 0), (3, 0), (3, 180), (4, 0), (4, 45), (6, 0), (8, 22.5))
    )
    pen.draw_polygon(frames.compute_polygon(sides, 50, angle))


def _draw_logo(pen: Pen, style: Style) -> None:
    rng = style.rng
    background = sample_colour(rng)
    _draw_shape(pen.set_ink(background), style)
    pen = pen.set_colours(background, _sample_paint(style))
    if rng.random() < 0.4:
        write_text(pen, sample_word(rng, 1, 3), rng.uniform(20, 45), 60, rng)
    else:
        symbols.draw_random_pictogram(pen.transform(scale=0.65), rng)


def _draw_roundel(pen: Pen, style: Style) -> None:
    """A ring under a wider name bar, as transport companies and shops use."""
    pen.set_ink(_sample_paint(style)).draw_disc(40, rim=style.rng.uniform(8, 16))
    pen.set_ink(_sample_paint(style)).draw_stroke([-50, 50], style.rng.uniform(14, 24))
    write_text(pen.set_ink(style.palette.white), sample_word(style.rng, 5, 9), 10, 85, style.rng)


def _draw_back_of_sign(pen: Pen, style: Style) -> None:
    shade = int(style.rng.integers(50, 190))
    _draw_shape(pen.set_ink((shade, shade, shade + 6)), style)
    pen.set_ink((shade * 2 // 3,) * 3).draw(
        "line 9 0,-45 0,50; line 4 -18,-16 18,-16; line 4 -18,16 18,16"
    )


def _draw_lamp(pen: Pen, style: Style) -> None:
    """A tail light, a ball or the sun: a colour that brightens towards a spot."""
    colour = sample_choice(style.rng, (style.palette.red, _sample_paint(style)))
    spot = complex(*style.rng.uniform(-20, 20, 2))
    glow = style.rng.uniform(0, 2)
    for step in range(8):
        lit = tuple(min(255, int(c * (0.6 + step / 12) + glow * step**2)) for c in colour)
        pen.set_ink(lit).draw_disc(50 - 6 * step, spot * step / 8)


def _draw_traffic_light(pen: Pen, style: Style) -> None:
    palette = style.palette
    frames.draw_board(
        pen, 42, 100, palette.black, sample_choice(style.rng, (palette.black, palette.white))
    )
    for y, colour in ((-29, palette.red), (0, palette.yellow), (29, palette.green)):
        pen.set_ink(sample_choice(style.rng, (colour, (55, 55, 55)))).draw_disc(12, y * 1j)


def _draw_wheel(pen: Pen, style: Style) -> None:
    """A wheel or a clock."""
    rng = style.rng
    pen = pen.set_colours(
        _sample_paint(style), sample_choice(rng, (style.palette.black, style.palette.gray))
    )
    pen.draw_disc(50)
    pen.set_ink(pen.background).draw_disc(rng.uniform(28, 46))
    count, start, width = int(rng.integers(5, 13)), sample_choice(rng, (0, 33)), rng.uniform(2, 8)
    for spoke in range(count):
        heading = cmath.rect(1, math.tau * spoke / count)
        pen.draw_stroke([start * heading, 44 * heading], width)
    pen.transform(angle=rng.uniform(0, 360)).draw("line 3 0,-30 0,0 18,10")


def _draw_windows(pen: Pen, style: Style) -> None:
    pen.set_ink(sample_colour(style.rng)).draw("fill -50,-50 50,-50 50,50 -50,50")
    pen, step = pen.set_ink(_sample_paint(style)), int(style.rng.integers(16, 50))
    for x in range(step // 2 - 50, 45, step):
        for y in range(step // 2 - 50, 45, step):
            pen.transform(x, y, step / 10).draw("fill -3,-4 3,-4 3,4 -3,4")


def _draw_car(pen: Pen, style: Style) -> None:
    pen.set_ink(_sample_paint(style)).draw("fill -48,30 -48,-2 -34,-34 34,-34 48,-2 48,30")
    pen.set_ink(style.palette.black).draw("fill -37,-8 -29,-29 29,-29 37,-8; dot 9 -35,33 35,33")
    pen.set_ink(style.palette.red).draw("limb 10 -41,5 -29,5; limb 10 41,5 29,5")
    pen.set_ink(style.palette.white).draw("line 8 -13,17 13,17")


def _draw_blobs(pen: Pen, style: Style) -> None:
    """Stands for cartoons, people and goods."""
    for _ in range(style.rng.integers(1, 4)):
        symbols.draw_random_pictogram(
            pen.set_colours(_sample_paint(style), _sample_paint(style)), style.rng
        )


def _draw_creature(pen: Pen, style: Style) -> None:
    """Limbs of two colours on a body: an animal, a plant or a figure, with any outline."""
    rng, colours = style.rng, (sample_colour(style.rng), sample_colour(style.rng))
    joints = [complex(*rng.uniform(-15, 15, 2))]
    for width in sorted(45 * rng.random(rng.integers(6, 30)) ** 3 + 1, reverse=True):
        joints.append(complex(*rng.uniform(-1, 1, 2)) * (50 - width / 2))
        shade = rng.uniform(0.2, 1.2)
        colour = tuple(min(255, int(shade * c)) for c in sample_choice(rng, colours))
        pen.set_ink(colour).draw_stroke(
            [sample_choice(rng, joints[:-1]), joints[-1]], width, round_ends=True
        )


def _draw_text(pen: Pen, style: Style) -> None:
    write_lines(pen.set_ink(_sample_paint(style)), 96, 90, style.rng)


_PAINTERS = (
    _draw_logo, _draw_logo, _draw_roundel, _draw_back_of_sign, _draw_back_of_sign, _draw_lamp,
    _draw_traffic_light, _draw_wheel, _draw_windows, _draw_car, _draw_blobs, _draw_blobs,
    _draw_blobs, _draw_creature, _draw_creature, _draw_creature, _draw_text,
)  # fmt: skip


def draw_clutter(pen: Pen, style: Style) -> None:
    sample_choice(style.rng, _PAINTERS)(pen, style)
