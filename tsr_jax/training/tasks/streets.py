"""The real photos that the bundled models learn from, and the detector's pool of patches."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr_jax.config import Config
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.data.readers import drawings
from tsr_jax.data.readers.drawings import MAYBE_SIGN, NO_SIGN, Annotation
from tsr_jax.data.readers.gtsdb import Scene
from tsr_jax.drawing import patches, pose, sprites
from tsr_jax.drawing.backgrounds import sample_background_patches
from tsr_jax.drawing.pen import sample_choice
from tsr_jax.drawing.variation import add_backing_board, vary_template
from tsr_jax.io.images import open_image
from tsr_jax.signs.catalogue import is_zone, load_catalogue
from tsr_jax.signs.gtsrb import GTSRB_MEANINGS
from tsr_jax.training.tasks import shards

SHARD_SIZE, PATCHES_PER_TEMPLATE = 20_000, 6
PHOTO_GROUPS = 4  # a shard reads only one group of the photos, which bounds its memory
SPRITES_PER_COMMONNESS = {1: 1, 2: 2, 3: 8}
# On most streets, and each with an appearance that few other classes share.
FREQUENT_MEANINGS = (
    *("regulatory--stop", "regulatory--yield", "regulatory--no-entry", "regulatory--priority-road"),
    *("regulatory--no-parking", "regulatory--no-stopping", "regulatory--end-of-prohibition"),
    *("regulatory--one-way-left", "regulatory--one-way-right", "regulatory--one-way-straight"),
    *("regulatory--go-straight", "regulatory--keep-right", "regulatory--turn-right"),
    *("regulatory--roundabout", "regulatory--road-closed-to-vehicles"),
    *("information--parking", "information--pedestrians-crossing", "regulatory--speed-limit-zone"),
    *("complementary--chevron-left", "complementary--chevron-right"),
)
SPRITES_PER_FREQUENT_MEANING = 50
SPRITES_PER_ZONE = {
    1: 10,
    2: 45,
    3: 130,
}  # by commonness; the disc is easier to find than its board
OTHER_SPRITE_SHARE = 0.06  # templates that have no class, such as text plates and boards
BOARD_PROBABILITY = 0.05  # that a disc is printed on a board with conditions
SLANT_PROBABILITY = 0.13  # three times that for an oblong board
MIN_SPRITE_SIZE = 24  # pixels; a smaller sign is too blurred to be pasted at every size
_KINDS = {NO_SIGN: patches.FALSE_POSITIVE, MAYBE_SIGN: patches.IGNORED}


class AnnotatedPhoto(NamedTuple):
    path: Path
    annotations: list[Annotation]

    def select_boxes(self, *, without: tuple[str, ...]) -> np.ndarray:
        return np.reshape([box for box, label in self.annotations if label not in without], (-1, 4))


def annotate_scenes(scenes: Sequence[Scene], drawings_dir: str = "") -> list[AnnotatedPhoto]:
    """GTSDB's frames with its labels, and ours for the many signs that it leaves out."""
    extra = drawings.read_annotations(drawings_dir) if drawings_dir else {}
    photos = []
    for scene in scenes:
        edges = scene.boxes + np.array([0, 0, 1, 1])  # gt.txt names the last pixel inside
        official = [
            Annotation(box, GTSRB_MEANINGS[n]) for box, n in zip(edges, scene.labels, strict=True)
        ]
        photos.append(AnnotatedPhoto(scene.path, official + extra.get(str(scene.number), [])))
    return photos


def read_gathered_photos(drawings_dir: str) -> list[AnnotatedPhoto]:
    """The annotated photos other than GTSDB's: close views of signs, and mined negatives."""
    annotations, root = drawings.read_annotations(drawings_dir), Path(drawings_dir).expanduser()
    names = [name for name in annotations if not name.isdecimal()]
    return [AnnotatedPhoto(root / name, annotations[name]) for name in names]


