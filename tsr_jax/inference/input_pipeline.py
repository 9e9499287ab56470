"""Decodes image sources into network inputs, in order and in bounded memory."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.inference.predictions import Failure, get_path
from tsr_jax.io import images
from tsr_jax.io.file_discovery import find_images
from tsr_jax.io.image_sources import ImageSource, list_image_sources
from tsr_jax.io.resizing import compute_draft_size, resize_image
from tsr_jax.runtime import workers

CHUNK_BYTES = 2**21  # of files, for one task of a worker
FILE_OVERHEAD_BYTES = 2**13  # the cost of opening a file, in decoded bytes
MIN_PARALLEL_CHUNKS = 4  # fewer are decoded before a worker process has started
PREFETCH_BYTES = 2**25  # of decoded pixels
MAX_WORKERS = 4
TEXT_DRAFT_SIZE, LOCATE_DRAFT_SIZE = 256, 1024
# A batch closes early at this many source pixels, which bounds the latency and the memory
# for large images.
BATCH_PIXELS = 20_000_000


class DecodedImage(NamedTuple):
    path: str | None
    source: ImageSource  # a file that can be opened again, or a private copy of the image
    pixels: np.ndarray  # uint8 [S, S, 3]
    size: tuple[int, int]  # width and height, of the upright original

    def load_pixels(self) -> np.ndarray:
        """uint8 RGB [height, width, 3], at a resolution that suffices to read a crop's text."""
        if self.size == self.pixels.shape[:2]:
            return self.pixels
        return np.asarray(images.open_image(self.source, TEXT_DRAFT_SIZE)[0])


@contextlib.contextmanager
def decode_images(
    sources: ImageSource | Iterable[ImageSource], size: int
) -> Iterator[Iterator[DecodedImage | Failure]]:
    """Yields an iterator of source image of `sources`, resized to `size`, or of its failure."""
    if isinstance(sources, Iterator):  # no prefetching: it may be live, or reuse a file
        yield (_decode(source, size, is_transient=True) for source in iterate_inputs(sources))
        return
    source_list = list_image_sources(sources)
    expanded = iterate_inputs(source_list)
    if any(get_path(source) is None for source in source_list):
        yield (_decode(source, size) for source in expanded)
        return
    chunks, decode = _iterate_chunks(expanded), functools.partial(_decode_files, size=size)
    first = list(itertools.islice(chunks, MIN_PARALLEL_CHUNKS))
    chunks = itertools.chain(first, chunks)
    worker_count = min(
        workers.count_usable_cores() - 1, MAX_WORKERS if len(first) == MIN_PARALLEL_CHUNKS else 0
    )
    buffer_size = max(
        worker_count, PREFETCH_BYTES // (CHUNK_BYTES // FILE_OVERHEAD_BYTES * size * size * 3)
    )
    with workers.map_in_processes(decode, chunks, worker_count, buffer_size) as results:
        yield itertools.chain.from_iterable(results)


def iterate_batches(
    items: Iterable[DecodedImage | Failure], max_size: int
) -> Iterator[list[DecodedImage | Failure]]:
    batch, area = [], 0
    for item in items:
        batch.append(item)
        area += item.size[0] * item.size[1] if isinstance(item, DecodedImage) else 0
        if len(batch) == max_size or area >= BATCH_PIXELS:
            yield batch
            batch, area = [], 0
    if batch:
        yield batch


def iterate_inputs(sources: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    """Expands directories. An iterator may be endless, so its items are checked as they come."""
    if isinstance(sources, Iterator):
        checked: Iterable[ImageSource] = (list_image_sources([source])[0] for source in sources)
    else:
        checked = list_image_sources(sources)
    for source in checked:
        if (path := get_path(source)) and os.path.isdir(path):  # noqa: PTH112 - it never raises
            yield from map(os.fspath, find_images([path]))
        else:
            yield source


def _iterate_chunks(files: Iterable[ImageSource]) -> Iterator[list[str]]:
    chunk, byte_count = [], 0
    for path in (get_path(file) or "" for file in files):
        chunk.append(path)
        byte_count += FILE_OVERHEAD_BYTES
        with contextlib.suppress(OSError):  # decoding will report it
            byte_count += os.path.getsize(path)  # noqa: PTH202 - making a Path costs more than this
        if byte_count >= CHUNK_BYTES:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk


def _decode_files(paths: list[str], size: int) -> list[DecodedImage | Failure]:
    return [_decode(path, size) for path in paths]


def _decode(source: ImageSource, size: int, is_transient: bool = False) -> DecodedImage | Failure:
    try:
        image, original_size = images.open_image(source, compute_draft_size(size))
        pixels = resize_image(image, size)
        if is_transient and image.size != original_size:  # the file may not be opened later
            image = images.open_image(source, LOCATE_DRAFT_SIZE)[0]
    except UserError as error:
        return Failure(get_path(source), str(error))
    path = get_path(source)
    if image is source:  # the caller may modify it, as video readers do
        image = image.copy()
    return DecodedImage(path, image if not path or is_transient else path, pixels, original_size)
