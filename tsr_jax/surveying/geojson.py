"""Signs as GeoJSON: written for GIS tools, and read back as those tools save it."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.geo import geodesy
from tsr_jax.geo import spatial_index as spatial
from tsr_jax.inference.predictions import Plate
from tsr_jax.signs import codes
from tsr_jax.surveying.results import SurveyedSign

# Release 0.2.0 stored the camera's position. The sign is about this many meters ahead of it.
_LEGACY_RANGE, _LEGACY_ERROR = 12.0, 20.0
_MIN_MOVE = 0.3  # meters between a geometry and its properties that rounding does not explain


def build_feature_collection(signs: Iterable[SurveyedSign]) -> dict[str, Any]:
    """Return a point for each sign. A sign without a position has a null geometry."""
    return {"type": "FeatureCollection", "features": list(map(_build_feature, signs))}


def _build_feature(sign: SurveyedSign) -> dict[str, Any]:
    point = {"type": "Point", "coordinates": [sign.longitude, sign.latitude]}
    properties = sign.as_dict() | ({"traffic_sign": sign.code} if sign.code else {})
    geometry = None if sign.latitude is None else point
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def read_signs(path: Path) -> list[SurveyedSign]:
    """Read the GeoJSON of an earlier survey, or raise `UserError`."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read --previous={path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"--previous={path} is not valid GeoJSON: {error}. --format=geojson writes one."
        ) from None
    if not (isinstance(content, dict) and isinstance(content.get("features"), list)):
        raise UserError(f"--previous={path} is not a GeoJSON FeatureCollection.")
    if (crs := content.get("crs")) and not re.search(r"CRS84|\b(4326|4979|4258)\b", str(crs)):
        raise UserError(f"--previous={path} has crs={crs}. Export it as EPSG:4326 (WGS 84).")
    signs = []
    try:
        for feature in content["features"]:
            signs.append(_parse_feature(feature))
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"Feature {len(signs) + 1} of --previous={path}: {reason}.") from None
    return signs


def parse_properties(properties: Mapping[str, Any]) -> SurveyedSign:
    """Return the sign for a feature's properties, of which only `name` is required."""
    fields: dict[str, Any] = {}
    for key, parse in _PARSERS.items():
        value = properties.get(key, properties.get(key[:10]))  # a shapefile truncates keys
        try:
            fields[key] = None if value is None or value in ("", "NULL") else parse(value)
        except OverflowError, TypeError, ValueError:
            raise ValueError(f"{key}={value!r} is malformed") from None
    if not fields["name"]:
        raise ValueError("it has neither a `name` nor a `traffic_sign`")
    for keys in (("latitude", "longitude"), ("camera_latitude", "camera_longitude")):
        if any(fields[key] is None for key in keys):
            fields |= dict.fromkeys(keys)
    if fields["review"] not in ("accepted", "corrected"):
        fields["review"] = None
    defaults = {"path": "", "sightings": 0, "box": (0, 0, 0, 0), "plates": ()}
    fields |= {key: fields[key] or value for key, value in defaults.items()}
    return SurveyedSign(**fields)


def _parse_feature(feature: Mapping[str, Any]) -> SurveyedSign:
    properties = {key.lower(): value for key, value in (feature["properties"] or {}).items()}
    is_legacy = "sightings" in properties and not any(
        key.startswith(("camera_", "position_")) for key in properties
    )
    properties["id"] = properties.get("id") or feature.get("id")
    code = properties["code"] = properties.get("code") or properties.get("traffic_sign")
    if code and not (properties.get("name") or properties.get("meaning")):  # added by hand
        meaning, value = next(iter(codes.parse_code(code.split(",")[0])), (None, None))
        properties |= {"name": code, "meaning": meaning, "value": value}
    sign = parse_properties(
        properties | {"name": properties.get("name") or properties.get("meaning")}
    )
    if not (geometry := feature.get("geometry")):
        return sign

    coordinates = geometry["coordinates"]
    if geometry["type"] == "MultiPoint" and len(coordinates) == 1:
        (coordinates,) = coordinates
    elif geometry["type"] != "Point":
        raise ValueError(f"its geometry is a {geometry['type']}, but a Point is required")
    latitude, longitude = float(coordinates[1]), float(coordinates[0])
    if not (abs(latitude) <= 90 and abs(longitude) <= 180):
        raise ValueError(f"coordinates={coordinates} are not degrees. Export as EPSG:4326")
    position = stated = geodesy.GeoPosition(latitude, longitude)
    if sign.latitude is not None and sign.longitude is not None:
        stated = geodesy.GeoPosition(sign.latitude, sign.longitude)
    is_moved = geodesy.compute_distance(stated, position) > _MIN_MOVE
    if is_legacy:
        sign = replace(sign, camera_latitude=stated.latitude, camera_longitude=stated.longitude)
        direction = None if sign.heading is None else round((sign.heading + 180) % 360, 1)
        sign = replace(sign, direction=direction, position_error=_LEGACY_ERROR)
        if sign.heading is not None and not is_moved:
            offset = _LEGACY_RANGE * spatial.compute_unit_vectors(np.array(sign.heading))
            latitude, longitude = spatial.apply_offsets(np.array(position[:2]), offset).tolist()
    if is_moved:
        sign = replace(sign, position_error=None, review="corrected")
    return replace(sign, latitude=round(latitude, 8), longitude=round(longitude, 8))


def _parse_number(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError
    return value if type(value) is int else number


def _parse_integer(value: Any) -> int:
    return int(_parse_number(value))


def _parse_time(value: Any) -> str:
    time = datetime.fromisoformat(str(value).replace("/", "-"))  # GDAL writes 2024/05/03
    return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat()[:19] + "Z"


def _parse_box(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):  # such as "[1, 2, 3, 4]", or GDAL's "(4:1,2,3,4)"
        value = re.findall(r"-?[\d.]+", value)[-4:]
    left, top, right, bottom = map(_parse_integer, value)
    return left, top, right, bottom


def _parse_plates(value: Any) -> tuple[Plate, ...]:
    plates = []
    for plate in json.loads(value) if isinstance(value, str) else value:
        plate = {"box": (0, 0, 0, 0)} | (json.loads(plate) if isinstance(plate, str) else plate)
        fields: dict[str, Any] = {
            key: None if plate.get(key) is None else _PARSERS.get(key, str)(plate[key])
            for key in ("box", "meaning", "code", "value", "unit", "text")
        }
        plates.append(Plate(**fields))
    return tuple(plates)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("id", "path", "name", "meaning", "code", "unit", "country", "crop"), str),
    **dict.fromkeys(("status", "review"), str),
    **dict.fromkeys(("class_id", "sightings", "frame"), _parse_integer),
    **dict.fromkeys(("confidence", "time", "value", "heading", "direction"), _parse_number),
    **dict.fromkeys(("latitude", "longitude", "position_error"), _parse_number),
    **dict.fromkeys(("camera_latitude", "camera_longitude"), _parse_number),
    **dict.fromkeys(("first_seen", "last_seen"), _parse_time),
    "box": _parse_box,
    "plates": _parse_plates,
}
