"""Live frames in, and each sign out once, as it is passed: what `tsr_jax.load_tracker` returns."""

import math
import time as clock

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.inference.detector import Detector, load_pixels
from tsr_jax.io.image_sources import ImageSource
from tsr_jax.surveying.results import SurveyedSign
from tsr_jax.surveying.search import FrameSource, SignSearcher
from tsr_jax.surveying.transforms import ImageTransform
from tsr_jax.surveying.videos import DEFAULT_INTERVAL
from tsr_jax.tracking.tracker import MIN_INTERVAL
from tsr_jax.tracking.tracks import FrameDetections, Track


class LiveTracker:
    """The tracker of `survey`, for one camera. Its signs have no path and no position."""

    _index: int
    _start: float
    _time: float
    _due: float

    def __init__(
        self, detector: Detector, threshold: float | None = None, unknown: bool = False
    ) -> None:
        self._searcher = SignSearcher(detector, threshold, unknown)
        self._reset()

    def update(self, frame: ImageSource, time: float | None = None) -> list[SurveyedSign]:
        """Takes the next frame, and returns the signs that have just left the view.

        `frame` is uint8 RGB [height, width, 3] or a PIL image; it may be overwritten afterwards.
        `time` is in seconds, by default since the first call. Frames that come sooner than the
        tracker needs them are skipped, at no cost.
        """
        if time is None:
            self._start = min(self._start, now := clock.perf_counter())
            time = now - self._start
        if not (math.isfinite(time) and time >= self._time):
            raise UserError(f"time={time} must be finite, and not before the last: {self._time}.")
        self._index, spacing, self._time = self._index + 1, time - self._time, time
        if time + MIN_INTERVAL / 4 < self._due:
            return []
        pixels, transform = np.array(load_pixels(frame)), ImageTransform()
        size = pixels.shape[1], pixels.shape[0]
        source = FrameSource(self._index, size, lambda: pixels, transform)
        (proposals,) = self._searcher.search([pixels], transform)
        spacing = spacing if self._index else 0
        detections = FrameDetections(source, time, spacing, size, proposals, 0, not self._index)
        tracks = self._tracker.update(detections)
        self._due = time + self._tracker.choose_interval(DEFAULT_INTERVAL / 1.5)
        return self._describe_tracks(tracks)

    def finish(self) -> list[SurveyedSign]:
        """Returns the signs that are still in view, and starts afresh."""
        tracks = self._tracker.finish()
        self._reset()
        return self._describe_tracks(tracks)

    def _reset(self) -> None:
        self._tracker, self._index = self._searcher.create_tracker(), -1
        self._start, self._time, self._due = math.inf, -math.inf, -math.inf

    def _describe_tracks(self, tracks: list[Track[FrameSource]]) -> list[SurveyedSign]:
        searcher = self._searcher
        summaries = filter(None, (searcher.summarize_track(track, None) for track in tracks))
        signs = (
            searcher.describe_track(each, "", each.time, searcher.country) for each, _ in summaries
        )
        return list(filter(None, signs))
