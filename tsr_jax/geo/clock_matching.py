"""Converts cameras' clocks to UTC, by finding the zone in which they match a track."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.geo.clocks import MAX_UTC_OFFSET, remove_zone_offset, to_timestamp
from tsr_jax.geo.geodesy import GeoPosition, compute_distances
from tsr_jax.geo.trajectory import Trajectory
from tsr_jax.geo.zones import get_time_zone

_PROBES = np.linspace(0, 1, 9)  # fractions of a recording at which coverage is tested
_ZONE_SAMPLES = 64  # fixes whose time zone is looked up
_LOCATION_TOLERANCE = 300.0  # metres between a location tag and the track
_MAX_DRIFT = 1800.0  # seconds; a larger --clock_offset includes a zone


class TimeSpan(NamedTuple):
    """A video or a photo on its camera's clock."""

    path: str
    start: datetime  # has a tzinfo only if the zone is known
    duration: float = 0.0
    clock: Hashable = None  # equal for the recordings of one camera
    location: GeoPosition | None = None  # a position that the file itself states
    may_be_utc: bool = False  # whether its format defines the time as UTC


def convert_without_track(span: TimeSpan, clock_offset: float | None) -> float | None:
    """The UTC start by the stated zone, `clock_offset` or the position's zone; else None."""
    if span.start.tzinfo:
        return to_timestamp(span.start) + _get_drift(clock_offset or 0)
    if clock_offset is not None or span.may_be_utc:
        return to_timestamp(span.start) + (clock_offset or 0)
    if span.location:
        return to_timestamp(span.start.replace(tzinfo=get_time_zone(*span.location[:2])))
    return None


def match_clocks(
    spans: Sequence[TimeSpan], trajectory: Trajectory, clock_offset: float | None
) -> list[float]:
    """The UTC start of each span.

    Without `clock_offset`, a zoneless clock is in the track's local zone or in UTC, whichever puts
    that camera's recordings on the track.

    Raises:
        UserError: If both do. The message lists the offsets that fit.
    """
    groups = defaultdict(list)
    for index, span in enumerate(spans):
        groups[span.start.tzinfo is not None, span.may_be_utc, span.clock].append(index)
    has_zoneless = any(not has_zone for has_zone, _, _ in groups)
    starts = np.zeros(len(spans))
    for (has_zone, may_be_utc, _), indices in groups.items():
        group = [spans[index] for index in indices]
        nominal = _get_nominal_starts(group)
        if clock_offset is None:
            starts[indices] = nominal if has_zone else _choose_zone(group, trajectory)
            continue
        if not has_zone:
            offsets = [clock_offset, 0] if may_be_utc and len(groups) > 1 else [clock_offset]
        elif has_zoneless and abs(clock_offset) >= _MAX_DRIFT:
            offsets = [0]  # the offset describes the zoneless camera
        else:  # its zone applies only if the stated zone misses the track
            offsets = [_get_drift(clock_offset), clock_offset]
        fitting = (o for o in offsets if _measure_coverage(group, nominal + o, trajectory).any())
        starts[indices] = nominal + next(fitting, offsets[0])
    return starts.tolist()


