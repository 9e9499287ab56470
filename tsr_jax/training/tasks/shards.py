"""Large pools of drawn images: made in shards on every core, and mapped from the cache."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import psutil

from tsr_jax import drawing
from tsr_jax.data.dataset import Split
from tsr_jax.data.scenes import Scene
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.runtime import workers
from tsr_jax.runtime.progress import ProgressBar
from tsr_jax.signs.catalogue import load_catalogue

BYTES_PER_WORKER = 4 << 30


def compute_fingerprint(drawings_dir: str, scenes: Sequence[Scene]) -> str:
    """Of all the files and the code that a pool is drawn from."""
    digest = hashlib.sha256(repr(load_catalogue()).encode())
    code = Path(__file__).parent
    files = [code / "streets.py", code / "catalogue_images.py"]
    files += Path(drawing.__file__).parent.glob("*.py")
    if drawings_dir:
        directory = Path(drawings_dir).expanduser()
        files += [*directory.glob("faces/*/*.png"), *directory.glob("*.csv")]
    for file in sorted(files):
        digest.update(file.read_bytes())
    for scene in scenes:
        digest.update(b"%d" % scene.number + scene.boxes.tobytes() + scene.path.read_bytes())
    return digest.hexdigest()


def load_shards(draw: Callable[[int], Split], count: int, cache_key: object) -> list[Split]:
    """`draw` pickles, and makes the nth of `count` shards. `cache_key` identifies them."""
    name = hashlib.sha256(repr((cache_key, count)).encode()).hexdigest()[:32]
    directories = [get_cache_dir() / "drawn" / f"{name}-{index}" for index in range(count)]
    missing = [shard for shard in enumerate(directories) if not shard[1].is_dir()]
    store = functools.partial(_store, draw)
    max_workers = max(1, psutil.virtual_memory().available // BYTES_PER_WORKER)
    if (processes := min(workers.count_usable_cores(), max_workers, len(missing))) > 1:
        with workers.map_in_processes(store, missing, processes, buffer_size=count) as stored:
            list(ProgressBar(stored, "Drawing", len(missing), unit=" shards", disable=None))
    elif missing:
        list(map(store, ProgressBar(missing, "Drawing", unit=" shards", disable=None)))
    return [
        Split(np.asarray(np.load(each / "images.npy", "r")), np.load(each / "labels.npy"))
        for each in directories
    ]


def _store(draw: Callable[[int], Split], shard: tuple[int, Path]) -> None:
    index, directory = shard
    split = draw(index)
    with write_atomically(directory) as partial:
        partial.mkdir()
        np.save(partial / "images.npy", split.images)
        np.save(partial / "labels.npy", split.labels)
