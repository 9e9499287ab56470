"""When, where and with which lens a photo was taken, from its EXIF and XMP tags."""

import contextlib
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tsr_jax.geo import clocks, filenames, xmp
from tsr_jax.geo.geodesy import GeoPosition, is_valid_fix
from tsr_jax.geo.metadata import Camera, Panorama, compute_field_of_view, has_panorama_shape
from tsr_jax.geo.zones import compute_declination
from tsr_jax.io.images import is_image_file

_TAG_ERRORS = (KeyError, TypeError, ValueError, ArithmeticError)
_ORIGINAL_TIME_TAGS = (
    (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal),
    (Base.DateTimeDigitized, Base.SubsecTimeDigitized, Base.OffsetTimeDigitized),
)
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_MAX_FIX_AGE = 120  # seconds between the GPS time and the camera's, apart from the zone

type Tags = Mapping[int, Any]


class PhotoMetadata(NamedTuple):
    path: Path
    capture_time: datetime | None = None  # has a tzinfo only if the zone is known
    position: GeoPosition | None = None  # its heading is the true heading of the image's centre
    camera: Camera = Camera()
    course: float | None = None  # direction of travel, degrees from true north
    has_compass: bool = False  # whether the heading was measured, rather than set to `course`
    position_error: float | None = None  # metres, as the receiver states it
    is_time_original: bool = True  # False for a modification time, or a time in the file name
    has_gps_tags: bool = False  # even if they hold no valid position


