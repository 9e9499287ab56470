"""The frontal view of a sign or plate, with the position and transcription of its text lines."""

import math
import random

from PIL import Image, ImageDraw, ImageOps

from tsr_jax.drawing.text.corpus import Line, Span
from tsr_jax.drawing.text.typesetter import BASELINE, CAP, HEIGHT, Typesetter, transcribe

type Colour = tuple[int, int, int]

SIZE = 128  # the width of a template, in pixels
WHITE, BLACK, RED = (235, 235, 235), (25, 25, 25), (200, 35, 35)
BLUE, YELLOW, GREEN = (25, 75, 175), (240, 195, 35), (20, 120, 75)
ORANGE, BROWN, GRAY = (240, 130, 30), (110, 65, 40), (130, 133, 135)


class Template:
    """An RGBA image that is being drawn. Coordinates are fractions of its width and height."""

    def __init__(
        self, layout: str, aspect: float, typesetter: Typesetter, rng: random.Random
    ) -> None:
        self.layout, self.typesetter, self.rng = layout, typesetter, rng
        self.width = SIZE if aspect > 0.6 else 176
        self.height = round(self.width * aspect)
        self.image = Image.new("RGBA", (self.width, self.height))
        self.draw = ImageDraw.Draw(self.image)
        self.style = typesetter.sample_style(rng)
        self.ink = self.jitter(BLACK)
        self.lines: list[tuple[str, float, float, float, float, float]] = []  # text and segment

    def jitter(self, colour: Colour) -> Colour:
        red, green, blue = (min(255, max(0, c + self.rng.randint(-18, 18))) for c in colour)
        mean = (red + green + blue) // 3
        return (red, green, blue) if max(colour) - min(colour) > 20 else (mean, mean, mean)

    def fill_polygon(self, points: list[tuple[float, float]], colour: Colour) -> None:
        self.draw.polygon([(x * self.width, y * self.height) for x, y in points], colour)

    def fill_rectangle(
        self, left: float, top: float, right: float, bottom: float, colour: Colour
    ) -> None:
        self.fill_polygon([(left, top), (right, top), (right, bottom), (left, bottom)], colour)

    def fill_disc(self, radius: float, colour: Colour, x: float = 0.5, y: float = 0.5) -> None:
        self.draw.circle((x * self.width, y * self.height), radius * self.width, colour)

    def fill_board(self, colour: Colour, border: Colour | None) -> None:
        """A rounded rectangle of the whole size."""
        radius, inset = self.rng.randrange(10), self.rng.choice((0, 0, 2, 3))
        self.draw.rounded_rectangle(
            (0, 0, self.width - 1, self.height - 1), radius, self.jitter(colour)
        )
        if border:
            box = (inset, inset, self.width - 1 - inset, self.height - 1 - inset)
            self.draw.rounded_rectangle(box, radius, None, border, self.rng.randint(1, 4))

    def add_line(
        self, line: Line, x: float, y: float, width: float, height: float, angle: float = 0
    ) -> None:
        """Text centred on (x, y), within `width` and with capitals of at most `height`."""
        mask = self.typesetter.render_line(line, self.style)
        scale_y = height * self.height / CAP
        scale_x = min(scale_y * self.rng.uniform(0.8, 1.2), width * self.width / mask.width)
        scale_y = min(scale_y, scale_x / self.rng.uniform(0.6, 0.9))
        size = max(2, round(mask.width * scale_x)), max(2, round(HEIGHT * scale_y))
        mask = mask.resize(size, Image.Resampling.BILINEAR)
        if angle:
            mask = mask.rotate(-math.degrees(angle), Image.Resampling.BILINEAR, expand=True)
        left, top = round(x * self.width - mask.width / 2), round(y * self.height - mask.height / 2)
        self.image.paste(self.ink, (left, top), mask)
        x, half = left + mask.width / 2, size[0] * math.cos(angle) / 2
        y = top + mask.height / 2 + ((BASELINE - CAP / 2) / HEIGHT - 0.5) * size[1]
        cap_height = CAP * size[1] / HEIGHT / math.cos(angle)
        self.lines.append(
            (transcribe(line), x - half, x + half, y, cap_height, size[0] * math.sin(angle))
        )

    def add_pictogram(
        self, x: float, y: float, width: float, height: float, colour: Colour | None = None
    ) -> None:
        mask = self.typesetter.render_pictogram(self.rng)
        size = max(8, round(width * self.width)), max(8, round(height * self.height))
        mask = ImageOps.contain(mask, size, Image.Resampling.BILINEAR)
        corner = round(x * self.width - mask.width / 2), round(y * self.height - mask.height / 2)
        self.image.paste(colour or self.ink, corner, mask)

    def add_arrow(self, x: float, y: float, width: float, height: float, arrows: str) -> None:
        """A large arrow, which is a pictogram and no text."""
        mask = self.typesetter.render_line([Span(self.rng.choice(arrows))], self.style)
        size = max(4, round(width * self.width)), max(4, round(height * self.height))
        corner = round(x * self.width - size[0] / 2), round(y * self.height - size[1] / 2)
        self.image.paste(self.ink, corner, mask.crop(mask.getbbox()).resize(size))

    def add_ring(self, radius: float = 0.5, y: float = 0.5, colour: Colour = RED) -> float:
        """A prohibitory disc. Returns its inner diameter."""
        rng, inner = self.rng, radius * self.rng.uniform(0.72, 0.85)
        self.fill_disc(radius, self.jitter(WHITE), y=y)
        self.fill_disc(radius * rng.choice((1, 0.96)), self.jitter(colour), y=y)
        self.fill_disc(inner, self.jitter(YELLOW if rng.random() < 0.1 else WHITE), y=y)
        return 2 * inner

    def add_triangle(self, inverted: bool = False) -> None:
        border, fill = self.rng.uniform(0.62, 0.78), YELLOW if self.rng.random() < 0.2 else WHITE
        for scale, colour in (1.04, RED), (border, fill):
            points = [
                (0.5 + x * scale, 2 / 3 + y * scale)
                for x, y in ((0, -2 / 3), (0.5, 1 / 3), (-0.5, 1 / 3))
            ]
            self.fill_polygon(
                [(x, 1 - y if inverted else y) for x, y in points], self.jitter(colour)
            )

    def add_diamond(self) -> None:
        self.fill_polygon(
            [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)], self.rng.choice((self.ink, WHITE, YELLOW))
        )
        self.fill_polygon([(0.5, 0.04), (0.96, 0.5), (0.5, 0.96), (0.04, 0.5)], self.jitter(YELLOW))