def require_overlap(
    spans: Sequence[TimeSpan], starts: Sequence[float], trajectory: Trajectory
) -> None:
    """Raise UserError, with the offsets that would fit, if no span overlaps the track."""
    if not spans or _measure_coverage(spans, np.array(starts), trajectory).any():
        return
    sample = spans[:: len(spans) // 200 + 1]
    nominal = _get_nominal_starts(sample)
    local = get_time_zone(*trajectory.points[0]).utcoffset(sample[0].start.replace(tzinfo=None))
    local_offset = -round(local.total_seconds()) if local else 0
    offsets = sorted(
        {local_offset, *range(-MAX_UTC_OFFSET, MAX_UTC_OFFSET + 1, 1800)},
        key=lambda offset: ((offset - local_offset) % 3600 != 0, abs(offset - local_offset)),
    )
    scores = [_measure_coverage(sample, nominal + offset, trajectory).sum() for offset in offsets]
    fitting = [o for o, score in zip(offsets, scores, strict=True) if 0 < score == max(scores)]
    hint = f"{_format_offsets(fitting[:3])} would fit" if fitting else "it takes seconds"
    first = int(np.argmin(starts))
    raise UserError(
        f"The times do not overlap. The GPX track runs from {_format_utc(trajectory.times[0])} to "
        f"{_format_utc(trajectory.times[-1])} UTC, but {spans[first].path} starts at "
        f"{_format_utc(starts[first])}. Check that the track is of this drive, or correct the "
        f"camera's clock with --clock_offset: {hint}."
    )


def _get_nominal_starts(spans: Sequence[TimeSpan]) -> np.ndarray:
    return np.array([to_timestamp(span.start) for span in spans])


def _get_drift(clock_offset: float) -> float:
    """The part of `clock_offset` that is no zone, and so applies to a clock that states one."""
    if abs(clock_offset) < _MAX_DRIFT:
        return clock_offset
    drift = remove_zone_offset(clock_offset)
    return drift if abs(drift) <= 120 else (clock_offset + 1800) % 3600 - 1800


def _choose_zone(spans: list[TimeSpan], trajectory: Trajectory) -> np.ndarray:
    nominal, candidates = _get_nominal_starts(spans), _list_candidates(spans, trajectory)
    scores = np.array([_measure_coverage(spans, starts, trajectory).sum() for starts in candidates])
    if not scores.any():
        return nominal if spans[0].may_be_utc else candidates[0]
    # A zone that covers every recording beats one that misses any. Otherwise, demand a margin.
    best = scores.max()
    threshold = best - 0.5 if best > len(spans) - 0.25 else best / 2
    fitting = [candidates[index] for index in np.flatnonzero(scores > threshold)]
    if len(fitting) > 1:
        fitting = [s for s in fitting if _matches_locations(spans, s, trajectory)] or fitting
    if len(fitting) > 1:
        index = int(np.argmax(fitting[0] != fitting[1]))
        offsets = dict.fromkeys(round(starts[index] - nominal[index]) for starts in fitting)
        raise UserError(
            f"The time of {spans[index].path} has no zone, and the zone decides where on the GPX "
            f"track it is. Say which the camera was set to: {_format_offsets(list(offsets))}."
        )
    return fitting[0]


def _list_candidates(spans: list[TimeSpan], trajectory: Trajectory) -> list[np.ndarray]:
    """The distinct UTC starts [n] that `spans` have in the track's zones, and in UTC."""
    nominal = _get_nominal_starts(spans)
    # Only the part of the track within a day matters; a directory may hold other journeys.
    first, stop = np.searchsorted(trajectory.times, [nominal.min() - 86400, nominal.max() + 86400])
    indices = np.linspace(min(first, stop - 1), stop - 1, _ZONE_SAMPLES).astype(int).clip(0)
    zones = [get_time_zone(*point) for point in trajectory.points[indices].tolist()]
    zones = [zone for zone in zones if not zone.key.startswith("Etc/")] or zones  # not a ferry's
    candidates: list[np.ndarray] = []
    for zone in (*dict.fromkeys(zones), UTC):
        for fold in (0, 1):  # the hour at the end of daylight saving time occurs twice
            moments = (span.start.replace(tzinfo=zone, fold=fold) for span in spans)
            starts = np.array([moment.timestamp() for moment in moments])
            if not any(np.array_equal(starts, other) for other in candidates):
                candidates.append(starts)
    return candidates


def _measure_coverage(
    spans: Sequence[TimeSpan], starts: np.ndarray, trajectory: Trajectory
) -> np.ndarray:
    """The fraction [n] of each span for which the track has positions."""
    durations = np.array([span.duration for span in spans])
    coverage = trajectory.covers(starts[:, None] + durations[:, None] * _PROBES).mean(1)
    # A short track may fall between two probes.
    firsts, stops = np.searchsorted(trajectory.times, [starts, starts + durations])
    return np.maximum(coverage, (firsts < stops) / len(_PROBES))


def _matches_locations(spans: list[TimeSpan], starts: np.ndarray, trajectory: Trajectory) -> bool:
    """Whether the track passes the files' own locations, which may be those of either end."""
    matches: list[bool] = []
    for span, start in zip(spans, starts, strict=True):
        if span.location and len(matches) < 50:
            points = np.stack(trajectory.sample(start + span.duration * _PROBES)[:2], -1)
            distances = compute_distances(points, np.array(span.location[:2]))
            matches.append(bool((distances <= _LOCATION_TOLERANCE).any()))
    return sum(matches) > len(matches) / 2


def _format_offsets(offsets: Sequence[int]) -> str:
    def format_zone(seconds: int) -> str:
        hours, minutes = divmod(abs(seconds) // 60, 60)
        return f"UTC{'-' if seconds < 0 else '+'}{hours}" + (f":{minutes:02}" if minutes else "")

    return " or ".join(f"--clock_offset={each} (for {format_zone(-each)})" for each in offsets)


def _format_utc(timestamp: float) -> str:
    try:
        return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S}"
    except ValueError, OverflowError, OSError:
        return "an impossible date"
