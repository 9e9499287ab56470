"""Training images: templates posed on backgrounds, as a dashboard camera or the web shows them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from tsr_jax.drawing import pose, scenery
from tsr_jax.drawing.photometric import apply_photometric_effects
from tsr_jax.drawing.templates import NO_SIGN, OTHER, draw_face

_CHUNK_SIZE = 128  # Images augmented at once; more would leave the processor's cache.
_TEMPLATE_COUNTS = {
    OTHER: 8000,
    NO_SIGN: 3000,
}  # Different templates drawn for a label; each is reused.
_TEMPLATES_PER_CLASS = 200
_PHOTO_BACKGROUNDS, _OVERLAY_COUNT = 3000, 150


def draw_signs(
    labels: Sequence[int] | np.ndarray,
    size: int,
    seed: int,
    *,
    backgrounds: Sequence[np.ndarray] = (),
    web_share: float = 0.5,
) -> np.ndarray:
    """One uint8 RGB image [N, size, size, 3] for each label, the same for the same seed.

    `backgrounds` are uint8 RGB photos of any size with no sign in them. A share `web_share` of the
    images looks like the web's photos and clip art, and the rest like GTSRB.
    """
    rng = np.random.default_rng(seed)
    renderer = _Renderer(rng, size, [Image.fromarray(photo) for photo in backgrounds])
    images = np.empty((len(labels), size, size, 3), np.uint8)
    for start in range(0, len(labels), _CHUNK_SIZE):
        chunk = [int(label) for label in labels[start : start + _CHUNK_SIZE]]
        images[start : start + _CHUNK_SIZE] = renderer.render_batch(
            chunk, rng.random(len(chunk)) < web_share
        )
    return images


def _sample_boxes(rng: np.random.Generator, is_web: np.ndarray) -> np.ndarray:
    """The box [N, 4] that each sign fills, as fractions of its image."""
    count = len(is_web)
    dashboard = rng.uniform(0.07, 0.2, (count, 1)) + rng.normal(0, 0.015, (count, 4))
    margin = 0.23 * rng.random((count, 1)) ** 1.7 + np.zeros(2)
    # An oblong photo, squashed to a square, has wider margins along one axis.
    margin[np.arange(count), rng.integers(2, size=count)] += 0.16 * rng.random(count) ** 4
    margin = margin.clip(max=0.27)
    shift = (0.45 * margin + 0.015) * rng.uniform(-1, 1, (count, 2))
    margins = np.where(is_web[:, None], np.hstack([margin + shift, margin - shift]), dashboard)
    return np.hstack([margins[:, :2], 1 - margins[:, 2:]])


class _Renderer:
    """Composes images from pools of parts, each drawn when it is first picked."""

    def __init__(self, rng: np.random.Generator, size: int, photos: list[Image.Image]) -> None:
        self.rng, self.size, self.photos = rng, size, photos
        self.side = size * 3 // 2  # Composed larger, so that the last resize hides the sampling.
        square = (self.side, self.side)
        self.template = functools.cache(self._draw_template)
        self.outdoors = self._create_pool(
            _PHOTO_BACKGROUNDS, lambda: scenery.draw_textured_background(rng, square, photos)
        )
        self.paper = self._create_pool(
            _OVERLAY_COUNT, lambda: scenery.draw_flat_background(rng, square)
        )
        self.mount = self._create_pool(
            _OVERLAY_COUNT, lambda: scenery.draw_mount(rng, 2 * self.side)
        )
        self.watermark = self._create_pool(
            _OVERLAY_COUNT, lambda: scenery.draw_watermark(rng, square)
        )

    def _create_pool(
        self, count: int, draw: Callable[[], Image.Image]
    ) -> Callable[[], Image.Image]:
        member = functools.cache(lambda index: draw())
        return lambda: member(int(self.rng.random() * count))

    def _draw_template(self, label: int, _variant: int) -> tuple[Image.Image, np.ndarray]:
        template = draw_face(label, self.rng, self.side * 7 // 6)
        if self.rng.random() < 0.12:
            template = scenery.add_stickers(template, self.rng)
        return template, pose.compute_outline(template)

    def render_batch(self, labels: list[int], is_web: np.ndarray) -> np.ndarray:
        rng, count = self.rng, len(labels)
        is_flat = is_web & (rng.random(count) < 0.3)
        variants = rng.integers(
            [_TEMPLATE_COUNTS.get(label, _TEMPLATES_PER_CLASS) for label in labels]
        ).tolist()
        templates, outlines = zip(*map(self.template, labels, variants, strict=False), strict=True)
        boxes = self.side * _sample_boxes(rng, is_web)
        skew = np.select([is_flat, is_web], [0.5 * (rng.random(count) < 0.2), 1.0], 0.55)
        poses = pose.fit_poses(pose.sample_poses(rng, skew), np.stack(outlines), boxes)
        frames = map(
            self._compose_image,
            labels,
            templates,
            poses,
            boxes.tolist(),
            is_web,
            is_flat,
            strict=False,
        )
        strength = np.select([is_flat, is_web], [0.3, 0.8], 1.0)
        strength = strength * np.where(is_web, rng.random(count), 1)
        pixels = np.frombuffer(b"".join(frame.tobytes() for frame in frames), np.uint8)
        return apply_photometric_effects(
            pixels.reshape(count, self.size, self.size, 3), rng, strength
        )

    def _compose_image(
        self,
        label: int,
        template: Image.Image,
        placement: np.ndarray,
        box: list[float],
        is_web: bool,
        is_flat: bool,
    ) -> Image.Image:
        bare, mounted, marked = self.rng.random(3).tolist()
        is_bare = label == NO_SIGN and bare < (0.15 if is_flat else 0.7)
        if is_bare and not is_flat:  # Here the background is the subject, so none is used twice.
            image = scenery.draw_textured_background(self.rng, (self.side, self.side), self.photos)
        else:
            image = (self.paper() if is_flat else self.outdoors()).copy()
        if mounted < (0.08 if is_flat else 0.15 if is_bare else 0.7):
            left, top, right, bottom = box
            width, height = right - left, bottom - top
            mount = self.mount().resize((int(2 * width), int(2 * height)), Image.Resampling.NEAREST)
            image.paste(mount, (round(left - width / 2), round(top - height / 2)), mount)
        if not is_bare:
            sign = pose.warp_template(template, placement, image.size)
            image.paste(sign, mask=sign)
        if is_web and marked < 0.3:
            watermark = self.watermark()
            image.paste(watermark, mask=watermark)
        return image.resize((self.size, self.size), Image.Resampling.BILINEAR)
