"""Training images of every sign of the catalogue, of other signs, and of objects that are none."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps

from tsr_jax import drawing
from tsr_jax.config import Config
from tsr_jax.core import boxes
from tsr_jax.data.dataset import Split
from tsr_jax.data.readers import drawings
from tsr_jax.data.readers.drawings import MAYBE_SIGN, NO_SIGN, OTHER_SIGN, Template
from tsr_jax.data.readers.gtsdb import Scene
from tsr_jax.drawing import camera, crops
from tsr_jax.drawing.pen import sample_choice
from tsr_jax.drawing.variation import draw_back, vary_template
from tsr_jax.io.images import open_image
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.signs.catalogue import load_catalogue
from tsr_jax.signs.gtsrb import GTSRB_NAMES
from tsr_jax.training.tasks import shards, streets

SHARD_SIZE = 100_000  # images
IMAGES_PER_COMMONNESS = {1: 1.0, 2: 3.0, 3: 8.0}  # and so the model's prior
VIEWS_PER_TEMPLATE = 4
PROCEDURAL_SHARE = 0.05  # of the named images, made by `draw_signs` in the style of web images
# Limits on a class's real images, so that a few photos do not define it.
MAX_REAL_SHARE, VIEWS_PER_PHOTO = 0.3, 30
# Shares of the images that teach "unknown".
OTHER_SIGNS, MISALIGNED, DECOYS, BACKS, BACKGROUNDS, FALSE_POSITIVES = (
    0.2, 0.08, 0.1, 0.06, 0.1, 0.46,
)  # fmt: skip
BACKLIGHT_PROBABILITY, TRUNCATION_PROBABILITY, LOW_CHROMA_PROBABILITY = 0.12, 0.05, 0.25
NIGHT_PROBABILITY, VIDEO_PROBABILITY = 0.07, 0.28
PHOTOS_PER_IMAGE = 0.025  # bounds the gathered photos that a shard decodes

type Region = tuple[Image.Image, np.ndarray]  # of a photo, and the box in it


def load_pool(config: Config, scenes: Sequence[Scene], count: int, seed: int) -> Split:
    """About `count` rendered images with their labels, from the cache where possible."""
    settings, shard_count = config.augment, -(-count // SHARD_SIZE)
    unknown_share = settings.unknown_share / (settings.unknown_share + settings.drawn_share)
    sizes = config.data.image_size, count // shard_count, unknown_share, seed
    render = functools.partial(_render_shard, settings.drawings_dir, scenes, *sizes)
    cache_key = sizes, shards.compute_fingerprint(settings.drawings_dir, scenes)
    pool = shards.load_shards(render, shard_count, cache_key)
    images, labels = zip(*((shard.images, shard.labels) for shard in pool), strict=True)
    return Split(np.concatenate(images), np.concatenate(labels))


def extend_head(base: TrainedModel, fresh: Variables) -> Variables:
    """The variables of `base`, an earlier model of the catalogue, with outputs for new classes.

    Classes are only appended, and the two outputs for "unknown" stay last.
    """
    body, class_count = base.variables["params"]["body"], len(base.classes)
    new_count = len(fresh["params"]["body"]["head"]["bias"]) - len(body["head"]["bias"])
    head = {
        name: np.insert(array, [class_count] * new_count, array.mean(-1, keepdims=True), axis=-1)
        for name, array in body["head"].items()
    }
    return {**base.variables, "params": {"body": {**body, "head": head}}}


def _render_shard(
    directory: str,
    scenes: Sequence[Scene],
    size: int,
    count: int,
    unknown_share: float,
    seed: int,
    index: int,
) -> Split:
    renderer = _Renderer(directory, scenes, size, count, seed=1000 * seed + index)
    unknown_count = round(count * unknown_share)
    groups = [
        *renderer.render_classes(count - unknown_count),
        *renderer.render_unknown(unknown_count),
    ]
    labels = [np.full(len(images), label, np.int32) for images, label in groups]
    return Split(np.concatenate([images for images, _ in groups]), np.concatenate(labels))


class _Renderer:
    def __init__(
        self, directory: str, scenes: Sequence[Scene], size: int, count: int, seed: int
    ) -> None:
        self.rng, self.size, self.seed = np.random.default_rng(seed), size, seed
        self.templates = drawings.read_templates(directory)
        photos = streets.annotate_scenes(scenes, directory)
        gathered = streets.read_gathered_photos(directory)
        gathered = [gathered[index] for index in self.rng.permutation(len(gathered))]
        gathered.sort(key=lambda photo: not len(photo.select_boxes(without=(NO_SIGN, MAYBE_SIGN))))
        gathered = gathered[: int(count * PHOTOS_PER_IMAGE)]  # the few with signs come first
        self.backgrounds = streets.sample_backgrounds(photos, max(count // 30, 100), seed)
        self.regions = _extract_regions(photos + gathered)
        negatives = self.regions[NO_SIGN][-len(self.backgrounds) :]
        self.backgrounds += [image.resize((64, 64)) for image, _ in negatives[::2]]
        common = [entry.meaning for entry in load_catalogue() if entry.commonness == 3]
        plates = [name for name in self.templates if name.startswith(("complementary", OTHER_SIGN))]
        self.neighbours = [
            self._vary_random_template(sample_choice(self.rng, names))
            for names in (common, plates, [OTHER_SIGN]) * (count // 600 + 5)
        ]

    def render_classes(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray | int]]:
        """Groups of images with their class ids."""
        entries = load_catalogue()
        labels = np.resize(np.arange(len(GTSRB_NAMES)), round(count * PROCEDURAL_SHARE))
        photos = [np.asarray(image) for image in self.backgrounds[:3000]]
        yield drawing.draw_signs(labels, self.size, self.seed, backgrounds=photos), labels
        weights = np.array([IMAGES_PER_COMMONNESS[entry.commonness] for entry in entries])
        weights[[entry.meaning in streets.FREQUENT_MEANINGS for entry in entries]] *= 2
        # A sign that many countries draw is common, and has more appearances to learn.
        weights *= np.array([len(self.templates[entry.meaning]) for entry in entries]) ** 0.25
        counts = np.ceil(weights / weights.sum() * (count - len(labels))).astype(int).tolist()
        for entry, image_count in zip(entries, counts, strict=True):
            mirrored = [
                template._replace(image=ImageOps.mirror(template.image))
                for template in self.templates.get(entry.mirror or "", ())
                if entry.mirror != entry.meaning or self.rng.random() < 0.3
            ]
            templates = self.templates[entry.meaning] + mirrored
            yield self._render_class(templates, entry.meaning, image_count), entry.id

    def render_unknown(self, count: int) -> Iterator[tuple[np.ndarray, int]]:
        """Groups of images with the outputs after the classes: "another sign" and "no sign"."""
        rng, other_id = self.rng, len(load_catalogue())
        others = self.templates[OTHER_SIGN]
        yield self._render_class(others, OTHER_SIGN, int(count * OTHER_SIGNS)), other_id
        common = self.neighbours[::3]
        for share, label, make_template in (
            (MISALIGNED, other_id, lambda: crops.misalign(sample_choice(rng, common), rng, common)),
            (DECOYS, other_id + 1, lambda: drawing.draw_face(drawing.NO_SIGN, rng, 2 * self.size)),
            (BACKS, other_id + 1, lambda: draw_back(sample_choice(rng, common), rng)),
        ):
            templates = [make_template() for _ in range(int(count * share / 2) + 1)]
            yield self._photograph(templates * 2), label
        backgrounds = [
            crops.sample_background(self.size, rng, self.backgrounds)
            for _ in range(int(count * BACKGROUNDS) + 1)
        ]
        yield self._expose(backgrounds), other_id + 1
        yield self._sample_real_crops(NO_SIGN, int(count * FALSE_POSITIVES)), other_id + 1

    def _vary_random_template(self, meaning: str) -> Image.Image:
        return vary_template(sample_choice(self.rng, self.templates[meaning]).image, self.rng)

    def _render_class(self, templates: Sequence[Template], label: str, count: int) -> np.ndarray:
        real_count = min(int(count * MAX_REAL_SHARE), VIEWS_PER_PHOTO * len(self.regions[label]))
        real = self._sample_real_crops(label, real_count)
        # However many variants we drew, the official drawings keep a good share.
        official_count = sum(template.is_official for template in templates)
        variant_weight = min(max(official_count / max(1, len(templates) - official_count), 0.3), 1)
        weights = np.array([1 if t.is_official else variant_weight for t in templates], float)
        count -= len(real)
        indices = self.rng.choice(
            len(templates), -(-count // VIEWS_PER_TEMPLATE), p=weights / weights.sum()
        )
        varied = [
            streets.vary_and_mount(templates[index].image, label, self.rng, 2 * self.size)
            for index in indices.tolist()
        ]
        views = [
            crops.truncate(view, self.rng) if self.rng.random() < TRUNCATION_PROBABILITY else view
            for view in (varied * VIEWS_PER_TEMPLATE)[:count]
        ]
        return np.concatenate([real, self._photograph(views)])

    def _photograph(self, templates: Sequence[Image.Image]) -> np.ndarray:
        images = crops.render_crops(
            templates,
            self.rng,
            self.size,
            backgrounds=self.backgrounds,
            others=self.neighbours,
            backlight_probability=BACKLIGHT_PROBABILITY,
        )
        return self._degrade(images)

    def _degrade(self, images: np.ndarray) -> np.ndarray:
        """Gives some of `images` night lighting or the artefacts of video. In place."""
        rng = self.rng
        limits = np.cumsum([NIGHT_PROBABILITY, VIDEO_PROBABILITY, LOW_CHROMA_PROBABILITY])
        for pixels, kind in zip(images, limits.searchsorted(rng.random(len(images))), strict=True):
            if kind == len(limits) or not camera.has_contrast(pixels):
                continue
            image = Image.fromarray(pixels)
            if kind == 0:
                pixels[:] = camera.apply_night_lighting(image, rng)
            elif kind == 1:
                pixels[:] = camera.compress_as_video(image, rng, rng.uniform(0.65, 1.4))
            else:
                pixels[:] = camera.subsample_chroma(image, rng.uniform(2, 5))
        return images

    def _sample_real_crops(self, label: str, count: int) -> np.ndarray:
        """Crops of the boxes that have `label`, with the jitter of a detector's boxes."""
        rng, views = self.rng, []
        for _ in range(count if self.regions[label] else 0):
            image, box = sample_choice(rng, self.regions[label])
            jitter = rng.normal(0, 0.045, 4).clip(-0.1, 0.1)
            box = box + np.tile(boxes.compute_sizes(box), 2) * jitter
            region = boxes.clip(boxes.compute_crop_regions(box), image.size).tolist()
            view = image.resize((self.size,) * 2, Image.Resampling.BILINEAR, tuple(region))
            if label == NO_SIGN and rng.random() < 0.5:
                view = ImageOps.mirror(view)
            if rng.random() < 0.6:
                view = camera.shift_colours(view, rng, swap_hues=0.3 * (label == NO_SIGN))
            views.append(view)
        return self._expose(views)

    def _expose(self, views: Sequence[Image.Image]) -> np.ndarray:
        pixels = np.array(views, np.uint8).reshape(-1, self.size, self.size, 3)
        for start in range(0, len(pixels), 32):
            group = pixels[start : start + 32]
            group[:] = crops.vary_exposure(group, self.rng, 0.5)
        return self._degrade(pixels)


def _extract_regions(photos: Sequence[streets.AnnotatedPhoto]) -> dict[str, list[Region]]:
    regions: dict[str, list[Region]] = defaultdict(list)
    for photo in photos:
        image = open_image(photo.path)[0]
        for box, label in photo.annotations:
            side = boxes.compute_sizes(box).max() * 1.6
            window = boxes.make_boxes(boxes.compute_centres(box), side)
            edges = boxes.clip(window, image.size).round().astype(int)
            factor = max(1, int(side) // 96)
            region = image.crop(tuple(edges.tolist())).reduce(factor)
            regions[label].append((region, (box - np.tile(edges[:2], 2)) / factor))
    return regions
