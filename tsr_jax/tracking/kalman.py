"""A constant-velocity Kalman filter for a static sign, in the camera's own 3D frame.

In the image a sign barely moves for seconds and then accelerates out. In 3D it moves in a straight
line at a nearly constant speed, and a box gives a 3D position, since it shrinks with distance.
Lengths are in units of the sign's own size; the axes point right, down and forward.
"""

from typing import NamedTuple, Self

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.geo.camera import CameraModel, normalize_boxes

TYPICAL_SIGN_SIZE = 0.7  # metres
_FOCAL_LENGTH = 0.8  # of the image's longer side; an error only scales the forward axis
_BORDER = 2  # pixels from the image's edge, within which a box counts as truncated
# Standard deviations. Each pair is a constant part, and a part proportional to the distance.
_BOX_SIZE_NOISE, _BOX_CENTRE_NOISE = 0.08, (0.1, 0.003)
_TYPICAL_VELOCITY = np.array([0.0, 0.0, -14.0])  # per second; 35 km/h
_VELOCITY_SIGMA = np.array([2.5, 2.5, 16.0]), np.array([0.18, 0.03, 0.0])
_ACCELERATION_SIGMA = np.array([1.5, 0.7, 5.0]), np.array([0.15, 0.04, 0.0])


class Measurement(NamedTuple):
    mean: np.ndarray  # [..., 3]
    covariance: np.ndarray  # [..., 3, 3]

    @property
    def distance(self) -> np.ndarray:
        return np.linalg.norm(self.mean, axis=-1)


def is_truncated(corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """bool [n]: whether each box of `corners` [n, 4] touches the edge of an image of `size`."""
    return (corners[:, :2] < _BORDER).any(1) | (corners[:, 2:] > np.subtract(size, _BORDER)).any(1)


def measure_boxes(
    corners: np.ndarray, size: tuple[int, int], panorama: CameraModel | None = None
) -> Measurement:
    """The 3D position of each box's sign: precise across the line of sight, and not along it."""
    truncated, sides = is_truncated(corners, size), np.maximum(boxes.compute_sizes(corners), 1)
    side = np.where(truncated, sides.max(1), np.sqrt(sides.prod(1)))
    if panorama:
        rays = panorama.unproject(boxes.compute_centres(normalize_boxes(corners, size)))
        angles = sides.max(1) / size[0] * panorama.field_of_view * np.hypot(rays[:, 0], rays[:, 2])
        mean = rays / angles[:, None]
    else:
        focal_length = np.full((len(corners), 1), _FOCAL_LENGTH * max(size))
        centres = boxes.compute_centres(corners) - np.divide(size, 2)
        mean = np.hstack([centres, focal_length]) / side[:, None]
    lateral = np.hypot(_BOX_CENTRE_NOISE[0], _BOX_CENTRE_NOISE[1] * np.linalg.norm(mean, axis=1))
    covariance = _BOX_SIZE_NOISE**2 * mean[:, :, None] * mean[:, None, :]
    covariance += lateral[:, None, None] ** 2 * np.eye(3)
    return Measurement(mean, covariance * np.where(truncated, 6, 1)[:, None, None])


def is_in_view(point: np.ndarray, size: tuple[int, int]) -> bool:
    half_extent = np.divide(size, 2 * _FOCAL_LENGTH * max(size))
    return bool((np.abs(point[:2]) < half_extent * point[2]).all())


class KalmanState(NamedTuple):
    mean: np.ndarray  # [6]: position and velocity
    covariance: np.ndarray  # [6, 6]

    @classmethod
    def from_measurement(cls, measurement: Measurement, facing: int) -> Self:
        """`facing` is 1 for a camera that looks forward, -1 backward, and 0 for any other."""
        sigma = np.hypot(_VELOCITY_SIGMA[0], _VELOCITY_SIGMA[1] * measurement.distance)
        if not facing:
            sigma[0] = sigma[2] = 20
        covariance = np.diag(np.concatenate([np.zeros(3), sigma**2]))
        covariance[:3, :3] = measurement.covariance
        return cls(np.concatenate([measurement.mean, facing * _TYPICAL_VELOCITY]), covariance)

    def predict(self, seconds: float) -> KalmanState:
        transition = np.eye(6) + seconds * np.eye(6, k=3)
        distance = np.linalg.norm(self.mean[:3])
        noise = np.diag(np.hypot(_ACCELERATION_SIGMA[0], _ACCELERATION_SIGMA[1] * distance) ** 2)
        growth = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
        process_noise = (growth[:, None, :, None] * noise[:, None]).reshape(6, 6)
        covariance = transition @ self.covariance @ transition.T + process_noise
        return KalmanState(transition @ self.mean, covariance)

    def compute_log_densities(self, measurements: Measurement) -> np.ndarray:
        """[n]: of each measurement, over its direction and the logarithm of its size."""
        covariance = self.covariance[:3, :3] + measurements.covariance
        innovation = measurements.mean - self.mean[:3]
        mahalanobis = np.vecdot(
            innovation, np.linalg.solve(covariance, innovation[..., None])[..., 0]
        )
        log_densities = -(mahalanobis + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        return log_densities + 3 * np.log(measurements.distance)

    def update(self, measurement: Measurement) -> KalmanState:
        covariance = self.covariance[:3, :3] + measurement.covariance
        gain = np.linalg.solve(covariance, self.covariance[:3]).T
        mean = self.mean + gain @ (measurement.mean - self.mean[:3])
        return KalmanState(mean, self.covariance - gain @ self.covariance[:3])
