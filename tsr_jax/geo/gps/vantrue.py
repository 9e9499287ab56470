"""The FMAS samples in the gpmd track of a Vantrue N2S. Other models write freeGPS blocks."""

import struct
from collections.abc import Iterator

from tsr_jax.geo.gps.records import GpsRecord, make_timestamp


def parse_sample(sample: bytes, time: float) -> Iterator[GpsRecord]:
    """Angles are stored as degrees, minutes and hundredths of a second."""
    status, east, north, *angles = struct.unpack_from("<3c2BxH2BH", sample, 0x78)
    if status != b"A":
        yield GpsRecord()
        return
    longitude, latitude = (
        degrees + minutes / 60 + hundredths / 360_000
        for degrees, minutes, hundredths in (angles[:3], angles[3:])
    )
    yield GpsRecord(
        -latitude if north == b"S" else latitude,
        -longitude if east == b"W" else longitude,
        make_timestamp(*struct.unpack_from("<H5B", sample, 0x60)),
        time,
        is_utc=False,
    )
