"""What surrounds a sign in an image: backgrounds, poles, plates and watermarks."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from tsr_jax.drawing import frames
from tsr_jax.drawing.font import sample_word, write_lines, write_text
from tsr_jax.drawing.frames import sample_colour
from tsr_jax.drawing.pen import Colour, create_centred_pen, sample_choice

Size = tuple[int, int]

_SKIES = ((40, 95, 190), (95, 150, 225), (160, 195, 235), (215, 222, 232), (250, 250, 252))
_LAND = ((45, 75, 30), (105, 140, 55), (30, 32, 28), (120, 95, 65), (125, 125, 125), (165, 90, 65))
_MARKS = ("dot 6 0,0", "line 9 -7,0 7,0", "line 2 -12,4 ~-8,-14 -3,0 ~0,12 4,-4 12,3")


def crop_background(photo: Image.Image, rng: np.random.Generator, size: Size) -> Image.Image:
    """A part of a photo, from 16 pixels wide to the whole of it, perhaps mirrored."""
    max_scale = min(photo.width / size[0], photo.height / size[1])
    min_scale = min(16 / size[0], max_scale)
    scale = min_scale * (max_scale / min_scale) ** (rng.random() ** 1.5)
    width, height = (max(1, int(side * scale)) for side in size)
    left, top = rng.integers(photo.width - width + 1), rng.integers(photo.height - height + 1)
    box = (int(left), int(top), int(left + width), int(top + height))
    crop = photo.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=1.5)
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else crop


def _draw_texture(rng: np.random.Generator, size: Size, one: Colour, other: Colour) -> Image.Image:
    """Two colours mixed by noise, from a smooth gradient to foliage."""
    shape = np.exp(rng.uniform(0.7, 3.3) + rng.uniform(0, 0.5, 2)).astype(int)
    mix = rng.random((*shape, 1))
    pixels = (mix * one + (1 - mix) * other).astype(np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)


def _draw_sky(rng: np.random.Generator, size: Size) -> Image.Image:
    ends = np.array([[sample_choice(rng, _SKIES)], [sample_choice(rng, _SKIES)]], np.uint8)
    return Image.fromarray(ends).resize(size, Image.Resampling.BILINEAR)


def _draw_landscape(rng: np.random.Generator, size: Size) -> Image.Image:
    """Sky over land, with branches, walls and blobs."""
    image = _draw_sky(rng, size)
    other = sample_choice(rng, (*_LAND, *_SKIES[3:], sample_colour(rng)))
    horizon = max(0, int(size[1] * rng.uniform(-0.8, 0.9)))
    image.paste(_draw_texture(rng, size, sample_choice(rng, _LAND), other), (0, horizon))
    pen = create_centred_pen(ImageDraw.Draw(image), *size)
    for _ in range(rng.integers(10)):
        x, y, dx, dy = rng.uniform(-55, 55, 4).tolist()
        pen, kind = pen.set_ink(sample_choice(rng, (*_LAND, sample_colour(rng)))), rng.random()
        if kind < 0.5:
            pen.draw_stroke([complex(x, y), complex(dx, dy)], rng.uniform(1, 5))
        elif kind < 0.85:
            pen.draw_stroke([complex(x, y), complex(x, dy)], abs(dx))
        else:
            pen.draw_disc(abs(dx) / 3, complex(x, y))
    return image


def draw_textured_background(
    rng: np.random.Generator, size: Size, photos: Sequence[Image.Image] = ()
) -> Image.Image:
    """An RGB outdoor background: part of one of the photos, or a drawn one."""
    kind = rng.random()
    if photos and kind < 0.6:
        crop = crop_background(sample_choice(rng, photos), rng, size)
        # Dashboard frames are mostly dull, and people's photos are not.
        return ImageOps.autocontrast(crop, preserve_tone=True) if kind < 0.2 else crop
    return _draw_sky(rng, size) if kind > 0.88 else _draw_landscape(rng, size)


def draw_flat_background(rng: np.random.Generator, size: Size) -> Image.Image:
    """What lies behind clip art: white, black, a colour, or the checkerboard of transparency."""
    kind = rng.random()
    if kind < 0.12:
        rows, columns = np.indices(size[::-1]) // max(1, int(size[0] / rng.uniform(6, 24)))
        squares = np.where((rows + columns) % 2, 255, rng.integers(190, 240)).astype(np.uint8)
        return Image.fromarray(squares).convert("RGB")
    colour = "white" if kind < 0.68 else "black" if kind < 0.8 else sample_colour(rng)
    return Image.new("RGB", size, colour)


def add_stickers(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A copy of an RGBA template with a few small stickers or scrawls on it."""
    marked = template.copy()
    pen = create_centred_pen(ImageDraw.Draw(marked), *template.size)
    for _ in range(rng.integers(1, 4)):
        x, y, angle = rng.uniform((-35, -35, 0), (35, 35, 180)).tolist()
        spot = pen.transform(x, y, rng.uniform(0.5, 1.1), angle=angle).set_ink(sample_colour(rng))
        spot.draw(sample_choice(rng, _MARKS))
    marked.putalpha(template.getchannel("A"))
    return marked


