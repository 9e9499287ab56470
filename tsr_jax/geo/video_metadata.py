"""Reads a video's start time, camera tags and GPS track, without decoding any frame."""

import contextlib
import math
import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.geo import clocks, filenames
from tsr_jax.geo.alignment import AlignedTrack, align_records, snap_time_scale
from tsr_jax.geo.clocks import StartTime, TimeSource, to_timestamp
from tsr_jax.geo.geodesy import GeoPosition, is_valid_fix
from tsr_jax.geo.gps import gpmf, mp4
from tsr_jax.geo.gps.embedded import read_embedded_gps
from tsr_jax.geo.gps.records import PARSE_ERRORS, Bytes
from tsr_jax.geo.gps.sidecars import LOGGER_SUFFIXES, SidecarReader
from tsr_jax.geo.metadata import Camera, Panorama, compute_field_of_view, has_panorama_shape
from tsr_jax.io.recordings import make_raw_panorama_error
from tsr_jax.io.video import Video

_MODEL_TAGS = ("com.android.model", "com.apple.quicktime.model", "model", "firmware")
_FOCAL_LENGTH_TAG = "com.apple.quicktime.camera.focal_length.35mm_equivalent"
_LOCATION_TAGS = ("com.apple.quicktime.location.ISO6709", "location")
_LOCATION = re.compile(r"([-+]\d{1,2}(?:\.\d+)?)([-+]\d{1,3}(?:\.\d+)?)")
_SPHERICAL_V1 = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_GOPRO_RAW_PROJECTIONS = (b"FSFB", b"EACO")  # two fisheyes, and a cube map


@dataclass(frozen=True)
class VideoMetadata:
    path: Path
    duration: float  # seconds of video
    size: tuple[int, int]
    time_scale: float | None  # real seconds per second of video; None for an unknown time lapse
    start: StartTime | None
    camera: Camera
    location: GeoPosition | None = None  # roughly where it started
    track: AlignedTrack | None = None
    gps_problem: str | None = None  # why its GPS data gave no track, to follow the file's name

    @property
    def real_duration(self) -> float:
        return self.duration * (self.time_scale or 1)


def read_video_metadata(
    path: Path, sidecars: SidecarReader, frame_interval: float | None = None
) -> VideoMetadata:
    """Raises UserError if `path` is no readable video. `frame_interval` overrides its tags."""
    with Video(path) as video, _map_file(path) as data:
        settings = gpmf.parse_settings(mp4.read_box(data, b"moov/udta/GPMF"))
        if settings.get(b"PRJT") in _GOPRO_RAW_PROJECTIONS and not _read_panorama(data):
            raise make_raw_panorama_error(path)
        duration, time_scale = video.duration or 0.0, _read_time_scale(video, settings)
        time_scale = frame_interval * video.frame_rate if frame_interval else time_scale
        if not duration * (time_scale or 1) < 1e9:
            raise UserError(f"{path} would last over 30 years. Check it, and --frame_interval.")
        metadata = VideoMetadata(
            path,
            duration,
            video.size,
            time_scale,
            clocks.parse_video_start(path.name, video.tags, duration * (time_scale or 1)),
            _read_camera(video, data, settings),
            _parse_location(video.tags),
        )
        stated_scale = time_scale if frame_interval or time_scale != 1 else None
        return _attach_track(metadata, data, sidecars, stated_scale)


@contextlib.contextmanager
def _map_file(path: Path) -> Iterator[Bytes]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _attach_track(
    video: VideoMetadata, data: Bytes, sidecars: SidecarReader, time_scale: float | None
) -> VideoMetadata:
    """Add the embedded GPS track, or else that of a sidecar."""
    named = filenames.parse_timestamp(video.path.name)
    local_start = to_timestamp(named) if named else math.nan
    source, (records, unsupported) = video.path, read_embedded_gps(data, local_start)
    problem = unsupported and f"seems to hold GPS data in an unsupported format ({unsupported})"
    if not any(record.has_fix for record in records):
        try:
            source, records = sidecars.read(video.path, local_start) or (source, records)
        except UserError as error:
            problem = f"has a GPS log that cannot be read ({error})"
    if not (fix := next((record for record in records if record.has_fix), None)):
        problem = "has GPS data, but the receiver had no fix" if records else problem
        return replace(video, gps_problem=problem)

    track = align_records(
        records,
        video.duration,
        to_timestamp(video.start.moment) if video.start else math.nan,
        time_scale,
        is_sidecar=source != video.path,
        is_logger=source.suffix.lower() in LOGGER_SUFFIXES,
    )
    if track.origin is None:
        return replace(video, track=track)
    return replace(
        video,
        time_scale=video.time_scale if track.time_scale == 1 else track.time_scale,
        start=_combine_starts(video.start, track.origin, is_utc=fix.is_utc),
        location=GeoPosition(fix.latitude, fix.longitude),
        track=track,
    )


