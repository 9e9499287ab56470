"""Estimates a camera's field of view, distortion and mounting from the drive itself.

The flow's focus gives the yaw and pitch, and its curvature the distortion. A turn's size in the
frames, against its size in the GPS track, gives the field of view. So do the sizes of signs.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.geo.camera import CameraModel, wrap_angle
from tsr_jax.geo.odometry import Motion, estimate_rotations, has_parallax, integrate_turns
from tsr_jax.geo.triangulation import Views, apply_cauchy_loss, triangulate

_WINDOW_LENGTH, _WINDOW_COUNT = 24, 16  # pairs of frames, and windows of them that are fitted
_INDEPENDENT_MATCH_COUNT = 300  # errors of the flow are mostly systematic
_MAX_SIGN_COUNT = 48
_LOWER_BOUNDS = np.array([math.log(0.15), -0.2, -np.inf, -0.7])
_UPPER_BOUNDS = np.array([math.log(7.5), 1.1, np.inf, 0.7])

type ResidualFunction = Callable[[CameraModel], np.ndarray]


class Calibration(NamedTuple):
    """A camera, and the uncertainty of its log field of view, rectilinearity, yaw and pitch."""

    camera: CameraModel
    covariance: np.ndarray  # [4, 4]


def build_prior(camera: CameraModel, field_of_view_sigma: float, yaw_sigma: float) -> Calibration:
    """Around `camera`, with the distortion usual at its field of view unless it is a fisheye.

    `field_of_view_sigma` is relative, and `yaw_sigma` in radians.
    """
    if camera.horizon is not None:
        return Calibration(camera, np.diag([1e-4, 1e-4, yaw_sigma, 0.05]) ** 2)
    degrees = math.degrees(camera.field_of_view)
    usual = float(np.interp(degrees, (70, 140), (1, 0.15)))
    camera = camera._replace(rectilinearity=min(camera.rectilinearity, usual))
    sigma = float(np.interp(degrees, (70, 110), (0.1, 0.35)))
    factor = np.diag([field_of_view_sigma, sigma, yaw_sigma, 0.12])
    factor[1, 0] = -0.8 * field_of_view_sigma  # a wider lens distorts more
    return Calibration(camera, factor @ factor.T)


def calibrate_from_motion(
    prior: Calibration, motions: Sequence[Motion], gps_noise: float
) -> Calibration:
    """Refines `prior` by the optical flow and the GPS track of one camera's videos."""
    windows = _select_windows(motions)
    if not windows:
        return prior
    matches, displacements = (np.concatenate(column) for column in zip(*windows, strict=True))
    distances = np.abs(displacements)
    halves = distances.reshape(len(windows), 2, -1).sum(2)
    turn_sigma = np.hypot(0.015, max(1.5, 3 * gps_noise) / np.maximum(halves.min(1), 1e-3))
    match_count = (~np.isnan(matches[..., 0, 0])).sum()
    flow_weight = math.sqrt(min(_INDEPENDENT_MATCH_COUNT / match_count, 0.2))

    def linearize(centre: CameraModel) -> ResidualFunction:
        start = estimate_rotations(centre, matches, distances)
        is_complete = start.is_valid.reshape(len(windows), -1).mean(1) > 0.8

        def compute_residuals(camera: CameraModel) -> np.ndarray:
            rotations = estimate_rotations(camera, matches, distances, start)
            turns = rotations.vectors[:, 1].reshape(len(windows), -1)
            courses = integrate_turns(turns, distances.reshape(turns.shape))
            aligned = displacements * np.exp(-1j * courses.ravel())
            first, second = np.angle(aligned.reshape(len(windows), 2, -1).sum(2)).T
            turn_errors = is_complete * wrap_angle(second - first) / turn_sigma
            flow_errors = flow_weight * apply_cauchy_loss(rotations.residuals.ravel(), 1.5)
            return np.concatenate([flow_errors, apply_cauchy_loss(turn_errors, 2)])

        return compute_residuals

    return _minimize(prior, linearize)


