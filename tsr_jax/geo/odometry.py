"""The vehicle's poses from optical flow and GPS together.

Flow gives each change of heading precisely, but drifts; 1 Hz fixes give the heading poorly in a
turn, but do not drift. Horizontal positions are complex numbers, north + east * 1j in metres, so
that the argument of a displacement is its heading.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.geo.camera import CameraModel, wrap_angle

MIN_MATCH_COUNT = 12
FLOW_NOISE = 6e-4  # of a match, in image widths
_LEVER_ARM = 1.2  # metres ahead of the rear axle, which makes the camera slip sideways in a turn
_MAX_YAW_ERROR = 0.008  # radians; a pair of frames that is less certain is not used
_STRAIGHT_TURN_RATE = 0.04  # radians per second
_HEADING_SMOOTHING, _POSITION_SMOOTHING = 3.0, 1.5  # standard deviations, in seconds
# The ratio was measured on the phone receiver of comma2k19.
_DRIFT_PER_SWERVE, _MAX_DRIFT, _MIN_DRIFT_FRAME_COUNT = 13.0, 5.0, 50


class Motion(NamedTuple):
    """A video's motion at n sampled frames."""

    times: np.ndarray  # [n] real seconds
    positions: np.ndarray  # complex [n], from GPS; NaN where unknown
    courses: np.ndarray  # [n] direction of travel from GPS, in radians; NaN where unknown
    matches: np.ndarray  # [n - 1, points, 2, 2] image points in successive frames; NaN pads


class VehiclePoses(NamedTuple):
    positions: np.ndarray  # complex [n]
    headings: np.ndarray  # [n] of the vehicle's forward axis, in radians
    is_visual: np.ndarray  # bool [n]: whether the last change of heading came from the frames
    gps_noise: float  # metres; see `estimate_gps_noise`
    gps_drift: float = 0.0  # metres; see `estimate_gps_drift`


class Rotations(NamedTuple):
    vectors: np.ndarray  # [pairs, 3] rotation vectors; [:, 1] is the change of heading
    is_valid: np.ndarray  # bool [pairs]
    residuals: np.ndarray  # [pairs, points] epipolar errors in units of FLOW_NOISE; 0 for padding


def estimate_rotations(
    camera: CameraModel, matches: np.ndarray, distances: np.ndarray, start: Rotations | None = None
) -> Rotations:
    """Each pair's rotation, from the epipolar constraint of a vehicle that rolls forward.

    `matches` is [pairs, points, 2, 2], and `distances` [pairs] the metres between its frames.
    `start` is the result for a nearly equal `camera`: one step is taken, with its weights.
    """
    mask = ~np.isnan(matches[..., 0, 0])
    points = np.nan_to_num(matches, nan=0.1)
    before, after = camera.unproject(points[:, :, 0]), camera.unproject(points[:, :, 1])
    steps = np.eye(2, dtype=np.float32) * 0.01
    tangents = [(camera.unproject(points[:, :, 1] + step) - after) / 0.01 for step in steps]
    vectors = np.zeros((len(matches), 3), np.float32) if start is None else start.vectors
    slip = _LEVER_ARM / np.maximum(distances, 0.3).astype(np.float32)
    for scale in (30, 10, 4, 2, 1.5, 1.5) if start is None else (1.5,):
        half = vectors[:, None] / 2
        first, second = _rotate(before, -half), _rotate(after, half)
        middle, forward = (first + second) / 2, np.zeros_like(half)
        forward[:, 0, 0], forward[:, 0, 2] = (vectors[:, 1] * slip).clip(-0.4, 0.4), 1
        normals = np.cross(forward, middle)
        # In image units, since a narrower field of view would shrink every angular error.
        gain = np.sqrt(sum(np.vecdot(normals, tangent) ** 2 for tangent in tangents) + 1e-6)
        normals *= (mask / (gain * FLOW_NOISE))[..., None]
        residuals, jacobian = np.vecdot(normals, second - first), np.cross(middle, normals)
        weights = 1 / (1 + ((residuals if start is None else start.residuals) / scale) ** 2)
        weighted = (jacobian * weights[..., None]).swapaxes(1, 2)
        covariance = np.linalg.inv(weighted @ jacobian + np.diag([1e3, 1e1, 1e3]).astype("f4"))
        step = -covariance @ (weighted @ residuals[..., None])
        vectors, residuals = vectors + step[..., 0], residuals + (jacobian @ step)[..., 0]
    inlier_count = (mask & (np.abs(residuals) < 2.5)).sum(1)
    is_valid = inlier_count >= np.maximum(MIN_MATCH_COUNT, mask.sum(1) / 2)
    return Rotations(vectors, is_valid & (covariance[:, 1, 1] < _MAX_YAW_ERROR**2), residuals)