def _combine_starts(start: StartTime | None, origin: float, *, is_utc: bool) -> StartTime | None:
    """The receiver's clock is exact, but some dashcams convert it to local time."""
    if not 0 < origin < 1e10:
        return start
    gps_start = StartTime(datetime.fromtimestamp(origin, UTC), TimeSource.GPS)
    if is_utc:
        return gps_start
    if start and abs(difference := to_timestamp(start.moment) - origin) < 15 * 3600:
        zone_offset = difference - clocks.remove_zone_offset(difference)
        if start.moment.tzinfo:
            return gps_start.shift(zone_offset)
        if start.source is TimeSource.FILENAME and abs(zone_offset) >= 3600:
            return gps_start
    return gps_start._replace(moment=gps_start.moment.replace(tzinfo=None))


def _read_time_scale(video: Video, settings: Mapping[bytes, bytes]) -> float | None:
    """From the tags of a time lapse or of slow motion. An iPhone's does not state its interval."""
    with contextlib.suppress(*PARSE_ERRORS):
        return snap_time_scale(video.frame_rate / float(video.tags["com.android.capture.fps"]))
    # GoPro stores its last time-lapse setting in every video, but a time lapse has no audio.
    rate = b"" if video.has_audio else settings.get(b"RATE", b"")
    if match := re.match(rb"([1-9]\d?)X", rate):
        return float(match[1])
    if match := re.match(rb"(?:(\d)_)?([1-9]\d?)(SEC|MIN)", rate):
        count, period = int(match[1] or 1), int(match[2]) * (60 if match[3] == b"MIN" else 1)
        return video.frame_rate * (period / count if count else period / 10)  # 0_5SEC is 0.5 s
    mode = video.tags.get("com.apple.photos.captureMode", "")
    return None if mode.lower() == "time-lapse" else 1.0


def _read_camera(video: Video, data: Bytes, settings: Mapping[bytes, bytes]) -> Camera:
    tags, size = video.tags, video.size
    model = (settings.get(b"MINF", b"") + settings.get(b"CASN", b"")).replace(b"\0", b"")
    name = model.decode("latin-1") or next((tags[key] for key in _MODEL_TAGS if key in tags), "")
    if panorama := _read_panorama(data) or (Panorama() if video.is_spherical else None):
        return Camera(name, panorama=panorama)
    yaw = filenames.parse_yaw(video.path)
    with contextlib.suppress(*PARSE_ERRORS):
        (diagonal,) = struct.unpack(">f", settings[b"ZFOV"])
        if 30 < diagonal < 180:
            fraction = size[0] / math.hypot(*size)
            if settings.get(b"VFOV", b"")[:1] not in (b"L", b"H"):  # the two linear modes
                return Camera(name, diagonal * fraction, yaw, is_fisheye=True)
            half_width = math.tan(math.radians(diagonal / 2)) * fraction
            return Camera(name, 2 * math.degrees(math.atan(half_width)), yaw)
    with contextlib.suppress(*PARSE_ERRORS):
        return Camera(name, compute_field_of_view(float(tags[_FOCAL_LENGTH_TAG]), size), yaw)
    # Phones and dashcams may also have frames of 2:1.
    if has_panorama_shape(size) and yaw is None and not clocks.is_android(video.path.name, tags):
        return Camera(name, panorama=Panorama())
    return Camera(name, yaw=yaw)


def _read_panorama(data: Bytes) -> Panorama | None:
    """From Google's Spherical Video boxes, version 2 or 1."""
    for _, _, media in mp4.iterate_tracks(data):
        description = mp4.read_box(data, b"minf/stbl/stsd", media)
        if match := re.search(rb"sv3d.*?equi\0{4}(.{16})", description, re.DOTALL):
            top, bottom, left, right = (crop / 2**32 for crop in struct.unpack(">4I", match[1]))
            if top + bottom < 1 and left + right < 1:
                return Panorama(
                    360 * left - 180, 180 - 360 * right, 90 - 180 * top, 180 * bottom - 90
                )
    for box in mp4.find_boxes(data, b"moov/trak/uuid"):
        payload = data[box.start : box.end]
        if payload.startswith(_SPHERICAL_V1) and b"equirectangular" in payload:
            return Panorama()
    return None


def _parse_location(tags: Mapping[str, str]) -> GeoPosition | None:
    for key in _LOCATION_TAGS:
        match = _LOCATION.match(tags.get(key, ""))
        if match and is_valid_fix(float(match[1]), float(match[2])):
            return GeoPosition(float(match[1]), float(match[2]))
    return None