def calibrate_from_signs(prior: Calibration, views: Views) -> Calibration:
    """Refines `prior` so that each sign's views agree, and its size is typical."""
    baselines = np.abs(views.positions - views.positions[:, :1]).max(1)
    indices = np.flatnonzero((views.weights.sum(1) >= 3) & (baselines > 3))
    if len(indices):
        # A moving sign, or a track that does not belong to the video, says nothing of the lens.
        fit = triangulate(prior.camera, views.select(indices))
        indices = indices[np.abs(np.log(fit.size_ratios)) < 1.2]
    if not len(indices):
        return prior
    views = views.select(indices[:: len(indices) // _MAX_SIGN_COUNT + 1])
    weight = math.sqrt(min(10 / len(views.boxes), 1))  # their errors have a common part

    def compute_residuals(camera: CameraModel) -> np.ndarray:
        return weight * triangulate(camera, views).residuals.ravel()

    return _minimize(prior, lambda _: compute_residuals)


def triangulate_with_uncertainty(fit: Calibration, views: Views) -> tuple[np.ndarray, np.ndarray]:
    """The signs' positions, and covariances [signs, 2, 2] that include the camera's uncertainty."""
    positions, covariances, *_ = triangulate(fit.camera, views)
    for step in np.linalg.cholesky(fit.covariance).T:
        camera = _unpack(fit.camera, _pack(fit.camera) + step)
        shifts = triangulate(camera, views).positions - positions
        vectors = np.stack([shifts.real, shifts.imag], 1).clip(-10, 10)
        covariances += vectors[:, :, None] * vectors[:, None]
    return positions, covariances


def _select_windows(motions: Sequence[Motion]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The matches and displacements of the sharpest turns, and of evenly spaced windows."""
    spans, turn_sizes = [], []
    for motion in motions:
        displacements, is_usable = np.diff(motion.positions), has_parallax(motion.matches)
        for index in range(0, len(displacements), _WINDOW_LENGTH):
            first = max(min(index, len(displacements) - _WINDOW_LENGTH), 0)
            span = slice(first, first + _WINDOW_LENGTH)
            if abs(displacements[span].sum()) > 5 and is_usable[span].mean() >= 0.5:
                spans.append((motion.matches[span], displacements[span]))
                before, after = (half.sum() for half in np.array_split(displacements[span], 2))
                baseline = min(abs(after), abs(before), 10)
                turn_sizes.append(abs(np.angle(after * before.conjugate())) * baseline)
    sharpest = np.argsort(turn_sizes)[-_WINDOW_COUNT // 2 :]
    spaced = range(0, len(spans), 2 * len(spans) // _WINDOW_COUNT + 1)
    windows = []
    for matches, steps in (spans[index] for index in sorted({*sharpest.tolist(), *spaced})):
        padding = (0, _WINDOW_LENGTH - len(steps))
        padded = np.pad(matches, (padding, *[(0, 0)] * 3), constant_values=np.nan)
        windows.append((padded, np.pad(steps, padding)))
    return windows


def _minimize(
    prior: Calibration, linearize: Callable[[CameraModel], ResidualFunction]
) -> Calibration:
    """Gauss-Newton with a line search. `linearize(c)` gives the residuals of cameras near c."""
    mean, precision = _pack(prior.camera), np.linalg.inv(prior.covariance)
    differences = np.minimum(0.003, np.sqrt(prior.covariance.diagonal()))

    def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray, ResidualFunction]:
        camera = _unpack(prior.camera, parameters)
        function = linearize(camera)
        residuals, deviation = function(camera), parameters - mean
        return residuals @ residuals + deviation @ precision @ deviation, residuals, function

    parameters, hessian = mean, precision
    cost, residuals, compute_residuals = evaluate(mean)
    for _ in range(12):
        nearby = [_unpack(prior.camera, parameters + step) for step in np.diag(differences)]
        changes = np.array(list(map(compute_residuals, nearby))) - residuals
        jacobian = changes / differences[:, None]
        hessian = jacobian @ jacobian.T + precision
        step = -np.linalg.solve(hessian, jacobian @ residuals + precision @ (parameters - mean))
        last_cost, origin = cost, parameters
        for length in (2, 1, 0.3):  # a robust loss makes the full step too short
            candidate = (origin + length * step).clip(_LOWER_BOUNDS, _UPPER_BOUNDS)
            if (trial := evaluate(candidate))[0] < cost:
                parameters, (cost, residuals, compute_residuals) = candidate, trial
            if length <= 1 and cost < last_cost:
                break
        if last_cost - cost < 0.3:
            break
    return Calibration(_unpack(prior.camera, parameters), np.linalg.inv(hessian))


def _pack(camera: CameraModel) -> np.ndarray:
    return np.array([math.log(camera.field_of_view), *camera[1:4]])


def _unpack(camera: CameraModel, parameters: np.ndarray) -> CameraModel:
    log_field_of_view, rectilinearity, yaw, pitch = parameters.tolist()
    return CameraModel(math.exp(log_field_of_view), rectilinearity, yaw, pitch, camera.horizon)
