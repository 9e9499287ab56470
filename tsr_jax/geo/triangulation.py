"""Each sign's position and direction from its views, by robust least squares.

A view gives a bearing, and an apparent height that is inversely proportional to the range. The
unknowns are the position, the sign's height, whose typical value is a prior, and an error of the
heading that all its views share. Positions are complex, north + east * 1j in metres.
"""

from typing import NamedTuple

import numpy as np

from tsr_jax.geo.camera import CameraModel, wrap_angle

VIEW_COUNT = 16  # per sign; shorter tracks are padded with a weight of 0
_SIZE_SIGMA, _MAX_SIZE_RATIO = 0.28, 3.5  # of the logarithm of a sign's height, and its limit
_MAX_MISFIT = 4.0
# Pixels: how much a detector's box exceeds its sign, and where its size stops following the sign's.
_BOX_MARGIN, _MIN_BOX_HEIGHT = 2.0, 9.0
_INDEPENDENT_VIEW_COUNT = 8  # errors of successive views are correlated


class Views(NamedTuple):
    """Arrays [signs, VIEW_COUNT], unless stated. Errors are standard deviations."""

    boxes: np.ndarray  # [signs, VIEW_COUNT, 4] image points
    pixel_heights: np.ndarray
    weights: np.ndarray  # 1; less for a truncated box; 0 for padding
    positions: np.ndarray  # complex, of the camera
    headings: np.ndarray  # of the frame that the camera's yaw refers to, in radians
    typical_heights: np.ndarray  # [signs] metres
    heading_bias: np.ndarray  # [signs] error that is common to its views
    heading_noise: np.ndarray  # [signs] error of each view
    position_noise: np.ndarray  # [signs] metres, of each view relative to the others

    def select(self, indices: np.ndarray) -> Views:
        return Views(*(column[indices] for column in self))


class Triangulation(NamedTuple):
    positions: np.ndarray  # complex [signs]
    covariances: np.ndarray  # [signs, 2, 2] north and east, without the GPS receiver's bias
    size_ratios: np.ndarray  # [signs] height over typical height
    residuals: np.ndarray  # [signs, 2 * VIEW_COUNT + 2], whose squares sum to the robust cost
    misfits: np.ndarray  # [signs] that cost for each degree of freedom


def discard_inconsistent(camera: CameraModel, views: Views) -> Views:
    """Keeps only the nearest view, at half weight, of a sign that no static one can explain."""
    fit = triangulate(camera, views)
    is_inconsistent = np.abs(np.log(fit.size_ratios)) > np.log(_MAX_SIZE_RATIO)
    is_inconsistent |= fit.misfits > _MAX_MISFIT
    nearest = np.eye(VIEW_COUNT)[(views.pixel_heights * views.weights).argmax(1)] / 2
    return views._replace(
        weights=np.where(is_inconsistent[:, None], nearest, views.weights),
        heading_bias=np.where(is_inconsistent, views.heading_bias.clip(0.3), views.heading_bias),
    )


def triangulate(camera: CameraModel, views: Views) -> Triangulation:
    """Gauss-Newton with a Cauchy loss, for all signs at once."""
    azimuths, _, heights = camera.measure_boxes(views.boxes)
    heights = heights * np.maximum(1 - _BOX_MARGIN / views.pixel_heights, 0.5)
    bearings, ranges = views.headings + azimuths, views.typical_heights[:, None] / heights
    parallax_noise = views.position_noise[:, None] / np.maximum(ranges, 3)
    bearing_sigma = np.hypot(np.hypot(views.heading_noise[:, None], 0.05 * heights), parallax_noise)
    height_sigma = np.hypot(
        np.hypot(0.08, (_MIN_BOX_HEIGHT / views.pixel_heights) ** 3), parallax_noise
    )
    prior_sigma = np.stack([np.full(len(ranges), _SIZE_SIGMA), views.heading_bias], 1)
    scales = np.hstack([views.weights / bearing_sigma, views.weights / height_sigma])
    scales = np.hstack([scales, 1 / prior_sigma])
    shares = np.ones_like(scales)
    shares[:, :-2] = np.minimum(_INDEPENDENT_VIEW_COUNT / views.weights.sum(1, keepdims=True), 1)

    weights = views.weights * heights**2
    starts = views.positions + ranges * np.exp(1j * bearings)
    positions = (weights * starts).sum(1) / weights.sum(1)
    nuisance = np.zeros((len(positions), 2))  # log size ratio, and heading error
    jacobian = np.zeros((*scales.shape, 4))
    jacobian[:, :VIEW_COUNT, 3], jacobian[:, VIEW_COUNT:-2, 2] = -1, -1
    jacobian[:, -2:, 2:] = np.eye(2)
    for scale in (20, 10, 5, 3, 2, 2, 2, 2, 2, 2):
        offsets = positions[:, None] - views.positions + 1e-6
        distances = np.abs(offsets)
        bearing_errors = wrap_angle(np.angle(offsets) - bearings - nuisance[:, 1:])
        range_errors = np.log(distances / ranges) - nuisance[:, :1]
        residuals = scales * np.hstack([bearing_errors, range_errors, nuisance])
        gradients = offsets / np.maximum(distances, 1) ** 2
        gradients = np.hstack([1j * gradients, gradients])
        jacobian[:, :-2, 0], jacobian[:, :-2, 1] = gradients.real, gradients.imag
        scaled = jacobian * scales[..., None]
        weighted = (scaled * (shares / (1 + (residuals / scale) ** 2))[..., None]).swapaxes(1, 2)
        covariances = np.linalg.inv(weighted @ scaled + 1e-6 * np.eye(4))
        step = -(covariances @ (weighted @ residuals[..., None]))[..., 0]
        max_step = np.where(views.weights > 0, distances, np.inf).min(1) / 2 + 0.2
        step *= np.minimum(max_step / (np.hypot(step[:, 0], step[:, 1]) + 1e-9), 1)[:, None]
        positions, nuisance = positions + step[:, 0] + 1j * step[:, 1], nuisance + step[:, 2:]
    residuals = np.sqrt(shares) * apply_cauchy_loss(residuals, 2)
    # Views that scatter more than expected make the result less certain.
    misfit = (residuals**2).sum(1) / np.maximum((shares * (scales > 0)).sum(1) - 4, 2)
    covariances = covariances[:, :2, :2] * np.maximum(2 * misfit, 1)[:, None, None]
    return Triangulation(
        positions, covariances, np.exp(nuisance[:, 0].clip(-9, 9)), residuals, misfit
    )


