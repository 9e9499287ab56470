"""Everyday signs of plain shapes and words, in proportions that span many countries' designs."""

from collections.abc import Iterator
from random import Random

import numpy as np
from gathering.pictograms import TRIANGLE, round_corners
from gathering.sketch import BLACK, BLUE, BROWN, GREEN, RED, WHITE, YELLOW, Colour, Point, Sketch

type Routes = list[list[Point]]

_AHEAD = [(0.0, 0.38), (0.0, -0.4)]
_BEND = [(-0.12, 0.36), (-0.12, 0.02), (-0.09, -0.06), (-0.02, -0.1), (0.38, -0.1)]
_FORK = [(0.0, 0.38), (0.0, 0.05), (0.04, -0.04), (0.1, -0.07), (0.42, -0.07)]
_U_TURN = [(0.17 * np.cos(a), -0.12 - 0.17 * np.sin(a)) for a in np.linspace(0, np.pi, 9)]
_U_TURN = [(0.17, 0.3), *_U_TURN, (-0.17, 0.33)]


def _mirror_routes(routes: Routes) -> Routes:
    return [[(-x, y) for x, y in route] for route in routes]


_RIGHT: dict[str, Routes] = {
    "turn-right": [[(-0.38, 0), (0.4, 0)]],
    "keep-right": [[(-0.27, -0.27), (0.29, 0.29)]],
    "turn-right-ahead": [_BEND],
    "go-straight-or-turn-right": [
        [(-0.1, 0.38), (-0.1, -0.42)],
        [(-0.1, 0.25), (-0.04, 0.13), (0.05, 0.08), (0.41, 0.08)],
    ],
}
_ROUTES: dict[str, Routes] = {
    **_RIGHT,
    **{name.replace("right", "left"): _mirror_routes(routes) for name, routes in _RIGHT.items()},
    "go-straight": [_AHEAD],
    "turn-left-or-right": [_FORK, *_mirror_routes([_FORK])],
    "pass-on-either-side": [[(0.04 * side, -0.24), (-0.35 * side, 0.2)] for side in (-1, 1)],
    "u-turn": [_U_TURN],
}
_PROHIBITED_ROUTES: dict[str, Routes] = {
    "no-right-turn": [_BEND],
    "no-left-turn": _mirror_routes([_BEND]),
    "no-u-turn": [_U_TURN],
    "no-straight-through": [_AHEAD],
}


def _draw_arrows(sketch: Sketch, routes: Routes, colour: Colour, scale: float = 1) -> None:
    uniform = sketch.random.uniform
    straight = len(routes) == 1 and len(routes[0]) == 2
    width = scale * (uniform(0.1, 0.19) if straight else uniform(0.09, 0.14))
    length = uniform(0.26, 0.4) if straight else uniform(0.2, 0.27)
    head = scale * length, min(width * uniform(2.3, 3.2), 0.48 if straight else 0.34)
    for route in routes:
        sketch.draw_arrow(np.array(route) * scale, width, head, colour)


def _draw_mandatory(random: Random, routes: Routes) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_blue_disc()
    _draw_arrows(sketch, routes, WHITE, random.uniform(0.92, 1.04))
    return sketch


def _draw_prohibited_route(random: Random, routes: Routes, rising: bool) -> Sketch:
    sketch = Sketch(random)
    radius = random.choice((0.5, 0.5, 0.45))
    if radius < 0.5:
        sketch.draw_board(WHITE, BLACK)
    _draw_arrows(sketch, routes, BLACK, sketch.draw_ring(radius=radius))
    sketch.draw_slash(random.uniform(0.05, 0.09), rising=rising, radius=radius - 0.04)
    return sketch


def _draw_roundabout(random: Random) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_blue_disc()
    radius, width = random.uniform(0.27, 0.31), random.uniform(0.07, 0.12)
    start, turn = random.uniform(0, 2.1), random.choice((-1, -1, -1, 1))
    for third in range(3):
        angles = turn * (start + 2.094 * third + np.array([0, 0.25, 0.5, 0.75, 1, 1.85]))
        arc = radius * np.stack([np.cos(angles), np.sin(angles)], 1)
        sketch.draw_arrow(arc, width, (0.2, width * 2.5), WHITE)
    return sketch


