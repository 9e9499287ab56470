"""Google's Camera Motion Metadata (CAMM), which many 360-degree cameras write."""

import struct
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord

_POSITION, _GPS = 5, 6
_PACKET_SIZES = {0: 12, 1: 8, 2: 12, 3: 12, 4: 12, _POSITION: 24, _GPS: 56, 7: 12}
_GPS_EPOCH, _LEAP_SECONDS = 315_964_800, 18  # 1980-01-06; GPS time minus UTC since 2017
_FORMAT_DATE = 1_483_228_800  # 2017-01-01


def parse_sample(sample: bytes, time: float, file_time: float | None) -> Iterator[GpsRecord]:
    """The positions in one sample, which may hold several packets.

    The specification counts seconds from 1980, but many cameras count from 1970. The epoch that
    gives the date nearer to `file_time` is chosen, or without it a date after the format's own.
    """
    reference = file_time or _FORMAT_DATE + _GPS_EPOCH / 2
    offset = 0
    while offset + 4 <= len(sample):
        (kind,) = struct.unpack_from("<H", sample, offset + 2)
        if kind == _POSITION:
            latitude, longitude = struct.unpack_from("<2d", sample, offset + 4)
            yield GpsRecord(latitude, longitude, video_time=time)
        elif kind == _GPS:
            seconds, fix, latitude, longitude = struct.unpack_from("<di2d", sample, offset + 4)
            if seconds < reference - _GPS_EPOCH / 2:
                seconds += _GPS_EPOCH - _LEAP_SECONDS
            yield GpsRecord(latitude, longitude, seconds, time) if fix else GpsRecord()
        offset += 4 + _PACKET_SIZES.get(kind, len(sample))