def read_photo_metadata(path: Path) -> PhotoMetadata:
    """Missing or corrupt tags count as unknown. The pixels are not decoded."""
    if not is_image_file(str(path)):
        return PhotoMetadata(path)
    try:
        with Image.open(path) as image:
            # PNG's own method decodes the whole image, in search of tags that come last.
            exif = Image.Image.getexif(image)
            tags, gps = {**exif, **exif.get_ifd(IFD.Exif)}, exif.get_ifd(IFD.GPSInfo)
            properties = xmp.parse_properties(_read_xmp_sidecar(path))
            properties |= xmp.parse_properties(image.info.get("xmp") or b"")
            # Pillow has already applied the orientation of a TIFF to its size.
            is_rotated = tags.get(Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
            size = (image.height, image.width) if is_rotated else image.size
    except Exception:  # Pillow raises many types; decoding the image will report the cause
        return PhotoMetadata(path)

    time, is_original = _read_capture_time(path, tags, properties)
    photo = PhotoMetadata(
        path,
        time and _infer_zone(time, gps),
        camera=_read_camera(path, tags, properties, size),
        is_time_original=is_original,
        has_gps_tags=GPS.GPSLatitude in gps or "GPSLatitude" in properties,
    )
    position = _read_position(gps) or xmp.parse_position(properties)
    if position is None:
        return photo

    def read_direction(tag: GPS, reference: GPS) -> float | None:
        direction = _to_float(gps.get(tag, properties.get(tag.name)))
        if not abs(direction) <= 360:
            return None
        if _to_text(gps.get(reference, properties.get(reference.name))).upper().startswith("M"):
            direction += compute_declination(position.latitude, position.longitude, time)
        return direction % 360

    heading = read_direction(GPS.GPSImgDirection, GPS.GPSImgDirectionRef)
    pose = _to_float(properties.get("PoseHeadingDegrees", properties.get("GimbalYawDegree")))
    if not heading and abs(pose) <= 360:
        heading = pose % 360
    course = read_direction(GPS.GPSTrack, GPS.GPSTrackRef)
    error = _to_float(gps.get(GPS.GPSHPositioningError))
    return photo._replace(
        position=position._replace(heading=course if heading is None else heading),
        course=course,
        has_compass=heading is not None,
        position_error=error if 0 < error < math.inf else None,
    )


def _read_xmp_sidecar(path: Path) -> bytes:
    for sidecar in (path.with_suffix(".xmp"), path.with_name(path.name + ".xmp")):
        with contextlib.suppress(OSError):
            if sidecar.is_file() and sidecar.stat().st_size < 2**22:
                return sidecar.read_bytes()
    return b""


def _to_text(value: Any, leading: str = " ") -> str:
    """`leading` replaces the spaces before the text."""
    text = (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).rstrip("\0 ")
    return text.lstrip("\0 ").rjust(len(text), leading).strip()


def _to_float(value: Any) -> float:
    """NaN for a missing or invalid value. XMP writes rationals as text."""
    try:
        return float(Fraction(value) if isinstance(value, str) and "/" in value else value)
    except _TAG_ERRORS:
        return math.nan


def _read_capture_time(
    path: Path, tags: Tags, properties: Mapping[str, str]
) -> tuple[datetime | None, bool]:
    """The time, and whether it is the original one rather than one that a batch may share."""
    for names in _ORIGINAL_TIME_TAGS:
        if time := _parse_time(*map(tags.get, names)):
            return time, True
    for name in ("DateTimeOriginal", "DateCreated", "CreateDate"):
        if time := _parse_time(properties.get(name)):
            return time, True
    if time := filenames.parse_timestamp(path.name):
        return time.replace(tzinfo=UTC if path.name.startswith("PXL_") else None), False
    time = _parse_time(*map(tags.get, (Base.DateTime, Base.SubsecTime, Base.OffsetTime)))
    return time, time is None


def _parse_time(text: Any, subseconds: Any = None, zone: Any = None) -> datetime | None:
    text = re.sub(r"^(\d{4})[:/](\d\d)[:/]", r"\1-\2-", _to_text(text))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    if ":" not in text or not 1970 < time.year < 9000:
        return None
    digits = _to_text(subseconds, "0")  # in a fixed-width field, a space stands for a zero
    if digits.isascii() and digits.isdigit() and not time.microsecond:
        time += timedelta(seconds=float(f"0.{digits}"))
    with contextlib.suppress(*_TAG_ERRORS):
        time = time.replace(tzinfo=datetime.strptime(_to_text(zone), "%z").tzinfo)
    return time


def _infer_zone(time: datetime, gps: Tags) -> datetime:
    """The GPS date and time are in UTC, so their difference from the camera's is its zone."""
    with contextlib.suppress(*_TAG_ERRORS):
        date = datetime.strptime(_to_text(gps[GPS.GPSDateStamp]), "%Y:%m:%d")
        utc = clocks.to_timestamp(date) + 3600 * _sum_sexagesimal(gps[GPS.GPSTimeStamp])
        difference = clocks.to_timestamp(time) - utc
        age = clocks.remove_zone_offset(difference)
        if not time.tzinfo and abs(age) <= _MAX_FIX_AGE and abs(difference) < 15 * 3600:
            return time.replace(tzinfo=timezone(timedelta(seconds=round(difference - age))))
    return time


def _sum_sexagesimal(value: Any) -> float:
    """Writers of decimal degrees or minutes fill the unused fields with 0/0."""
    first, *rest = value if isinstance(value, tuple) else (value,)
    rest = [0 if getattr(part, "numerator", None) == 0 else part for part in rest]
    return sum(float(part) / 60**power for power, part in enumerate([first, *rest]))


def _read_position(gps: Tags) -> GeoPosition | None:
    """Without its hemisphere, a coordinate is ambiguous and counts as missing."""
    coordinates = []
    with contextlib.suppress(*_TAG_ERRORS):
        for tag, reference, hemispheres in (
            (GPS.GPSLatitude, GPS.GPSLatitudeRef, ("N", "S")),
            (GPS.GPSLongitude, GPS.GPSLongitudeRef, ("E", "W")),
        ):
            degrees = _sum_sexagesimal(gps[tag])
            is_negative = hemispheres.index(_to_text(gps.get(reference)).upper()[:1])
            coordinates.append(-abs(degrees) if is_negative else degrees)
        if is_valid_fix(*coordinates) and _to_text(gps.get(GPS.GPSStatus)) != "V":  # void
            return GeoPosition(*coordinates)
    return None


def _read_camera(
    path: Path, tags: Tags, properties: Mapping[str, str], size: tuple[int, int]
) -> Camera:
    name = " ".join(_to_text(tags.get(tag)) for tag in (Base.Model, Base.BodySerialNumber)).strip()
    focal_length = _to_float(tags.get(Base.FocalLengthIn35mmFilm))
    if panorama := xmp.parse_panorama(properties, size):
        return Camera(name, panorama=panorama)
    # A phone's 18:9 photo has the shape of a panorama, but the focal length of a normal lens.
    if has_panorama_shape(size) and not focal_length >= 12:
        return Camera(name, panorama=Panorama())
    field_of_view = compute_field_of_view(focal_length, size)
    with contextlib.suppress(*_TAG_ERRORS):
        unit = _MILLIMETRES_PER_UNIT[tags.get(Base.FocalPlaneResolutionUnit, 2)]
        pixels = float(tags[Base.FocalLength]) * float(tags[Base.FocalPlaneXResolution]) / unit
        # The resolution refers to the original size, which a resized copy keeps in its tags.
        pixels *= max(size) / max(tags[Base.ExifImageWidth], tags[Base.ExifImageHeight])
        if 0.2 < pixels / max(size) < 50:
            field_of_view = field_of_view or math.degrees(2 * math.atan(size[0] / 2 / pixels))
    return Camera(name, field_of_view, filenames.parse_yaw(path))
