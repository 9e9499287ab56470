"""The telemetry subtitles of DJI cameras, in an .srt sidecar or a text track."""

import math
import re
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord, make_timestamp

_NUMBER = rb"\s*([-+]?\d+\.?\d*)"
_CUE_TIME = re.compile(rb"(\d{1,3}):(\d\d):(\d\d)[,.](\d{3}) *-->")
_DATE = re.compile(rb"(20\d\d)[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d):(\d\d)(?:[,.](\d{3}))?")
_LABELLED = re.compile(rb"latitude\s*:%s\]?\s*\[?longt?itude\s*:%s" % (_NUMBER, _NUMBER))
_TUPLE = re.compile(rb"(?:GPS|RTK) ?\(%s,%s(?:,\s*[-\d.]+(M))?" % (_NUMBER, _NUMBER))


def parse_subtitles(data: bytes) -> Iterator[GpsRecord]:
    for cue in re.split(rb"\n\s*\n", data):
        time = math.nan
        if match := _CUE_TIME.search(cue):
            hours, minutes, seconds, milliseconds = map(int, match.groups())
            time = hours * 3600 + minutes * 60 + seconds + milliseconds / 1000
        yield from parse_cue(cue, time)


def parse_cue(cue: bytes, time: float) -> Iterator[GpsRecord]:
    """The position in one cue, if it has one. Its date is local time."""
    if match := _LABELLED.search(cue):
        latitude, longitude = float(match[1]), float(match[2])
    elif match := _TUPLE.search(cue):
        # The longitude comes first, except on the models that write the altitude with a unit.
        first, second = float(match[1]), float(match[2])
        latitude, longitude = (first, second) if match[3] or abs(second) > 90 else (second, first)
    else:
        return
    timestamp = math.nan
    if date := _DATE.search(cue):
        timestamp = make_timestamp(*map(int, date.groups()[:6])) + int(date[7] or 0) / 1000
    yield GpsRecord(latitude, longitude, timestamp, time, is_utc=False)
