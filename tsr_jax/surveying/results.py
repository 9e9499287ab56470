"""The results of a survey."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.inference.predictions import Box, Plate


@dataclass(frozen=True)
class SurveyedSign:
    """One physical sign. The fields are the keys of `survey --format=jsonl`; unknown is None."""

    path: str  # the video or photo of its best view
    class_id: int | None  # None for a sign that is none of the classes
    name: str
    meaning: str | None
    code: str | None
    confidence: float | None  # None once a reviewer has renamed it
    sightings: int  # the number of searched frames that showed it
    frame: int | None  # from 0; None for a photo
    time: float | None  # seconds into the video; None for a photo
    box: Box
    latitude: float | None = None  # of the sign
    longitude: float | None = None
    heading: float | None = None  # of the camera at the best view, in degrees from true north
    position_error: float | None = None  # metres: the radius that holds the sign 95 times in 100
    direction: float | None = None  # where its face points, in degrees from true north
    camera_latitude: float | None = None  # at the best view
    camera_longitude: float | None = None
    country: str | None = None  # ISO 3166-1 alpha-2
    value: float | None = None
    unit: str | None = None
    plates: tuple[Plate, ...] = ()  # top to bottom
    first_seen: str | None = None  # ISO 8601, UTC
    last_seen: str | None = None
    id: str | None = None
    crop: str | None = None  # its image file, with `save_dir`
    status: str | None = None  # relative to `previous`
    previous_name: str | None = None
    osm_status: str | None = None
    osm_id: str | None = None
    review: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"plates": [asdict(plate) for plate in self.plates]}

    @property
    def position(self) -> GeoPosition | None:
        """The sign's latitude and longitude, with the camera's heading."""
        if self.latitude is None or self.longitude is None:
            return None
        return GeoPosition(self.latitude, self.longitude, self.heading)


SIGN_KEYS = tuple(spec.name for spec in fields(SurveyedSign))


@dataclass(frozen=True)
class TrackRecord:
    """One pass of a sign, or several merged, with what merging and the review page need."""

    sign: SurveyedSign
    recording: str  # the video, or the first photo of a sequence
    time_span: tuple[float, float]  # first and last view, in seconds into the recording
    size: tuple[int, int]  # of the frame that `sign.box` refers to
    image_name: str = ""  # of its crop and frame in the result cache
    passes: tuple[TrackRecord, ...] = ()  # the records that were merged into this one
    # Of its position relative to the GPS track, [north, east] in square metres.
    covariance: tuple[tuple[float, float], tuple[float, float]] = ((1.0, 0.0), (0.0, 1.0))
    gps_error: float = 0.0  # standard deviation of the track itself, in metres on each axis
    lateral_offset: float | None = None  # metres from the path, to the right for who faces it


class Coverage(NamedTuple):
    """Where one recording's camera was and what it faced, as far as it was searched."""

    recording: str
    start: datetime | None  # with a time zone
    positions: np.ndarray  # [n, 2] latitude and longitude
    headings: np.ndarray  # [n] of the optical axis, in degrees; NaN where unknown
    field_of_view: float  # horizontal, in degrees; 360 for a panorama


@dataclass
class Survey:
    """Iterating gives the signs."""

    signs: list[SurveyedSign] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # why each unreadable file was skipped
    warnings: list[str] = field(default_factory=list)  # such as truncated or unpositioned files
    page: str | None = None  # the review page, with `save_dir`
    unmatched_edits: list[str] = field(default_factory=list)  # whose signs were not found

    def __iter__(self) -> Iterator[SurveyedSign]:
        return iter(self.signs)

    def __len__(self) -> int:
        return len(self.signs)
