"""When a video started according to its camera, and what is known about that clock's zone."""

import contextlib
import enum
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tsr_jax.geo.filenames import parse_timestamp

ZONE_STEP = 900  # seconds; every UTC offset is a multiple of it
MAX_UTC_OFFSET = 14 * 3600
# Seconds between naming a file and writing its creation_time. Within the first, both are as good.
_PRECISE_DELAY, _MAX_DELAY = 3, 30


class TimeSource(enum.Enum):
    FLAG = "--start_time"
    GPS = "GPS"
    TAG = "tag"
    FILENAME = "file name"
    # MP4 defines creation_time as UTC, but many cameras write their local time there.
    UNVERIFIED_TAG = "creation_time"


class StartTime(NamedTuple):
    moment: datetime  # has a tzinfo only if the zone is known
    source: TimeSource

    def shift(self, seconds: float) -> StartTime:
        return self._replace(moment=self.moment + timedelta(seconds=seconds))


def to_timestamp(moment: datetime) -> float:
    """Seconds since 1970. A time without a zone is read as UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def remove_zone_offset(seconds: float) -> float:
    """What remains of the difference between two clocks after the nearest whole zone step."""
    return (seconds + ZONE_STEP / 2) % ZONE_STEP - ZONE_STEP / 2


def is_android(name: str, tags: Mapping[str, str]) -> bool:
    return name.startswith("PXL_") or any(key.startswith("com.android.") for key in tags)


def parse_video_start(name: str, tags: Mapping[str, str], duration: float) -> StartTime | None:
    """The start of a video from its file name and container tags, or None if neither has it.

    Args:
        name: The file name. A time in it is the start, in local time except on a Pixel.
        tags: creation_time may be the start or the end, in UTC or local time. Its difference
            from the name shows which.
        duration: Seconds of real time.
    """
    dated = _parse_tag(tags.get("date", ""))  # QuickTime's ©day, or AVI's IDIT
    apple = _parse_tag(tags.get("com.apple.quicktime.creationdate", ""))
    if stated := apple or (dated if dated and dated.utcoffset() else None):
        return StartTime(stated, TimeSource.TAG)
    named = parse_timestamp(name)
    if named and name.startswith("PXL_"):
        return StartTime(named.replace(tzinfo=UTC), TimeSource.FILENAME)
    created = _parse_tag(tags.get("creation_time", ""))
    if created is None:
        if named:
            return StartTime(named, TimeSource.FILENAME)
        return StartTime(dated, TimeSource.TAG) if dated else None

    created = created.replace(tzinfo=created.tzinfo or UTC)
    from_end = created - timedelta(seconds=duration)
    is_phone = is_android(name, tags)  # writes the end of the recording, in UTC
    if named:
        for max_delay in (_PRECISE_DELAY, _MAX_DELAY):
            for start in (from_end, created) if is_phone else (created, from_end):
                difference = to_timestamp(named) - to_timestamp(start)
                delay = remove_zone_offset(difference)
                if abs(delay) > max_delay or abs(difference - delay) > MAX_UTC_OFFSET:
                    continue
                if max_delay > _PRECISE_DELAY:
                    start += timedelta(seconds=delay)
                if is_phone or abs(difference - delay) >= 3600:
                    return StartTime(start, TimeSource.TAG)
                if abs(difference - delay) < 1:
                    return StartTime(start.replace(tzinfo=None), TimeSource.FILENAME)
        if not is_phone:  # an editor or a copy has rewritten the tag
            return StartTime(named, TimeSource.FILENAME)
    if is_phone:
        return StartTime(from_end, TimeSource.TAG)
    return StartTime(created.astimezone(UTC).replace(tzinfo=None), TimeSource.UNVERIFIED_TAG)


def _parse_tag(text: str) -> datetime | None:
    """FFmpeg joins repeated tags with ';'. The years 1904 and 1970 mean an unset clock."""
    for part in text.split(";"):
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(part.strip())
            if 1970 < moment.year < 9000 and ":" in part:
                return moment
    return None
