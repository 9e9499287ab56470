"""Decodes a data set's files, in worker processes if there are enough."""

import functools
import io
from collections.abc import Sequence

import numpy as np

from tsr_jax.data.file_tree import File
from tsr_jax.errors import UserError
from tsr_jax.io import images
from tsr_jax.io.resizing import compute_draft_size, resize_image
from tsr_jax.runtime.workers import count_usable_cores, map_in_processes

type DecodeTask = tuple[File, tuple[float, ...] | None]  # a file and an optional crop box

_BYTES_PER_WORKER = 16 * 2**20  # less is decoded before a worker has started
_BYTES_PER_FILE = 4096  # the cost of opening a file, in decoded bytes
_MAX_WORKERS = 8
_MAX_CHUNK = 256


def decode_images(tasks: Sequence[DecodeTask], out: np.ndarray) -> dict[int, str]:
    """Decode `tasks` into `out` [N, size, size, 3]. Return error messages by index."""
    sample = tasks[:: len(tasks) // 32 + 1]
    work = len(tasks) * (
        _BYTES_PER_FILE + sum(file.get_size() for file, _ in sample) // len(sample)
    )
    workers = min(count_usable_cores(), _MAX_WORKERS, work // _BYTES_PER_WORKER)
    step = min(_MAX_CHUNK, len(tasks) // (4 * _MAX_WORKERS) + 1)
    starts = range(0, len(tasks), step)
    chunks = (tasks[start : start + step] for start in starts)
    decode, failures = functools.partial(_decode_chunk, out.shape[1]), {}
    with map_in_processes(decode, chunks, workers if workers > 1 else 0, 4 * workers) as results:
        for start, (pixels, failed) in zip(starts, results, strict=True):
            out[start : start + step] = pixels
            failures.update({start + index: reason for index, reason in failed.items()})
    return failures


def _decode_chunk(size: int, tasks: Sequence[DecodeTask]) -> tuple[np.ndarray, dict[int, str]]:
    out, failures = np.zeros((len(tasks), size, size, 3), np.uint8), {}
    opened = None
    for index, (file, box) in enumerate(tasks):
        try:
            if box is None or opened != file:  # the boxes of one image are consecutive
                min_size = compute_draft_size(size) if box is None else None
                if file.member:
                    content = io.BytesIO(file.read(images.MAX_FILE_BYTES))
                    image, _ = images.decode_image(content, str(file), min_size)
                else:
                    image, _ = images.open_image(file.path, min_size)
                opened = None if box is None else file
            out[index] = resize_image(image, size, box)
        except UserError as error:
            failures[index] = str(error) if str(file) in str(error) else f"{file}: {error}"
    return out, failures
