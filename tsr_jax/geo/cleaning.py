"""Builds a trajectory from raw fixes, without those that the vehicle cannot have reached."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tsr_jax.errors import UserError
from tsr_jax.geo.geodesy import compute_displacements, compute_distances
from tsr_jax.geo.trajectory import Trajectory

_MAX_SPEED, _MAX_ACCELERATION = 90.0, 4.0  # m/s, and m/s² sustained for a whole step
_NOISE = 20.0  # metres by which a good fix may be off
_MEDIAN_RADIUS = 4  # steps
# A piece of track beside a jump is dropped if it is short or far off; a long one never is.
_SHORT_PIECE, _LONG_PIECE, _FAR_JUMP = 10.0, 600.0, 200.0  # seconds, seconds, metres
_MAX_ITERATIONS = 30
_MAX_LOGGER_DISTANCE = 500.0  # metres between two loggers in one vehicle

type Warn = Callable[[str], object]


def build_trajectory(logs: Sequence[np.ndarray], name: object, warn: Warn) -> Trajectory:
    """Clean and merge GPS logs.

    Args:
        logs: Non-empty arrays [n, 4] of time, latitude, longitude and segment number, one per
            logger. Where two overlap in time, the longer one is used.
        name: What messages call the logs.
        warn: Receives the number of impossible fixes that were dropped, if any.
    """
    cleaned: list[np.ndarray] = []
    outlier_count = 0
    for fixes in sorted(logs, key=len, reverse=True):
        fixes = fixes[np.unique(fixes[:, 0], return_index=True)[1]]
        inliers = _drop_outliers(fixes)
        outlier_count += len(fixes) - len(inliers)
        for other in cleaned:
            if len(inliers) and inliers[0, 0] <= other[-1, 0] and other[0, 0] <= inliers[-1, 0]:
                inliers = _drop_overlap(inliers, _to_trajectory(other), name)
        if len(inliers):
            cleaned.append(inliers)
    if outlier_count:
        warn(f"{name}: GPS fixes dropped for an impossible speed: {outlier_count:,}.")
    fixes = np.concatenate(cleaned)
    return _to_trajectory(fixes[np.argsort(fixes[:, 0])])


def _to_trajectory(fixes: np.ndarray) -> Trajectory:
    jumps = tuple(np.flatnonzero(_find_jumps(fixes)[0]).tolist())
    return Trajectory(fixes[:, 0].copy(), fixes[:, 1:3].copy(), fixes[:, 3].astype(int), jumps)


def _drop_overlap(fixes: np.ndarray, other: Trajectory, name: object) -> np.ndarray:
    """Interleaving two loggers would add a zigzag, and those of two vehicles are an error."""
    is_shared = other.covers(fixes[:, 0])
    is_shared &= (other.times[0] <= fixes[:, 0]) & (fixes[:, 0] <= other.times[-1])
    if is_shared.any():
        points = np.stack(other.sample(fixes[is_shared, 0])[:2], -1)
        distance = np.median(compute_distances(points, fixes[is_shared, 1:3]))
        if distance > _MAX_LOGGER_DISTANCE:
            raise UserError(
                f"{name} has two tracks that are {distance / 1000:,.1f} km apart at the same time. "
                "Give only the track of the vehicle that made these recordings."
            )
    return fixes[~is_shared]


def _find_jumps(fixes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each step [n - 1], whether it is impossibly long, and the median speed around it."""
    if len(fixes) < 2:
        return np.zeros(0, bool), np.zeros(0)
    gaps = np.diff(fixes[:, 0])
    steps = compute_displacements(fixes[:-1, 1:3], fixes[1:, 1:3])
    distances = np.hypot(*steps.T)
    rates = np.vstack([steps.T, distances]) / gaps
    padded = np.pad(rates, ((0, 0), (_MEDIAN_RADIUS, _MEDIAN_RADIUS)), "symmetric")
    east, north, speeds = np.median(sliding_window_view(padded, 2 * _MEDIAN_RADIUS + 1, 1), -1)
    # Jumps to and fro cancel in the median velocity, but so do the turns of a sparse track.
    speeds = np.where(gaps <= 2, np.minimum(np.hypot(east, north), speeds), speeds)
    max_speeds = np.minimum(speeds + _MAX_ACCELERATION * gaps, _MAX_SPEED)
    return distances > _NOISE + gaps * max_speeds, speeds


