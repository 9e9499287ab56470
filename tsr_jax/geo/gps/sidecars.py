"""Finds and reads the GPS log that a camera wrote beside a video."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tsr_jax.geo.cleaning import Warn
from tsr_jax.geo.gps import mai70, nmea, srt
from tsr_jax.geo.gps.records import GpsRecord
from tsr_jax.geo.gpx import read_fixes, read_track_file

SIDECAR_SUFFIXES = (".nmea", ".nma", ".gps", ".srt", ".fit", ".gpx", ".log")
# A logger runs independently of the camera, so its first record need not be the first frame.
LOGGER_SUFFIXES = (".fit", ".gpx")
_CHANNEL = re.compile(r"(?<=\d\d)([-_]?[nepmt]?)[frbi]$")
_MAX_LOG_DEPTH = 3  # 70mai's log is at the card's root, and its videos in Normal/Front


class SidecarReader:
    """Lists each directory and parses each shared log only once.

    With `has_track`, that is with --gpx, the files of independent loggers are ignored.
    """

    def __init__(self, warn: Warn, *, has_track: bool = False) -> None:
        self._warn, self._has_track = warn, has_track
        self._index_directory = cache(_index_directory)
        self._read_70mai_logs = cache(_read_70mai_logs)

    def read(self, video: Path, camera_start: float) -> tuple[Path, list[GpsRecord]] | None:
        """The first sidecar of `video` that has GPS records, and those records."""
        directory, key = video.absolute().parent, _get_key(video.name)
        for path in self._index_directory(directory).get(key, ()):
            if records := list(self._parse_file(path, camera_start)):
                return path, records
        for parent in (directory, *directory.parents)[:_MAX_LOG_DEPTH]:
            if found := self._read_70mai_logs(parent).get(key):
                return found
        return None

    def _parse_file(self, path: Path, camera_start: float) -> Iterator[GpsRecord]:
        if path.suffix.lower() in LOGGER_SUFFIXES:
            fixes = [] if self._has_track else read_fixes(path, self._warn).tolist()
            return (GpsRecord(latitude, longitude, time) for time, latitude, longitude, _ in fixes)
        if path.suffix.lower() == ".srt":
            return srt.parse_subtitles(read_track_file(path))
        return nmea.parse_sentences(read_track_file(path), math.nan, camera_start)


def _get_key(name: str) -> str:
    """The stem without a channel letter, since all channels share the front camera's log."""
    stem = Path(name.lower()).stem
    stem = Path(stem).stem if stem.endswith((".mp4", ".mov")) else stem
    return _CHANNEL.sub(r"\1", stem)


def _list_files(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError:
        return []


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    index: dict[str, list[Path]] = {}
    paths = [path for path in _list_files(directory) if path.suffix.lower() in SIDECAR_SUFFIXES]
    for path in sorted(paths, key=lambda path: SIDECAR_SUFFIXES.index(path.suffix.lower())):
        if path.is_file():
            index.setdefault(_get_key(path.name), []).append(path)
    return index


def _read_70mai_logs(directory: Path) -> dict[str, tuple[Path, list[GpsRecord]]]:
    return {
        _get_key(name): (path, records)
        for path in _list_files(directory)
        if re.fullmatch(r"gpsdata\d*\.txt", path.name.lower()) and path.is_file()
        for name, records in mai70.parse_log(read_track_file(path)).items()
    }
