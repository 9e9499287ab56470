"""Reads the track that --gpx names: GPX, NMEA or FIT files."""

from array import array
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.geo.cleaning import Warn, build_trajectory
from tsr_jax.geo.clocks import to_timestamp
from tsr_jax.geo.gps import fit, nmea
from tsr_jax.geo.gps.records import GpsRecord
from tsr_jax.geo.trajectory import Trajectory
from tsr_jax.io.file_discovery import find_files
from tsr_jax.io.tables import decode_text

TRACK_SUFFIXES = (".gpx", ".nmea", ".nma", ".fit")
_MAX_FILE_SIZE, _CHUNK_SIZE = 2**30, 2**16


def read_gpx(path: Path, warn: Warn = lambda message: None) -> Trajectory:
    """Read a track file, or all those under a directory, as one cleaned trajectory.

    `warn` is called for each truncated file, and with the number of dropped fixes.
    """
    logs: list[np.ndarray] = []
    files = list(find_files([path], lambda entry: entry.name.lower().endswith(TRACK_SUFFIXES)))
    for file in files:
        fixes = read_fixes(file, warn)
        if not len(fixes) and len(files) > 1:
            warn(f"{file} has no track point with a time and a position, and was skipped.")
        fixes[:, 3] += logs[-1][-1, 3] + 1 if logs else 0
        # A segment that starts before the previous one ended is from another logger.
        restarts = np.flatnonzero((np.diff(fixes[:, 3]) != 0) & (np.diff(fixes[:, 0]) < 0)) + 1
        logs += [log for log in np.split(fixes, restarts) if len(log)]
    if not logs:
        raise UserError(
            f"{path} has no track point with a time and a position, so nothing can be matched to "
            "it. Give the recorded track, not a planned route."
        )
    return build_trajectory(logs, path, warn)


def read_fixes(path: Path, warn: Warn) -> np.ndarray:
    """The fixes of one file in its order, [n, 4]: UTC time, latitude, longitude and segment."""
    if not (data := read_track_file(path)):
        raise UserError(f"{path} is empty. Export the track again.")
    records: Iterator[GpsRecord | None]
    if data[8:12] == b".FIT":
        records = fit.parse_activity(data)
    elif b"<" not in data[:64] and (b"RMC," in data or b"GGA," in data):
        records = nmea.parse_sentences(data)
    else:
        records = _parse_gpx(data, path)
    values, segment = array("d"), 0
    try:
        for record in records:
            if record is None:
                segment += 1
            elif record.has_fix and record.timestamp > 0:
                values.extend((record.timestamp, record.latitude, record.longitude, segment))
    except UserError:
        raise
    except (ElementTree.ParseError, ValueError) as error:
        if not values:
            raise UserError(
                f"{path} is not GPX, NMEA or FIT, or is corrupt ({error}). Export it again."
            ) from None
        warn(
            f"{path} is cut short or corrupt ({error}). The {len(values) // 4:,} track points "
            "before that were read."
        )
    return np.array(values).reshape(-1, 4)


def read_track_file(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"There is no GPX file {path}. Check the path.")
    try:
        if path.stat().st_size > _MAX_FILE_SIZE:
            raise UserError(f"{path} is larger than 1 GB, the limit for a track.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _parse_gpx(data: bytes, path: Path) -> Iterator[GpsRecord | None]:
    """A record for each track point, and None at the end of each segment."""
    # After a power loss, the rest of the file's last cluster is zeros.
    text = decode_text(data.partition(bytes(16))[0], str(path)).lstrip("\ufeff \t\r\n")
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser()
    tag = ""
    for offset in range(0, len(text), _CHUNK_SIZE):
        parser.feed(text[offset : offset + _CHUNK_SIZE])
        for *_, element in parser.read_events():
            assert isinstance(element, ElementTree.Element)
            tag = element.tag.rpartition("}")[2]
            if tag in ("trkpt", "trkseg"):
                yield _parse_point(element, path) if tag == "trkpt" else None
                element.clear()
    parser.close()
    if tag != "gpx":  # the last element to end is the root
        raise UserError(f"{path} is not GPX, but {tag!r:.40}. Export the track as GPX.")


def _parse_point(point: ElementTree.Element, path: Path) -> GpsRecord:
    text = point.findtext("{*}time", "").strip()
    if not text or point.findtext("{*}fix", "").strip() == "none":
        return GpsRecord()
    try:
        timestamp = to_timestamp(datetime.fromisoformat(text.upper()))  # GPX times are UTC
        latitude, longitude = float(point.get("lat", "")), float(point.get("lon", ""))
    except ValueError:
        actual = f"lat={point.get('lat')!r:.30} lon={point.get('lon')!r:.30} at {text!r:.40}"
        raise UserError(
            f"{path} has a point with {actual}. It must be like lat='47.5' lon='19.04' at "
            "'2024-05-03T14:22:33Z'."
        ) from None
    return GpsRecord(latitude, longitude, timestamp)
