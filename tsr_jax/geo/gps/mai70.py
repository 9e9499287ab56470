"""70mai dashcams: a freeGPS layout, a top-level 'GPS ' box, and the card's GPSData text log."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord, convert_degrees_minutes

_BLOCK = re.compile(rb"freeGPS (..)\0\0..\1.{10}([AV])(.{8})", re.DOTALL)
_LOG_LINE = re.compile(
    rb"^(\d{9,10}),([AV]),(-?\d+\.?\d*),(-?\d+\.?\d*),(?:[^,\n]*,){5}([^,\s]+)", re.MULTILINE
)
_LOG_CLOCK_OFFSET = 8 * 3600  # the firmware converts UTC as if it were China Standard Time


def parse_block(block: bytes) -> GpsRecord | None:
    """The record in a freeGPS block, which has no time, or None for another layout."""
    if not (match := _BLOCK.match(block)):
        return None
    if match[2] == b"V":
        return GpsRecord()
    latitude, longitude = (value / 1e5 for value in struct.unpack("<2i", match[3]))
    return GpsRecord(convert_degrees_minutes(latitude), convert_degrees_minutes(longitude))


def parse_box(payload: bytes) -> Iterator[GpsRecord]:
    """The 36-byte records of the Dash Cam Pro's 'GPS ' box."""
    for offset in range(0, len(payload) - 35, 36):
        _, has_fix, second, _, north, latitude, east, longitude = struct.unpack_from(
            "<4IcIcI", payload, offset
        )
        if north in b"NS" and east in b"EW":
            record = GpsRecord(
                convert_degrees_minutes(latitude / 1e3, north),
                convert_degrees_minutes(longitude / 1e3, east),
                video_time=second,
            )
            yield record if has_fix else GpsRecord()


def parse_log(data: bytes) -> dict[str, list[GpsRecord]]:
    """The records of a GPSData*.txt file, by the file name of the front camera's video."""
    records = defaultdict(list)
    for seconds, status, latitude, longitude, name in _LOG_LINE.findall(data):
        record = GpsRecord(float(latitude), float(longitude), int(seconds) + _LOG_CLOCK_OFFSET)
        records[name.decode("latin-1")].append(record if status == b"A" else GpsRecord())
    return records