def _draw_one_way(random: Random, side: int) -> Sketch:
    sketch = Sketch(random, random.choice((2, 2.5, 3.2, 3.2, 4)))
    background = random.choice((BLUE,) * 5 + (BLACK,))
    sketch.draw_board(background, WHITE)
    reach = side * (sketch.aspect / 2 - random.uniform(0.12, 0.25))
    width = random.uniform(0.24, 0.42)
    head = random.uniform(0.55, 0.95), random.uniform(0.66, 0.84)
    sketch.draw_arrow([(-reach, 0), (reach, 0)], width, head, WHITE)
    if width > 0.36:
        words = "ONE WAY" if background == BLACK else random.choice(("SENSO UNICO", "EINBAHN"))
        sketch.draw_text(words, (sketch.aspect * 0.55, 0.24), x=-0.2 * side)
    return sketch


def _draw_blue_board(random: Random) -> Sketch:
    sketch = Sketch(random, random.choice((1, 1, 1, 0.7)))
    sketch.draw_board(BLUE, random.choice((WHITE, WHITE, BLUE)))
    return sketch


def _draw_one_way_ahead(random: Random) -> Sketch:
    sketch = _draw_blue_board(random)
    head = random.uniform(0.28, 0.42), random.uniform(0.4, 0.58)
    sketch.draw_arrow(_AHEAD, random.uniform(0.14, 0.24), head, WHITE)
    return sketch


def _draw_dead_end(random: Random) -> Sketch:
    sketch = _draw_blue_board(random)
    top, bar = random.uniform(-0.3, -0.2), random.uniform(0.14, 0.22)
    width = sketch.aspect * random.uniform(0.45, 0.72)
    sketch.draw_box(random.uniform(0.15, 0.24), 0.42 - top, WHITE, (0.42 + top) / 2)
    sketch.draw_box(width + 0.04, bar + 0.04, WHITE, top)
    sketch.draw_box(width, bar, RED, top)
    return sketch


def _draw_parking(random: Random) -> Sketch:
    sketch = _draw_blue_board(random)
    if sketch.aspect < 1 and random.random() < 0.6:
        sketch.draw_text("P", (0.45, 0.48), WHITE, -0.16, 0.02)
        sketch.draw_text(_sample_word(random), (0.55, 0.1), WHITE, 0.28)
    else:
        sketch.draw_text("P", (sketch.aspect * 0.62, random.uniform(0.6, 0.78)), WHITE, x=0.02)
    return sketch


def _draw_no_waiting(random: Random, stopping: bool) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_ring(BLUE)
    width = random.uniform(0.07, 0.125)
    sketch.draw_slash(width)
    if stopping:
        sketch.draw_slash(width, rising=True)
    return sketch


def _draw_letter_prohibition(random: Random, letter: str, crossed: bool = False) -> Sketch:
    sketch = Sketch(random)
    radius = random.choice((0.5, 0.5, 0.45))
    if radius < 0.5:
        sketch.draw_board(WHITE, BLACK)
    extent = sketch.draw_ring(radius=radius)
    sketch.draw_text(letter, (extent * 0.55, extent * random.uniform(0.6, 0.72)))
    for rising in (False, True)[: 1 + crossed]:
        sketch.draw_slash(0.07, rising=rising, radius=radius - 0.04)
    return sketch


def _draw_no_entry(random: Random) -> Sketch:
    sketch = Sketch(random)
    american = random.random() < 0.35
    if american:
        sketch.draw_board(WHITE)
    sketch.draw_disc(0.5, WHITE)
    sketch.draw_disc(random.uniform(0.46, 0.5), RED)
    sketch.draw_box(
        random.uniform(0.7, 0.86), random.uniform(0.14, 0.18 if american else 0.24), WHITE
    )
    if american:
        sketch.draw_text("DO NOT", (0.6, 0.13), WHITE, -0.21)
        sketch.draw_text("ENTER", (0.56, 0.13), WHITE, 0.21)
    return sketch


def _draw_stop(random: Random, word: str) -> Sketch:
    sketch = Sketch(random)
    angles = np.pi / 8 + np.arange(8) * np.pi / 4
    octagon = 0.541 * np.stack([np.cos(angles), np.sin(angles)], 1)
    sketch.draw_polygon(octagon, WHITE)
    sketch.draw_polygon(octagon * random.uniform(0.91, 0.97), RED)
    sketch.draw_text(word, (random.uniform(0.76, 0.84), random.uniform(0.3, 0.39)), WHITE)
    return sketch


def _draw_yield(random: Random, words: str) -> Sketch:
    sketch = Sketch(random, 1.155)
    inner = 0.5 if words == "YIELD" else random.uniform(0.62, 0.8)
    background = YELLOW if not words and random.random() < 0.25 else WHITE
    for scale, colour in (
        (1.05, background),
        (random.choice((0.98, 1.05)), RED),
        (inner, background),
    ):
        sketch.draw_polygon(round_corners(-TRIANGLE * scale) - (0, 0.15), colour)
    for line, word in enumerate(words.split("/") if words else ()):
        extent = (inner * (0.7 - 0.2 * line), 0.1 + 0.02 * ("/" in words))
        colour = RED if words == "YIELD" else BLACK
        sketch.draw_text(word, extent, colour, -0.05 - inner * 0.36 + 0.16 * line)
    return sketch


