"""A canvas for drawing a sign. Lengths are in sign heights, from the centre, with y downwards."""

from collections.abc import Sequence
from functools import cache
from random import Random

import fontpkg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tsr_jax.io.drawings import make_template
from tsr_jax.io.fonts import get_dejavu_path

type Colour = tuple[int, int, int]
type Point = tuple[float, float]

WHITE, BLACK, GREY = (255, 255, 255), (15, 15, 15), (130, 130, 130)
RED, BLUE, GREEN = (205, 20, 30), (10, 75, 170), (0, 115, 70)
YELLOW, ORANGE, LIME, BROWN = (255, 205, 0), (245, 125, 20), (205, 245, 40), (105, 55, 30)

SIDE = 256
_LETTER_SIDE = 120
# Overpass descends from the American road alphabet, and Barlow is near DIN's.
_FAMILIES = ("overpass", "overpass", "barlow", "barlow", "barlow condensed", "archivo", "roboto")


@cache
def _load_font(family: str, weight: int) -> ImageFont.FreeTypeFont:
    if family == "dejavu":
        return ImageFont.truetype(get_dejavu_path("-Bold"), _LETTER_SIDE)
    font = ImageFont.truetype(fontpkg.path(family, weight=weight), _LETTER_SIDE)
    if fontpkg.family(family).is_variable:
        axes = font.get_variation_axes()
        font.set_variation_by_axes(
            [weight if axis["name"] == b"Weight" else axis["default"] for axis in axes]
        )
    return font


class Sketch:
    """One sign in one typeface, chosen by `random`."""

    def __init__(self, random: Random, aspect: float = 1.0, font_weight: int | None = None) -> None:
        self.random = random
        self.aspect = aspect
        self._scale = SIDE / max(aspect, 1)
        self.image = Image.new("RGBA", (round(self._scale * aspect), round(self._scale)))
        self._draw = ImageDraw.Draw(self.image)
        family = random.choice((*_FAMILIES, "dejavu"))
        self._font = _load_font(
            family, font_weight or random.choice((500, 600, 600, 700, 700, 800))
        )

    def to_template(self) -> Image.Image:
        return make_template(self.image)

    def _to_pixels(self, x: float, y: float) -> Point:
        return (x + self.aspect / 2) * self._scale, (y + 0.5) * self._scale

    def draw_disc(self, radius: float, colour: Colour, y: float = 0, x: float = 0) -> None:
        corners = [self._to_pixels(x - radius, y - radius), self._to_pixels(x + radius, y + radius)]
        self._draw.ellipse(corners, colour)

    def draw_box(
        self, width: float, height: float, colour: Colour, y: float = 0, x: float = 0
    ) -> None:
        corners = [
            self._to_pixels(x - width / 2, y - height / 2),
            self._to_pixels(x + width / 2, y + height / 2),
        ]
        self._draw.rectangle(corners, colour)

    def draw_board(self, background: Colour, border: Colour | None = None) -> None:
        """Fill the canvas, with round corners and a thin border that may be set in."""
        radius, inset = self.random.uniform(0.02, 0.08), self.random.choice((0, 0.015))
        rim = inset + self.random.uniform(0.012, 0.03)
        for margin, colour in ((0, background), (inset, border or background), (rim, background)):
            x, y = self.aspect / 2 - margin, 0.5 - margin
            corners = [self._to_pixels(-x, -y), self._to_pixels(x, y)]
            self._draw.rounded_rectangle(corners, radius * self._scale, colour)

    def draw_polygon(self, points: Sequence[Point] | np.ndarray, colour: Colour) -> None:
        self._draw.polygon([self._to_pixels(x, y) for x, y in points], colour)

    def draw_line(self, points: Sequence[Point] | np.ndarray, width: float, colour: Colour) -> None:
        pixels = [self._to_pixels(x, y) for x, y in points]
        self._draw.line(pixels, colour, round(width * self._scale), joint="curve")

    def draw_arrow(
        self, points: Sequence[Point] | np.ndarray, width: float, head: Point, colour: Colour
    ) -> None:
        """A line whose last point is the tip of a head of the given length and width."""
        *shaft, tip = np.asarray(points)
        along = (tip - shaft[-1]) / np.linalg.norm(tip - shaft[-1])
        base, across = tip - along * head[0], np.array([along[1], -along[0]]) * head[1] / 2
        self.draw_line(np.array([*shaft, base + along * 0.02]), width, colour)
        self.draw_polygon(np.array([tip, base + across, base - across]), colour)

    def paste_mask(
        self, ink: Image.Image, size: Point, colour: Colour, y: float = 0, x: float = 0
    ) -> None:
        """Paint through a mask, stretched to the given width and height."""
        width, height = (max(1, round(side * self._scale)) for side in size)
        left, top = self._to_pixels(x - size[0] / 2, y - size[1] / 2)
        mask = ink.resize((width, height), Image.Resampling.BILINEAR)
        self.image.paste(colour, (round(left), round(top)), mask)

    def draw_pictogram(
        self, ink: Image.Image, side: float, colour: Colour, y: float = 0, x: float = 0
    ) -> None:
        """Stamp a pictogram with its own proportions and the given longer side."""
        scale = side / max(ink.size)
        self.paste_mask(ink, (ink.width * scale, ink.height * scale), colour, y, x)

    def draw_text(
        self, words: str, extent: Point, colour: Colour = BLACK, y: float = 0, x: float = 0
    ) -> None:
        """One line as high as `extent`, condensed if it would be wider."""
        left, top, right, bottom = self._font.getbbox(words)
        ink = Image.new("L", (int(right - left), int(bottom - top)))
        ImageDraw.Draw(ink).text((-left, -top), words, 255, self._font)
        ink = ink.crop(ink.getbbox())
        width = extent[1] * ink.width / ink.height * self.random.uniform(0.88, 1.12)
        self.paste_mask(ink, (min(width, extent[0]), extent[1]), colour, y, x)

    def draw_ring(
        self, background: Colour = WHITE, colour: Colour = RED, radius: float = 0.5, y: float = 0
    ) -> float:
        """A ringed disc. Returns the diameter of its background."""
        inner = radius * self.random.uniform(0.72, 0.84)
        if self.random.random() < 0.4 and background != BLACK:
            self.draw_disc(radius, WHITE if background == BLUE else background, y)
            radius *= 0.965
        self.draw_disc(radius, colour, y)
        self.draw_disc(inner, background, y)
        return 2 * inner

    def draw_blue_disc(self) -> None:
        self.draw_disc(0.5, WHITE)
        self.draw_disc(self.random.choice((0.5, 0.485, 0.47)), BLUE)

    def draw_slash(
        self, width: float, colour: Colour = RED, rising: bool = False, radius: float = 0.46
    ) -> None:
        reach = radius * 0.5**0.5
        y = reach if rising else -reach
        self.draw_line([(-reach, y), (reach, -y)], width, colour)

    def draw_cancellation(self) -> None:
        """The black band, or the thin lines, that end a prohibition."""
        angle = np.radians(self.random.choice((45, 45, 45, 55, 60)))
        along = np.array([np.cos(angle), -np.sin(angle)])
        count, span = self.random.choice((1, 1, 3, 4, 5, 5)), self.random.uniform(0.11, 0.19)
        for offset in (np.arange(count) - (count - 1) / 2) * span / count:
            middle, reach = offset * along[::-1] * (-1, 1), (0.235 - offset**2) ** 0.5
            width = span * (0.85 if count == 1 else 0.55 / count)
            self.draw_line(np.array([middle - along * reach, middle + along * reach]), width, BLACK)
