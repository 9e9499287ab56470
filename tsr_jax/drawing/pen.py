"""A pen that draws figures written in a small text notation.

A figure is a list of shapes, split by ";". Points are "x,y", with y pointing down, and "~x,y" is
the control point of a curve between its neighbours.

    fill POINTS             a polygon
    line WIDTH POINTS       a stroke with flat ends
    limb WIDTH POINTS       a stroke with round ends
    dot RADIUS POINTS       a disc at each point
    ring RADIUS WIDTH POINTS

A leading "-" draws the shape in the colour of the background, which cuts a hole.
"""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ImageDraw

Colour = tuple[int, ...]
T = TypeVar("T")

_CURVE_STEPS = [step / 5 for step in range(1, 5)]


class Shape(NamedTuple):
    kind: str
    is_hole: bool
    sizes: tuple[float, ...]
    points: tuple[complex, ...]


@functools.lru_cache(maxsize=1024)
def _parse_shape(text: str) -> Shape:
    kind, *words = text.split()
    marks = [word for word in words if "," in word]
    corners = [complex(*map(float, mark.lstrip("~").split(","))) for mark in marks]
    points: list[complex] = []
    for index, (mark, corner) in enumerate(zip(marks, corners, strict=True)):
        if mark.startswith("~"):
            start, end = points[-1], corners[(index + 1) % len(corners)]
            points += [
                (1 - t) ** 2 * start + 2 * t * (1 - t) * corner + t**2 * end for t in _CURVE_STEPS
            ]
        else:
            points.append(corner)
    sizes = tuple(float(word) for word in words if "," not in word)
    return Shape(kind.lstrip("-"), kind.startswith("-"), sizes, tuple(points))


class Pen(NamedTuple):
    """A canvas, colours and a coordinate frame, with vectors held as complex numbers."""

    canvas: ImageDraw.ImageDraw
    origin: complex
    right: complex
    down: complex
    ink: Colour = (0, 0, 0)
    background: Colour = (255, 255, 255)
    weight: float = 1.0

    def transform(
        self, x: float = 0, y: float = 0, scale: float = 1, *, angle: float = 0, x_scale: float = 1
    ) -> Pen:
        """Moves, scales, turns clockwise by degrees, and widens (`x_scale=-1` mirrors)."""
        axis = cmath.rect(scale, math.radians(angle))
        return self._replace(
            origin=self.origin + self._transform_vector(complex(x, y)),
            right=self._transform_vector(axis * x_scale),
            down=self._transform_vector(axis * 1j),
        )

    def set_ink(self, ink: Colour) -> Pen:
        return self._replace(ink=ink)

    def set_colours(self, background: Colour, ink: Colour) -> Pen:
        return self._replace(background=background, ink=ink)

    def draw(self, figure: str) -> None:
        for kind, is_hole, sizes, points in map(_parse_shape, figure.split(";")):
            pen = self.set_ink(self.background) if is_hole else self
            if kind == "fill":
                pen.draw_polygon(points)
            elif kind in ("line", "limb"):
                pen.draw_stroke(points, sizes[0] * self.weight, round_ends=kind == "limb")
            else:
                for point in points:
                    pen.draw_disc(sizes[0], point, *(width * self.weight for width in sizes[1:]))

    def draw_polygon(self, points: Sequence[complex]) -> None:
        self.canvas.polygon(self._transform_points(points), fill=self.ink)

    def draw_stroke(
        self, points: Sequence[complex], width: float, *, round_ends: bool = False
    ) -> None:
        self.canvas.line(
            self._transform_points(points), fill=self.ink, width=self._scale_width(width)
        )
        for joint in points if round_ends else points[1:-1]:
            self.draw_disc(width / 2, joint)

    def draw_disc(self, radius: float, centre: complex = 0, rim: float = 0) -> None:
        """A disc, or only its rim where that has a width."""
        ((x, y),) = self._transform_points([centre])
        reach = max(radius * abs(self.down) - 0.5, 0)
        box = (x - reach, y - reach, x + reach, y + reach)
        if rim:
            self.canvas.ellipse(box, outline=self.ink, width=self._scale_width(rim))
        else:
            self.canvas.ellipse(box, fill=self.ink)

    def _transform_vector(self, point: complex) -> complex:
        return point.real * self.right + point.imag * self.down

    def _transform_points(self, points: Sequence[complex]) -> list[tuple[float, float]]:
        placed = [self.origin + p.real * self.right + p.imag * self.down for p in points]
        return [(point.real, point.imag) for point in placed]

    def _scale_width(self, width: float) -> int:
        return max(1, round(width * abs(self.down)))


def create_centred_pen(canvas: ImageDraw.ImageDraw, width: int, height: int) -> Pen:
    """A pen for which the canvas runs from -50 to 50 both ways."""
    return Pen(canvas, complex(width, height) / 2, width / 100, height / 100 * 1j)


def sample_choice[T](rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.random() * len(choices))]
