"""Aligns the GPS records of one video with its frames."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.geo.clocks import remove_zone_offset
from tsr_jax.geo.gps.records import GpsRecord

_TOLERANCE = 3.0  # seconds by which a camera's log and its video differ in length
_EXPORT_TOLERANCE = 1.25  # the same for a track exported from the video, which is whole fixes
_MAX_SURPLUS = 60.0  # seconds; a log that outlasts its video by more is not that video's alone
_MAX_CLOCK_SPREAD = 86_400.0  # seconds from the median, beyond which a timestamp is corrupt


class AlignedTrack(NamedTuple):
    fixes: np.ndarray  # [n, 4] time, latitude, longitude and segment
    # The time of the first frame: 0 if the records have no timestamps, and None if only the
    # camera's clock can tell.
    origin: float | None
    time_scale: float  # real seconds per second of video


def snap_time_scale(ratio: float) -> float:
    """1 for a ratio that a variable frame rate or rounded times can explain."""
    return ratio if 1e-3 < ratio < 0.6 or 1.8 < ratio < 1e6 else 1.0


def align_records(
    records: Sequence[GpsRecord],
    duration: float,
    camera_start: float = math.nan,
    time_scale: float | None = None,
    *,
    is_sidecar: bool = False,
    is_logger: bool = False,
) -> AlignedTrack:
    """Give every fix a time, and find the time of the first frame on that clock.

    Args:
        records: In recording order, with at least one fix.
        duration: Seconds of video.
        camera_start: The start by the camera's clock in any zone, or NaN. It is used only where
            the log and the video differ in length.
        time_scale: Real seconds per second of video, or None to estimate it.
        is_sidecar: Whether the records are from a separate file, which may cover more videos.
        is_logger: Whether that file is from another device.
    """
    indices = np.flatnonzero([record.has_fix for record in records])
    # A 2D fix can be 100 m off, so it is used only if most fixes are such.
    is_2d = np.array([records[index].is_2d for index in indices.tolist()])
    indices = indices[~is_2d] if is_2d.mean() < 0.5 else indices
    rows = np.array([list(records[index][:4]) for index in indices.tolist()], float)
    points, timestamps, video_times = rows[:, :2], rows[:, 2], rows[:, 3]
    is_timed = (timestamps > 1e9) & (timestamps < 1e10)
    if is_timed.any():
        median = np.sort(timestamps[is_timed])[is_timed.sum() // 2]
        is_timed &= np.abs(timestamps - median) < _MAX_CLOCK_SPREAD
    has_clock = is_timed.mean() >= 0.5
    timestamps = np.where(is_timed & has_clock, timestamps, np.nan)

    origin: float | None
    if np.isfinite(video_times).mean() > 0.5 and (
        not has_clock or np.nanmin(video_times) <= (duration or math.inf)
    ):
        times, origin, time_scale = _align_by_video_times(timestamps, video_times, time_scale)
    elif has_clock:
        times, (first_index, last_index) = timestamps, indices[is_timed][[0, -1]]
        step = _estimate_step(timestamps[is_timed], indices[is_timed])
        first = timestamps[is_timed][0] - first_index * step
        span = timestamps[is_timed][-1] + (len(records) - last_index) * step - first
        # A camera cannot log much more than it films, so a longer track shows a time lapse.
        is_time_lapse = span - duration > (2 * step if step > 1.8 else _MAX_SURPLUS)
        if time_scale is None and duration and is_time_lapse and not is_sidecar:
            time_scale = snap_time_scale(float(span / duration))
        surplus = span - duration * (time_scale or 1) if duration else 0.0
        origin = _find_origin(first, surplus, camera_start)
        # A logger's file is the video's own only if it has the same length.
        tolerance = _TOLERANCE if math.isnan(camera_start) else _EXPORT_TOLERANCE
        if is_sidecar and (abs(surplus) > tolerance if is_logger else surplus > _MAX_SURPLUS):
            origin = None
    else:  # one record per second, or several that are evenly spaced
        step = duration / len(records) if duration and len(records) > 1.5 * duration + 5 else 1.0
        times, origin = indices * step * (time_scale or 1), 0.0

    fixes = np.column_stack([times, points, np.zeros(len(times))])[np.isfinite(times)]
    return AlignedTrack(_drop_repeats(fixes), origin, time_scale or 1.0)


def _align_by_video_times(
    timestamps: np.ndarray, video_times: np.ndarray, time_scale: float | None
) -> tuple[np.ndarray, float, float]:
    """The fixes' times, the origin and the time scale."""
    has_both = np.isfinite(timestamps + video_times)
    clock, video = timestamps[has_both], video_times[has_both]
    if not has_both.any():
        return video_times * (time_scale or 1), 0.0, time_scale or 1.0
    if time_scale is None:
        half = len(clock) // 2
        clock_span, video_span = (
            np.median(values[half:] - values[: len(values) - half]) for values in (clock, video)
        )
        is_measurable = clock_span >= 2 and video_span > 0
        time_scale = snap_time_scale(float(clock_span / video_span)) if is_measurable else 1.0
    residuals = clock - video * time_scale
    origin = float(np.median(residuals))
    # At 1 Hz, the receiver's clock is free of the jitter with which the camera stores a fix.
    is_regular = (np.diff(clock) >= 0.5).all() and np.ptp(residuals) < 2 * time_scale
    return timestamps if is_regular else origin + video_times * time_scale, origin, time_scale


def _estimate_step(timestamps: np.ndarray, indices: np.ndarray) -> float:
    """Seconds per record. Some cameras repeat each fix several times."""
    if len(timestamps) < 2:
        return 1.0
    steps = np.diff(timestamps) / np.diff(indices)
    return float(np.median(steps) if (steps > 0).mean() > 0.75 else max(steps.mean(), 0))


def _find_origin(first: float, surplus: float, camera_start: float) -> float:
    """The first record's time, unless the camera's clock explains the difference in length."""
    lag = remove_zone_offset(first - camera_start)
    is_consistent = min(-surplus, 0) - 1 <= lag <= max(-surplus, 0) + 1
    return float(first - lag if abs(surplus) > _TOLERANCE and is_consistent else first)


def _drop_repeats(fixes: np.ndarray) -> np.ndarray:
    """Keep one copy per second of a fix that is repeated for every frame until the next one."""
    is_new = np.append(True, (np.diff(fixes[:, 1:3], axis=0) != 0).any(1))
    ages = fixes[:, 0] - fixes[np.maximum.accumulate(is_new * np.arange(len(fixes))), 0]
    return fixes[is_new | (np.diff(np.floor(ages + 1e-3), prepend=0) > 0)]
