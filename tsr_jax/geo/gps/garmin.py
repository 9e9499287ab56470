"""Garmin dashcams: a uuid box with the whole track, or PNDM samples in a text track."""

import struct
from collections.abc import Iterable, Iterator

from tsr_jax.geo.gps.records import GpsRecord

UUID = bytes.fromhex("9b630f8d637440ec8204bc5ff5091728")
SEMICIRCLE = 180 / 2**31  # degrees
_EPOCH = -2_082_844_800  # 1904-01-01
_NO_FIX = -(2**31)


def parse_box(payload: bytes) -> Iterator[GpsRecord]:
    """The 20-byte records of a box whose payload starts with UUID."""
    for offset in range(33, len(payload) - 19, 20):
        seconds, latitude, longitude = struct.unpack_from(">I8x2i", payload, offset)
        yield _make_record(latitude, longitude)._replace(timestamp=seconds + _EPOCH)


def parse_samples(samples: Iterable[tuple[bytes, float]]) -> Iterator[GpsRecord]:
    """The positions in a track's PNDM samples, each given with its video time."""
    rows = [(sample.partition(b"PNDM")[2], time) for sample, time in samples]
    rows = [(payload, time) for payload, time in rows if len(payload) >= 16]
    # Both byte orders occur. The speed, a uint16 that is below 256, shows which.
    is_little_endian = sum(payload[4] - payload[5] for payload, _ in rows) > 0
    for payload, time in rows:
        latitude, longitude = struct.unpack_from("<2i" if is_little_endian else ">2i", payload, 8)
        yield _make_record(latitude, longitude)._replace(video_time=time)


def _make_record(latitude: int, longitude: int) -> GpsRecord:
    if _NO_FIX in (latitude, longitude):
        return GpsRecord()
    return GpsRecord(latitude * SEMICIRCLE, longitude * SEMICIRCLE)
