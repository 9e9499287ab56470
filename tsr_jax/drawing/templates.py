"""One sign, seen from straight ahead, on a transparent background."""

import numpy as np
from PIL import Image, ImageDraw

from tsr_jax.drawing import german
from tsr_jax.drawing.clutter import draw_clutter
from tsr_jax.drawing.frames import sample_style
from tsr_jax.drawing.others import draw_other
from tsr_jax.drawing.pen import create_centred_pen

OTHER = 43
NO_SIGN = 44

_PAINTERS = {**german.PAINTERS, OTHER: draw_other, NO_SIGN: draw_clutter}
_MIN_CANVAS_SIZE = 160  # Pillow draws whole pixels, so thin strokes need room.


def draw_face(label: int, rng: np.random.Generator, size: int = 128) -> Image.Image:
    """An RGBA square that the sign fills along its longer side, in a random style.

    `OTHER` gives a sign that is none of the 43, and `NO_SIGN` an object that is no sign.
    """
    if label not in _PAINTERS:
        raise ValueError(f"Cannot draw label {label}: labels run from 0 to {NO_SIGN}.")
    factor = max(2, -(-_MIN_CANVAS_SIZE // size))
    template = Image.new("RGBA", (size * factor, size * factor))
    pen = create_centred_pen(ImageDraw.Draw(template), *template.size)._replace(
        weight=rng.uniform(0.9, 1.3)
    )
    _PAINTERS[label](pen, sample_style(rng))
    return template.reduce(factor)
