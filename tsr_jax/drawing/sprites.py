"""Cut-out signs to paste into training patches. Each fills its image."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

from tsr_jax.core import boxes
from tsr_jax.drawing import NO_SIGN, OTHER, draw_face, pose
from tsr_jax.drawing.variation import draw_back
from tsr_jax.signs.gtsrb import GTSDB_GROUPS, GTSRB_NAMES

SIZE = 48
OTHER_SHARE = 0.4  # of drawn signs: an unknown sign must be found before it can be called unknown
# A track ends nearest its sign. There the images are sharpest and their margin is always 10%.
LAST_FRAMES = 10
SIGN_SHARE = 0.83

_TRIANGLE = [(0.45, 0), (0.55, 0), (1, 0.9), (0.96, 1), (0.04, 1), (0, 0.9)]
_OUTLINES = {
    **dict.fromkeys(GTSDB_GROUPS["danger"], _TRIANGLE),
    12: [(0.47, 0), (0.53, 0), (1, 0.47), (1, 0.53), (0.53, 1), (0.47, 1), (0, 0.53), (0, 0.47)],
    13: [(x, 1 - y) for x, y in _TRIANGLE],
    14: [(0.29, 0), (0.71, 0), (1, 0.29), (1, 0.71), (0.71, 1), (0.29, 1), (0, 0.71), (0, 0.29)],
}


class Sprites(NamedTuple):
    drawn: list[Image.Image]
    photographed: list[Image.Image]
    decoys: list[Image.Image]  # that are no signs


@functools.cache
def draw_mask(label: int) -> Image.Image:
    """The shape of a GTSRB class as a mask."""
    side = 4 * SIZE
    mask = Image.new("L", (side, side))
    if label in _OUTLINES:
        ImageDraw.Draw(mask).polygon([(x * side, y * side) for x, y in _OUTLINES[label]], 255)
    else:
        ImageDraw.Draw(mask).ellipse((0, 0, side - 1, side - 1), 255)
    return mask.reduce(4)


def _apply_class_mask(image: Image.Image, box: tuple[float, ...], label: int) -> Image.Image:
    left, top, right, bottom = box
    sprite = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, (left, top, right, bottom))
    sprite.putalpha(draw_mask(label))
    return sprite


def extract_gtsrb_sprites(
    images: np.ndarray, labels: np.ndarray, tracks: np.ndarray
) -> list[Image.Image]:
    """The last images of each track, cut to their shape."""
    indices = [
        index
        for each in np.unique(tracks)
        for index in np.flatnonzero(tracks == each)[-LAST_FRAMES:]
    ]
    side = images.shape[1]
    box = (side * (1 - SIGN_SHARE) / 2,) * 2 + (side * (1 + SIGN_SHARE) / 2,) * 2
    # Rare classes, such as the pale ends of limits, are the ones that a detector misses.
    counts = np.bincount(labels[indices])
    repeats = np.round(np.sqrt(counts.max() / counts[labels[indices]])).astype(int)
    sprites = [
        _apply_class_mask(Image.fromarray(images[index]), box, labels[index]) for index in indices
    ]
    return [sprite for sprite, times in zip(sprites, repeats, strict=True) for _ in range(times)]


def extract_sprite(image: Image.Image, box: np.ndarray) -> Image.Image:
    """A sign of unknown shape: its whole box, with the corners fading out."""
    sides = (
        np.maximum(boxes.compute_sizes(box) * SIZE / boxes.compute_sizes(box).max(), 4)
        .round()
        .astype(int)
    )
    sprite = image.resize(sides.tolist(), Image.Resampling.BILINEAR, tuple(box.tolist()))
    mask = Image.new("L", sprite.size)
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, *(sides - 1).tolist()), sides.min() // 6, 255)
    sprite.putalpha(mask)
    return sprite


def draw_templates(count: int, rng: np.random.Generator) -> list[Image.Image]:
    """Templates that need no drawings: signs of GTSRB's classes, and others."""
    labels = rng.integers(len(GTSRB_NAMES), size=count)
    labels[rng.random(count) < OTHER_SHARE] = OTHER
    labels[::8] = rng.choice([12, 13, 14, 17], len(labels[::8]))  # each has a look of its own
    templates = (draw_face(label, rng, 64) for label in labels.tolist())
    return [template.crop(template.getbbox()) for template in templates]


def make_sprites(
    templates: Sequence[Image.Image], photographed: list[Image.Image], rng: np.random.Generator
) -> Sprites:
    """Each of the RGBA `templates` in two poses, and decoys to match."""
    drawn = [
        _pose_sprite(template, rng, strength) for template in templates for strength in (0.35, 1.4)
    ]
    decoys = [draw_face(NO_SIGN, rng, SIZE) for _ in templates[::6]]
    return Sprites(
        drawn, photographed, decoys + [draw_back(template, rng) for template in drawn[::36]]
    )


def _pose_sprite(template: Image.Image, rng: np.random.Generator, strength: float) -> Image.Image:
    width, height = (max(4, round(side * SIZE / max(template.size))) for side in template.size)
    return pose.pose_template(template, rng, (width, height), strength)


def fade_colours(sprite: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The sprite bleached by the sun: with less saturation, and sometimes a paler red."""
    if rng.random() < 0.5:
        pixels = np.array(sprite)
        pixels[..., 1:3] += (
            (pixels[..., :1] - pixels[..., 1:3].clip(None, pixels[..., :1])) * rng.uniform(0.4, 0.9)
        ).astype(np.uint8)
        sprite = Image.fromarray(pixels)
    return ImageEnhance.Color(sprite).enhance(rng.uniform(0.15, 0.8))


def apply_lighting(sprite: Image.Image, gain: float, haze: float) -> Image.Image:
    """The sprite with its colours multiplied by `gain`, under a veil of `haze` (0 to 1)."""
    levels = np.arange(256)
    curve = np.minimum((levels * (1 - haze) + 255 * haze) * gain, 255).astype(np.uint8)
    pixels = np.asarray(sprite)
    changed = curve.take(pixels)
    changed[..., 3] = pixels[..., 3]
    return Image.fromarray(changed)
