"""Training images that our code makes: noisy copies, and drawn signs."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from tsr_jax import drawing
from tsr_jax.config import AugmentConfig, Config
from tsr_jax.core import augment
from tsr_jax.core.randomness import make_example_keys
from tsr_jax.data.dataset import Split
from tsr_jax.data.readers.gtsdb import read_scenes
from tsr_jax.data.scene_splits import FRAMES
from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.runtime.compilation import CompiledFunction
from tsr_jax.signs.gtsrb import GTSRB_NAMES
from tsr_jax.training.tasks import catalogue_images, streets

HELD_OUT_COUNT = 2000
SPEED_LIMITS = (0, 1, 2, 3, 4, 5, 7, 8)  # drawn twice as often, being so easily confused


def create_noisy_copies(config: Config, real: Split) -> Split | None:
    count, seed = config.augment.noisy_copies, config.training.seed
    if not count:
        return None
    chosen = real.take(np.random.default_rng(seed).choice(len(real), count, count > len(real)))

    add_noise = CompiledFunction(_build_noise_function, config.augment.copy_noise)
    return Split(np.asarray(add_noise(chosen.images, np.int32(seed))), chosen.labels)


def _build_noise_function(kind: str) -> Callable[..., jax.Array]:
    def add_noise(images: jax.Array, seed: jax.Array) -> jax.Array:
        keys = make_example_keys(jax.random.key(seed), len(images))
        return augment.make_noisy_copy(images, keys, kind)

    return add_noise


def draw_synthetic_images(config: Config, *, held_out: bool = False) -> Split | None:
    """The same for every seed, and cached. The held-out ones are for calibration."""
    settings = config.augment
    if not (settings.drawn_share or settings.unknown_share):
        return None
    count = min(settings.drawn_pictures, HELD_OUT_COUNT) if held_out else settings.drawn_pictures
    scenes = []
    if settings.scenes_dir:
        numbers = FRAMES["validation" if held_out else "train"]
        scenes = [scene for scene in read_scenes(settings.scenes_dir) if scene.number in numbers]
        if not scenes:
            raise UserError(
                f"--scenes_dir={settings.scenes_dir} needs frames {numbers[0]} to {numbers[-1]}."
            )

    if settings.drawings_dir:
        return catalogue_images.load_pool(
            config, scenes, count * (3 if held_out else 1), int(held_out)
        )
    labels = create_synthetic_labels(settings, count)
    digest = hashlib.sha256(repr((config.data.image_size, held_out)).encode() + labels.tobytes())
    for file in sorted(Path(drawing.__file__).parent.glob("*.py")):
        digest.update(file.read_bytes())
    digest.update(repr([(scene, scene.path.stat().st_mtime_ns) for scene in scenes]).encode())
    path = get_cache_dir() / "drawn" / f"{digest.hexdigest()[:32]}.npz"
    with contextlib.suppress(Exception):  # absent or damaged, which the zip's checksum shows
        return Split(np.load(path)["images"], labels)

    logging.getLogger("tsr_jax").info("Drawing %d images, which are then cached.", count)
    seed = int(held_out)
    backgrounds = streets.sample_backgrounds(
        streets.annotate_scenes(scenes), max(count // 10, 100), seed
    )
    images = drawing.draw_signs(
        labels, config.data.image_size, seed, backgrounds=[np.asarray(each) for each in backgrounds]
    )
    with contextlib.suppress(UserError), write_atomically(path) as partial:  # a full cache
        np.savez(partial, images=images)
    return Split(images, labels)


def create_synthetic_labels(settings: AugmentConfig, count: int) -> np.ndarray:
    unknown = round(
        count * settings.unknown_share / (settings.unknown_share + settings.drawn_share)
    )
    kinds = [drawing.OTHER, drawing.OTHER, drawing.NO_SIGN]
    signs = np.resize([*range(len(GTSRB_NAMES)), *SPEED_LIMITS], count - unknown)
    return np.concatenate([signs, np.resize(kinds, unknown)]).astype(np.int32)
