"""GoPro's GPMF: nested key-length-value records, in a gpmd track and in the udta box."""

import math
import re
import struct
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord, make_timestamp

_EPOCH = make_timestamp(2000, 1, 1, 0, 0, 0)
_INTEGER_FORMATS = {b"l": ">i", b"L": ">I", b"s": ">h", b"S": ">H"}
_MIN_FIX = 2  # 0 is none, 2 is two-dimensional and 3 is three-dimensional
_MAX_DILUTION = 20.0  # of precision. A receiver that has lost its fix reports 99.99
_TIME = re.compile(rb"(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d\d(?:\.\d+)?)")

type Fields = dict[bytes, tuple[bytes, bytes]]  # key to type code and value


def parse_sample(sample: bytes, time: float, duration: float) -> Iterator[GpsRecord]:
    """One sample's GPS9 records (HERO11 and later), or else GPS5, or else GLPI (Karma)."""
    streams = [
        _parse_fields(stream)
        for device_key, _, device in _iterate_fields(sample)
        if device_key == b"DEVC"
        for stream_key, _, stream in _iterate_fields(device)
        if stream_key == b"STRM"
    ]
    for key, parse in ((b"GPS9", _parse_gps9), (b"GPS5", _parse_gps5), (b"GLPI", _parse_glpi)):
        if stream := next((stream for stream in streams if key in stream), None):
            records = list(parse(stream, duration))
            for index, record in enumerate(records):
                yield record._replace(video_time=time + duration * index / len(records))
            return


def parse_settings(payload: bytes) -> dict[bytes, bytes]:
    """The camera settings in the udta/GPMF box, such as MINF (model) and ZFOV (field of view)."""
    settings: dict = {}
    for key, type_code, value in _iterate_fields(payload):
        fields = _parse_fields(value) if type_code == b"\0" else {key: (type_code, value)}
        settings |= {name: field[1] for name, field in fields.items()}
    return settings


def _parse_gps9(stream: Fields, duration: float) -> Iterator[GpsRecord]:
    scales = _read_integers(stream, b"SCAL")
    for values in struct.iter_unpack(">7i2H", stream[b"GPS9"][1]):
        latitude, longitude, _, _, _, days, seconds, dilution, fix = (
            value / scale for value, scale in zip(values, scales, strict=True)
        )
        has_fix = fix >= _MIN_FIX and dilution <= _MAX_DILUTION
        timestamp = _EPOCH + days * 86400 + seconds
        yield (
            GpsRecord(latitude, longitude, timestamp, is_2d=fix == _MIN_FIX)
            if has_fix
            else GpsRecord()
        )


def _parse_gps5(stream: Fields, duration: float) -> Iterator[GpsRecord]:
    scales = _read_integers(stream, b"SCAL") * 2  # one scale may stand for all fields
    (fix,) = _read_integers(stream, b"GPSF") or (3,)
    (dilution,) = _read_integers(stream, b"GPSP") or (0,)
    start = math.nan
    if match := _TIME.match(stream.get(b"GPSU", (b"", b""))[1]):
        year, month, day, hour, minute = map(int, match.groups()[:5])
        start = make_timestamp(year, month, day, hour, minute, float(match[6]))
    has_fix = fix >= _MIN_FIX and dilution / 100 <= _MAX_DILUTION
    rows = list(struct.iter_unpack(">5i", stream[b"GPS5"][1]))
    for index, row in enumerate(rows):
        timestamp = start + duration * index / len(rows)
        record = GpsRecord(row[0] / scales[0], row[1] / scales[1], timestamp, is_2d=fix == _MIN_FIX)
        yield record if has_fix else GpsRecord()


def _parse_glpi(stream: Fields, duration: float) -> Iterator[GpsRecord]:
    scales = _read_integers(stream, b"SCAL")
    for latitude, longitude in struct.iter_unpack(">4x2i16x", stream[b"GLPI"][1]):
        yield GpsRecord(latitude / scales[1], longitude / scales[2])


def _read_integers(stream: Fields, key: bytes) -> list[int]:
    type_code, value = stream.get(key, (b"l", b""))
    return [number for (number,) in struct.iter_unpack(_INTEGER_FORMATS[type_code], value)]


def _parse_fields(payload: bytes) -> Fields:
    return {key: (type_code, value) for key, type_code, value in _iterate_fields(payload)}


def _iterate_fields(payload: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    offset = 0
    while offset + 8 <= len(payload):
        key, type_code, item_size, count = struct.unpack_from(">4scBH", payload, offset)
        end = offset + 8 + item_size * count
        yield key, type_code, payload[offset + 8 : end]
        offset = end + -end % 4
