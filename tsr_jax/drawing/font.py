"""A stroke font in the manner of DIN 1451. A glyph is 6 wide and 10 high, from its top left."""

import numpy as np

from tsr_jax.drawing.pen import Pen, sample_choice

_OVAL = "0,3 ~0,0 3,0 ~6,0 6,3 6,7 ~6,10 3,10 ~0,10 0,7 0,3"
_BOWL = "0,10.8 0,0 3,0 ~6,0 6,2.8 ~6,5.6 3,5.6 0,5.6"
_HOOK = "6,2.2 ~5.4,0 3,0 ~0,0 0,3 0,7 ~0,10 3,10 ~5.4,10 6,7.8"

# Strokes are split by "|". A glyph's first form is the German one; others are from other templates.
_GLYPHS = {
    "0": (_OVAL, "0,5 ~0,0 3,0 ~6,0 6,5 ~6,10 3,10 ~0,10 0,5"),
    "1": ("0,2.4 3,0 3,10.8", "2,-0.8 2,10.8"),
    "2": ("0.2,2.6 ~0.4,0 3,0 ~5.8,0 5.8,2.5 ~5.8,3.6 4.8,4.8 0.3,10 6.6,10",),
    "3": (
        "0.2,2.2 ~0.6,0 3,0 ~5.7,0 5.7,2.4 ~5.7,4.8 2.2,4.8|"
        "2.2,4.8 ~6,4.8 6,7.4 ~6,10 3,10 ~0.4,10 0,7.8",
        "0,0 5.6,0 2.4,4.1 ~6,4.1 6,7 ~6,10 3,10 ~0.8,10 0,8.4",
    ),
    "4": ("3.6,-0.7 0,8 7,8|5,4.4 5,10.8", "4.8,10.8 4.8,0 0,7.4 7,7.4"),
    "5": (
        "6,0 0.7,0 0.4,4.8 ~1.4,3.8 3,3.8 ~6,3.8 6,6.9 ~6,10 3,10 ~0.5,10 0,8",
        "5.8,0 0.3,0 0.3,5.2 ~1,3.6 3,3.6 ~6,3.6 6,6 6,7.4 ~6,10 3,10 ~0,10 0,7.2",
    ),
    "6": (
        "4.2,-0.7 0.6,5.4 ~0,6.4 0,7.2 ~0,10 3,10 ~6,10 6,7.1 ~6,4.3 3,4.3 ~1.4,4.3 0.6,5.4",
        "5.6,1.2 ~4.8,0 3.2,0 ~0,0 0,5 0,7 ~0,10 3,10 ~6,10 6,7 ~6,4.1 3,4.1 ~0.4,4.1 0,6.6",
        "5.9,2.6 ~5.8,0 3,0 ~0,0 0,3 0,7 ~0,10 3,10 ~6,10 6,7.3 ~6,4.6 3,4.6 ~0.6,4.6 0,6",
        "5,0 ~0,0.4 0,6 0,7 ~0,10 3,10 ~6,10 6,7.1 ~6,4.3 3,4.3 ~0.6,4.3 0,6",
    ),
    "7": ("0,2.2 0,0 6,0 2,10.8", "-0.4,0 6,0 ~2.6,5 2.2,10.8"),
    "8": (
        "3,4.7 ~0.3,4.7 0.3,2.3 ~0.3,0 3,0 ~5.7,0 5.7,2.3 ~5.7,4.7 3,4.7 "
        "~0,4.7 0,7.4 ~0,10 3,10 ~6,10 6,7.4 ~6,4.7 3,4.7",
    ),
    "9": (
        "1.8,10.7 5.4,4.6 ~6,3.6 6,2.8 ~6,0 3,0 ~0,0 0,2.9 ~0,5.7 3,5.7 ~4.6,5.7 5.4,4.6",
        "0.4,8.8 ~1.2,10 2.8,10 ~6,10 6,5 6,3 ~6,0 3,0 ~0,0 0,3 ~0,5.9 3,5.9 ~5.6,5.9 6,3.4",
        "0.1,7.4 ~0.2,10 3,10 ~6,10 6,7 6,3 ~6,0 3,0 ~0,0 0,2.7 ~0,5.4 3,5.4 ~5.4,5.4 6,4",
    ),
    "A": ("-0.3,10.8 3,0 6.3,10.8|1,7.5 5,7.5",),
    "B": (_BOWL + "|3,5.4 ~6.2,5.4 6.2,7.7 ~6.2,10 3,10 0,10",),
    "C": (_HOOK,),
    "D": ("0,0 2.6,0 ~6,0 6,3.4 6,6.6 ~6,10 2.6,10 0,10 0,0",),
    "E": ("6,0 0,0 0,10 6,10|0,5 5,5",),
    "F": ("6,0 0,0 0,10.8|0,5 5,5",),
    "G": (_HOOK + " 6,5.4 3,5.4",),
    "H": ("0,-0.8 0,10.8|6,-0.8 6,10.8|0,5 6,5",),
    "I": ("1,-0.8 1,10.8",),
    "K": ("0,-0.8 0,10.8|6,-0.6 0,6.6|2.4,4 6.2,10.6",),
    "L": ("0,-0.8 0,10 6,10",),
    "M": ("0,10.8 0,0 3.8,7.6 7.6,0 7.6,10.8",),
    "N": ("0,10.8 0,0 6,10 6,-0.8",),
    "O": (_OVAL,),
    "P": (_BOWL,),
    "R": (_BOWL + "|3,5.6 6,10.8",),
    "S": (
        "5.9,1.2 ~4.6,0 3,0 ~0.2,0 0.2,2.5 ~0.2,4.4 3,4.9 ~6,5.4 6,7.5 ~6,10 3,10 ~1,10 -0.2,8.6",
    ),
    "T": ("-0.7,0 6.7,0|3,0 3,10.8",),
    "U": ("0,-0.8 0,7 ~0,10 3,10 ~6,10 6,7 6,-0.8",),
    "V": ("-0.2,-0.8 3,10 6.2,-0.8",),
    "W": ("-0.2,-0.8 1.8,10 3.8,2 5.8,10 7.8,-0.8",),
    "X": ("0,-0.8 6,10.8|6,-0.8 0,10.8",),
    "Y": ("0,-0.8 3,5.6 6,-0.8|3,5.6 3,10.8",),
    "Z": ("0,0 6,0 0,10 6.4,10",),
    "k": ("0,-0.8 0,10.8|5.4,3 0,8|2.4,6 5.6,10.8",),
    "m": ("0,10.8 0,3.6 5.6,3.6 ~7.6,3.6 7.6,5.6 7.6,10.8|3.8,3.6 3.8,10.8",),
    "t": ("1.2,0.6 1.2,8.4 ~1.2,10 3.4,10|-0.4,3.6 3.4,3.6",),
    "%": ("6,0 0,10|0.8,0.6 0.8,3.4|5.2,6.6 5.2,9.4",),
    ",": ("0.8,8.8 0,12",),
}
_WIDTHS = {"1": 3.4, "I": 2, "M": 7.6, "W": 7.6, "m": 7.6, "t": 3, ",": 0.6}
_LETTERS = [glyph for glyph in _GLYPHS if glyph.isupper()]


