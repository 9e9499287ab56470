"""Groups a stream of frames into batches, and gives each core of a CPU its own."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from tsr_jax.runtime.compilation import get_core_executor
from tsr_jax.runtime.workers import count_usable_cores

# On a CPU, small frames share a batch, since each call of a network has a fixed cost.
MAX_CPU_BATCH_SIZE, CPU_BATCH_PIXELS = 8, 250_000
MAX_PENDING_PIXELS = 50_000_000  # bounds the memory of the frames in flight

type Input = tuple[Any, Any]  # a key, and uint8 [height, width, 3] or an object without pixels


def map_batches[Result](
    function: Callable[[Sequence[Input]], Iterable[Result]],
    inputs: Iterable[Input],
    batch_size: int,
) -> Iterator[Result]:
    """The results of `function` in order. `batch_size` is 1 on a CPU, or an accelerator's.

    The last batch runs in the caller's thread, so that a single frame is split over the cores.
    """
    if batch_size > 1:
        for frames in itertools.batched(inputs, batch_size, strict=False):
            yield from function(frames)
        return
    pending: deque[tuple[Future[Iterable[Result]], int]] = deque()
    batches, max_count = _group_by_pixels(inputs), count_usable_cores() + 1
    batch = next(batches, [])
    try:
        for following in batches:
            pixel_count = sum(map(_count_pixels, batch))
            pending.append((get_core_executor().submit(function, batch), pixel_count))
            while len(pending) > max_count or sum(n for _, n in pending) > MAX_PENDING_PIXELS:
                yield from pending.popleft()[0].result()
            batch = following
        last = function(batch)
        while pending:
            yield from pending.popleft()[0].result()
        yield from last
    finally:
        for future, _ in pending:
            future.cancel()


def _group_by_pixels(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    batch: list[Input] = []
    for each in inputs:
        batch.append(each)
        if len(batch) == MAX_CPU_BATCH_SIZE or sum(map(_count_pixels, batch)) >= CPU_BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def _count_pixels(item: Input) -> int:
    return getattr(item[1], "size", 0) // 3
