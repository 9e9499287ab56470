"""The XMP properties of a photo: GPS, capture time and Google's panorama tags."""

import contextlib
import re
from collections.abc import Mapping

from tsr_jax.geo.geodesy import GeoPosition, is_valid_fix
from tsr_jax.geo.metadata import Panorama

# Both serializations of a simple property: prefix:Name="value" and <prefix:Name>value<.
_PROPERTY = re.compile(
    r"""\s[\w-]+:(\w+)\s*=\s*(["'])([^<]*?)\2|<[\w-]+:(\w+)(?:\s[^<>]*)?>\s*([^<\s][^<]*)</"""
)
_COORDINATE = re.compile(r"([-+]?[\d.]+)(?:,([\d.]+))?(?:,([\d.]+))?\s*([NSEW])?", re.IGNORECASE)
_POSITION_NAMES = (
    ("GPSLatitude", "GPSLongitude"),
    ("GpsLatitude", "GpsLongitude"),  # DJI, which has used both spellings
    ("GpsLatitude", "GpsLongtitude"),
)


def parse_properties(packet: bytes | str) -> dict[str, str]:
    """Simple properties by their local name. The packet need not be well-formed."""
    text = packet if isinstance(packet, str) else packet.decode("utf-8", "replace")
    return {
        attribute or element: (value or content).strip()
        for attribute, _, value, element, content in reversed(_PROPERTY.findall(text))
    }


def parse_position(properties: Mapping[str, str]) -> GeoPosition | None:
    for names in _POSITION_NAMES:
        with contextlib.suppress(KeyError, ValueError):
            latitude, longitude = (
                _parse_coordinate(properties[name], properties.get(f"{name}Ref", ""))
                for name in names
            )
            if is_valid_fix(latitude, longitude) and properties.get("GPSStatus") != "V":
                return GeoPosition(latitude, longitude)
    return None


def parse_panorama(properties: Mapping[str, str], size: tuple[int, int]) -> Panorama | None:
    """The extent of an image that is tagged as equirectangular, unless it was cropped since."""
    if properties.get("ProjectionType", "").lower() != "equirectangular":
        return None
    aspect_ratio = size[0] / size[1]
    with contextlib.suppress(KeyError, ValueError, ZeroDivisionError):
        full_width, full_height, width, height, left, top = (
            float(properties[f"{name}Pixels"])
            for name in (
                "FullPanoWidth", "FullPanoHeight", "CroppedAreaImageWidth",
                "CroppedAreaImageHeight", "CroppedAreaLeft", "CroppedAreaTop",
            )
        )  # fmt: skip
        is_inside = 0 < width <= full_width and 0 <= top <= full_height - height + 1
        if is_inside and abs(left) <= full_width and abs(width / height / aspect_ratio - 1) < 0.02:
            left, top = 360 * left / full_width - 180, 90 - 180 * top / full_height
            right, bottom = left + 360 * width / full_width, top - 180 * height / full_height
            return Panorama(left, right, top, bottom)
    # Without a valid extent, a wide image spans 360 degrees, and is centred on the horizon.
    top = min(180 / aspect_ratio, 90)
    return Panorama(top=top, bottom=-top) if aspect_ratio > 1.96 else None


def _parse_coordinate(text: str, reference: str) -> float:
    """Signed degrees from "47,30.0N", "47,30,0N" or "+47.5"."""
    if not (match := _COORDINATE.fullmatch(text)):
        raise ValueError(f"Invalid coordinate {text!r}.")
    *parts, hemisphere = match.groups()
    degrees = sum(abs(float(part or 0)) / 60**power for power, part in enumerate(parts))
    is_negative = text.startswith("-") or (hemisphere or reference[:1]).upper() in ("S", "W")
    return -degrees if is_negative else degrees
