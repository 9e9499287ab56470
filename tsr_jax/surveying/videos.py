"""Tracks the signs of one video, and measures its optical flow."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import numpy as np

from tsr_jax.core.detections import Detections
from tsr_jax.geo.recording import Recording
from tsr_jax.io.frames import Frame
from tsr_jax.io.video import Video
from tsr_jax.runtime.compilation import get_core_executor
from tsr_jax.runtime.prefetch import prefetch
from tsr_jax.surveying.flow_worker import FlowWorker
from tsr_jax.surveying.result_cache import EncodedImages, encode_images, pack_array, unpack_array
from tsr_jax.surveying.search import FrameSource, SignSearcher, SignTrack, choose_facing
from tsr_jax.surveying.transforms import ImageTransform
from tsr_jax.tracking import optical_flow
from tsr_jax.tracking.tracker import MIN_INTERVAL
from tsr_jax.tracking.tracks import SPARSE_SPACING, FrameDetections, Track

MAX_SIDE, MAX_PANORAMA_SIDE = 1920, 3840  # of a searched frame; a small sign will come closer
SEARCH_DISTANCE = 4.0  # metres between searches, within the next limits
SEARCH_INTERVALS = 0.2, 0.4  # seconds
DEFAULT_INTERVAL, STOPPED_INTERVAL = 0.3, 1.0  # seconds, without GPS and at a stop
# Between full searches, signs under `_SMALL_SIDE` pixels are searched for only near their tracks.
FULL_SEARCH_INTERVAL = 0.9  # seconds
_SMALL_SIDE, _MIN_PARTIAL_SIDE = 36, 1024  # the second is a frame's longer side
_FLOW_INTERVAL, _MAX_FLOW_GAP = 0.2, 0.45  # seconds
_FLOW_PERIOD, _FLOW_DURATION, _MIN_TURN = 30.0, 5.5, math.radians(15)
_STOPPED_SPEED = 0.5  # metres per second
_DECISIVE_INVERSION, _LIKELY_INVERSION = 30.0, 10.0  # sums of correlated log odds
_PREFETCH_COUNT = 12  # frames; reaches the next full search

type ProgressCallback = Callable[[float], object]  # takes the fraction of a recording that is done
type Searched = tuple[np.ndarray, Detections]  # the searched pixels, and their proposals
type ScheduledFrame = tuple[Frame, Future[list[Searched]] | None]  # with its full search, if any


@dataclass(frozen=True)
class VideoTask:
    recording: Recording
    transform: ImageTransform
    yaw: float | None  # degrees, if known
    keeps_images: bool


@dataclass
class VideoResult:
    tracks: list[SignTrack] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # real seconds of the frames in `matches`
    matches: Any = field(default_factory=list)  # see `geo.odometry.Motion`
    size: tuple[int, int] = (0, 0)
    growth: float = 0.0  # see `Tracker.growth`
    warnings: list[str] = field(default_factory=list)  # sentences that lack only the file's name
    images: list[EncodedImages] = field(default_factory=list)  # of `tracks`, until they are saved

    def to_entry(self) -> dict[str, Any]:
        tracks = list(map(dataclasses.asdict, self.tracks))
        return vars(self) | {"tracks": tracks, "matches": pack_array(self.matches), "images": []}

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> VideoResult:
        tracks = list(map(SignTrack.from_dict, entry["tracks"]))
        restored = {"matches": unpack_array(entry["matches"]), "size": tuple(entry["size"])}
        fields: dict[str, Any] = entry | restored | {"tracks": tracks}
        return cls(**fields)


def search_video(
    searcher: SignSearcher, task: VideoTask, on_progress: ProgressCallback = lambda fraction: None
) -> VideoResult:
    """A video whose signs prove to be upside down is searched again, rotated."""
    if result := _VideoSearch(searcher, task, on_progress).run():
        return result
    transform = dataclasses.replace(task.transform, is_upside_down=True)
    result = _VideoSearch(
        searcher, dataclasses.replace(task, transform=transform), on_progress
    ).run()
    assert result
    result.warnings.append("is upside down, and was rotated.")
    return result


class _VideoSearch:
    def __init__(
        self, searcher: SignSearcher, task: VideoTask, on_progress: ProgressCallback
    ) -> None:
        self._searcher, self._task, self._on_progress = searcher, task, on_progress
        self._recording, self._transform = task.recording, task.transform
        self._panorama = task.transform.build_panorama_camera()
        self._tracker = searcher.create_tracker(0 if self._panorama else choose_facing(task.yaw))
        self._result = VideoResult()
        self._is_batched = searcher.detector.batch_size > 1
        is_decided = self._transform.is_upside_down or self._panorama
        self._inversion = -math.inf if is_decided else 0.0
        seconds = np.arange(0, self._recording.duration + 1)
        poses = self._recording.sample(seconds)
        self._speeds, self._courses = poses.speed, np.radians(poses.heading)

    def run(self) -> VideoResult | None:
        """None as soon as the video proves to be upside down."""
        with (
            Video(self._recording.path) as video,
            prefetch(self._schedule_frames(video), _PREFETCH_COUNT) as frames,
            FlowWorker() as flow,
        ):
            for frame in self._search_frames(self._observe_frames(frames, flow)):
                if self._inversion > _DECISIVE_INVERSION:
                    return None
                self._keep_tracks(self._tracker.update(frame))
        if self._inversion > _LIKELY_INVERSION:
            return None
        self._keep_tracks(self._tracker.finish())
        result = self._result
        result.growth, result.warnings = (
            self._tracker.growth,
            [video.damage] if video.damage else [],
        )
        result.matches = np.array(flow.collect_matches()[1:], np.float32).ravel()
        return result

    def _schedule_frames(self, video: Video) -> Iterator[ScheduledFrame]:
        """Starts a CPU's full searches ahead of the tracker, on which they do not depend."""
        due = 0.0
        for frame in video.sample(self._choose_sample_interval):
            search, time = None, frame.time * self._recording.time_scale
            if not self._is_batched and (frame.is_last or time + MIN_INTERVAL / 2 >= due):
                search = get_core_executor().submit(self._search_batch, [frame])
                due = time + FULL_SEARCH_INTERVAL
            yield frame, search

    def _search_frames(
        self, frames: Iterator[ScheduledFrame]
    ) -> Iterator[FrameDetections[FrameSource]]:
        """An accelerator searches every sampled frame; a CPU only those that the tracker needs."""
        if self._is_batched:
            batch_size = self._searcher.detector.batch_size
            for batch in batched((frame for frame, _ in frames), batch_size, strict=False):
                searched = self._search_batch(batch)
                yield from map(self._build_detections, batch, searched, strict=True)
            return
        due, skipped = 0.0, None
        for frame, full_search in frames:
            if full_search:
                detections = self._build_detections(frame, *full_search.result())
            # The frame nearest to the time that is due, rather than the first after it.
            elif frame.time * self._recording.time_scale + MIN_INTERVAL / 2 >= due:
                detections = self._search_near_tracks(frame)
            else:
                skipped = frame
                continue
            if skipped and self._tracker.has_new_sign(detections):  # it may be about to exit
                yield self._search_near_tracks(skipped)
            yield detections
            interval = self._tracker.choose_interval(self._choose_idle_interval(frame.time))
            due, skipped = detections.time + interval, None

    def _search_near_tracks(self, frame: Frame) -> FrameDetections[FrameSource]:
        (searched,) = self._search_batch([frame], self._choose_regions(frame))
        return self._build_detections(frame, searched)

    def _choose_regions(self, frame: Frame) -> np.ndarray | None:
        """Where to search for small signs; None for everywhere."""
        scale = self._recording.time_scale
        is_coarse = max(frame.size) < _MIN_PARTIAL_SIDE or self._panorama
        if is_coarse or frame.spacing * scale >= SPARSE_SPACING:
            return None
        return self._tracker.predict_regions(frame.time * scale, _SMALL_SIDE)

    def _search_batch(
        self, frames: Sequence[Frame], regions: np.ndarray | None = None
    ) -> list[Searched]:
        max_side = MAX_PANORAMA_SIDE if self._panorama else MAX_SIDE
        images = [self._transform.apply(frame.to_rgb(max_side)) for frame in frames]
        batch = self._searcher.search(images, self._transform, regions)
        return list(zip(images, batch, strict=True))

    def _build_detections(self, frame: Frame, searched: Searched) -> FrameDetections[FrameSource]:
        (pixels, proposals), scale = searched, self._recording.time_scale
        if self._inversion > -_DECISIVE_INVERSION:
            self._inversion += self._searcher.measure_inversion(pixels, proposals)
        return FrameDetections(
            FrameSource(frame.index, frame.size, frame.to_rgb, self._transform),
            frame.time * scale,
            frame.spacing * scale,
            (pixels.shape[1], pixels.shape[0]),
            proposals,
            is_boundary=frame.index == 0 or frame.is_last,
            panorama=self._panorama,
        )

    def _observe_frames(
        self, frames: Iterator[ScheduledFrame], flow: FlowWorker
    ) -> Iterator[ScheduledFrame]:
        for frame, full_search in frames:
            self._result.size = frame.size
            self._measure_flow(frame, flow)
            self._on_progress(frame.time / (self._recording.duration or math.inf))
            yield frame, full_search

    def _measure_flow(self, frame: Frame, flow: FlowWorker) -> None:
        times, scale = self._result.times, self._recording.time_scale
        gap = frame.time * scale - times[-1] if times else math.inf
        if gap < 0.75 * _FLOW_INTERVAL and not frame.is_last:
            return
        times.append(frame.time * scale)
        if self._recording.trajectory is None:
            return
        side = optical_flow.FRAME_SIDE * (2 if self._panorama else 1)
        is_needed = frame.spacing * scale < _MAX_FLOW_GAP and self._needs_flow(frame.time)
        flow.add_frame(
            lambda: self._transform.apply(frame.to_rgb(side)) if is_needed else None,
            is_continuous=gap < _MAX_FLOW_GAP,
        )

    def _needs_flow(self, video_time: float) -> bool:
        """While a sign is tracked, in a turn, and now and then for the calibration."""
        if self._tracker.is_tracking or video_time % _FLOW_PERIOD < _FLOW_DURATION:
            return True
        courses = self._courses[max(int(video_time) - 2, 0) : int(video_time) + 4]
        return bool((np.cos(courses - courses[:1]) < math.cos(_MIN_TURN)).any())

    def _keep_tracks(self, tracks: list[Track[FrameSource]]) -> None:
        for track in tracks:
            position = self._recording.locate(track.last.frame.time / self._recording.time_scale)
            if listed := self._searcher.summarize_track(track, position):
                summary, source = listed
                self._result.tracks.append(summary)
                if self._task.keeps_images:
                    pixels = source.load_pixels()
                    self._result.images.append(encode_images(pixels, summary.box, self._transform))

    def _get_speed(self, video_time: float) -> float:
        """The maximum within 2 s, in case the clock is slightly wrong; NaN if unknown."""
        speeds = self._speeds[max(int(video_time) - 2, 0) : int(video_time) + 4]
        return float(speeds.max()) if len(speeds) else math.nan

    def _choose_sample_interval(self, video_time: float) -> float:
        is_stopped = self._get_speed(video_time) < _STOPPED_SPEED
        return (STOPPED_INTERVAL / 3 if is_stopped else MIN_INTERVAL) / self._recording.time_scale

    def _choose_idle_interval(self, video_time: float) -> float:
        speed = self._get_speed(video_time)
        if math.isnan(speed):
            return DEFAULT_INTERVAL
        if speed < _STOPPED_SPEED:
            return STOPPED_INTERVAL
        return float(np.clip(SEARCH_DISTANCE / speed, *SEARCH_INTERVALS))
