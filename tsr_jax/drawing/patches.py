"""Composes training patches for the detector: regions of street photos, with signs pasted in."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from tsr_jax.core import boxes, tiles
from tsr_jax.core.tiles import RECEPTIVE_FIELD, SIGN_SIZES
from tsr_jax.drawing import camera, pose, posts, scenery, sprites
from tsr_jax.drawing.backgrounds import compute_edge_density, sample_points
from tsr_jax.drawing.pen import sample_choice
from tsr_jax.drawing.sprites import Sprites

PATCH_SIZE = 128
MAX_BOXES = 20
# The fifth column of a box is its kind. Positive kinds are signs and negative ones are not.
REAL_SIGN, PASTED_SIGN, IGNORED, FALSE_POSITIVE, DECOY = 2, 1, 0, -1, -2
# Shares of the patches: around a labelled sign, around a mined false positive, and like web images.
SIGN_SHARE, FALSE_POSITIVE_SHARE, WEB_SHARE = 0.2, 0.5, 0.06
LEVEL_PROBABILITIES = (0.45, 0.3, 0.16, 0.07, 0.02)  # of the pyramid, for the other patches
FADED_PROBABILITY, EDGE_ON_PROBABILITY, NIGHT_PROBABILITY = 0.14, 0.07, 0.1
_BILINEAR = Image.Resampling.BILINEAR
_POINTS_PER_PHOTO = 500
_POST_POSITIONS = np.array([(40, 42), (88, 42), (40, 86), (88, 86)])


class Street(NamedTuple):
    """A photo as a pyramid, with its boxes [n, 5] and points [m, 2] that favour edges."""

    levels: list[np.ndarray]
    boxes: np.ndarray
    points: np.ndarray

    @classmethod
    def from_image(cls, image: Image.Image, labelled_boxes: np.ndarray) -> Self:
        density = compute_edge_density(image)
        points = sample_points(density, _POINTS_PER_PHOTO, np.random.default_rng(0))
        return cls(list(tiles.build_pyramid(np.asarray(image))), labelled_boxes, points)


class PatchGenerator:
    """`compose(index)` depends only on the seed, the data and `index`."""

    def __init__(self, streets: Sequence[Street], parts: Sprites, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.parts, self.seed = parts, seed
        # Large frames show whole streets, and small photos a single object.
        self.streets = [s for s in streets for _ in range(len(s.levels[0]) ** 2 // 100_000)]
        self.streets = self.streets or list(streets)
        self.signs, self.false_positives = (
            [(street, box[:4]) for street in streets for box in street.boxes if box[4] == kind]
            for kind in (REAL_SIGN, FALSE_POSITIVE)
        )
        indices, size = range(len(parts.drawn) // 60 + 1), (PATCH_SIZE, PATCH_SIZE)
        self.scenery = [scenery.draw_textured_background(rng, size) for _ in indices]
        self.scenery += [scenery.draw_flat_background(rng, size) for _ in indices]
        self.watermarks = [scenery.draw_watermark(rng, size) for _ in indices[::3]]

    def compose(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """uint8 [PATCH_SIZE, PATCH_SIZE, 3], and its boxes [MAX_BOXES, 5], padded with zeros."""
        rng = np.random.default_rng([self.seed, index])
        is_web = rng.random() < WEB_SHARE
        if is_web and rng.random() < 0.7:
            patch, labels = sample_choice(rng, self.scenery).copy(), np.zeros((0, 5))
        else:
            patch, labels = self._sample_road(rng)
        if not len(labels) and rng.random() < 0.25:
            labels = self._paste_large_sign(patch, rng)
        first_pasted = len(labels)
        labels = self._paste_posts(patch, labels, rng)
        if is_web and rng.random() < 0.3:
            watermark = sample_choice(rng, self.watermarks)
            patch.paste(watermark, mask=watermark)
        if rng.random() < (0.15 if is_web else 0.05):
            patch = patch.convert("L").convert("RGB")
        if rng.random() < 0.15:  # a hazy windscreen
            patch = Image.blend(patch, _draw_haze(rng), rng.uniform(0.15, 0.6))
        elif rng.random() < NIGHT_PROBABILITY and camera.has_contrast(np.asarray(patch)):
            patch = camera.apply_night_lighting(patch, rng)
        if rng.random() < 0.15:
            patch = camera.subsample_chroma(patch, rng.uniform(2, 4))
        scale, kind = sample_choice(rng, (1, 1, 1, 0.75, 0.625)), rng.random()
        if kind < 0.5:
            patch = camera.simulate_camera(patch, rng, scale)
        elif kind < 0.68 and camera.has_contrast(np.asarray(patch)):
            patch = camera.compress_as_video(patch, rng, scale)
        pixels = np.array(patch)
        if len(labels) > first_pasted and rng.random() < (0.6 if is_web else 0.1):
            labels = _crop_to_sign(pixels, labels, labels[first_pasted, :4], rng)
        if rng.random() < 0.5:
            pixels = pixels[:, ::-1]
            labels[:, [0, 2]] = PATCH_SIZE - labels[:, [2, 0]]
        padded = np.zeros((MAX_BOXES, 5), np.float32)
        padded[: len(labels)] = labels[np.argsort(labels[:, 4] < 0, kind="stable")][:MAX_BOXES]
        return pixels, padded

    def _sample_road(self, rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
        kind = rng.random()
        targets = self.signs if kind < SIGN_SHARE else self.false_positives
        if targets and kind < SIGN_SHARE + FALSE_POSITIVE_SHARE:
            street, box = sample_choice(rng, targets)
            scale = 1 / _sample_scale(boxes.compute_sizes(box), rng)
            offset = rng.uniform(-0.4, 0.4, 2) * (PATCH_SIZE - RECEPTIVE_FIELD)
            centre = boxes.compute_centres(box) + offset * scale
        else:
            street = sample_choice(rng, self.streets)
            level = rng.choice(len(LEVEL_PROBABILITIES), p=LEVEL_PROBABILITIES)
            scale = 2 ** (level + rng.uniform(-0.6, 0.4))
            centre = _sample_point(street, rng) + rng.uniform(-30, 30, 2) * scale
        stretch = np.exp(rng.normal(0, 0.1))
        sides = PATCH_SIZE * scale * np.array([stretch, 1 / stretch])
        depth = int(np.clip(np.log2(scale) + 0.3, 0, len(street.levels) - 1))
        window = np.round(boxes.make_boxes(centre, sides) / 2**depth).astype(int)
        patch = _crop(street.levels[depth], window).resize((PATCH_SIZE, PATCH_SIZE), _BILINEAR)
        origin, zoom = np.tile(window[:2], 2), np.tile(PATCH_SIZE / boxes.compute_sizes(window), 2)
        labels = street.boxes.copy()
        labels[:, :4] = (labels[:, :4] / 2**depth - origin) * zoom
        sizes = tiles.compute_sign_size(boxes.compute_sizes(labels[:, :4]))
        is_visible = boxes.compute_areas(boxes.clip(labels[:, :4], patch.size)) > 0
        is_in_range = (sizes > SIGN_SIZES[0] - 2) & (sizes < SIGN_SIZES[1] + 4)
        labels = labels[is_visible & np.where(labels[:, 4] < 0, is_in_range, sizes > 8)]
        if rng.random() < 0.6:
            has_sign = (labels[:, 4] >= 0).any()  # which must keep its hues
            patch = camera.shift_colours(patch, rng, swap_hues=0 if has_sign else 0.2)
        return patch, labels

    def _paste_large_sign(self, patch: Image.Image, rng: np.random.Generator) -> np.ndarray:
        """A sign for another level of the pyramid, whose digits and pictograms are negatives."""
        sprite = sample_choice(rng, self.parts.drawn)
        sides = np.multiply(sprite.size, rng.uniform(50, 160) / max(sprite.size))
        box = _round_box(boxes.make_boxes(rng.uniform(20, PATCH_SIZE - 20, 2), sides))
        posts.paste(patch, sprite, box)
        return np.array([[*box, PASTED_SIGN]], float)

    def _paste_posts(
        self, patch: Image.Image, existing: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Pastes up to four posts, with signs or with decoys. Returns all boxes."""
        brightness, labels = _measure_brightness(patch), existing.tolist()
        occupied = [box[:4] for box in labels]
        for position in rng.permutation(_POST_POSITIONS + rng.uniform(-15, 15, (4, 2))):
            kind = rng.random()
            if kind > 0.7:
                continue
            is_sign = kind < 0.48
            gain = min(float((0.25 + 1.1 * brightness) * np.exp(rng.normal(0, 0.35))), 1.35)
            gain *= rng.uniform(0.3, 0.7) if rng.random() < 0.1 else 1  # backlit
            gain = rng.uniform(0.8, 1.4) if rng.random() < 0.2 else gain  # in sun or headlights
            haze = 0.3 * rng.random() ** 3
            sprite, is_photo = self._sample_sign(rng) if is_sign else self._sample_decoy(rng)
            if rng.random() < FADED_PROBABILITY:
                sprite = sprites.fade_colours(sprite, rng)
            sides = np.array(sprite.size) * pose.sample_foreshortening(rng, 1)[0]
            sides[0] *= rng.uniform(0.25, 0.6) if rng.random() < EDGE_ON_PROBABILITY else 1
            sides = np.maximum(sides * _sample_scale(sides, rng), 4)
            box = _round_box(boxes.make_boxes(position, sides))
            if _intersects(box, occupied):
                continue
            if not occupied or rng.random() < 0.5:
                posts.draw_support(patch, box, rng, gain)
            own_gain = gain
            if is_photo:  # which has an exposure already
                own_gain = (gain * 0.55 / (_measure_brightness(sprite) + 0.05)) ** 0.6
            posts.paste(patch, sprites.apply_lighting(sprite, own_gain, haze), box)
            labels.append([*box, PASTED_SIGN if is_sign else DECOY])
            for other, other_box in posts.sample_neighbours(
                box, self.parts.drawn if is_sign else (), rng
            ):
                if not _intersects(other_box, occupied):
                    posts.paste(patch, sprites.apply_lighting(other, gain, haze), other_box)
                    labels.append([*other_box, PASTED_SIGN])
                    occupied.append(other_box)
            occupied.append(box)
        return np.reshape(labels, (-1, 5)).astype(float)

    def _sample_sign(self, rng: np.random.Generator) -> tuple[Image.Image, bool]:
        """A sprite, and whether it is a photo."""
        if self.parts.photographed and rng.random() < 0.25:
            return sample_choice(rng, self.parts.photographed), True
        return sample_choice(rng, self.parts.drawn), False

    def _sample_decoy(self, rng: np.random.Generator) -> tuple[Image.Image, bool]:
        """A drawn object, or a region of a photo in a sign's shape, so that pasting is no cue."""
        street = sample_choice(rng, self.streets)
        window = boxes.make_boxes(_sample_point(street, rng), rng.uniform(16, 120))
        signs = street.boxes[street.boxes[:, 4] >= 0, :4].tolist()
        if rng.random() < 0.45 or _intersects(_round_box(window), signs):
            return sample_choice(rng, self.parts.decoys), False
        mask = sample_choice(rng, self.parts.drawn).getchannel("A")
        region = _crop(street.levels[0], window.astype(int)).resize(mask.size, _BILINEAR)
        region = camera.shift_colours(region, rng)
        region.putalpha(mask)
        return region, True


