"""From a file's pixels to the image that is searched, and from its boxes back."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tsr_jax.geo.camera import CameraModel
from tsr_jax.inference.predictions import Box

_MAX_ELEVATION, _MIN_ELEVATION = 55.0, -40.0  # degrees of a panorama that are searched
_SEAM_OVERLAP = 12.0  # degrees repeated at each side of a full panorama
_MAX_PANORAMA_WIDTH = 8192


@dataclass(frozen=True)
class ImageTransform:
    """`panorama` is the left, right, top and bottom edge of an equirectangular image, in degrees.

    Its band around the horizon is searched in the Mercator projection, in which signs keep their
    shape at any elevation.
    """

    is_mirrored: bool = False
    is_upside_down: bool = False
    panorama: tuple[float, float, float, float] | None = None

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """The image to search, for uint8 RGB `pixels` [height, width, 3]."""
        if self.is_mirrored or self.is_upside_down:
            pixels = pixels[:: self._steps[1], :: self._steps[0]].copy()
        if not self.panorama:
            return pixels
        if (factor := math.ceil(pixels.shape[1] / _MAX_PANORAMA_WIDTH)) > 1:
            pixels = np.asarray(Image.fromarray(pixels).reduce(factor))
        (height, width), (left, right, top, bottom) = pixels.shape[:2], self.panorama
        upper, lower = self._band
        step = math.radians(right - left) / width
        elevations = np.degrees(np.arctan(np.sinh(np.arange(upper - step / 2, lower, -step))))
        rows = ((top - elevations) / (top - bottom) * height).astype(int).clip(0, height - 1)
        band, overlap = pixels[rows], round(self._overlap / (right - left) * width)
        return np.concatenate([band[:, width - overlap :], band, band[:, :overlap]], axis=1)

    def restore_box(
        self, box: np.ndarray | Box, searched_size: tuple[int, int], size: tuple[int, int]
    ) -> Box:
        """A box of the searched image, in the file's own pixels of `size`."""
        points = np.reshape(box, (2, 2)) / np.array(searched_size)
        if self.panorama:
            (left, right, top, bottom), (upper, lower) = self.panorama, self._band
            azimuths = points[:, 0] * (right - left + 2 * self._overlap) - self._overlap
            elevations = np.degrees(np.arctan(np.sinh(upper + points[:, 1] * (lower - upper))))
            points = np.stack([azimuths / (right - left), (top - elevations) / (top - bottom)], 1)
        points = np.sort(np.where(np.array(self._steps) < 0, 1 - points, points), axis=0)
        if self._overlap and points[0, 0] < 0:  # a box on the seam extends past the right edge
            points[:, 0] += 1
        x_min, y_min, x_max, y_max = (points * size).round().astype(int).ravel().tolist()
        return x_min, y_min, x_max, y_max

    def find_unique_boxes(self, corners: np.ndarray, searched_width: int) -> np.ndarray:
        """bool [n]: False for the second copy of a box in a panorama's overlap."""
        margin = searched_width * self._overlap / (360 + 2 * self._overlap)
        centres = (corners[:, 0] + corners[:, 2]) / 2
        # The copies' centres differ slightly, so each side keeps a little; NMS cannot join them.
        is_unique = (centres >= margin - 4) & (centres < searched_width - margin + 4)
        if not self._overlap:
            return np.ones(len(corners), bool)
        offsets = centres[:, None] - centres - (searched_width - 2 * margin)
        is_copy = (np.abs(offsets) < 8) & (np.abs(corners[:, None, 1] - corners[:, 1]) < 8)
        return is_unique & ~(is_copy & is_unique).any(1)

    def build_panorama_camera(self, yaw: float = 0.0) -> CameraModel | None:
        """The model of the searched band, whose reference heading is at `yaw` radians."""
        if not self.panorama:
            return None
        (left, right, _, _), (upper, lower) = self.panorama, self._band
        span, centre = (
            math.radians(right - left + 2 * self._overlap),
            math.radians(left + right) / 2,
        )
        return CameraModel(span, yaw=yaw + centre, horizon=(upper + lower) / 2 / span)

    @property
    def _steps(self) -> tuple[int, int]:
        return (
            -1 if self.is_mirrored != self.is_upside_down else 1,
            -1 if self.is_upside_down else 1,
        )

    @property
    def _overlap(self) -> float:
        return _SEAM_OVERLAP if self.panorama and self.panorama[1] - self.panorama[0] > 359 else 0

    @property
    def _band(self) -> tuple[float, float]:
        """The Mercator ordinates of the band's upper and lower edge."""
        assert self.panorama
        _, _, top, bottom = self.panorama
        limits = min(top, _MAX_ELEVATION), max(bottom, _MIN_ELEVATION)
        upper, lower = np.arcsinh(np.tan(np.radians(limits))).tolist()
        return upper, min(lower, upper - 0.01)
