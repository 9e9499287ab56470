"""Augments one support image into many views."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.data.support_set import read_support_image
from tsr_jax.drawing import crops, pose
from tsr_jax.drawing.variation import vary_template

STRENGTH = 0.7  # of the lighting and camera augmentation
POSE = 1.0  # pose strength; some views should undo the photo's own perspective
VIEWS_PER_VARIATION, MIN_VIEWS_PER_CAMERA, MAX_CAMERAS = 4, 4, 4
FILLS = (0.75, 1.15)  # the fraction of a view that the photo fills, as its margin is unknown
MAX_CROP_SIZE = 256  # pixels a side
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)


class SupportSample(NamedTuple):
    view_count: int
    photo: Image.Image | None  # to locate the sign in; None for a drawing
    views: np.ndarray | None  # of the whole image; None for a photo too large to be a crop


def prepare_sample(task: tuple[Path, int], size: int, max_photo_views: int) -> SupportSample:
    """Read the image of `task` and generate its views, twice as many for a photo."""
    path, count = task
    image = read_support_image(path)
    if image.mode != "RGB":
        return SupportSample(count, None, generate_views(image, count, size))
    count, is_small = min(2 * count, max_photo_views), max(image.size) <= MAX_CROP_SIZE
    return SupportSample(count, image, generate_views(image, count, size) if is_small else None)


def generate_views(image: Image.Image, count: int, size: int) -> np.ndarray:
    """Return uint8 [count, size, size, 3] views of an RGBA template or an RGB crop."""
    rng = np.random.default_rng(0)  # one seed, so that classes differ only by their signs
    if image.mode == "RGB":
        return _augment_photo(image, count, size, rng)
    templates = [
        vary_template(image, rng, 2 * size) for _ in range(-(-count // VIEWS_PER_VARIATION))
    ]
    repeated = [templates[n % len(templates)] for n in range(count)]
    return crops.render_crops(repeated, rng, size, strength=STRENGTH)


def _augment_photo(
    photo: Image.Image, count: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Paste half the views on drawn backgrounds; pad and downscale the other half."""
    side, large = size * 3 // 2, 2 * size
    template = photo.resize((large, large), Image.Resampling.BILINEAR).convert("RGBA")
    padded = Image.fromarray(
        np.pad(np.asarray(template), ((size, size), (size, size), (0, 0)), "edge")
    )
    to_template = np.array([[2, 0, -0.5], [0, 2, -0.5], [0, 0, 1]])  # from the padded image
    fills = rng.uniform(*FILLS, (count, 1)) * np.exp(rng.normal(0, 0.04, (count, 2)))
    target_boxes = side * boxes.make_boxes(0.5 + rng.normal(0, 0.025, (count, 2)), fills)
    poses = pose.sample_poses(rng, np.full(count, POSE))
    views = []
    for n, placement in enumerate(
        pose.fit_poses(poses, np.tile(_CORNERS, (count, 1, 1)), target_boxes)
    ):
        view, is_far = _draw_background(n, side).copy(), n % 2
        warp_arguments = (padded, placement @ to_template) if is_far else (template, placement)
        sign = pose.warp_template(*warp_arguments, (side, side))
        view.paste(sign, mask=sign)
        if is_far:
            view = view.resize((round(side * rng.uniform(0.4, 1)),) * 2, Image.Resampling.BILINEAR)
        views.append(np.asarray(view.resize((size, size), Image.Resampling.BILINEAR)))
    groups = np.array_split(views, min(count // MIN_VIEWS_PER_CAMERA, MAX_CAMERAS))
    return np.concatenate([crops.vary_exposure(group, rng, STRENGTH) for group in groups])


@functools.cache
def _draw_background(number: int, side: int) -> Image.Image:
    return crops.sample_background(side, np.random.default_rng(number), ())