def write_text(
    pen: Pen, text: str, height: float, max_width: float, rng: np.random.Generator
) -> None:
    """Writes one centred line, condensed if it would be wider than `max_width`."""
    gap = rng.uniform(2.7, 3.4)
    widths = [_WIDTHS.get(glyph, 6) + gap for glyph in text]
    length, scale = sum(widths) - gap, height / 11.6
    is_german = rng.random() < 0.5
    x_scale = min(
        rng.uniform(0.82 if is_german else 0.7, 1.08), max_width / ((length + 1.6) * scale)
    )
    stroke = 1.6 * min(1, x_scale + 0.2) * (1 if is_german else rng.uniform(0.85, 1.25))
    pen = pen.transform(scale=scale, x_scale=x_scale).transform(-length / 2, -5)
    for glyph, width in zip(text, widths, strict=True):
        form = _GLYPHS[glyph][0] if is_german else sample_choice(rng, _GLYPHS[glyph])
        pen.draw(";".join(f"line {stroke:.1f} {points}" for points in form.split("|")))
        pen = pen.transform(width)


def sample_word(rng: np.random.Generator, min_length: int = 3, max_length: int = 8) -> str:
    word = "".join(
        sample_choice(rng, _LETTERS) for _ in range(rng.integers(min_length, max_length + 1))
    )
    return "SHOP" if word == "STOP" else word


def write_lines(pen: Pen, width: float, height: float, rng: np.random.Generator) -> None:
    """Fills a centred box with one to three lines of nonsense."""
    count = int(rng.integers(1, 4))
    step = min(height / count, width / 2.5)
    for line in range(count):
        write_text(
            pen.transform(y=(line - (count - 1) / 2) * step),
            sample_word(rng),
            0.7 * step,
            width,
            rng,
        )
