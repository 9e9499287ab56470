"""Thread pools and background calls."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class ThreadPool(Executor):
    """A `ThreadPoolExecutor` that runs tasks inline once the main thread has ended.

    A program may start a thread that calls this package, and then return. From then on the
    standard executor can neither be imported nor accept tasks. A task's own subtasks also run
    inline, since waiting for them could otherwise deadlock the pool.
    """

    def __init__(self, thread_count: int) -> None:
        self._executor: Executor | None = None
        self._local = threading.local()
        with contextlib.suppress(RuntimeError):
            self._executor = concurrent.futures.ThreadPoolExecutor(
                thread_count, initializer=setattr, initargs=(self._local, "is_worker", True)
            )

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._executor and not hasattr(self._local, "is_worker"):
            try:
                return self._executor.submit(function, *args, **kwargs)
            except RuntimeError as error:
                if "interpreter shutdown" not in str(error):
                    raise
        return _resolve(Future(), lambda: function(*args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._executor:
            self._executor.shutdown(wait, cancel_futures=cancel_futures)


def run_in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """Call `function` in a daemon thread, so that a long XLA call does not delay Ctrl-C."""
    future: Future[Result] = Future()
    threading.Thread(target=_resolve, args=(future, function), daemon=True).start()
    return future


def _resolve[Result](future: Future[Result], function: Callable[[], Result]) -> Future[Result]:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
    return future
