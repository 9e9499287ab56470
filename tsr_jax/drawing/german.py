"""The 43 signs of GTSRB, in present and older designs."""

import cmath
import math
from collections.abc import Callable
from functools import partial

from tsr_jax.drawing import frames, pictograms
from tsr_jax.drawing.font import write_text
from tsr_jax.drawing.frames import Style
from tsr_jax.drawing.pen import Pen, sample_choice

Painter = Callable[[Pen, Style], object]


def write_speed(pen: Pen, style: Style, speed: int) -> None:
    rng = style.rng
    max_width = rng.uniform(60, 67) if speed >= 100 else rng.uniform(52, 60)
    if rng.random() < 0.1:  # The older design names the unit.
        write_text(pen.transform(y=-6), str(speed), 33, 0.9 * max_width, rng)
        write_text(pen.transform(y=21), "km", 14, 30, rng)
    else:
        write_text(pen, str(speed), rng.uniform(36, 43) - 3 * (speed >= 100), max_width, rng)


def draw_speed_limit(pen: Pen, style: Style, speed: int) -> None:
    write_speed(frames.draw_red_ring(pen, style), style, speed)


def draw_end_of_limit(pen: Pen, style: Style, speed: int) -> None:
    write_speed(frames.draw_white_disc(pen, style).transform(scale=1.15), style, speed)
    frames.draw_cancellation(pen, style)


def _draw_end_of_all(pen: Pen, style: Style) -> None:
    frames.draw_white_disc(pen, style)
    frames.draw_cancellation(pen, style)


def _draw_no_passing(pen: Pen, style: Style, truck: bool, ends: bool) -> None:
    inner = (
        frames.draw_white_disc(pen, style).transform(scale=1.15)
        if ends
        else frames.draw_red_ring(pen, style)
    )
    car, y = sample_choice(style.rng, pictograms.CAR_REAR), 5 if truck else 0
    passer = inner if ends else inner.set_ink(style.palette.red)
    passer.transform(-16, y, 0.29).draw(pictograms.LORRY_REAR if truck else car)
    inner.transform(16, y, 0.29).draw(car)
    if ends:
        frames.draw_cancellation(pen, style)


def draw_priority_road(pen: Pen, style: Style) -> None:
    frames.draw_diamond(pen, style, style.palette.white)
    radius = 30 * style.border**0.7
    pen.set_ink(style.palette.gray).draw_polygon(
        frames.compute_polygon(4, radius + style.rng.uniform(0, 2))
    )
    pen.set_ink(style.palette.yellow).draw_polygon(frames.compute_polygon(4, radius))


def _draw_give_way(pen: Pen, style: Style) -> None:
    is_lettered = style.rng.random() < 0.08
    border = style.border * (style.rng.uniform(1, 1.6) if is_lettered else 1)
    frames.draw_triangle(pen.transform(angle=180), style._replace(border=border))
    if is_lettered:
        ink = sample_choice(style.rng, (style.palette.red, style.palette.black))
        write_text(pen.transform(y=-20).set_ink(ink), "YIELD", 11, 34, style.rng)


def _draw_stop(pen: Pen, style: Style) -> None:
    pen.set_ink(style.palette.white).draw_polygon(frames.compute_polygon(8, 54, 22.5))
    pen.set_ink(style.palette.red).draw_polygon(frames.compute_polygon(8, 52.5 - style.rim, 22.5))
    height, max_width = style.rng.uniform((31, 76), (39, 85))
    bold = pen.set_ink(style.palette.white)._replace(weight=1.15 * pen.weight)
    write_text(bold, "STOP", height, max_width, style.rng)


def _draw_no_lorries(pen: Pen, style: Style) -> None:
    frames.draw_red_ring(pen, style).transform(scale=0.58).draw(
        sample_choice(style.rng, pictograms.LORRY)
    )


def _draw_no_entry(pen: Pen, style: Style) -> None:
    frames.draw_plain_disc(pen, style, style.palette.red)
    reach, width = style.rng.uniform((35, 14), (43, 22))
    pen.set_ink(style.background).draw_stroke([-reach, reach], width)


def draw_warning(pen: Pen, style: Style, designs: tuple[str, ...], x_scale: int = 1) -> None:
    frames.draw_triangle(pen, style).transform(x_scale=x_scale).draw(
        sample_choice(style.rng, designs)
    )


def _draw_double_curve(pen: Pen, style: Style) -> None:
    """GTSRB's all start to the left, but the class's name covers both."""
    draw_warning(
        pen, style, pictograms.DOUBLE_CURVE_LEFT, x_scale=-1 if style.rng.random() < 0.25 else 1
    )


def _draw_slippery(pen: Pen, style: Style) -> None:
    pen = frames.draw_triangle(pen, style).transform(x_scale=-1 if style.rng.random() < 0.25 else 1)
    car = sample_choice(style.rng, pictograms.CAR_REAR)
    pen.transform(0, 4, 0.22, angle=style.rng.uniform(6, 18)).draw(car)
    pen.draw(sample_choice(style.rng, pictograms.SKID_MARKS))


def _draw_traffic_signals(pen: Pen, style: Style) -> None:
    pen, palette = frames.draw_triangle(pen, style), style.palette
    if style.rng.random() < 0.15:
        pen.draw("limb 14 0,-2 0,22")
    outline = style.rng.uniform(4.4, 6)
    for y, colour in ((-2, palette.red), (10.5, palette.yellow), (23, palette.green)):
        pen.draw_disc(outline, y * 1j)
        pen.set_ink(colour).draw_disc(5.2, y * 1j)


def _draw_pedestrians(pen: Pen, style: Style) -> None:
    pen = frames.draw_triangle(pen, style)
    pen.transform(0, 9.5, 0.39).draw(sample_choice(style.rng, pictograms.WALKER))
    if style.rng.random() < 0.2:
        pen.draw(pictograms.ZEBRA)


