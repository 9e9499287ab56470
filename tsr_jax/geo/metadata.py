"""What a file's tags and name say about its camera."""

import math
from typing import NamedTuple

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # millimetres
_MIN_PANORAMA_WIDTH = 1024


class Panorama(NamedTuple):
    """The edges of an equirectangular image, in degrees from its heading and from the horizon."""

    left: float = -180.0
    right: float = 180.0
    top: float = 90.0
    bottom: float = -90.0


class Camera(NamedTuple):
    name: str = ""  # model and serial number
    field_of_view: float | None = None  # degrees across the width of the upright image
    yaw: float | None = None  # degrees from the direction of travel; 180 for a rear camera
    panorama: Panorama | None = None
    is_fisheye: bool = False  # whether `field_of_view` is that of an equidistant projection


def compute_field_of_view(focal_length_35mm: float, size: tuple[int, int]) -> float | None:
    """Horizontal degrees, for a 35 mm equivalent focal length and an upright width and height."""
    if not 8 <= focal_length_35mm <= 2000:
        return None
    width = _FULL_FRAME_DIAGONAL * size[0] / math.hypot(*size)
    return math.degrees(2 * math.atan(width / 2 / focal_length_35mm))


def has_panorama_shape(size: tuple[int, int]) -> bool:
    return size[0] >= _MIN_PANORAMA_WIDTH and abs(size[0] - 2 * size[1]) <= 2
