"""One official drawing, as different sign makers, countries and years of sun would leave it."""

import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from tsr_jax.drawing import scenery
from tsr_jax.drawing.pen import sample_choice

# What each corner of the colour cube may become, red changing fastest: from one paint to another.
_PAINTS = np.array(
    [
        [(0, 0, 0), (55, 55, 65)],  # black
        [(190, 0, 25), (290, 60, 10)],  # red
        [(0, 170, 90), (20, 270, 70)],  # green
        [(255, 185, 0), (250, 250, 50)],  # yellow
        [(0, -10, 185), (10, 45, 320)],  # blue
        [(255, 0, 200), (255, 40, 255)],  # magenta
        [(0, 170, 290), (30, 255, 290)],  # cyan
        [(215, 215, 210), (255, 255, 255)],  # white
    ]
)
_SMALL_PRINT = "abcdeilmnorstuv  0123-"
_BLACK, _RED, _BLUE, _CYAN, _WHITE = 0, 1, 4, 6, 7


def vary_template(template: Image.Image, rng: np.random.Generator, side: int = 64) -> Image.Image:
    """`template` with other colours, strokes, proportions and wear, and `side` pixels long."""
    pixels = _warp_pictogram(np.asarray(template), rng, side * 3 // 2)
    shape = [max(2, round(each * side / max(template.size))) for each in template.size]
    template = Image.fromarray(_vary_strokes(pixels, rng)).resize(shape, Image.Resampling.BILINEAR)
    template = _vary_colours(template, rng)
    if rng.random() < 0.3:
        template = _add_rim(template, rng)
    if rng.random() < 0.08:
        template = scenery.add_stickers(template, rng)
    return _add_dirt(template, rng) if rng.random() < 0.4 else template


def _warp_pictogram(pixels: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
    """Grows, shifts and bends the pictogram, and leaves the outline where it is."""
    height, width = pixels.shape[:2]
    x, heights = (
        np.linspace(-1, 1, max(4, round(each * side / max(height, width))), dtype=np.float32)
        for each in (width, height)
    )
    y = heights[:, None]
    n = (rng.standard_normal(9).clip(-2, 2) * rng.uniform(0.3, 1)).tolist()
    phase = rng.uniform(0, 6.3, 2).tolist()
    inner = np.maximum(1 - x * x - y * y, 0)
    across = x * (0.13 * n[0] + 0.07 * n[1]) + 0.02 * n[2] + 0.04 * n[3] * y
    down = y * (0.13 * n[0] + 0.05 * n[4]) + 0.04 * n[5]
    across = x + inner * (across + 0.02 * n[6] * np.sin(6 * y + phase[0]))
    down = y + inner * (down + 0.02 * n[7] * np.sin(6 * x + phase[1]))
    columns = ((across + 1) * (width / 2 - 0.01)).astype(np.int32)
    rows = ((down + 1) * (height / 2 - 0.01)).astype(np.int32)
    return pixels.view(np.uint32).take(rows * width + columns, mode="clip")[..., None].view("u1")


def _vary_strokes(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dark or light paint spreads by a pixel or two: bolder print, or the glow of white."""
    spread, steps = (
        sample_choice(rng, (np.minimum, np.maximum)),
        sample_choice(rng, (0, 0, 1, 1, 2)),
    )
    changed = pixels.copy()
    changed[pixels[..., 3] == 0] = 255 * (spread is np.minimum)
    for step in range(steps):
        into, beside = (slice(1, None), slice(-1))[:: 1 if step else -1]
        changed[into] = spread(changed[into], changed[beside])
        changed[:, into] = spread(changed[:, into], changed[:, beside])
    changed[..., 3] = pixels[..., 3]
    return changed


def _vary_colours(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    corners = _PAINTS[:, 0] + rng.random((8, 1)) * (_PAINTS[:, 1] - _PAINTS[:, 0])
    corners += rng.normal(0, 6, corners.shape)
    corners[[_BLUE, _CYAN]] *= 1 - 0.65 * rng.random() ** 4  # navy, or a camera that sees it so
    corners[_RED] *= 1 - 0.45 * rng.random() ** 5
    faded = rng.random(3) ** (7, 6, 4) * (0.85, 0.4, 0.4)  # red is the first to go
    corners[_RED] += faded[0] * ((250, 225, 200) - corners[_RED])
    corners[_BLACK] += faded[1] * (255 - corners[_BLACK])
    corners += faded[2] * (corners[_WHITE] - corners)
    return template.filter(ImageFilter.Color3DLUT(2, (corners / 255).ravel().tolist()))


def _add_rim(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With the white edge or the metal frame that many countries add."""
    shade, width = sample_choice(rng, (245, 245, 225, 150, 60)), int(rng.integers(1, 4))
    size = (template.width + 2 * width, template.height + 2 * width)
    rim = Image.new("RGBA", size, (shade,) * 3)
    rim.putalpha(template.getchannel("A").resize(size, Image.Resampling.BILINEAR))
    rim.alpha_composite(ImageOps.expand(template, width))
    return rim


def _add_dirt(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Dirt, dappled shade or a sheen, from broad to fine."""
    amounts = rng.random(rng.integers(2, 12, 2).tolist()) ** 2 * rng.uniform(20, 140)
    mask = Image.fromarray(amounts.astype(np.uint8)).resize(
        template.size, Image.Resampling.BILINEAR
    )
    soiled = template.copy()
    soiled.paste(sample_choice(rng, ((20, 20, 25), (70, 65, 40), (240, 240, 240))), mask=mask)
    soiled.putalpha(template.getchannel("A"))
    return soiled


def add_backing_board(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The template printed on a white board, above lines of small print."""
    width, height = round(template.width * rng.uniform(1.08, 1.5)), template.height
    margin, below = (width - template.width) // 2, round(height * rng.uniform(0.35, 1.1))
    board = Image.new("RGBA", (width, margin + height + below), (int(rng.uniform(200, 255)),) * 3)
    board.alpha_composite(template, (margin, margin))
    lines = max(2, round(below / height * rng.uniform(3, 5)))
    font, pen = _load_font(max(4, round(0.85 * below / lines))), ImageDraw.Draw(board)
    for line in range(lines):
        words = "".join(rng.choice(list(_SMALL_PRINT), rng.integers(4, 14)))
        position = (width / 2, margin + height + (line + 0.4) * below / lines)
        pen.text(position, words, (20, 20, 20), font, "mm", stroke_width=int(rng.random() < 0.3))
    return board


@functools.cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size)


def draw_back(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Bare metal in the template's shape, with rails and a pole."""
    width, height = template.size
    shade = rng.uniform(35, 200)
    back = Image.new(
        "RGB", template.size, tuple((shade + rng.normal(0, 5, 3)).astype(int).tolist())
    )
    rail = (int(min(255, shade * rng.uniform(0.5, 1.4))),) * 3
    for position in rng.uniform((0.2, 0.6), (0.4, 0.8))[: sample_choice(rng, (0, 2, 2))]:
        back.paste(rail, (0, int(position * height), width, int((position + 0.05) * height) + 1))
    back.paste(rail, (int(0.45 * width), 0, int(0.55 * width), height))
    back.putalpha(template.getchannel("A"))
    return _add_dirt(back, rng)
