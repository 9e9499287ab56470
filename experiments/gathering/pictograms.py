"""Pictograms extracted from real drawings, and set in the frames of other countries."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Literal

import numpy as np
from gathering.sketch import BLACK, BLUE, LIME, ORANGE, RED, WHITE, YELLOW, Colour, Sketch
from PIL import Image

from tsr_jax.signs.catalogue import load_catalogue

type Frame = Literal["triangle", "diamond", "disc"]
type Templates = Mapping[str, Sequence[Image.Image]]
type Masks = Mapping[str, Sequence[Image.Image]]  # masks of pictograms, by meaning

# Corners, about the centre of the inscribed circle.
TRIANGLE = np.array([(0, -2 / 3), (0.577, 1 / 3), (-0.577, 1 / 3)])
DIAMOND = np.array([(0, -0.5), (0.5, 0), (0, 0.5), (-0.5, 0)])
DOWN = np.array([0, 1])
# A slope that falls to the left is a descent on a diamond and an ascent on a triangle.
_STAY_IN_FRAME = ("warning--steep-ascent", "warning--steep-descent")


def extract_pictogram(template: Image.Image) -> tuple[Frame, Image.Image] | None:
    """The frame and the pictogram of a sign that is black on a plain background, or else None."""
    red, green, blue, alpha = np.moveaxis(np.asarray(template, np.float32) / 255, -1, 0)
    y, x = np.meshgrid(*(np.linspace(-0.5, 0.5, side) for side in alpha.shape), indexing="ij")
    cover, drop = alpha.mean(), (alpha * y).sum() / alpha.sum()
    # `distance` is 0 in the middle of the frame and 1 on its edge.
    frame: Frame
    if not 0.9 < template.width / template.height < 1.25 or cover > 0.82 or drop < -0.05:
        return None
    if cover > 0.75:
        frame, distance = "disc", 2 * np.hypot(x, y)
    elif drop > 0.08:
        frame, distance = "triangle", np.maximum(3 * (y - 1 / 6), 2.8 * abs(x) - 1.5 * (y - 1 / 6))
    else:
        frame, distance = "diamond", 1.87 * (abs(x) + abs(y))
    is_red = (red - green > 0.4) & (green < 0.4)
    coloured = is_red | (np.maximum(green, blue) - red > 0.15)
    if coloured[distance < 0.5].mean() > 0.01:
        return None
    if frame != "diamond" and is_red[(distance > 0.8) & (distance < 0.92)].mean() < 0.3:
        return None
    ink = np.clip((0.62 - red) / 0.3, 0, 1) * (distance < 0.8) * ~is_red
    mask = Image.fromarray((ink * 255).astype(np.uint8))
    box = mask.point(lambda value: value > 128).getbbox()
    return (frame, mask.crop(box)) if box else None


def extract_pictograms(templates: Templates) -> dict[str, list[tuple[Frame, Image.Image]]]:
    return {
        meaning: list(filter(None, map(extract_pictogram, designs)))
        for meaning, designs in templates.items()
    }


def fit_pictogram(
    sketch: Sketch, ink: Image.Image, corners: np.ndarray, colour: Colour = BLACK
) -> None:
    """Stamp the pictogram nearly as large as fits in a convex polygon that runs clockwise."""
    points = np.argwhere(np.asarray(ink) > 64)[:, ::-1] - np.array(ink.size) / 2
    normals = (np.roll(corners, -1, 0) - corners)[:, ::-1] * (1, -1)
    limits, extents = (normals * corners).sum(1), (points @ normals.T).max(0)
    heights = np.linspace(-0.2, 0.3, 26)
    scales = ((limits - np.outer(heights, normals[:, 1])) / np.maximum(extents, 1e-6)).min(1)
    side = scales.max() * max(ink.size) * sketch.random.uniform(0.82, 0.97)
    sketch.draw_pictogram(ink, side, colour, heights[scales.argmax()])


def _draw_triangle(random: Random, ink: Image.Image) -> Sketch:
    sketch = Sketch(random, 1.155)
    background, border = random.choice(
        ((WHITE, RED),) * 5 + ((YELLOW, RED),) * 2 + ((YELLOW, BLACK),)
    )
    inner = random.uniform(0.68, 0.8)
    for scale, colour in (
        (1.05, background),
        (random.choice((0.98, 1.05)), border),
        (inner, background),
    ):
        sketch.draw_polygon(round_corners(TRIANGLE * scale) + 0.15 * DOWN, colour)
    fit_pictogram(sketch, ink, TRIANGLE * inner + 0.15 * DOWN)
    return sketch


def _draw_diamond(random: Random, ink: Image.Image, meaning: str) -> Sketch:
    sketch = Sketch(random)
    background = YELLOW
    if meaning.endswith(("pedestrians-crossing", "children", "bicycles-crossing")):
        background = random.choice((YELLOW, LIME))
    elif meaning.endswith("roadworks") or random.random() < 0.08:
        background = random.choice((ORANGE, ORANGE, YELLOW))
    for scale, colour in ((1.05, background), (1, BLACK), (random.uniform(0.92, 0.96), background)):
        sketch.draw_polygon(round_corners(DIAMOND * scale), colour)
    fit_pictogram(sketch, ink, DIAMOND * 0.88)
    return sketch


def round_corners(corners: np.ndarray) -> np.ndarray:
    """The polygon with its corners cut, which at this size is the same as rounded."""
    before, after = np.roll(corners, 1, 0) - corners, np.roll(corners, -1, 0) - corners
    cuts = [0.06 * before, 0.025 * (before + after), 0.06 * after]
    return np.stack([corners + cut for cut in cuts], 1).reshape(-1, 2)


def _draw_prohibition(random: Random, ink: Image.Image) -> Sketch:
    sketch = Sketch(random)
    on_board = random.random() < 0.12
    if on_board:
        sketch.draw_board(WHITE, BLACK)
    radius = 0.44 if on_board else 0.5
    extent = sketch.draw_ring(
        WHITE if on_board or random.random() < 0.85 else YELLOW, radius=radius
    )
    sketch.draw_pictogram(
        ink, extent * random.uniform(0.88, 1) * max(ink.size) / np.hypot(*ink.size), BLACK
    )
    if on_board or random.random() < 0.55:
        sketch.draw_slash(random.uniform(0.05, 0.09), radius=radius - 0.04)
    return sketch


def draw_reframed_signs(
    random: Random, extracted: Mapping[str, Sequence[tuple[Frame, Image.Image]]]
) -> Iterator[tuple[str, Sketch]]:
    """A pictogram moves only to a frame in which its meaning exists, or it might mean another."""
    for entry in load_catalogue():
        pictograms = extracted.get(entry.meaning, ())
        frames = sorted({frame for frame, _ in pictograms})
        # Dangerous loads are told apart by their colour, which a mask loses.
        if entry.commonness == 1 or "carrying" in entry.meaning:
            continue
        for source_frame, ink in pictograms:
            if entry.meaning.startswith("warning--") and source_frame != "disc":
                for frame in [source_frame] if entry.meaning in _STAY_IN_FRAME else frames:
                    if frame == "triangle":
                        yield entry.meaning, _draw_triangle(random, ink)
                    elif frame == "diamond":
                        yield entry.meaning, _draw_diamond(random, ink, entry.meaning)
            elif entry.meaning.startswith("regulatory--no-") and source_frame == "disc":
                yield from ((entry.meaning, _draw_prohibition(random, ink)) for _ in range(2))


def _draw_crossing(random: Random, ink: Image.Image, zebra: bool) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_board(BLUE, random.choice((WHITE, BLUE)))
    size = random.uniform(0.7, 0.78)
    if random.random() < 0.2:  # on a fluorescent board, as in central and eastern Europe
        sketch.draw_board(random.choice((LIME, YELLOW)))
        sketch.draw_box(0.78, 0.78, BLUE)
        size *= 0.8
    corners = TRIANGLE * size * (1, random.uniform(1, 1.12)) + size / 6 * DOWN
    sketch.draw_polygon(corners, WHITE)
    if zebra:
        count = random.choice((3, 4, 5, 5))
        for x in np.linspace(-0.36, 0.36, count):
            half = 0.2 / count
            foot, top = np.array([x - half, x + half]), np.array([x + half, x - half]) * 0.72
            stripe = [*((at, 0.46) for at in foot), *((at, 0.25) for at in top)]
            sketch.draw_polygon(np.array(stripe) * size, BLACK)
        sketch.draw_pictogram(ink, size * random.uniform(0.56, 0.66), BLACK, size * 0.08)
    else:
        fit_pictogram(sketch, ink, corners)
    return sketch


def _draw_path(random: Random, masks: Sequence[Image.Image], side_by_side: bool = False) -> Sketch:
    sketch = Sketch(random)
    sketch.draw_blue_disc()
    if len(masks) == 1:
        sketch.draw_pictogram(masks[0], random.uniform(0.62, 0.74), WHITE)
        return sketch
    for ink, at in zip(masks, (-0.22, 0.22), strict=True):
        offset = (0, at) if side_by_side else (at, 0)
        sketch.draw_pictogram(ink, random.uniform(0.36, 0.42), WHITE, *offset)
    if side_by_side:
        sketch.draw_box(0.025, 0.9, WHITE)
    elif random.random() < 0.4:
        sketch.draw_box(0.9, 0.025, WHITE)
    return sketch


def _draw_stop(random: Random, vehicle: Image.Image) -> Sketch:
    sketch = Sketch(random, random.choice((1, 1, 0.7)))
    sketch.draw_board(BLUE, random.choice((WHITE, BLUE)))
    side = sketch.aspect * random.uniform(0.66, 0.8)
    y = -0.08 * (sketch.aspect < 1)
    sketch.draw_box(side, side * random.uniform(0.75, 1), WHITE, y)
    sketch.draw_pictogram(vehicle, side * 0.88, BLACK, y)
    return sketch


def _draw_school(random: Random, children: Image.Image) -> Sketch:
    sketch = Sketch(random)
    background = random.choice((LIME, LIME, YELLOW))
    house = np.array([(0, -0.5), (0.5, 0), (0.5, 0.5), (-0.5, 0.5), (-0.5, 0)])
    for scale, colour in ((1, background), (0.96, BLACK), (0.91, background)):
        sketch.draw_polygon(house * scale, colour)
    fit_pictogram(sketch, children, house * 0.88)
    return sketch


def draw_composed_signs(random: Random, masks: Masks) -> Iterator[tuple[str, Sketch]]:
    """Blue signs and others, put together from the pictograms of bans and warnings."""
    walkers = [ink for ink in masks["regulatory--no-pedestrians"] if ink.height > 1.3 * ink.width]
    buses = [ink for ink in masks["regulatory--no-buses"] if ink.width > 2 * ink.height]
    for _ in range(10):
        walker, bicycle = random.choice(walkers), random.choice(masks["regulatory--no-bicycles"])
        crossing = random.choice(masks["warning--pedestrians-crossing"])
        yield "information--pedestrians-crossing", _draw_crossing(random, crossing, zebra=False)
        yield "information--pedestrians-crossing", _draw_crossing(random, walker, zebra=True)
        yield "information--pedestrians-crossing", _draw_crossing(random, walker, zebra=True)
        cyclist = random.choice(masks["warning--bicycles-crossing"])
        yield "information--bicycles-crossing", _draw_crossing(random, cyclist, zebra=False)
        yield "information--tram-bus-stop", _draw_stop(random, random.choice(buses))
        yield (
            "warning--school-zone",
            _draw_school(random, random.choice(masks["warning--children"])),
        )
        yield "regulatory--pedestrians-only", _draw_path(random, [walker])
        yield "regulatory--bicycles-only", _draw_path(random, [bicycle])
        for order, pair in (
            ("pedestrians-and-bicycles", [walker, bicycle]),
            ("bicycles-and-pedestrians", [bicycle, walker]),
        ):
            yield f"regulatory--shared-path-{order}", _draw_path(random, pair)
            yield f"regulatory--dual-path-{order}", _draw_path(random, pair, side_by_side=True)
