"""Regional designs that the drawings lack, or show in only one set of proportions."""

from collections.abc import Iterator
from random import Random

import numpy as np
from gathering.geometric import Routes
from gathering.numbered import draw_number
from gathering.pictograms import DOWN, TRIANGLE, Masks, round_corners
from gathering.sketch import BLACK, BLUE, GREEN, GREY, RED, WHITE, YELLOW, Colour, Sketch
from PIL import Image

_ZONE_WORDS = ("ZONE", "ZONE", "ZONE", "ZONA", "ZONA", "Zone", "ZÓNA", "CONA", "zona", "Sone")
_ZONE_SPEEDS = (30, 30, 30, 30, 30, 20, 20, 20, 40, 40, 50, 50, 60, 70, 10, 15)
_U_TURN = [(0.16 * np.cos(a), -0.13 - 0.16 * np.sin(a)) for a in np.linspace(0, np.pi, 9)]
_U_TURN = [(0.16, 0.32), *_U_TURN, (-0.16, 0.33)]
_LEFT = [(0.0, 0.38), (0.0, 0.02), (-0.04, -0.07), (-0.1, -0.1), (-0.43, -0.1)]
_PROHIBITED_ROUTES: dict[str, Routes] = {
    "no-turns": [_LEFT, [(-x, y) for x, y in _LEFT]],
    "no-go-straight-or-turn-right": [
        [(-0.1, 0.38), (-0.1, -0.43)],
        [(-0.1, 0.25), (-0.04, 0.12), (0.05, 0.08), (0.43, 0.08)],
    ],
    "no-go-straight-or-turn-left": [
        [(0.1, 0.38), (0.1, -0.43)],
        [(0.1, 0.25), (0.04, 0.12), (-0.05, 0.08), (-0.43, 0.08)],
    ],
}
# Side roads of a priority arrow: the side (-1 is left), and the downward slope.
_SIDE_ROADS = {
    "crossroads": ((-1, 0), (1, 0)),
    "junction-with-a-side-road-perpendicular-left": ((-1, 0),),
    "junction-with-a-side-road-perpendicular-right": ((1, 0),),
    "traffic-merges-left": ((-1, 0.9),),
    "traffic-merges-right": ((1, 0.9),),
}


def _draw_zone(random: Random, kind: str, ended: bool = False) -> Sketch:
    """A board with a disc and a word. `kind` is speed or no-parking."""
    sketch = Sketch(random, random.choice((1, 1, 1, 0.85, 0.75, 0.7, 0.66)))
    background = random.choice((WHITE,) * 9 + (YELLOW,))
    border = random.choice((BLACK, BLACK, BLACK, GREY, GREY if ended else RED))
    sketch.draw_board(background, border)
    side = random.choice((-1, 1))  # 1 puts the word above the disc
    radius = min(random.uniform(0.26, 0.35), sketch.aspect * 0.43)
    y = side * random.uniform(0.42 - radius - 0.05, 0.45 - radius)
    ink, ring = (GREY, GREY) if ended else (BLACK, RED)
    if kind == "speed":
        diameter = sketch.draw_ring(background, ring, radius, y)
        draw_number(sketch, str(random.choice(_ZONE_SPEEDS)), diameter, ink, y)
    else:
        sketch.draw_ring((90, 90, 90) if ended else BLUE, (170,) * 3 if ended else RED, radius, y)
        half = radius * 0.62
        sketch.draw_line([(-half, y - half), (half, y + half)], radius * 0.2, ring)
    size = sketch.aspect * random.uniform(0.55, 0.78), random.uniform(0.11, 0.17)
    sketch.draw_text(random.choice(_ZONE_WORDS), size, ink, -side * random.uniform(0.3, 0.35))
    if ended:
        count, x = random.choice((1, 3, 4, 5)), sketch.aspect / 2 - 0.06
        for offset in (np.arange(count) - (count - 1) / 2) * 0.035:
            width = 0.07 if count == 1 else 0.014
            sketch.draw_line([(offset - x, 0.45), (offset + x, -0.45)], width, BLACK)
    return sketch


