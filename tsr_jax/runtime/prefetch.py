"""Produces the next items of an iterable in threads, while the caller consumes this one."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat, takewhile
from typing import Any

from tsr_jax.runtime.threads import ThreadPool

_END: Any = object()


@contextlib.contextmanager
def prefetch[Item](items: Iterable[Item], count: int) -> Iterator[Iterator[Item]]:
    """Keep up to `count` items ready. The thread has stopped when the context exits."""
    with map_ahead(lambda each: next(each, _END), repeat(iter(items)), count) as results:
        yield takewhile(lambda item: item is not _END, results)


@contextlib.contextmanager
def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], count: int, thread_count: int = 1
) -> Iterator[Iterator[Result]]:
    """`map`, up to `count` results ahead. The threads have stopped when the context exits."""
    pool = ThreadPool(thread_count)
    try:
        yield pool.map(function, items, buffersize=count)
    finally:
        pool.shutdown(cancel_futures=True)
