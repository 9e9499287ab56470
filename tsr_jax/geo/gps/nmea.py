"""NMEA 0183 sentences in logs, and in BlackVue, Nextbase, Thinkware and Vantrue videos.

Dashcams omit the '$', leading zeros or a valid checksum, so none of these is required.
"""

import math
import re
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord, convert_degrees_minutes, make_timestamp

_TIME = rb"(?:(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d(?:\.\d+)?))?"
_POSITION = rb"(?P<latitude>\d+\.?\d*)?,(?P<north>[NS])?,(?P<longitude>\d+\.?\d*)?,(?P<east>[EW])?"
_PREFIX = rb"(?:\[(?P<camera_time>\d{13})\])?\$?[GB][A-Z]"  # BlackVue's clock, in milliseconds
_RMC = re.compile(
    _PREFIX + rb"RMC," + _TIME + rb",(?P<status>[AV])," + _POSITION
    + rb",[-\d.]*,[-\d.]*,(?P<date>\d{6})?(?:,[\d.]*,[EW]?,(?P<mode>[A-Z]))?"
)  # fmt: skip
_GGA = re.compile(_PREFIX + rb"GGA," + _TIME + rb"," + _POSITION + rb",(?P<quality>\d)")


def parse_sentences(
    data: bytes, video_time: float = math.nan, camera_start: float = math.nan
) -> Iterator[GpsRecord]:
    """A record for each RMC sentence in `data`, or if there is none, for each GGA sentence.

    Args:
        data: Text or binary data that contains sentences.
        video_time: The time of the sample that `data` is.
        camera_start: The camera's clock at the first frame, for BlackVue's line prefixes.
    """
    first_time = math.nan
    for match in (_RMC if _RMC.search(data) else _GGA).finditer(data):
        fields = match.groupdict()
        time = video_time
        if fields["camera_time"] and 0 <= int(fields["camera_time"]) / 1000 - camera_start < 3600:
            time = int(fields["camera_time"]) / 1000 - camera_start
        timestamp = seconds = math.nan
        if fields["hour"]:
            seconds = int(fields["hour"]) * 3600 + int(fields["minute"]) * 60
            seconds += float(fields["second"])
        if date := fields.get("date"):
            year, month, day = int(date[4:]), int(date[2:4]), int(date[:2])
            timestamp = make_timestamp(year, month, day, 0, 0, 0) + seconds
        elif "quality" in fields and math.isnan(time):  # GGA has no date
            first_time = seconds if math.isnan(first_time) else first_time
            time = (seconds - first_time) % 86400
        is_void = fields.get("status") == b"V" or fields.get("quality") == b"0"
        position = [fields[name] for name in ("latitude", "north", "longitude", "east")]
        if is_void or fields.get("mode") == b"N" or not all(position):
            yield GpsRecord()
        else:
            latitude = convert_degrees_minutes(float(position[0]), position[1])
            longitude = convert_degrees_minutes(float(position[2]), position[3])
            yield GpsRecord(latitude, longitude, timestamp, time)