def draw_mount(rng: np.random.Generator, size: int) -> Image.Image:
    """An RGBA pole, often with a plate or a neighbour, for a sign that fills the middle half."""
    mount = Image.new("RGBA", (2 * size, 2 * size))
    pen, style = create_centred_pen(ImageDraw.Draw(mount), *mount.size), frames.sample_style(rng)
    palette = style.palette
    top = sample_choice(rng, (0, 0, -28, -50))
    pen.set_ink((int(rng.integers(30, 210)),) * 3).draw_stroke([top * 1j, 50j], rng.uniform(3, 7))
    kind = rng.random()
    if kind < 0.3:
        width, height = rng.uniform((70, 30), (105, 50))
        plate = frames.draw_board(
            pen.transform(0, 26 + height / 4, 0.5), width, height, palette.white, palette.black
        )
        write_lines(plate, width - 14, height - 8, rng)
    elif kind < 0.42:
        neighbour = sample_choice(
            rng,
            (
                frames.draw_red_ring,
                frames.draw_red_ring,
                frames.draw_triangle,
                frames.draw_blue_disc,
            ),
        )
        neighbour(pen.transform(0, sample_choice(rng, (-51, 51)), 0.5), style)
    elif kind < 0.47:
        background = sample_choice(rng, (palette.white, palette.yellow, palette.gray))
        frames.draw_board(pen, 58, rng.uniform(58, 85), background, background)
    return mount.reduce(2)


def draw_watermark(rng: np.random.Generator, size: Size) -> Image.Image:
    """An RGBA overlay as stock agencies add: faint words or lines, or a bar along the bottom."""
    overlay = Image.new("RGBA", (3 * size[0], 3 * size[1]))
    pen = create_centred_pen(ImageDraw.Draw(overlay), *overlay.size)
    faint = pen.set_ink(
        (*(sample_choice(rng, (255, 255, 200, 110)),) * 3, int(rng.integers(50, 150)))
    )
    kind, word = rng.random(), sample_word(rng, 5, 10)
    if kind < 0.25:
        faint.draw("line 0.8 -50,-50 50,50; line 0.8 -50,50 50,-50")
    angle, height = sample_choice(rng, (0, 0, -30, -45)), rng.uniform(5, 15)
    for _ in range(1 if height > 9 else 4):
        write_text(
            faint.transform(*rng.uniform(-30, 30, 2).tolist(), angle=angle), word, height, 90, rng
        )
    if kind > 0.6:
        background, ink = sample_choice(
            rng, (((0, 0, 0), (255, 255, 255)), ((255, 255, 255), (60, 60, 60)))
        )
        pen.set_ink(background).draw_stroke([-50 + 50j, 50 + 50j], rng.uniform(11, 20))
        write_text(pen.transform(rng.uniform(-30, 30), 47).set_ink(ink), word, 3.5, 40, rng)
    return overlay.reduce(3)
