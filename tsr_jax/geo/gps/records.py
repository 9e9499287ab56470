"""What every GPS parser returns."""

import math
import mmap
import struct
from datetime import UTC, datetime
from typing import NamedTuple

from tsr_jax.geo.geodesy import is_valid_fix

type Bytes = bytes | mmap.mmap

# What a parser raises on corrupt data.
PARSE_ERRORS = (struct.error, ValueError, LookupError, ArithmeticError, TypeError)


class GpsRecord(NamedTuple):
    """NaN marks what is unknown. A record without a fix is kept, because it takes up time."""

    latitude: float = math.nan
    longitude: float = math.nan
    timestamp: float = math.nan  # seconds since 1970
    video_time: float = math.nan  # seconds from the first frame
    is_utc: bool = True  # False where `timestamp` may be local time
    is_2d: bool = False  # True for a fix from only three satellites

    @property
    def has_fix(self) -> bool:
        return is_valid_fix(self.latitude, self.longitude)


def make_timestamp(year: int, month: int, day: int, hour: int, minute: int, second: float) -> float:
    """Seconds since 1970, or NaN for an invalid date. `year` has two or four digits."""
    try:
        moment = datetime(year + 2000 * (year < 100), month, day, hour, minute, tzinfo=UTC)
    except ValueError, OverflowError:
        return math.nan
    return moment.timestamp() + second if 0 <= second < 61 else math.nan


def convert_degrees_minutes(value: float, hemisphere: bytes = b"") -> float:
    """Signed degrees from NMEA's DDDMM.MMMM, or NaN if the minutes are out of range."""
    degrees, minutes = divmod(abs(value), 100)
    sign = -1 if hemisphere in (b"S", b"W") or value < 0 else 1
    return sign * (degrees + minutes / 60) if minutes <= 60 else math.nan
