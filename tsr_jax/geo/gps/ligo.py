"""The plain-text and JSON forms of LIGOGPSINFO, in file trailers and MPEG-TS private streams."""

import json
import re
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord, make_timestamp

_TEXT = re.compile(
    rb"20(\d\d)/(\d\d)/(\d\d) (\d\d):(\d\d):(\d\d) ([NS?]):(-?\d+\.\d+) ([EW?]):(-?\d+\.\d+)"
)
_JSON = re.compile(rb"LIGOGPSINFO (\{[^{}]{0,500}\})")
_TIME_KEYS = ("Year", "Month", "Day", "Hour", "Minute", "Second")


def parse_records(data: bytes) -> Iterator[GpsRecord]:
    for *time, north, latitude, east, longitude in _TEXT.findall(data):
        record = GpsRecord(
            _apply_sign(latitude, north == b"S"),
            _apply_sign(longitude, east == b"W"),
            make_timestamp(*map(int, time)),
            is_utc=False,
        )
        yield GpsRecord() if b"?" in (north, east) else record
    for fields in map(json.loads, _JSON.findall(data)):
        if fields.get("status") != "A":
            yield GpsRecord()
            continue
        yield GpsRecord(
            _apply_sign(fields["Latitude"], fields["NS"] == "S"),
            _apply_sign(fields["Longitude"], fields["EW"] == "W"),
            make_timestamp(*(int(fields[key]) for key in _TIME_KEYS)),
        )


def _apply_sign(degrees: str | bytes, is_negative: bool) -> float:
    return -abs(float(degrees)) if is_negative else float(degrees)