def sample_backgrounds(
    photos: Sequence[AnnotatedPhoto], count: int, seed: int
) -> list[Image.Image]:
    """About `count` small regions of `photos` that contain no sign."""
    rng, regions = np.random.default_rng(seed), []
    for photo in photos[:count]:
        image, signs = open_image(photo.path)[0], photo.select_boxes(without=(NO_SIGN,))
        regions += sample_background_patches(image, signs, -(-count // len(photos)), rng)
    return regions


def load_patch_pool(config: Config, scenes: Sequence[Scene], gtsrb: Dataset | None) -> list[Split]:
    """Shards of one length, whose labels are each patch's boxes."""
    directory, training = config.augment.drawings_dir, config.training
    count = min(config.augment.drawn_pictures, training.epochs * training.min_epoch_size)
    shard_count, real_sprites = -(-count // SHARD_SIZE), []
    if gtsrb is not None:
        real = gtsrb.train
        tracks = np.arange(len(real)) if real.tracks is None else real.tracks
        real_sprites = sprites.extract_gtsrb_sprites(real.images, real.labels, tracks)
    sizes = count // shard_count, min(shard_count, PHOTO_GROUPS), training.seed
    compose = functools.partial(_compose_shard, directory, scenes, real_sprites, *sizes)
    cache_key = sizes, gtsrb and gtsrb.fingerprint, shards.compute_fingerprint(directory, scenes)
    return shards.load_shards(compose, shard_count, cache_key)


def _compose_shard(
    directory: str,
    scenes: Sequence[Scene],
    real_sprites: list[Image.Image],
    count: int,
    group_count: int,
    seed: int,
    index: int,
) -> Split:
    seed, group = 1000 * seed + index, slice(index % group_count, None, group_count)
    rng, streets, photographed = np.random.default_rng(seed), [], list(real_sprites[group])
    photos = annotate_scenes(scenes[group] or scenes, directory)
    for photo in photos + (read_gathered_photos(directory)[group] if directory else []):
        image = open_image(photo.path)[0]
        labels = [[*box, _KINDS.get(label, patches.REAL_SIGN)] for box, label in photo.annotations]
        streets.append(patches.Street.from_image(image, np.reshape(labels, (-1, 5))))
        photographed += 3 * _extract_sprites(image, photo)
    template_count = count // PATCHES_PER_TEMPLATE + 8
    templates = _sample_templates(directory, template_count * 9 // 10, rng) if directory else []
    templates += sprites.draw_templates(template_count - len(templates), rng)
    parts = sprites.make_sprites(templates, photographed, rng)
    generator = patches.PatchGenerator(streets, parts, seed)
    return Split(*map(np.stack, zip(*map(generator.compose, range(count)), strict=True)))


def _extract_sprites(image: Image.Image, photo: AnnotatedPhoto) -> list[Image.Image]:
    signs = photo.select_boxes(without=(NO_SIGN, MAYBE_SIGN))
    is_whole = (signs[:, :2] > 1).all(1) & (signs[:, 2:] < np.subtract(image.size, 1)).all(1)
    is_large = (signs[:, 2:] - signs[:, :2]).max(1, initial=0) >= MIN_SPRITE_SIZE
    return [sprites.extract_sprite(image, box) for box in signs[is_whole & is_large]]


def _sample_templates(directory: str, count: int, rng: np.random.Generator) -> list[Image.Image]:
    templates = drawings.read_templates(directory)
    shares = {e.meaning: SPRITES_PER_COMMONNESS[e.commonness] for e in load_catalogue()}
    shares |= dict.fromkeys(FREQUENT_MEANINGS, SPRITES_PER_FREQUENT_MEANING)
    zones = [entry for entry in load_catalogue() if is_zone(entry.meaning)]
    shares |= {entry.meaning: SPRITES_PER_ZONE[entry.commonness] for entry in zones}
    other_share, names = OTHER_SPRITE_SHARE * sum(shares.values()), list(templates)
    weights = np.array([shares.get(name, other_share) for name in names])
    chosen = (names[index] for index in rng.choice(len(names), count, p=weights / weights.sum()))
    return [vary_and_mount(sample_choice(rng, templates[name]).image, name, rng) for name in chosen]


def vary_and_mount(
    template: Image.Image, label: str, rng: np.random.Generator, side: int = 64
) -> Image.Image:
    """A variation of `template`, which is now and then printed on a board, or slanted."""
    template = vary_template(template, rng, side)
    is_disc = label.startswith("regulatory") and template.getchannel("A").getpixel((4, 4)) == 0
    if (is_disc or label == "information--parking") and rng.random() < BOARD_PROBABILITY:
        template = add_backing_board(template, rng)
    is_oblong = template.width > 2 * template.height
    is_slanted = rng.random() < SLANT_PROBABILITY * (1 + 2 * is_oblong)
    return pose.slant_template(template, rng) if is_slanted else template
