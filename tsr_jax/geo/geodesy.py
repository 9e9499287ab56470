"""Positions on a spherical Earth, and local east-north coordinates in metres."""

import math
from typing import Any, NamedTuple

import numpy as np

METRES_PER_DEGREE = 111_195.0


class GeoPosition(NamedTuple):
    latitude: float
    longitude: float
    heading: float | None = None  # degrees clockwise from true north


def is_valid_fix(latitude: float, longitude: float) -> bool:
    """False for NaN, for values out of range, and for the 0, 0 of a receiver without a fix."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude) != (0, 0)


def subtract_angles(start: Any, end: Any) -> Any:
    """`end - start` in degrees, wrapped to [-180, 180). Takes floats or arrays."""
    return (end - start + 180) % 360 - 180


def compute_displacement(start: GeoPosition, end: GeoPosition) -> tuple[float, float]:
    """Metres east and north from `start` to a nearby `end`."""
    scale = math.cos(math.radians((start.latitude + end.latitude) / 2))
    east = subtract_angles(start.longitude, end.longitude) * scale
    return east * METRES_PER_DEGREE, (end.latitude - start.latitude) * METRES_PER_DEGREE


def compute_displacements(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Metres east and north [..., 2] between latitude-longitude pairs [..., 2]."""
    scale = np.cos(np.radians((starts[..., 0] + ends[..., 0]) / 2))
    east = subtract_angles(starts[..., 1], ends[..., 1]) * scale
    return np.stack([east, ends[..., 0] - starts[..., 0]], -1) * METRES_PER_DEGREE


def compute_distance(start: GeoPosition, end: GeoPosition) -> float:
    """Metres between two nearby positions."""
    return math.hypot(*compute_displacement(start, end))


def compute_distances(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Metres [...] between latitude-longitude pairs [..., 2]."""
    return np.linalg.norm(compute_displacements(starts, ends), axis=-1)


def compute_bearing(start: GeoPosition, end: GeoPosition) -> float:
    """Degrees clockwise from north, in [0, 360)."""
    return math.degrees(math.atan2(*compute_displacement(start, end))) % 360


def offset_position(origin: GeoPosition, east: float, north: float) -> GeoPosition:
    """The inverse of `compute_displacement`. The result has no heading."""
    latitude = origin.latitude + north / METRES_PER_DEGREE
    scale = METRES_PER_DEGREE * math.cos(math.radians((origin.latitude + latitude) / 2))
    return GeoPosition(latitude, subtract_angles(0, origin.longitude + east / scale))
