"""Templates photographed in a street and cut out, as the detector or a user hands them on."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.drawing import camera, pose, posts, scenery, sprites
from tsr_jax.drawing.pen import sample_choice
from tsr_jax.drawing.photometric import apply_photometric_effects

_GROUP_SIZE = 32  # images that share a camera
_WEB_SHARE = 0.08  # clip art on a plain ground


def render_crops(
    templates: Sequence[Image.Image],
    rng: np.random.Generator,
    size: int = 32,
    *,
    backgrounds: Sequence[Image.Image] = (),
    others: Sequence[Image.Image] = (),
    strength: float = 1,
    backlight_probability: float = 0,
) -> np.ndarray:
    """A uint8 image [N, size, size, 3] of each RGBA template, which should be about 2 * size wide.

    `backgrounds` are sign-free photos, `others` the templates that may hang on the same pole, and
    `strength`, from 0 to 1, is how bad light and camera may get.
    """
    side = size * 3 // 2  # composed larger, so that the last resize hides the sampling
    outlines = {id(template): template for template in templates}
    hulls = {key: pose.compute_outline(template) for key, template in outlines.items()}
    images = np.empty((len(templates), size, size, 3), np.uint8)
    order = rng.permutation(len(templates))
    for start in range(0, len(templates), _GROUP_SIZE):
        indices = order[start : start + _GROUP_SIZE]
        chunk = [templates[index] for index in indices.tolist()]
        positions = side * _sample_framings(np.array([template.size for template in chunk]), rng)
        poses = pose.sample_poses(rng, 0.2 + 1.7 * rng.random(len(chunk)) ** 2.2)
        poses = pose.fit_poses(
            poses, np.stack([hulls[id(template)] for template in chunk]), positions
        )
        views = []
        for template, placement, position in zip(
            chunk, poses, positions.round().astype(int), strict=True
        ):
            image = _draw_surroundings(tuple(position.tolist()), side, rng, backgrounds, others)
            sign = pose.warp_template(template, placement, image.size)
            if backlight_probability and rng.random() < backlight_probability:
                sign = sprites.apply_lighting(sign, rng.uniform(0.25, 0.7), rng.uniform(0, 0.35))
            image.paste(sign, mask=sign)
            if rng.random() < 0.08:
                _occlude(image, rng, backgrounds)
            views.append(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)))
        images[indices] = vary_exposure(np.stack(views), rng, strength)
    return images


def vary_exposure(images: np.ndarray, rng: np.random.Generator, strength: float = 1) -> np.ndarray:
    """A few crops [N, size, size, 3], each in its own light, and all through one camera."""
    lit = apply_photometric_effects(images, rng, strength * rng.random(len(images)))
    if rng.random() > 0.85 * strength:
        return lit
    column = Image.fromarray(lit.reshape(-1, *lit.shape[2:]))
    scale = sample_choice(rng, (0.625, 0.75, 1, 1, 1.25, 1.5, 2))
    return np.asarray(camera.simulate_camera(column, rng, scale)).reshape(images.shape)


def _sample_framings(sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The box [N, 4] that each template fills, as shares of its image."""
    count = len(sizes)
    apparent_sizes = sizes * np.exp(rng.normal(0, 0.07, (count, 2)))
    apparent_sizes *= pose.sample_foreshortening(rng, count)
    fills = apparent_sizes / boxes.compute_sizes(
        boxes.compute_crop_regions(boxes.make_boxes(0 * apparent_sizes, apparent_sizes))
    )
    # People cut a sign out along its edges, or with a margin, and the resize squashes it.
    is_manual = rng.random(count) < 0.3
    fills[is_manual] = rng.uniform(0.66, 1.03, (is_manual.sum(), 1))
    fills *= np.exp(rng.normal(0, 0.06, (count, 1)) + rng.normal(0, 0.035, (count, 2)))
    return boxes.make_boxes(0.5 + rng.normal(0, 0.028, (count, 2)), np.minimum(fills, 1.08))


def _draw_surroundings(
    box: posts.Edges,
    side: int,
    rng: np.random.Generator,
    backgrounds: Sequence[Image.Image],
    others: Sequence[Image.Image],
) -> Image.Image:
    """All that is behind and around the sign in `box`."""
    if rng.random() < _WEB_SHARE:
        return scenery.draw_flat_background(rng, (side, side))
    image = sample_background(side, rng, backgrounds)
    posts.draw_support(image, box, rng, light=1)
    for template, position in posts.sample_neighbours(box, others, rng):
        posts.paste(image, template, position)
    return image


def sample_background(
    side: int, rng: np.random.Generator, photos: Sequence[Image.Image]
) -> Image.Image:
    if not photos or rng.random() < 0.1:
        return scenery.draw_textured_background(rng, (side, side))
    image = scenery.crop_background(sample_choice(rng, photos), rng, (side, side))
    return camera.shift_colours(image, rng) if rng.random() < 0.75 else image


def _occlude(image: Image.Image, rng: np.random.Generator, photos: Sequence[Image.Image]) -> None:
    """Leaves, a pole or a wall over one side of the sign."""
    ramp = np.linspace(0, 1, 10)[:, None] + rng.normal(0, 0.12 * rng.random(), (10, 10))
    hidden = np.rot90(ramp < rng.uniform(0.15, 0.33), rng.integers(4)) * np.uint8(255)
    mask = Image.fromarray(hidden).resize(image.size, Image.Resampling.BILINEAR)
    image.paste(sample_background(image.width, rng, photos), mask=mask)


def truncate(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The part of `template` that remains where an image's edge cuts off up to 30% of it."""
    edges = np.array([0.0, 0, 1, 1])
    side = sample_choice(rng, (0, 0, 1, 2, 2))
    edges[side] += rng.uniform(0.1, 0.3) * (1 if side < 2 else -1)
    part = template.crop(tuple(np.round(edges * np.tile(template.size, 2)).tolist()))
    return part.crop(part.getbbox()) if part.getbbox() else template


def misalign(
    template: Image.Image, rng: np.random.Generator, others: Sequence[Image.Image]
) -> Image.Image:
    """What a wrong box holds, and must get no name: a small part of a sign, or two signs."""
    width, height = template.size
    if rng.random() < 0.3:
        other = sample_choice(rng, others)
        pair = Image.new("RGBA", (width, height + max(height * 3 // 4, other.height)))
        pair.paste(template)
        posts.paste(pair, other, (0, height, width, pair.height))
        return pair
    kept = rng.uniform(0.25, 0.5)
    part = sample_choice(
        rng, ((0, 0, kept, 1), (1 - kept, 0, 1, 1), (0, 0, 1, kept), (0, 1 - kept, 1, 1))
    )
    piece = template.crop(tuple(np.round(np.multiply(part, template.size * 2)).tolist()))
    return piece if piece.getbbox() else template.crop((0, height // 3, width, height // 2 + 1))
