"""Signs that carry a number, in the designs and values that the drawings lack."""

import re
from collections.abc import Callable, Iterator
from random import Random

import numpy as np
from gathering.pictograms import Masks
from gathering.sketch import BLACK, BLUE, GREY, ORANGE, RED, WHITE, YELLOW, Colour, Sketch
from PIL import Image

from tsr_jax.signs.catalogue import load_catalogue

_ZONE_WORDS = ("ZONE", "ZONA", "Zone", "ZÓNA", "CONA", "AREA")


def draw_number(sketch: Sketch, value: str, extent: float, colour: Colour, y: float = 0) -> None:
    """The value, filling a disc of diameter `extent` as real signs do."""
    height = sketch.random.uniform(0.46, 0.62) * (0.86 if len(value) > 2 else 1)
    sketch.draw_text(
        value, (extent * (0.88 if len(value) > 2 else 0.76), extent * height), colour, y
    )


def _draw_disc(
    random: Random, value: str, background: Colour = WHITE, ink: Colour = BLACK
) -> Sketch:
    sketch = Sketch(random)
    draw_number(sketch, value, sketch.draw_ring(background), ink)
    return sketch


def _draw_with_unit(random: Random, value: str) -> Sketch:
    sketch = Sketch(random)
    extent = sketch.draw_ring()
    unit = random.choice(("km/h", "km/h", "km"))
    if unit == "km" and random.random() < 0.6:  # Indonesia sets it beside the number
        sketch.draw_text(value, (extent * 0.58, extent * 0.46), x=-0.09)
        sketch.draw_text(unit, (extent * 0.26, extent * 0.17), y=-0.07, x=0.24)
    else:
        draw_number(sketch, value, extent * 0.88, BLACK, -0.06)
        sketch.draw_text(unit, (0.36, 0.12), y=0.23)
    return sketch


def _draw_display(random: Random, value: str) -> Sketch:
    sketch = Sketch(random)
    if random.random() < 0.6:
        sketch.draw_board(BLACK)
    else:
        sketch.draw_disc(0.5, BLACK)
    radius = random.uniform(0.42, 0.49)
    sketch.draw_disc(radius, (255, 45, 35))
    sketch.draw_disc(radius - random.uniform(0.04, 0.09), BLACK)
    draw_number(sketch, value, 1.5 * radius, random.choice((WHITE, WHITE, (255, 215, 120))))
    pitch = random.choice((0, 24, 32))  # lamps across, where they show as dots
    for step in range(1, pitch):
        at, reach = step / pitch - 0.5, (0.25 - (step / pitch - 0.5) ** 2) ** 0.5
        sketch.draw_line([(at, -reach), (at, reach)], 0.007, BLACK)
        sketch.draw_line([(-reach, at), (reach, at)], 0.007, BLACK)
    return sketch


def _draw_american_limit(random: Random, value: str) -> Sketch:
    sketch = Sketch(random, random.uniform(0.75, 0.83))
    sketch.draw_board(WHITE, BLACK)
    words = random.choice((["SPEED", "LIMIT"],) * 3 + (["MAXIMUM"], ["SPEED"]))
    if int(value) > 85:
        words = ["MAXIMUM"]
    for line, word in enumerate(words):
        sketch.draw_text(word, (0.62, 0.135), y=-0.33 + 0.2 * line + 0.05 * (len(words) == 1))
    sketch.draw_text(value, (0.62, random.uniform(0.33, 0.4)), y=0.1 + 0.06 * len(words))
    return sketch


def _draw_limit_on_board(random: Random, value: str) -> Sketch:
    """A disc on a plain board, as in Australia, or over its unit, as in Latin America."""
    sketch = Sketch(random, random.uniform(0.7, 0.8))
    unit = random.random() < 0.4
    sketch.draw_board(WHITE, BLACK if unit else None)
    y = -0.1 * unit
    draw_number(sketch, value, sketch.draw_ring(radius=sketch.aspect * 0.46, y=y), BLACK, y)
    if unit:
        sketch.draw_text("km/h", (0.5, 0.13), y=0.36)
    return sketch


def _draw_limit_designs(random: Random, value: str) -> list[Sketch]:
    american = 6 if 15 <= int(value) <= 75 else 2
    return [
        *(_draw_disc(random, value) for _ in range(14 if value.endswith("0") else 6)),
        *(_draw_disc(random, value, YELLOW) for _ in range(3)),
        _draw_disc(random, value, ink=BLUE),  # Japan
        *(
            design(random, value)
            for design in (_draw_with_unit, _draw_display) * 3 + (_draw_limit_on_board,)
        ),
        *(_draw_american_limit(random, value) for _ in range(american)),
    ]


def _draw_end_of_limit(random: Random, value: str) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_disc(0.5, BLACK)
    sketch.draw_disc(random.uniform(0.47, 0.5), random.choice((WHITE,) * 5 + (YELLOW,)))
    if value:
        draw_number(sketch, value, 0.85, random.choice((GREY, GREY, BLACK)))
    sketch.draw_cancellation()
    return sketch


