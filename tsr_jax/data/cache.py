"""A memory-mapped disk cache of decoded data sets.

An entry is one file, so concurrent runs never see a partial one: a .npy array of the pixels in
split order, then JSON, then a checksum of both.
"""

import contextlib
import hashlib
import json
import logging
from pathlib import Path

import numpy as np

from tsr_jax.data.assemble import DatasetIndex
from tsr_jax.data.file_tree import stamp_file
from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.cache import get_cache_dir

_CHECKSUM_BYTES = 32
_CHUNK_SIZE = 1024


def get_entry_path(identity: object, stamp: str) -> Path:
    """Return an entry's path. A new `stamp` changes it, as Windows cannot replace a mapped file."""
    parts = (hashlib.sha256(ascii(part).encode()).hexdigest() for part in (identity, stamp))
    return get_cache_dir() / "data" / f"{'-'.join(part[:24] for part in parts)}.npy"


def read_entry(path: Path) -> tuple[np.ndarray, DatasetIndex] | None:
    """Return the entry, or None if it is missing or corrupt, or an external file has changed."""
    if not path.exists():
        return None
    try:
        images = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            file.seek(images.offset + images.nbytes)
            trailer = file.read()
        text, checksum = trailer[:-_CHECKSUM_BYTES], trailer[-_CHECKSUM_BYTES:]
        metadata = json.loads(text)
        if any(
            stamp_file(Path(file)) != stamp for file, stamp in metadata["external_stamps"].items()
        ):
            return None
        if _compute_checksum(images, text) == checksum:
            return np.asarray(images), DatasetIndex(**metadata)
    except Exception:  # any corruption is handled by rebuilding
        pass
    logging.getLogger("tsr_jax").warning("The cached data in %s is damaged; rebuilding it.", path)
    return None


def write_entry(
    path: Path, images: np.ndarray, indices: np.ndarray, index: DatasetIndex
) -> tuple[np.ndarray, DatasetIndex]:
    """Store `images[indices]` and return it memory-mapped, or copied if writing fails."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(indices), *images.shape[1:])}
    text = json.dumps(vars(index)).encode()
    sums = []
    try:
        with (
            write_atomically(path, durable=False) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, len(indices), _CHUNK_SIZE):
                chunk = images[indices[start : start + _CHUNK_SIZE]]
                file.write(chunk.data)
                sums.append(_sum_images(chunk))
            file.write(text + _compute_digest(np.concatenate(sums), text))
    except UserError as error:
        logging.getLogger("tsr_jax").warning("The decoded data is not cached. %s", error)
        return images[indices], index
    for stale in path.parent.glob(f"{path.name.partition('-')[0]}*.npy"):
        if stale != path:
            with contextlib.suppress(OSError):  # Windows keeps it while another run has it mapped
                stale.unlink()
    return read_entry(path) or (images[indices], index)


def _compute_checksum(images: np.ndarray, text: bytes) -> bytes:
    return _compute_digest(_sum_images(images), text)


def _compute_digest(sums: np.ndarray, text: bytes) -> bytes:
    return hashlib.sha256(sums.tobytes() + text).digest()


def _sum_images(images: np.ndarray) -> np.ndarray:
    """Return a checksum per image. A cryptographic hash would dominate a cached load."""
    flat = images.reshape(len(images), -1)
    word = next(size for size in (8, 4, 1) if flat.shape[1] % size == 0)
    return flat.view(f"u{word}").sum(axis=1, dtype=np.uint64)