def _draw_british_zone(random: Random) -> Sketch:
    sketch = Sketch(random, random.uniform(0.6, 0.72))
    sketch.draw_board(WHITE, BLACK)
    diameter = sketch.draw_ring(radius=sketch.aspect * 0.39, y=-0.2)
    draw_number(sketch, "20", diameter, BLACK, -0.2)
    sketch.draw_text("ZONE", (sketch.aspect * 0.7, 0.11), y=0.16)
    sketch.draw_box(sketch.aspect * 0.94, 0.012, BLACK, 0.27)
    sketch.draw_text("Slow down", (sketch.aspect * 0.7, 0.07), random.choice((BLACK, GREEN)), 0.38)
    return sketch


def _draw_advisory_speed(random: Random) -> Sketch:
    sketch = Sketch(random, random.choice((1, 1, 1, 0.85, 1.15)))
    sketch.draw_board(BLUE, random.choice((WHITE, WHITE, BLUE)))
    value, has_unit = random.randrange(20, 140, 10), random.random() < 0.35
    size = sketch.aspect * (0.78 if value > 99 else 0.7), random.uniform(0.4, 0.56)
    sketch.draw_text(str(value), size, WHITE, -0.12 * has_unit)
    if has_unit:
        sketch.draw_text(random.choice(("km/h", "km")), (0.6, 0.17), WHITE, 0.3)
    return sketch


def _draw_heavy_limit(random: Random, value: int) -> Sketch:
    sketch = Sketch(random, font_weight=random.choice((800, 900)))
    draw_number(sketch, str(value), sketch.draw_ring(), BLACK)
    return sketch


def _draw_imperial_height(random: Random) -> Sketch:
    sketch = Sketch(random)
    diameter = sketch.draw_ring()
    for side in (-1, 1):
        edge = side * (diameter / 2 - 0.01)
        sketch.draw_polygon([(-0.1, edge), (0.1, edge), (0, edge - side * 0.12)], BLACK)
    text = f"{random.randint(6, 16)}'-{random.choice((0, 3, 6, 9))}\""
    sketch.draw_text(text, (diameter * 0.85, 0.24))
    return sketch


def _draw_triangle(random: Random, background: Colour) -> Sketch:
    sketch = Sketch(random, 1.155)
    for scale, colour in ((1.05, RED), (random.uniform(0.72, 0.84), background)):
        sketch.draw_polygon(round_corners(TRIANGLE * scale) + 0.15 * DOWN, colour)
    return sketch


def _draw_slow(random: Random) -> Sketch:
    """Vietnam's W.245."""
    sketch = _draw_triangle(random, YELLOW)
    height = random.uniform(0.12, 0.16)
    sketch.draw_text("ĐI", (0.2, height), y=random.uniform(0.02, 0.07))
    sketch.draw_text("CHẬM", (random.uniform(0.46, 0.56), height * 1.4), y=0.27)
    return sketch


def _draw_priority_junction(random: Random, side_roads: tuple[tuple[int, float], ...]) -> Sketch:
    sketch = _draw_triangle(random, random.choice((WHITE, YELLOW)))
    half, top, bottom = random.uniform(0.045, 0.075), random.uniform(-0.16, -0.08), 0.37
    shoulder, notch = top + half * random.uniform(1.2, 2), random.choice((0, half, half))
    shaft = [(0, top), (half, shoulder), (half, bottom), (0, bottom - notch)]
    sketch.draw_polygon([*shaft, (-half, bottom), (-half, shoulder)], BLACK)
    width, length = random.uniform(0.035, 0.065), random.uniform(0.17, 0.21)
    for side, slope in side_roads:
        y = 0.13 if slope else random.uniform(0.17, 0.21) if len(side_roads) == 1 else 0.19
        sketch.draw_line([(0, y), (side * length, y + slope * length)], width, BLACK)
    return sketch