def _draw_minimum_speed(random: Random, value: str, ended: bool = False) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_blue_disc()
    draw_number(sketch, value, 0.85, WHITE)
    if ended:
        sketch.draw_slash(random.uniform(0.06, 0.1), rising=True, radius=0.48)
    elif random.random() < 0.25:  # China underlines it
        sketch.draw_box(0.5, 0.045, WHITE, 0.32)
    return sketch


def _draw_advisory_plate(random: Random, value: str) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_board(random.choice((YELLOW, YELLOW, YELLOW, ORANGE)), BLACK)
    sketch.draw_text(value, (0.72, 0.44), y=-0.13)
    sketch.draw_text(random.choice(("MPH", "M.P.H.", "km/h")), (0.66, 0.17), y=0.28)
    return sketch


def _draw_advisory(random: Random) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_board(BLUE, WHITE)
    unit = random.random() < 0.5
    sketch.draw_text(str(random.randrange(30, 100, 10)), (0.7, 0.46), WHITE, -0.12 * unit)
    if unit:
        sketch.draw_text("km/h", (0.66, 0.2), WHITE, 0.27)
    return sketch


def _draw_zone(random: Random, ended: bool) -> Sketch:
    sketch = Sketch(random, random.choice((1, 1, 0.72)))
    sketch.draw_board(WHITE, BLACK)
    side = random.choice((-1, 1))
    extent = sketch.draw_ring(colour=GREY if ended else RED, radius=0.3, y=0.11 * side)
    value = random.choice(("30", "30", "30", "20", "40", "50"))
    draw_number(sketch, value, extent, GREY if ended else BLACK, 0.11 * side)
    sketch.draw_text(
        random.choice(_ZONE_WORDS), (0.58, 0.15), GREY if ended else BLACK, -0.33 * side
    )
    if ended:
        sketch.draw_cancellation()
    return sketch


def _draw_ring_for_value(random: Random, low: float, high: float) -> tuple[Sketch, float, str]:
    """An empty ring, the diameter of its background, and a value as some country writes it."""
    sketch = Sketch(random)
    extent = sketch.draw_ring(random.choice((WHITE,) * 6 + (YELLOW,)))
    value = random.randint(int(low * 2), int(high * 2)) / 2
    value += random.choice((0, 0, 0.1, 0.2, 0.3)) * (high < 6)
    return sketch, extent, f"{value:g}".replace(".", random.choice(".,"))


def _draw_quantity(
    sketch: Sketch, value: str, unit: str, extent: tuple[float, float], y: float
) -> None:
    whole, *fraction = re.split("[.,]", value)
    if sketch.random.random() < 0.3:  # Italy and Belgium: a large digit, the rest small
        sketch.draw_text(whole, (extent[0] * 0.45, extent[1] * 1.15), y=y, x=-extent[0] * 0.24)
        small, x = (extent[0] * 0.46, extent[1] * 0.42), extent[0] * 0.26
        sketch.draw_text(unit, small, y=y - extent[1] * 0.3, x=x)
        sketch.draw_text(f",{fraction[0] if fraction else 0}0", small, y=y + extent[1] * 0.36, x=x)
    else:
        sketch.draw_text(value + sketch.random.choice(("", " ")) + unit, extent, y=y)


def _draw_clearance(random: Random, upright: bool, small_unit: bool = False) -> Sketch:
    sketch, extent, value = _draw_ring_for_value(random, 2, 5 if upright else 3)
    depth, half = random.uniform(0.09, 0.15), random.uniform(0.07, 0.13)
    for side in (-1, 1):
        edge = extent / 2 - 0.01
        wedge = [(-half, side * edge), (half, side * edge), (0, side * (edge - depth))]
        sketch.draw_polygon(wedge if upright else [(y, x) for x, y in wedge], BLACK)
    width = extent * 0.82 if upright else extent - 2 * depth - 0.03
    if small_unit:
        _draw_small_unit(sketch, value, "m", (width, random.uniform(0.28, 0.38)))
    else:
        _draw_quantity(sketch, value, "m", (width, random.uniform(0.24, 0.32)), 0)
    return sketch


def _draw_weight(random: Random) -> Sketch:
    sketch, extent, value = _draw_ring_for_value(random, 2, random.choice((8, 8, 20)))
    _draw_quantity(
        sketch, value, random.choice("tttT"), (extent * 0.82, random.uniform(0.28, 0.38)), 0
    )
    return sketch


def _draw_small_unit(sketch: Sketch, value: str, unit: str, extent: tuple[float, float]) -> None:
    """A number as large as a speed limit's, and its unit small on the baseline."""
    width, height = extent[0] * min(0.3 * len(value) + 0.12, 0.74), extent[1]
    small = extent[0] * (0.15 if unit == "t" else 0.24), height * sketch.random.uniform(0.35, 0.6)
    sketch.draw_text(value, (width, height), x=-small[0] * 0.6)
    sketch.draw_text(unit, small, y=(height - small[1]) / 2, x=width / 2 + small[0] * 0.1)


