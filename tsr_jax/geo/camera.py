"""Camera models: from image points to rays.

An image point is (x, y) from the image centre, in image widths. A ray is a unit vector with the
axes right, down and forward, in the frame of the vehicle. Angles are in radians.
"""

import math
from typing import NamedTuple

import numpy as np


class CameraModel(NamedTuple):
    """A radially symmetric lens, or the Mercator projection of a panorama, and its mounting."""

    field_of_view: float  # horizontal
    # A ray at angle t from the optical axis is imaged at a radius proportional to tan(t * sqrt(r)):
    # r = 1 is a pinhole, 0.25 stereographic and 0 an equidistant fisheye.
    rectilinearity: float = 1.0
    yaw: float = 0.0  # of the optical axis, clockwise from the vehicle's forward axis
    pitch: float = 0.0  # upward
    horizon: float | None = None  # y of the horizon in a panorama; None for a lens

    def unproject(self, points: np.ndarray) -> np.ndarray:
        """Rays [..., 3] of image `points` [..., 2]."""
        x, y = points[..., 0], points[..., 1]
        if self.horizon is not None:
            azimuth, height = x * self.field_of_view, (y - self.horizon) * self.field_of_view
            rays = np.stack([np.sin(azimuth), np.sinh(height), np.cos(azimuth)], -1)
            rays /= np.cosh(height)[..., None]
        else:
            radius = np.sqrt(x * x + y * y) + 1e-9
            angle = self._compute_off_axis_angle(radius)
            scale = np.sin(angle) / radius
            rays = np.stack([x * scale, y * scale, np.cos(angle)], -1)
        return rays @ self._build_rotation().T.astype(rays.dtype)

    def measure_boxes(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The azimuth, width and height [...] of `boxes` [..., 4] of image points.

        Width and height are those of an upright object at unit horizontal range.
        """
        left, top, right, bottom = np.moveaxis(boxes, -1, 0)
        x, y = (left + right) / 2, (top + bottom) / 2
        points = np.stack([np.stack([left, right, x, x, x]), np.stack([y, y, top, bottom, y])], -1)
        rays = self.unproject(points)
        azimuths = np.arctan2(rays[..., 0], rays[..., 2])
        slopes = rays[..., 1] / np.hypot(rays[..., 0], rays[..., 2])
        width, height = np.abs(wrap_angle(azimuths[1] - azimuths[0])), np.abs(slopes[3] - slopes[2])
        return azimuths[4], np.maximum(width, 1e-4), np.maximum(height, 1e-4)

    def _compute_off_axis_angle(self, radius: np.ndarray) -> np.ndarray:
        root = math.sqrt(max(abs(self.rectilinearity), 1e-6))
        edge = root * self.field_of_view / 2
        if self.rectilinearity < 0:  # beyond equidistant, toward an equisolid fisheye
            return np.arctanh(np.minimum(2 * radius * math.tanh(edge), 0.95)) / root
        return np.arctan(2 * radius * math.tan(min(edge, 1.5))) / root

    def _build_rotation(self) -> np.ndarray:
        cos, sin = math.cos(self.pitch), math.sin(self.pitch)
        pitch = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]) @ pitch


def normalize_boxes(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Pixel `boxes` [..., 4] of an image of `size` (width, height), as image points."""
    return (boxes - np.tile(size, 2) / 2) / size[0]


def wrap_angle(angle: np.ndarray) -> np.ndarray:
    """Into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
