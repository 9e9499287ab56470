"""How signs stand in a street: on a pole or a board, with other signs above and below."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from tsr_jax.drawing.pen import sample_choice

type Edges = tuple[int, int, int, int]  # left, top, right, bottom

_BOARDS = ((235, 235, 235), (235, 235, 235), (225, 215, 40), (150, 150, 150), (25, 70, 160))


def sample_neighbours(
    box: Edges, templates: Sequence[Image.Image], rng: np.random.Generator
) -> list[tuple[Image.Image, Edges]]:
    """Up to three of `templates`, with their boxes below, above and beside the sign in `box`."""
    left, top, right, bottom = box
    neighbours = []
    for direction, probability in (("below", 0.4), ("above", 0.22), ("beside", 0.06)):
        if not templates or rng.random() > probability:
            continue
        template = sample_choice(rng, templates)
        width = max(4, round((right - left) * rng.uniform(0.7, 1.2)))
        height = max(4, round(max(width, 0.8 * (bottom - top)) * template.height / template.width))
        gap = round((bottom - top) * 0.15 * rng.random() ** 2)
        x = (left + right - width) // 2
        if direction == "beside":
            x = sample_choice(rng, (left - gap - width, right + gap))
        y = {"below": bottom + gap, "above": top - gap - height, "beside": top}[direction]
        neighbours.append((template, (x, y, x + width, y + height)))
    return neighbours


def paste(image: Image.Image, template: Image.Image, box: Edges) -> None:
    template = template.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.BILINEAR)
    image.paste(template, box[:2], template)


def draw_support(image: Image.Image, box: Edges, rng: np.random.Generator, light: float) -> None:
    """Usually a pole, and now and then a board on which the sign is printed."""
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    if rng.random() < 0.75:
        thickness = max(1, round(max(width, height) * rng.uniform(0.05, 0.14)))
        x = left + round((width - thickness) * sample_choice(rng, (0.5, 0.5, 0.5, rng.random())))
        start, end = top + height * sample_choice(rng, (0.4, 0.4, -0.15, -3)), bottom + 3 * height
        shade = min(255, int(light * rng.uniform(40, 220)))
        image.paste((shade,) * 3, (x, int(start), x + thickness, end))
    if rng.random() < 0.04:
        x, up, down = (rng.uniform(0.04, (0.3, 0.3, 0.9)) * width).astype(int).tolist()
        colour = tuple(min(255, int(light * value)) for value in sample_choice(rng, _BOARDS))
        image.paste(colour, (left - x, top - up, right + x, bottom + down))