def estimate_directions(
    camera: CameraModel, views: Views, positions: np.ndarray, road_directions: np.ndarray
) -> np.ndarray:
    """Where each sign's face points [signs], in radians, as the posterior mean on a grid.

    A box narrows with the cosine of the viewing angle. The prior is that a sign faces along the
    road, whose axis is `road_directions` [signs], NaN if unknown.
    """
    _, widths, heights = camera.measure_boxes(views.boxes)
    grid = np.radians(np.arange(0, 360, 3))
    to_camera = np.angle(views.positions - positions[:, None])
    cosines = np.cos(to_camera[:, None] - grid[:, None])  # [signs, grid, views]
    weights = views.weights**2 / (0.07**2 + (2 / views.pixel_heights) ** 2)
    weights *= np.minimum(4 / views.weights.sum(1, keepdims=True), 1)
    errors = np.log(widths / heights)[:, None] - np.log(np.maximum(cosines, 0.05))
    total = weights.sum(1, keepdims=True)
    log_aspects = np.vecdot(errors, weights[:, None]) / total
    scatter = np.vecdot((errors - log_aspects[..., None]) ** 2, weights[:, None])
    # Most signs are as wide as high, but the box of an oblong one says little.
    aspect_prior = _mix_normals(log_aspects, np.sqrt(0.08**2 + 1 / total), 0.5, 0.3)
    visibility = np.where(views.weights[:, None] > 0, cosines, 1).min(2)
    road_angles = wrap_angle(2 * (grid - road_directions[:, None])) / 2
    road_prior = np.nan_to_num(_mix_normals(road_angles, 0.17, 0.8, 0.3), nan=1)
    log_posterior = np.log(aspect_prior * road_prior + 1e-30) - scatter / 2
    log_posterior -= 40 * np.maximum(0.35 - visibility, 0)  # the detector misses grazing views
    posterior = np.exp(log_posterior - log_posterior.max(1, keepdims=True))
    return np.angle(posterior @ np.exp(1j * grid))


def compute_error_radius(covariances: np.ndarray) -> np.ndarray:
    """The radius [...] that holds 95% of a normal distribution of `covariances` [..., 2, 2]."""
    minor, major = np.moveaxis(np.sqrt(np.linalg.eigvalsh(covariances).clip(1e-9)), -1, 0)
    return major * (1.96 + 0.488 * (minor / major) ** 2.7)  # an interpolation of the exact table


def apply_cauchy_loss(residuals: np.ndarray, scale: float) -> np.ndarray:
    """Residuals whose squares are the Cauchy loss of `residuals`."""
    return np.sign(residuals) * scale * np.sqrt(np.log1p((residuals / scale) ** 2))


def _mix_normals(
    values: np.ndarray, sigma: np.ndarray | float, outlier_sigma: float, outlier_share: float
) -> np.ndarray:
    inliers = (1 - outlier_share) * np.exp(-((values / sigma) ** 2) / 2) / sigma
    return inliers + outlier_share * np.exp(-((values / outlier_sigma) ** 2) / 2) / outlier_sigma