def _draw_round_weight(random: Random, value: str) -> Sketch:
    sketch = Sketch(random)
    extent = sketch.draw_ring(random.choice((WHITE,) * 8 + (YELLOW,)))
    _draw_small_unit(sketch, value, "t", (extent * 0.88, random.uniform(0.32, 0.44)))
    return sketch


def _draw_ringed_end(random: Random, value: str) -> Sketch:
    """With a black ring, and the lines behind the number, as in China."""
    sketch = Sketch(random)
    extent = sketch.draw_ring(colour=BLACK)
    for offset in np.linspace(-0.05, 0.05, 5):
        sketch.draw_line(
            [(offset - 0.27, offset + 0.27), (offset + 0.27, offset - 0.27)], 0.012, BLACK
        )
    draw_number(sketch, value, extent, BLACK)
    return sketch


def _draw_axle(random: Random) -> Sketch:
    sketch, _, value = _draw_ring_for_value(random, 2, 12)
    sketch.draw_text(f"{value}t", (0.46, 0.22), y=-0.15)
    sketch.draw_box(0.5, 0.035, BLACK, 0.15)
    sketch.draw_disc(0.045, BLACK, 0.15)
    for side in (-1, 1):
        sketch.draw_box(random.uniform(0.05, 0.08), 0.19, BLACK, 0.15, 0.2 * side)
    return sketch


def _draw_length(random: Random, truck: Image.Image) -> Sketch:
    sketch, _, value = _draw_ring_for_value(random, 6, 20)
    sketch.paste_mask(truck, (0.54, 0.25), BLACK, -0.1)
    sketch.draw_text(f"{value}m", (0.28, 0.13), y=0.15)
    for side in (-1, 1):
        sketch.draw_arrow([(0.16 * side, 0.15), (0.3 * side, 0.15)], 0.025, (0.07, 0.09), BLACK)
    return sketch


def _draw_truck_with_weight(random: Random, truck: Image.Image) -> Sketch:
    """The ban on trucks with the mass written on the load, as in Italy, Spain and Britain."""
    sketch, _, value = _draw_ring_for_value(random, 3, 12)
    sketch.paste_mask(truck, (0.62, 0.34), BLACK)
    sketch.draw_text(f"{value}t", (0.3, 0.14), WHITE, -0.05, 0.09)
    return sketch


_BY_VALUE: dict[str, Callable[[Random, str], list[Sketch]]] = {
    "regulatory--maximum-speed-limit": _draw_limit_designs,
    "regulatory--end-of-maximum-speed-limit": lambda r, v: [
        _draw_end_of_limit(r, v) for _ in range(7)
    ],
    "information--minimum-speed": lambda r, v: [_draw_minimum_speed(r, v) for _ in range(4)],
    "information--end-of-minimum-speed": lambda r, v: [
        _draw_minimum_speed(r, v, True) for _ in range(2)
    ],
    "complementary--maximum-speed-limit": lambda r, v: [
        _draw_advisory_plate(r, v) for _ in range(3)
    ],
}


def draw_numbered_signs(random: Random, masks: Masks) -> Iterator[tuple[str, Sketch]]:
    for entry in load_catalogue():
        kind, _, value = entry.meaning.rpartition("-")
        if kind in _BY_VALUE:
            yield from ((entry.meaning, sketch) for sketch in _BY_VALUE[kind](random, value))
    trucks = [i for i in masks["regulatory--no-heavy-goods-vehicles"] if i.width > 1.5 * i.height]
    for _ in range(8):
        yield "regulatory--end-of-prohibition", _draw_end_of_limit(random, "")
        yield "regulatory--advisory-maximum-speed-limit", _draw_advisory(random)
        yield "regulatory--end-of-speed-limit-zone", _draw_zone(random, ended=True)
        yield "regulatory--weight-limit-per-axle", _draw_axle(random)
        yield "regulatory--length-limit", _draw_length(random, random.choice(trucks))
        yield (
            "regulatory--no-heavy-goods-vehicles",
            _draw_truck_with_weight(random, random.choice(trucks)),
        )
    for _ in range(24):
        yield "regulatory--speed-limit-zone", _draw_zone(random, ended=False)
        yield "regulatory--height-limit", _draw_clearance(random, upright=True)
        yield "regulatory--width-limit", _draw_clearance(random, upright=False)
        yield "regulatory--weight-limit", _draw_weight(random)


def draw_speed_limit_lookalikes(random: Random) -> Iterator[tuple[str, Sketch]]:
    """Signs that only a small unit or a ring's colour tells from a speed limit."""
    for value in (3.5, 5, 7.5, 10, 12, 15, 16, 20, 20, 25, 30, 30, 40, 40, 50, 55, 60) * 2:
        yield "regulatory--weight-limit", _draw_round_weight(random, str(value))
    for _ in range(14):
        yield "regulatory--height-limit", _draw_clearance(random, upright=True, small_unit=True)
        yield "regulatory--width-limit", _draw_clearance(random, upright=False, small_unit=True)
    for entry in load_catalogue():
        kind, _, speed = entry.meaning.rpartition("-")
        if kind == "regulatory--end-of-maximum-speed-limit":
            yield from ((entry.meaning, _draw_ringed_end(random, speed)) for _ in range(3))
