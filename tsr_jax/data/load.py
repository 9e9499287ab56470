"""Loads a data set from its configuration, through the cache."""

import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path

import PIL

from tsr_jax.config import DataConfig
from tsr_jax.data.assemble import assemble_dataset
from tsr_jax.data.cache import get_entry_path, read_entry, write_entry
from tsr_jax.data.class_names import apply_class_names, read_class_names
from tsr_jax.data.dataset import Dataset
from tsr_jax.data.file_tree import stamp_files
from tsr_jax.data.layouts import read_directory
from tsr_jax.data.pool import Pool
from tsr_jax.data.readers.drawn import read_drawn
from tsr_jax.errors import UserError

_PACKAGE = Path(__file__).parent.parent


def load_dataset(config: DataConfig) -> Dataset:
    """Load the data set that `config` names. Its arrays are read-only; callers log its notices."""
    size = config.image_size
    if config.data_dir:
        root = Path(config.data_dir).expanduser()
        if not (root.is_dir() or (root.is_file() and root.suffix.lower() == ".zip")):
            raise UserError(f"--data_dir={root} is not a directory or a zip. Check the path.")
        root = root.resolve()
        name = root.name if root.is_dir() else root.stem
        name = "drawn-folder" if name == "drawn" else name  # "drawn" means our own drawings
        return _load_cached(
            config, name, root, stamp_files(root), lambda: read_directory(root, size)
        )
    if config.dataset == "drawn":
        return _load_drawn(config)
    from tsr_jax.data.download import OfflineError

    try:
        return _load_cached(
            config, config.dataset, config.dataset, "", lambda: _read_catalog(config)
        )
    except OfflineError as error:
        if not config.drawn_if_offline:
            raise
        logging.getLogger("tsr_jax").warning("%s\nUSING DRAWN SIGNS INSTEAD OF GTSRB.", error)
        return _load_drawn(config)


def _read_catalog(config: DataConfig) -> Pool:
    from tsr_jax.data.readers.tfds import read_catalog  # importing TFDS takes seconds

    return read_catalog(config)


def _load_drawn(config: DataConfig) -> Dataset:
    stamp = _stamp_code("drawing/*.py")
    return _load_cached(config, "drawn", "drawn", stamp, lambda: read_drawn(config.image_size))


def _load_cached(
    config: DataConfig, name: str, source: str | Path, stamp: str, read: Callable[[], Pool]
) -> Dataset:
    names = read_class_names(config.class_names)
    declared_gtsrb = config.class_names.casefold() == "gtsrb"
    settings = (config.image_size, config.split, config.fold, declared_gtsrb)
    stamp += _stamp_code("io/*.py", "data/**/*.py") + PIL.__version__
    path = get_entry_path((source, settings), stamp)
    if (entry := read_entry(path)) is None:
        pool = read()
        entry = write_entry(path, pool.images, *assemble_dataset(pool, config, declared_gtsrb))
    images, index = entry
    dataset = index.to_dataset(re.sub(r"[^\w.-]+", "_", name).strip("._")[:60] or "data", images)
    return apply_class_names(dataset, names) if names else dataset


def _stamp_code(*patterns: str) -> str:
    """Hash the source files that match `patterns`, so that editing them invalidates the cache."""
    sources = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