def _drop_outliers(fixes: np.ndarray) -> np.ndarray:
    for _ in range(_MAX_ITERATIONS):
        is_jump, speeds = _find_jumps(fixes)
        if not is_jump.any():
            break
        is_outlier = _find_stale_fixes(fixes, is_jump)
        if not is_outlier.any():
            is_outlier = _find_displaced_pieces(fixes, is_jump, speeds)
        if not is_outlier.any():
            break
        fixes = fixes[~is_outlier]
    return fixes


def _find_stale_fixes(fixes: np.ndarray, is_jump: np.ndarray) -> np.ndarray:
    """In a tunnel, some receivers repeat their last position, and then jump to the true one."""
    is_repeat = np.append(False, (fixes[1:, 1:3] == fixes[:-1, 1:3]).all(1))
    originals = np.maximum.accumulate(np.where(is_repeat, 0, np.arange(len(fixes))))
    is_stale = np.zeros(len(fixes), bool)
    for index in np.flatnonzero(is_jump & is_repeat[:-1]):
        # A stationary vehicle with a bad fix is different: its track returns to the same position.
        following = fixes[index + 1 : index + 61, 1:3]
        if compute_distances(fixes[index, 1:3], following).min() > _NOISE:
            is_stale[originals[index] + 1 : index + 1] = True
    return is_stale


def _find_displaced_pieces(
    fixes: np.ndarray, is_jump: np.ndarray, speeds: np.ndarray
) -> np.ndarray:
    """Split the track at jumps and outages. At each jump, the side with less support is wrong."""
    times, points = fixes[:, 0], fixes[:, 1:3]
    gaps = np.diff(times)
    lasts = np.append(np.flatnonzero(is_jump | (gaps > 3 * np.median(gaps) + 2)), len(fixes) - 1)
    firsts = np.append(0, lasts[:-1] + 1)
    counts, durations = lasts - firsts + 1, times[lasts] - times[firsts]
    jumps = compute_displacements(points[lasts[:-1]], points[firsts[1:]])
    lengths = np.linalg.norm(jumps, axis=1)

    # An excursion is a piece whose neighbours agree with each other: its two jumps cancel.
    entries, exits = lasts[:-2], lasts[1:-1]
    travel = (speeds[entries] * gaps[entries] + speeds[exits] * gaps[exits]).clip(max=_FAR_JUMP)
    residuals = np.linalg.norm(jumps[:-1] + jumps[1:], axis=1) - travel
    is_excursion = np.zeros(len(counts), bool)
    is_excursion[1:-1] = residuals < 0.3 * np.maximum(lengths[:-1], lengths[1:])
    support = counts.copy()
    support[:-2] += counts[2:] * is_excursion[1:-1]
    support[2:] += counts[:-2] * is_excursion[1:-1]

    is_displaced = np.zeros(len(counts), bool)
    for index in np.flatnonzero(is_jump[lasts[:-1]]):
        # A tie goes against the earlier piece, since a receiver is least accurate at its start.
        weaker = index + int(support[index + 1] < support[index])
        is_suspect = is_excursion[weaker] or lengths[index] > _FAR_JUMP
        is_displaced[weaker] |= durations[weaker] <= (_LONG_PIECE if is_suspect else _SHORT_PIECE)
    # Short pieces go first, since they can distort the support of their neighbours.
    is_short = is_displaced & (durations <= _SHORT_PIECE)
    return np.repeat(is_short if is_short.any() else is_displaced, counts)
