"""Turns Ctrl-C and SIGTERM into a request that the loop honours at a safe point."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from tsr_jax.runtime import hosts


class Stopped(Exception):
    """Raised on every host at the same point, after any of them got a signal."""


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.deferred = False  # until there is something to save, a signal acts at once

    def check(self) -> None:
        if hosts.reduce_any(self.signal is not None):
            raise Stopped

    def to_exception(self) -> BaseException:
        """Return the exception that the signal would have caused without deferral."""
        if self.signal == signal.SIGINT:
            return KeyboardInterrupt()
        return SystemExit(128 + signal.SIGTERM)


@contextlib.contextmanager
def defer_signals() -> Iterator[StopRequest]:
    request = StopRequest()

    def handle_signal(number: int, _: object) -> None:
        request.signal = number
        if not request.deferred:
            raise request.to_exception()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