def _draw_children(pen: Pen, style: Style) -> None:
    pen = frames.draw_triangle(pen, style).transform(x_scale=-1 if style.rng.random() < 0.12 else 1)
    pen.transform(5, 12, 0.35).draw(sample_choice(style.rng, pictograms.RUNNER))
    pen.transform(-11, 17.5, 0.25, x_scale=1.15).draw(sample_choice(style.rng, pictograms.RUNNER))


def _draw_bicycles(pen: Pen, style: Style) -> None:
    pen = frames.draw_triangle(pen, style).transform(0, 17, 0.38)
    pen.draw(pictograms.BICYCLE)
    if style.rng.random() < 0.15:
        pen.draw(pictograms.RIDER)


def _draw_snow(pen: Pen, style: Style) -> None:
    pen, arm = frames.draw_triangle(pen, style), sample_choice(style.rng, pictograms.SNOWFLAKE_ARM)
    for angle in range(0, 360, 60):
        pen.transform(y=12.5, angle=angle).draw(arm)


def _draw_wild_animals(pen: Pen, style: Style) -> None:
    x_scale = -1 if style.rng.random() < 0.15 else 1
    pen = frames.draw_triangle(pen, style).transform(x_scale=x_scale)
    pen.transform(1, 15, 0.38, angle=style.rng.uniform(-12, 12)).draw(pictograms.DEER)


# An arrow is its shaft, then the x, y, heading and scale of each head.
Arrow = tuple[str, tuple[tuple[float, float, float, float], ...]]
AHEAD: Arrow = ("line 11 0,39 0,-18", ((0, -17, 0, 1.1),))
TURN: Arrow = ("line 11 -17,34 -17,8 ~-17,-13 4,-13 15,-13", ((14, -13, 90, 1),))
AHEAD_OR_TURN: Arrow = (
    "line 10 -13,36 -13,-20; line 10 -13,30 ~-13,8 8,8 21,8",
    ((-13, -19, 0, 0.9), (20, 8, 90, 0.9)),
)


def draw_arrow(pen: Pen, style: Style, arrow: Arrow) -> None:
    shaft, heads = arrow
    head = sample_choice(style.rng, pictograms.ARROW_HEADS)
    pen.draw(shaft)
    for x, y, angle, scale in heads:
        pen.transform(x, y, scale, angle=angle).draw(head)


def draw_mandatory(
    pen: Pen, style: Style, arrow: Arrow, angle: float = 0, x_scale: int = 1
) -> None:
    draw_arrow(
        frames.draw_blue_disc(pen, style).transform(angle=angle, x_scale=x_scale), style, arrow
    )


def draw_roundabout(pen: Pen, style: Style) -> None:
    """Three arrows that chase each other anticlockwise."""
    arc = [cmath.rect(30, math.radians(angle)) for angle in range(0, 73, 12)]
    start, width, size = style.rng.uniform((-25, 6.5, 0.6), (0, 10, 0.8))
    if style.rng.random() < 0.25:
        start = style.rng.uniform(0, 120)
    head = sample_choice(style.rng, pictograms.ARROW_HEADS)
    for angle in range(0, 360, 120):
        turned = pen.transform(angle=start + angle)
        turned.draw_stroke(arc, width)
        turned.transform(30, 1, size, angle=-14).draw(head)


PAINTERS: dict[int, Painter] = {
    **{
        label: partial(draw_speed_limit, speed=speed)
        for label, speed in {0: 20, 1: 30, 2: 50, 3: 60, 4: 70, 5: 80, 7: 100, 8: 120}.items()
    },
    6: partial(draw_end_of_limit, speed=80),
    9: partial(_draw_no_passing, truck=False, ends=False),
    10: partial(_draw_no_passing, truck=True, ends=False),
    11: partial(draw_warning, designs=pictograms.CROSSING_PRIORITY),
    12: draw_priority_road,
    13: _draw_give_way,
    14: _draw_stop,
    15: frames.draw_red_ring,
    16: _draw_no_lorries,
    17: _draw_no_entry,
    18: partial(draw_warning, designs=pictograms.EXCLAMATION),
    19: partial(draw_warning, designs=pictograms.CURVE_RIGHT, x_scale=-1),
    20: partial(draw_warning, designs=pictograms.CURVE_RIGHT),
    21: _draw_double_curve,
    22: partial(draw_warning, designs=pictograms.BUMPS),
    23: _draw_slippery,
    24: partial(draw_warning, designs=(f"{pictograms.STRAIGHT_EDGE};{pictograms.NARROWING_EDGE}",)),
    25: partial(draw_warning, designs=pictograms.ROAD_WORK),
    26: _draw_traffic_signals,
    27: _draw_pedestrians,
    28: _draw_children,
    29: _draw_bicycles,
    30: _draw_snow,
    31: _draw_wild_animals,
    32: _draw_end_of_all,
    33: partial(draw_mandatory, arrow=TURN),
    34: partial(draw_mandatory, arrow=TURN, x_scale=-1),
    35: partial(draw_mandatory, arrow=AHEAD),
    36: partial(draw_mandatory, arrow=AHEAD_OR_TURN),
    37: partial(draw_mandatory, arrow=AHEAD_OR_TURN, x_scale=-1),
    38: partial(draw_mandatory, arrow=AHEAD, angle=135),
    39: partial(draw_mandatory, arrow=AHEAD, angle=-135),
    40: lambda pen, style: draw_roundabout(frames.draw_blue_disc(pen, style), style),
    41: partial(_draw_no_passing, truck=False, ends=True),
    42: partial(_draw_no_passing, truck=True, ends=True),
}
