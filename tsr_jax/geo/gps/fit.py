"""Garmin's FIT activity files, from cycle computers, watches and VIRB cameras."""

import io
import math
from collections.abc import Iterator

from tsr_jax.geo.gps.garmin import SEMICIRCLE
from tsr_jax.geo.gps.records import GpsRecord

_EPOCH = 631_065_600  # 1989-12-31
_MIN_ABSOLUTE_TIME = 0x10000000  # a smaller timestamp counts from the device's power-on


def parse_activity(data: bytes) -> Iterator[GpsRecord]:
    """Raises ValueError at the first corrupt message, after the records before it."""
    import fitdecode

    reader = fitdecode.FitReader(
        io.BytesIO(data),
        processor=None,
        check_crc=fitdecode.CrcCheck.DISABLED,
        error_handling=fitdecode.ErrorHandling.IGNORE,
    )
    rows, power_on_time, failure = [], math.nan, None
    try:
        for message in reader:
            if not isinstance(message, fitdecode.FitDataMessage):
                continue
            fields = {field.name: field.raw_value for field in message.fields}
            if message.name == "timestamp_correlation":
                power_on_time = fields["timestamp"] - fields["system_timestamp"]
            elif message.name == "record":
                rows.append(
                    [fields.get(key) for key in ("position_lat", "position_long", "timestamp")]
                )
    except Exception as error:  # fitdecode raises many types for corrupt input
        failure = ValueError(str(error))
    for latitude, longitude, seconds in rows:
        if isinstance(latitude, int) and isinstance(longitude, int) and isinstance(seconds, int):
            timestamp = _EPOCH + seconds + (power_on_time if seconds < _MIN_ABSOLUTE_TIME else 0)
            yield GpsRecord(latitude * SEMICIRCLE, longitude * SEMICIRCLE, timestamp)
    if failure:
        raise failure