def _draw_prohibited_routes(random: Random, routes: Routes) -> Sketch:
    """Vietnam draws these with a thin slash or none."""
    sketch = Sketch(random)
    scale, width = sketch.draw_ring() * random.uniform(0.92, 1), random.uniform(0.06, 0.1)
    for route in routes:
        sketch.draw_arrow(np.array(route) * scale, width, (0.16, width * 2.4), BLACK)
    if slash_width := random.choice((0, 0, 0.025, 0.05)):
        sketch.draw_slash(slash_width)
    return sketch


def _draw_u_turn_board(random: Random) -> Sketch:
    sketch = Sketch(random, random.choice((1, 1, 0.8)))
    sketch.draw_board(BLUE, random.choice((WHITE, BLUE)))
    width = random.uniform(0.08, 0.13)
    sketch.draw_arrow(_U_TURN, width, (0.22, width * 2.4), WHITE)
    return sketch


def _draw_bus_stop(random: Random, bus: Image.Image) -> Sketch:
    sketch = Sketch(random, random.uniform(0.62, 0.8))
    sketch.draw_board(BLUE, random.choice((WHITE, BLUE)))
    side, y = sketch.aspect * random.uniform(0.72, 0.85), random.uniform(-0.18, -0.08)
    sketch.draw_box(side, side * random.uniform(0.7, 1), WHITE, y)
    sketch.draw_pictogram(bus, side * 0.88, BLACK, y)
    for line, text in enumerate(("TRAM XE BUYT", "BUS STOP")[: random.randint(0, 2)]):
        sketch.draw_text(text, (side, 0.06), WHITE, 0.29 + 0.1 * line)
    return sketch


def _draw_text_plate(random: Random) -> Sketch:
    distance = f"{random.choice((20, 50, 80, 100, 150, 200, 300, 500, 800))} m"
    hours = f"{random.randint(6, 9)} - {random.randint(16, 22)} h"
    lines = random.choice(([distance], [distance], [hours], ["Mo - Fr", hours], ["7,5 t"]))
    sketch = Sketch(random, random.uniform(1.7, 3) / len(lines) ** 0.5)
    background = random.choice((WHITE,) * 5 + (YELLOW, BLUE))
    ink = WHITE if background == BLUE else BLACK
    sketch.draw_board(background, ink)
    for index, text in enumerate(lines):
        y = (index - (len(lines) - 1) / 2) * 0.42
        sketch.draw_text(text, (sketch.aspect * 0.8, 0.5 / len(lines)), ink, y)
    return sketch


def draw_regional_signs(random: Random, masks: Masks) -> Iterator[tuple[str, Sketch]]:
    """Yields (meaning, sketch) pairs. `masks` are the pictograms by meaning."""
    buses = [mask for mask in masks["regulatory--no-buses"] if mask.width > 2 * mask.height]
    for _ in range(90):
        yield "regulatory--speed-limit-zone", _draw_zone(random, "speed")
    for _ in range(30):
        yield "regulatory--end-of-speed-limit-zone", _draw_zone(random, "speed", ended=True)
        yield "regulatory--no-parking-zone", _draw_zone(random, "no-parking")
        yield "regulatory--advisory-maximum-speed-limit", _draw_advisory_speed(random)
        yield "other", _draw_text_plate(random)
    for _ in range(10):
        yield "regulatory--end-of-no-parking", _draw_zone(random, "no-parking", ended=True)
        yield "warning--slow", _draw_slow(random)
        yield "regulatory--u-turn", _draw_u_turn_board(random)
        yield "information--tram-bus-stop", _draw_bus_stop(random, random.choice(buses))
        for name, side_roads in _SIDE_ROADS.items():
            yield f"warning--{name}", _draw_priority_junction(random, side_roads)
        for name, routes in _PROHIBITED_ROUTES.items():
            yield f"regulatory--{name}", _draw_prohibited_routes(random, routes)
    for _ in range(5):
        yield "regulatory--speed-limit-zone", _draw_british_zone(random)
        yield "regulatory--height-limit", _draw_imperial_height(random)
        for value in (30, 80, 100, 110, 120, 130, 130, 140):
            yield f"regulatory--maximum-speed-limit-{value}", _draw_heavy_limit(random, value)
