"""Ctrl-C and SIGTERM, where Python would lose them."""

import functools
import sys
from types import FrameType
from typing import Any


def preserve_interrupts() -> None:
    """Python prints and drops an exception in a finaliser or a garbage-collection callback.

    JAX has such a callback. An interrupt that is dropped there is raised again at the next call.
    """
    report = sys.unraisablehook

    def raise_again(stop: BaseException, frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code is not on_unraisable.__code__:
            raise stop  # which also removes this function

    def on_unraisable(dropped: Any) -> None:
        if isinstance(dropped.exc_value, KeyboardInterrupt | SystemExit):
            sys.setprofile(functools.partial(raise_again, dropped.exc_value))
        else:
            report(dropped)

    sys.unraisablehook = on_unraisable


def is_interrupt(error: BaseException | None) -> bool:
    """A compiled module that is interrupted while it loads raises `ImportError` instead."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None
