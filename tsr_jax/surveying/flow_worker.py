"""Measures a video's optical flow in a thread, beside the search."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Self

import numpy as np

from tsr_jax.runtime.threads import ThreadPool
from tsr_jax.tracking import optical_flow

MAX_PENDING = 6  # frames, each of which holds its decoded pixels

type PixelLoader = Callable[[], np.ndarray | None]  # None skips the frame


class FlowWorker:
    """A context manager, whose thread has finished when it exits."""

    def __init__(self) -> None:
        self._pool = ThreadPool(1)
        self._pending: deque[Future[np.ndarray]] = deque()
        self._matches: list[np.ndarray] = []
        self._pyramid: optical_flow.Pyramid | None = None

    def add_frame(self, load_pixels: PixelLoader, *, is_continuous: bool) -> None:
        """Matches the frame with the previous one, if `is_continuous`."""
        self._pending.append(self._pool.submit(self._match_frame, load_pixels, is_continuous))
        if len(self._pending) > MAX_PENDING:
            self._matches.append(self._pending.popleft().result())

    def collect_matches(self) -> list[np.ndarray]:
        """The result of `optical_flow.match_frames` for each frame."""
        return self._matches + [future.result() for future in self._pending]

    def _match_frame(self, load_pixels: PixelLoader, is_continuous: bool) -> np.ndarray:
        previous, pixels = self._pyramid if is_continuous else None, load_pixels()
        self._pyramid = None if pixels is None else optical_flow.build_pyramid(pixels)
        return optical_flow.match_frames(previous, self._pyramid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
