"""Builds the records of a recording's signs from its tracks and their locations."""

import dataclasses
import math
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.geo.triangulation import compute_error_radius
from tsr_jax.geo.zones import get_country
from tsr_jax.surveying.camera_paths import CameraPath
from tsr_jax.surveying.localization import LocatedPath, SignLocation
from tsr_jax.surveying.results import Coverage, TrackRecord
from tsr_jax.surveying.search import SignSearcher, SignTrack


def build_records(
    searcher: SignSearcher, path: CameraPath, locations: Sequence[SignLocation | None]
) -> list[TrackRecord]:
    """In the order that the signs were passed. `locations` are those of `path.tracks`."""
    records = []
    duplicates = set() if path.photo_paths else _find_duplicates(searcher, path.tracks)
    for index, (track, location) in enumerate(zip(path.tracks, locations, strict=True)):
        if index in duplicates:
            continue
        country = searcher.country or (location and get_country(*location.camera[:2]))
        if path.photo_paths:
            file, video_time = path.photo_paths[path.find_index(track.time)], None
        else:
            file, video_time = path.name, track.time / path.time_scale
        if not (sign := searcher.describe_track(track, file, video_time, country)):
            continue
        span = track.views[0][0], track.views[-1][0]
        first, last = (_format_time(path.timestamps[path.find_index(time)]) for time in span)
        sign = dataclasses.replace(sign, first_seen=first, last_seen=last)
        record = TrackRecord(sign, path.name, span, track.size, track.image_name)
        order = span[1] if path.photo_paths else track.time, track.box[1]
        records.append((order, _attach_location(record, location) if location else record))
    return [record for _, record in sorted(records, key=lambda pair: pair[0])]


def build_coverage(located: LocatedPath) -> Coverage:
    path = located.path
    is_known, start = ~np.isnan(path.coordinates[:, 0]), path.timestamps[0]
    return Coverage(
        path.name,
        None if np.isnan(start) else datetime.fromtimestamp(start, UTC),
        path.coordinates[is_known],
        located.headings[is_known],
        min(math.degrees(located.camera.field_of_view), 360),
    )


def _find_duplicates(searcher: SignSearcher, tracks: Sequence[SignTrack]) -> set[int]:
    """Of two named tracks whose boxes stay nested, the index of the less confident one.

    Frames can alternate between a board and the face on it. A zone's board always wins.
    """
    zone_ids = searcher.detector.classifier.decision_rule.zone_ids
    named = (index for index, track in enumerate(tracks) if track.class_id != NO_CLASS)
    duplicates: set[int] = set()
    active: list[int] = []
    for index in sorted(named, key=lambda index: tracks[index].views[0][0]):
        active = [
            other for other in active if tracks[other].views[-1][0] >= tracks[index].views[0][0]
        ]
        for other in active:
            if _is_nested(tracks[index], tracks[other]):
                ranks = {
                    each: (tracks[each].class_id in zone_ids, tracks[each].confidence)
                    for each in (index, other)
                }
                duplicates.add(min(ranks, key=ranks.__getitem__))
        active.append(index)
    return duplicates


def _is_nested(track: SignTrack, other: SignTrack) -> bool:
    """Whether, in the time that they share, most boxes of `track` nest with those of `other`."""
    views, other_views = np.array(track.views), np.array(other.views)
    views = views[(views[:, 0] >= other_views[0, 0]) & (views[:, 0] <= other_views[-1, 0])]
    edges = [np.interp(views[:, 0], other_views[:, 0], column) for column in other_views.T[1:5]]
    is_nested = boxes.compute_nesting(views[:, 1:5], np.stack(edges, 1)).diagonal()
    return bool(is_nested.sum() >= max(2, 0.6 * len(views)))


def _attach_location(record: TrackRecord, location: SignLocation) -> TrackRecord:
    covariance = location.covariance + location.gps_error**2 * np.eye(2)
    sign = dataclasses.replace(
        record.sign,
        latitude=round(location.position.latitude, 7),
        longitude=round(location.position.longitude, 7),
        heading=_round_angle(location.camera.heading),
        position_error=round(float(compute_error_radius(covariance)), 1),
        direction=_round_angle(location.direction),
        camera_latitude=round(location.camera.latitude, 7),
        camera_longitude=round(location.camera.longitude, 7),
    )
    (north, cross), (_, east) = location.covariance.tolist()
    return dataclasses.replace(
        record,
        sign=sign,
        covariance=((north, cross), (cross, east)),
        gps_error=location.gps_error,
        lateral_offset=location.lateral_offset,
    )


def _round_angle(degrees: float | None) -> float | None:
    return None if degrees is None else round(degrees, 1) % 360


def _format_time(timestamp: float) -> str | None:
    return None if np.isnan(timestamp) else f"{datetime.fromtimestamp(timestamp, UTC):%FT%TZ}"
