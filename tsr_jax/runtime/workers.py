"""Maps a function over chunks in worker processes, in order and with bounded prefetching.

The workers are loky's. Threads would contend for the GIL on small images, forking is unsafe once
JAX runs, and multiprocessing's spawn imports the user's script again.
"""

import contextlib
import itertools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

PARENT_POLL_INTERVAL = 0.5  # seconds


def count_usable_cores() -> int:
    return os.process_cpu_count() or 1


@contextlib.contextmanager
def map_in_processes[Chunk, Result](
    function: Callable[[Chunk], Result],
    chunks: Iterable[Chunk],
    worker_count: int,
    buffer_size: int,
) -> Iterator[Iterator[Result]]:
    """Start at once, and keep at most `buffer_size` chunks pending. `function` must pickle.

    A chunk runs in this process if `worker_count` is 0, or if its worker fails.
    """
    executor = _start_executor(worker_count) if worker_count else None
    if executor is None:
        yield map(function, chunks)
        return

    def submit(chunk: Chunk) -> tuple[Chunk, Future[Result] | None]:
        with contextlib.suppress(RuntimeError):  # the pool is broken
            return chunk, executor.submit(function, chunk)
        return chunk, None

    def collect(pending: deque[tuple[Chunk, Future[Result] | None]]) -> Iterator[Result]:
        while pending:
            chunk, future = pending.popleft()
            yield future.result() if future and not future.exception() else function(chunk)
            pending.extend(itertools.islice(tasks, 1))

    tasks = map(submit, chunks)
    try:
        yield collect(deque(itertools.islice(tasks, buffer_size)))
    finally:
        executor.shutdown(kill_workers=True)


def _start_executor(worker_count: int) -> Any:
    """Return None where processes cannot start, as in a sandbox or a daemonic process."""
    with contextlib.suppress(RuntimeError, OSError, AssertionError), _isolate_children():
        import loky

        executor = loky.ProcessPoolExecutor(
            worker_count,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            env={"OMP_NUM_THREADS": "1"},
        )
        executor.submit(int)  # starts all workers
        return executor
    return None


@contextlib.contextmanager
def _isolate_children() -> Iterator[None]:
    """Processes started here neither import from the working directory nor receive Ctrl-C."""
    with contextlib.ExitStack() as stack:
        if not os.environ.get("PYTHONSAFEPATH"):
            os.environ["PYTHONSAFEPATH"] = "1"
            stack.callback(os.environ.pop, "PYTHONSAFEPATH", None)
        if hasattr(signal, "pthread_sigmask"):
            previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous)
        yield


def _initialize_worker(parent_id: int) -> None:
    """Ignore Ctrl-C, and exit when the parent is killed, which loky's workers would outlive."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_INTERVAL)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch_parent, daemon=True).start()