def has_parallax(matches: np.ndarray) -> np.ndarray:
    """bool [...]: whether enough of each pair's `matches` [..., points, 2, 2] have moved."""
    lengths = np.linalg.norm(matches[..., 1, :] - matches[..., 0, :], axis=-1)
    return (lengths > 3 * FLOW_NOISE).sum(-1) >= MIN_MATCH_COUNT


def estimate_mounting_yaw(camera: CameraModel, matches: np.ndarray) -> float | None:
    """The multiple of 15 degrees, in radians, that best explains the flow; None if none does."""
    pairs = matches[has_parallax(matches)].reshape(-1, 2, 2)
    pairs = pairs[np.linalg.norm(pairs[:, 1] - pairs[:, 0], axis=1) > 3 * FLOW_NOISE]
    if len(pairs) < 100:
        return None
    rays = camera._replace(yaw=0.0).unproject(pairs[:: len(pairs) // 5000 + 1])
    flow, yaws = rays[:, 1] - rays[:, 0], np.radians(np.arange(-180, 180, 15))
    forward = np.stack([-np.sin(yaws), 0 * yaws, np.cos(yaws)])
    sines = np.sqrt(1.0001 - (rays[:, 0] @ forward) ** 2)
    cosines = -(flow @ forward) / (np.linalg.norm(flow, axis=1, keepdims=True) * sines)
    scores = np.exp(8 * (cosines.clip(-1, 1) - 1)).mean(0)
    return float(yaws[scores.argmax()]) if scores.max() > 0.35 else None


def estimate_gps_noise(times: np.ndarray, positions: np.ndarray) -> float:
    """Metres of error that are independent from one second to the next, by third differences."""
    differences = np.abs(np.diff(np.interp(np.arange(times[0], times[-1]), times, positions), 3))
    differences = differences[differences > 1e-3]  # neither a gap nor a stop
    return float(np.median(differences)) / 5 if len(differences) >= 4 else 0.0


def estimate_gps_drift(motions: Sequence[Motion], poses: Sequence[VehiclePoses]) -> float:
    """Metres of error that vary over seconds, by how far the track swerves and the frames do not.

    `poses` are from `fuse_poses`, and so follow all but the fastest part of that error.
    """
    swerves = [np.zeros(0)]
    for motion, each in zip(motions, poses, strict=True):
        residuals = _smooth(motion.times, motion.positions - each.positions, 1.0)
        swerves.append((residuals * np.exp(-1j * each.headings)).imag[each.is_visual])
    if len(sideways := np.abs(np.concatenate(swerves))) < _MIN_DRIFT_FRAME_COUNT:
        return 0.0
    return min(_DRIFT_PER_SWERVE * float(np.nanmedian(sideways)), _MAX_DRIFT)


def fuse_poses(camera: CameraModel, motion: Motion, gps_noise: float) -> VehiclePoses:
    """Poses at `motion.times`: dead reckoning from the flow, tied to the smoothed GPS track."""
    times, positions, courses, matches = motion
    unchanged = VehiclePoses(positions, courses, np.zeros(len(times), bool), gps_noise)
    if len(times) < 3:
        return unchanged
    durations, midpoints = np.maximum(np.diff(times), 1e-3), (times[1:] + times[:-1]) / 2
    raw_velocities, smoothing = np.diff(positions) / durations, min(0.3 + gps_noise, 3)
    velocities = _smooth(midpoints, raw_velocities, smoothing)
    distances = np.abs(velocities) * durations
    turns = np.nan_to_num(wrap_angle(np.diff(courses)))
    if gps_noise > 0.5:
        turns = np.gradient(np.unwrap(np.angle(velocities))) * (np.abs(velocities) > 1)
    # On a straight road, the course's changes from one fix to the next are noise.
    trend = np.gradient(np.unwrap(np.angle(_smooth(midpoints, raw_velocities, 1.5))))
    turns = np.where(np.abs(trend) < _STRAIGHT_TURN_RATE * durations, trend, turns)
    turns, is_visual = _measure_turns(camera, matches, distances, durations, turns)
    relative_courses = integrate_turns(turns, distances)
    aligned = raw_velocities * np.exp(-1j * relative_courses)
    resultant = _smooth(midpoints, aligned, _HEADING_SMOOTHING + gps_noise)
    is_moving = np.abs(resultant) > 0.7
    if not is_moving.any():
        return unchanged
    offsets = np.interp(midpoints, midpoints[is_moving], np.unwrap(np.angle(resultant[is_moving])))
    speeds = _smooth(midpoints, aligned * np.exp(-1j * offsets), smoothing).real
    steps = speeds * durations * np.exp(1j * (offsets + relative_courses))
    reckoned = np.concatenate([[0], np.cumsum(steps)])
    fused = reckoned + _smooth(times, positions - reckoned, _POSITION_SMOOTHING + gps_noise)
    headings = np.concatenate([[0], np.cumsum(turns)]) + np.interp(times, midpoints, offsets)
    # Where the frames contradict the track, as with a wrong clock, the track is kept.
    is_consistent = np.abs(fused - positions) < 5 + 3 * gps_noise
    return VehiclePoses(
        np.where(is_consistent, fused, positions),
        np.where(is_consistent, headings, courses),
        is_consistent & np.concatenate([is_visual[:1], is_visual]),
        gps_noise,
    )


def integrate_turns(turns: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The camera's course [..., n] in each step, relative to the vehicle's first heading."""
    slip = (turns * _LEVER_ARM / np.maximum(distances, 0.3)).clip(-0.4, 0.4)
    return np.cumsum(turns, -1) - turns / 2 + slip


def _measure_turns(
    camera: CameraModel,
    matches: np.ndarray,
    distances: np.ndarray,
    durations: np.ndarray,
    fallback: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's change of heading, from the flow or else `fallback`, and which of the two."""
    turns, is_visual = fallback.copy(), np.zeros(len(matches), bool)
    is_textured = ~np.isnan(matches[:, MIN_MATCH_COUNT, 0, 0])
    # A still image at driving speed is the hood, or the back of a lorry.
    usable = np.flatnonzero(has_parallax(matches) | (is_textured & (distances < 2 * durations)))
    for first in range(0, len(usable), 1024):  # in chunks, to bound the memory
        indices = usable[first : first + 1024]
        rotations = estimate_rotations(camera, matches[indices], distances[indices])
        turns[indices], is_visual[indices] = rotations.vectors[:, 1], rotations.is_valid
    if not is_visual.any():
        return fallback, is_visual
    # An isolated failure takes its neighbours' rate, which is less noisy than the GPS course.
    is_near = (np.convolve(is_visual, np.ones(5))[2:-2] >= 2) & (durations < 0.5)
    ends = np.cumsum(durations)
    rates = np.interp(ends, ends[is_visual], (turns / durations)[is_visual])
    is_visual |= is_near
    return np.where(is_visual, rates * durations, fallback), is_visual


def _rotate(rays: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """To second order in the rotation `vectors`."""
    change = np.cross(vectors, rays)
    return rays + change + np.cross(vectors, change) / 2


def _smooth(times: np.ndarray, values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian-weighted mean over time, which leaves out NaN."""
    bins = np.round((times - times[0]) * 8 / sigma).astype(int)
    is_known, kernel = ~np.isnan(values), np.exp(-((np.arange(-24, 25) / 8) ** 2) / 2)
    values = np.where(is_known, values, 0)
    real, imaginary, weights = (
        np.convolve(np.bincount(bins, column), kernel)[24:-24][bins]
        for column in (values.real, values.imag, is_known)
    )
    return (real + 1j * imaginary) / np.maximum(weights, 1e-9)
