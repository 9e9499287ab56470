"""A camera's position, direction of travel and speed as functions of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsr_jax.geo.geodesy import (
    GeoPosition,
    compute_displacements,
    compute_distances,
    subtract_angles,
)

# Seconds across which fixes are interpolated, within a segment and between two segments.
MAX_GAP, MAX_SEGMENT_GAP = 60.0, 5.0
# A logger that pauses while the vehicle is stationary resumes at nearly the same position.
MAX_PAUSE, MAX_PAUSE_DISTANCE = 900.0, 50.0
MAX_EXTRAPOLATION = 2.0  # seconds beyond a first or last fix, as clocks are set to the second
# Half-width in seconds, and the displacement in metres below which its direction is GPS noise.
_HEADING_WINDOWS = ((0.5, 2.0), (2.0, 4.0), (5.0, 5.0))


class Poses(NamedTuple):
    """Float arrays [n], NaN where unknown."""

    latitude: np.ndarray
    longitude: np.ndarray
    heading: np.ndarray  # direction of travel, degrees from true north; held while stationary
    speed: np.ndarray  # metres per second


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Fixes at strictly increasing times. `geo.cleaning.build_trajectory` makes one."""

    times: np.ndarray  # [n] seconds; since 1970 in UTC, where that is known
    points: np.ndarray  # [n, 2] latitude and longitude
    segments: np.ndarray  # int [n]; changes where the logger was stopped
    jumps: tuple[int, ...] = ()  # indices of fixes from which the next one is unreachable

    def sample(self, times: ArrayLike) -> Poses:
        """Interpolate with a cubic spline. The result is NaN outside the track and in its gaps."""
        times = np.atleast_1d(np.asarray(times, float))
        indices, is_covered = self._find_fixes(times)
        points = self._evaluate_spline(times, indices)
        headings, speeds = self._estimate_motion(times, indices)
        headings = np.where(np.isnan(headings), self._held_headings[indices], headings)
        columns = points[:, 0], points[:, 1], headings, speeds
        return Poses(*(np.where(is_covered, column, np.nan) for column in columns))

    def interpolate(self, time: float) -> GeoPosition | None:
        """The position and direction of travel at one time, or None where it is unknown."""
        latitude, longitude, heading, _ = (float(column[0]) for column in self.sample(time))
        if np.isnan(latitude):
            return None
        return GeoPosition(latitude, longitude, None if np.isnan(heading) else heading)

    def covers(self, times: ArrayLike) -> np.ndarray:
        """Whether the position is known at each of `times`, of any shape."""
        return self._find_fixes(np.asarray(times, float))[1]

    def overlaps(self, start: float, end: float) -> bool:
        """Whether the position is known at any time from `start` to `end`."""
        first, stop = np.searchsorted(self.times, [start, end])
        return bool(first < stop or self.covers([start, end]).any())

    def extract_polylines(self, start: float, end: float) -> list[list[GeoPosition]]:
        """The path from `start` to `end`, split at gaps."""
        first, stop = np.searchsorted(self.times, [start, end])
        times = np.array([start, *self.times[first:stop], end])
        times = np.unique(times[self.covers(times)])
        indices, _ = self._find_fixes(times)
        breaks = np.flatnonzero(np.diff(self._run_bounds[0][indices])) + 1
        lines = np.split(self._evaluate_spline(times, indices), breaks)
        return [[GeoPosition(*point) for point in line.tolist()] for line in lines if len(line) > 1]

    @cached_property
    def _is_connected(self) -> np.ndarray:
        """bool [n]: whether the path from each fix to the next is interpolated."""
        gaps = np.diff(self.times)
        distances = compute_distances(self.points[:-1], self.points[1:])
        is_connected = gaps <= np.where(np.diff(self.segments), MAX_SEGMENT_GAP, MAX_GAP)
        is_connected |= (gaps <= MAX_PAUSE) & (distances <= MAX_PAUSE_DISTANCE)
        is_connected[list(self.jumps)] = False
        return np.append(is_connected, False)

    @cached_property
    def _run_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each fix, the first and last index of its run of connected fixes."""
        lasts = np.flatnonzero(~self._is_connected)
        runs = np.searchsorted(lasts, np.arange(len(self.times)))
        return np.append(0, lasts + 1)[runs], lasts[runs]

    @cached_property
    def _velocities(self) -> np.ndarray:
        """[n, 2] degrees per second at each fix, limited so that the spline cannot overshoot."""
        indices, (firsts, lasts) = np.arange(len(self.times)), self._run_bounds
        before = np.clip(indices - 1, firsts, lasts)
        after = np.maximum(np.minimum(indices, lasts - 1), firsts)
        gaps = np.append(np.diff(self.times), 1)[:, None]
        steps = subtract_angles(self.points, np.roll(self.points, -1, 0))
        slopes = steps / gaps * self._is_connected[:, None]
        velocities = slopes[before] * gaps[after] + slopes[after] * gaps[before]
        velocities /= gaps[before] + gaps[after]
        norms = np.linalg.norm(slopes, axis=1)
        limits = 2 * np.minimum(norms[before], norms[after])
        scales = limits / np.maximum(np.linalg.norm(velocities, axis=1), 1e-15)
        return velocities * np.minimum(scales, 1)[:, None]

    @cached_property
    def _held_headings(self) -> np.ndarray:
        """[n]: the last known heading in each fix's run, or else the first one after it."""
        indices, (firsts, lasts) = np.arange(len(self.times)), self._run_bounds
        headings = np.append(self._estimate_motion(self.times, indices)[0], np.nan)
        is_known = ~np.isnan(headings[:-1])
        earlier = np.maximum.accumulate(np.where(is_known, indices, -1))
        later = np.minimum.accumulate(np.where(is_known, indices, len(indices))[::-1])[::-1]
        return headings[np.where(earlier >= firsts, earlier, np.where(later <= lasts, later, -1))]

    def _find_fixes(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of an adjacent fix in each time's run, and whether the time is covered."""
        before = np.maximum(np.searchsorted(self.times, times, "right") - 1, 0)
        after = np.minimum(before + 1, len(self.times) - 1)
        is_inside = self._is_connected[before] & (times >= self.times[before])
        is_nearer_after = self.times[after] - times < times - self.times[before]
        indices = np.where(~is_inside & is_nearer_after, after, before)
        return indices, is_inside | (np.abs(self.times[indices] - times) <= MAX_EXTRAPOLATION)

    def _evaluate_spline(self, times: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Cubic Hermite interpolation in the runs of `indices`, and linear beyond their ends."""
        firsts, lasts = (bounds[indices] for bounds in self._run_bounds)
        clipped = np.clip(times, self.times[firsts], self.times[lasts])
        left = np.clip(np.searchsorted(self.times, clipped, "right") - 1, firsts, lasts)
        right = np.minimum(left + 1, lasts)
        gaps = np.maximum(self.times[right] - self.times[left], 1e-9)[:, None]
        u = (clipped - self.times[left])[:, None] / gaps
        tangents = (1 - u) * self._velocities[left] - u * self._velocities[right]
        offsets = u * u * (3 - 2 * u) * subtract_angles(self.points[left], self.points[right])
        offsets += gaps * u * (1 - u) * tangents
        offsets += (times - clipped)[:, None] * self._velocities[left]
        latitudes, longitudes = (self.points[left] + offsets).T
        return np.stack([np.clip(latitudes, -90, 90), subtract_angles(0, longitudes)], -1)

    def _estimate_motion(
        self, times: np.ndarray, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Heading from the narrowest window with enough displacement (or NaN), and speed."""
        start, end = (self.times[bounds[indices]] for bounds in self._run_bounds)
        headings, speeds = np.full(len(times), np.nan), []
        for half_width, min_distance in _HEADING_WINDOWS:
            early = np.maximum(np.minimum(times, end - half_width) - half_width, start)
            late = np.minimum(np.maximum(times, start + half_width) + half_width, end)
            east, north = compute_displacements(
                self._evaluate_spline(early, indices), self._evaluate_spline(late, indices)
            ).T
            distances = np.hypot(east, north)
            speeds.append(distances / np.maximum(late - early, 1e-9))
            is_found = np.isnan(headings) & (distances >= min_distance)
            # Rounded first, so that a heading of -1e-9 becomes 0 and not 360.
            headings[is_found] = np.degrees(np.arctan2(east, north))[is_found].round(6) % 360
            if not np.isnan(headings).any():
                break
        return headings, speeds[0]
