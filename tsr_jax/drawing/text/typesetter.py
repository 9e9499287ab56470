"""Sets lines of text from cached glyphs."""

import functools
import random
import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tsr_jax.core.text_geometry import ALPHABET, ARROWS, OTHER_GLYPH
from tsr_jax.drawing.text.corpus import Line
from tsr_jax.errors import UserError

CAP, BASELINE, HEIGHT = 28, 38, 48  # pixels, of a line's mask
# Vehicles, people and tools: in Unicode, and in Font Awesome's private range.
PICTOGRAMS = "🚲🚌🚚🚛🚗🚜🚶🚸🐎♿❄⚒✝"
PICTOGRAMS += "\uf206\uf207\uf0d1\uf1b9\uf21c\uf193\uf2dc\uf238\uf183\uf1ae\uf0ad\uf1ba\uf29d\uf0c2"


def transcribe(line: Line) -> str:
    """The label of `line`, in the reader's alphabet."""

    def transcribe_character(character: str) -> str:
        base = unicodedata.normalize("NFD", character)[0]
        base = dict(zip("øØłŁđĐ", "oOlLdD", strict=True)).get(base, base)
        return character if character in ALPHABET else base if base in ALPHABET else OTHER_GLYPH

    text = "".join(span.label or span.text for span in line)
    return " ".join("".join(map(transcribe_character, text)).split())


class Typesetter:
    """Holds the fonts of `fonts_directory`. A glyph that one font lacks comes from another."""

    def __init__(self, fonts_directory: Path) -> None:
        self.paths = sorted(fonts_directory.glob("*.[ot]t[fc]"))
        self.render_glyph = functools.cache(self._render_glyph)
        self._has_glyph = functools.cache(self._check_glyph)
        self._fonts = [_load_font(path) for path in self.paths]
        self.text_fonts = [n for n in range(len(self.paths)) if self._has_glyph(n, "g")]
        if not self.text_fonts:
            raise UserError(f"--fonts_dir={fonts_directory} has no TrueType or OpenType text font.")

    def sample_style(self, rng: random.Random) -> tuple[int, int, float]:
        """A font index, a stroke width and a letter spacing."""
        return rng.choice(self.text_fonts), int(rng.random() < 0.2), rng.uniform(-0.5, 3.5)

    def render_line(self, line: Line, style: tuple[int, int, float]) -> Image.Image:
        """A mask, HEIGHT pixels high and as wide as the ink."""
        font, stroke, spacing = style
        canvas = np.zeros((HEIGHT, 2 * HEIGHT * (1 + sum(len(s.text) for s in line))), np.uint8)
        x, right = float(CAP), CAP + 1
        for span in line:
            start = x
            for character in span.text:
                glyph, offset, advance = self.render_glyph(
                    font, stroke, character, round(span.scale, 1)
                )
                if shift := round(span.elevation * CAP):
                    glyph = np.roll(glyph, -shift, axis=0)
                left = round(x + offset)
                window = canvas[:, left : left + glyph.shape[1]]
                np.maximum(window, glyph, out=window)
                x, right = x + advance + spacing * span.scale, max(right, left + glyph.shape[1])
            x -= span.overlap * (x - start)
        mask = Image.fromarray(canvas[:, :right])
        left, _, right, _ = mask.getbbox() or (0, 0, 1, 1)
        return mask.crop((left, 0, right, HEIGHT))

    def render_pictogram(self, rng: random.Random) -> Image.Image:
        """A tight mask of a random symbol."""
        character = (
            rng.choice(PICTOGRAMS) if rng.random() < 0.8 else chr(rng.randrange(0xF100, 0xF200))
        )
        mask = Image.fromarray(self.render_glyph(0, rng.randrange(2), character, 1)[0])
        return mask.crop(mask.getbbox())

    def _check_glyph(self, font: int, character: str) -> bool:
        mask = bytes(self._fonts[font].getmask(character))
        return any(mask) and mask != bytes(self._fonts[font].getmask("\uffff"))

    def _render_glyph(
        self, font: int, stroke: int, character: str, scale: float
    ) -> tuple[np.ndarray, float, float]:
        """The mask [HEIGHT, width], its left bearing and its advance."""
        if scale != 1:
            glyph, offset, advance = self.render_glyph(font, stroke, character, 1)
            size = max(1, round(glyph.shape[1] * scale)), round(HEIGHT * scale)
            mask = Image.new("L", (size[0], HEIGHT))
            mask.paste(Image.fromarray(glyph).resize(size), (0, round(BASELINE * (1 - scale))))
            return np.asarray(mask), offset * scale, advance * scale
        if character in ARROWS:
            glyph = _draw_arrow(character, random.Random(2 * font + stroke))
            return glyph, 3, glyph.shape[1] + 6
        indices = [font, *range(len(self._fonts))] if character != " " else []
        face = self._fonts[next((n for n in indices if self._has_glyph(n, character)), font)]
        left, _, right, _ = face.getbbox(character, stroke_width=stroke)
        mask = Image.new("L", (max(1, int(right - left)), HEIGHT))
        ImageDraw.Draw(mask).text(
            (-left, BASELINE - stroke), character, 255, face, "ls", stroke_width=stroke
        )
        return np.asarray(mask), left, min(face.getlength(character) + 1.5 * stroke, 2 * CAP)


def _load_font(path: Path) -> ImageFont.FreeTypeFont:
    """At the size whose capitals are CAP pixels high."""
    cap_height = -ImageFont.truetype(path, 100).getbbox("H", anchor="ls")[1]
    return ImageFont.truetype(path, 100 * CAP / (cap_height if cap_height > 50 else 90))


def _draw_arrow(character: str, rng: random.Random) -> np.ndarray:
    is_vertical = character in "↑↓↕"
    length = rng.randrange(28, 42) if is_vertical else rng.randrange(36, 80)
    width, shaft, head = rng.randrange(14, 26), rng.uniform(1.5, 4), rng.uniform(10, 17)
    mask, middle = Image.new("L", (width, length)), width / 2
    draw = ImageDraw.Draw(mask)
    draw.rectangle((middle - shaft, head / 2, middle + shaft, length), 255)
    draw.polygon([(middle, 0), (width, head), (middle, head * rng.uniform(0.6, 1)), (0, head)], 255)
    arrow = np.array(mask)
    if character in "↕↔":
        arrow[length - length // 2 :] = arrow[: length // 2][::-1]
    arrow = np.rot90(arrow, {"↓": 2, "←": 1, "↔": 1, "→": 3}.get(character, 0))
    top = BASELINE - (CAP + len(arrow)) // 2
    return np.pad(arrow, ((top, HEIGHT - top - len(arrow)), (0, 0)))