def _draw_chevron(random: Random, side: int) -> Sketch:
    count = random.choice((1, 1, 1, 2, 3, 4))
    pitch = random.uniform(0.75, 1)
    sketch = Sketch(random, pitch * count)
    background, ink = random.choice(
        [(YELLOW, BLACK), (BLACK, WHITE), (WHITE, RED), (RED, WHITE), (BLUE, WHITE), (YELLOW, RED)]
    )
    sketch.draw_board(background)
    half, width = random.choice((0.5, 0.42)), pitch * random.uniform(0.32, 0.46)
    depth = pitch * 0.85 - width
    edge = np.array([(-depth / 2, -half), (depth / 2, 0), (-depth / 2, half)]) * (side, 1)
    for x in (np.arange(count) - (count - 1) / 2) * pitch:
        outline = [np.add(edge, (x - width / 2, 0)), np.add(edge[::-1], (x + width / 2, 0))]
        sketch.draw_polygon(np.concatenate(outline), ink)
    return sketch


def _sample_word(random: Random) -> str:
    syllables = range(random.randint(2, 4))
    word = "".join(random.choice("bcdgklmnprstv") + random.choice("aeiou") for _ in syllables)
    return random.choice((word.upper(), word.title()))


def _draw_text_board(random: Random) -> Sketch:
    """A board of words, perhaps with a small arrow: a direction, a town, a plate."""
    lines = random.choice((1, 1, 1, 2, 3))
    sketch = Sketch(random, random.uniform(1.8, 4.5) / lines**0.8)
    background = random.choice((BLUE, BLUE, WHITE, WHITE, GREEN, BROWN, YELLOW, RED, BLACK))
    ink = BLACK if background in (WHITE, YELLOW) else WHITE
    sketch.draw_board(background, ink)
    side = random.choice((-1, 0, 1)) * (sketch.aspect > 2.5)
    for y in (np.arange(lines) - (lines - 1) / 2) * 0.85 / lines:
        extent = (sketch.aspect * 0.85 - 0.7 * abs(side), 0.42 / lines)
        sketch.draw_text(_sample_word(random), extent, ink, y, -0.35 * side)
    if side:
        tip = side * (sketch.aspect / 2 - 0.12)
        sketch.draw_arrow([(tip - 0.6 * side, 0), (tip, 0)], 0.2, (0.35, 0.55), ink)
    return sketch


def draw_geometric_signs(random: Random) -> Iterator[tuple[str, Sketch]]:
    for _ in range(8):
        for name, routes in _ROUTES.items():
            yield f"regulatory--{name}", _draw_mandatory(random, routes)
        for name, routes in _PROHIBITED_ROUTES.items():
            rising = name == "no-right-turn" and random.random() < 0.5
            yield f"regulatory--{name}", _draw_prohibited_route(random, routes, rising)
        yield "regulatory--roundabout", _draw_roundabout(random)
    for _ in range(14):
        for name, side in (("left", -1), ("right", 1)):
            yield f"regulatory--one-way-{name}", _draw_one_way(random, side)
            yield f"complementary--chevron-{name}", _draw_chevron(random, side)
        yield "regulatory--one-way-straight", _draw_one_way_ahead(random)
        yield "information--dead-end", _draw_dead_end(random)
        yield "information--parking", _draw_parking(random)
        yield "regulatory--no-parking", _draw_no_waiting(random, stopping=False)
        yield "regulatory--no-stopping", _draw_no_waiting(random, stopping=True)
        yield "regulatory--no-entry", _draw_no_entry(random)
    for letter in "PPPPPEEE":
        yield "regulatory--no-parking", _draw_letter_prohibition(random, letter)
    for letter in "SSEE":
        yield (
            "regulatory--no-stopping",
            _draw_letter_prohibition(random, letter, crossed=letter == "E"),
        )
    for word in ("STOP",) * 8 + ("ALTO", "PARE") * 2 + ("DUR", "ARRÊT", "BERHENTI"):
        yield "regulatory--stop", _draw_stop(random, word)
    for words in ("",) * 8 + ("YIELD",) * 4 + ("GIVE/WAY", "GIVE/WAY", "CEDA/EL PASO"):
        yield "regulatory--yield", _draw_yield(random, words)
    for _ in range(100):
        yield "other", _draw_text_board(random)