def _sample_point(street: Street, rng: np.random.Generator) -> np.ndarray:
    return street.points[rng.integers(len(street.points))]


def _round_box(box: np.ndarray) -> posts.Edges:
    left, top, right, bottom = box.round().astype(int).tolist()
    return left, top, right, bottom


def _intersects(box: posts.Edges, others: Sequence[Sequence[float]]) -> bool:
    left, top, right, bottom = box
    return any(left < r and x < right and top < b and y < bottom for x, y, r, b in others)


def _draw_haze(rng: np.random.Generator) -> Image.Image:
    colour = (rng.uniform(50, 220) * np.exp(rng.normal(0, 0.08, 3))).clip(0, 255)
    return Image.new("RGB", (PATCH_SIZE, PATCH_SIZE), tuple(colour.astype(int).tolist()))


def _measure_brightness(image: Image.Image) -> float:
    return sum(image.resize((6, 6), Image.Resampling.NEAREST).convert("L").tobytes()) / (36 * 255)


def _sample_scale(sides: np.ndarray, rng: np.random.Generator) -> float:
    """A factor that brings a sign with `sides` into the proposer's range of sizes."""
    size = np.exp(rng.uniform(np.log(SIGN_SIZES[0] - 0.5), np.log(SIGN_SIZES[1] + 2)))
    return float(size / tiles.compute_sign_size(sides))


def _crop(pixels: np.ndarray, window: np.ndarray) -> Image.Image:
    """Black beyond the edges, as in a tile."""
    left, top, right, bottom = boxes.clip(window, (pixels.shape[1], pixels.shape[0]))
    inside = Image.fromarray(pixels[top:bottom, left:right])
    return inside.crop(tuple((window - (left, top, left, top)).tolist()))


def _crop_to_sign(
    pixels: np.ndarray, labels: np.ndarray, sign: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Blackens all but an image that `sign` nearly fills. Returns the boxes that remain."""
    margins = 40 * rng.random() ** 2 * rng.random(4) - rng.random(4)
    window = boxes.clip(sign + margins * [-1, -1, 1, 1], (PATCH_SIZE, PATCH_SIZE))
    left, top, right, bottom = _round_box(window)
    pixels[:top] = pixels[bottom:] = pixels[:, :left] = pixels[:, right:] = 0
    visible = boxes.compute_intersections(labels[:, :4], window[None])[:, 0]
    visible /= boxes.compute_areas(labels[:, :4])
    labels[(visible < 0.75) & (labels[:, 4] > 0), 4] = IGNORED
    return labels[visible > 0.3]
