"""Checks the times and compass headings of photos against the other photos of their camera."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from tsr_jax.geo.clocks import to_timestamp
from tsr_jax.geo.exif import PhotoMetadata
from tsr_jax.geo.geodesy import compute_distance, subtract_angles
from tsr_jax.geo.trajectory import Trajectory

_MAX_STEP, _MAX_WAIT = 150.0, 300.0  # metres and seconds between two photos of a sequence
_MAX_BURST_DISTANCE = 100.0  # metres between photos that were really taken in the same second
_MIN_STUCK_COUNT, _MIN_STUCK_DISTANCE = 3, 8.0  # photos with one heading, and metres they span
_COURSE_TOLERANCE = 20.0  # degrees


def drop_batch_times(photos: Sequence[PhotoMetadata]) -> list[PhotoMetadata]:
    """Remove a time that several photos share because it is that of an export."""
    groups = defaultdict(list)
    for photo in photos:
        groups[photo.path.parent, photo.camera.name, photo.capture_time].append(photo)
    invalid = set()
    for group in groups.values():
        positions = [photo.position for photo in group if photo.position]
        spread = max((compute_distance(positions[0], other) for other in positions), default=0)
        if len(group) > 1 and (spread > _MAX_BURST_DISTANCE or not group[0].is_time_original):
            invalid |= {photo.path for photo in group}
    return [
        photo._replace(capture_time=None) if photo.path in invalid else photo for photo in photos
    ]


def infer_headings(photos: Sequence[PhotoMetadata]) -> list[PhotoMetadata]:
    """Give each photo its direction of travel, and use that where a compass is absent or stuck."""
    updated: dict[Path, PhotoMetadata] = {}
    for sequence in _split_sequences([photo for photo in photos if photo.position]):
        updated |= {photo.path: photo for photo in _infer_sequence_headings(sequence)}
    return [updated.get(photo.path, photo) for photo in photos]


def _split_sequences(photos: list[PhotoMetadata]) -> Iterator[list[PhotoMetadata]]:
    def get_time(photo: PhotoMetadata) -> float:
        return to_timestamp(photo.capture_time) if photo.capture_time else math.inf

    def get_camera_key(photo: PhotoMetadata) -> tuple[str, str, float]:
        return str(photo.path.parent), photo.camera.name, photo.camera.yaw or 0

    def get_sort_key(photo: PhotoMetadata) -> tuple[tuple[str, str, float], float, str]:
        padded_name = re.sub(r"\d+", lambda match: match[0].zfill(20), photo.path.name)
        return get_camera_key(photo), get_time(photo), padded_name

    for _, group in groupby(sorted(photos, key=get_sort_key), get_camera_key):
        sequence: list[PhotoMetadata] = []
        for photo in group:
            if sequence and (
                _measure_distance(sequence[-1], photo) > _MAX_STEP
                or get_time(photo) - get_time(sequence[-1]) > _MAX_WAIT
            ):
                yield sequence
                sequence = []
            sequence.append(photo)
        yield sequence


def _measure_distance(start: PhotoMetadata, end: PhotoMetadata) -> float:
    assert start.position and end.position
    return compute_distance(start.position, end.position)


def _infer_sequence_headings(photos: list[PhotoMetadata]) -> Iterator[PhotoMetadata]:
    positions = [photo.position for photo in photos if photo.position]
    indices = np.arange(len(photos), dtype=float)
    points = np.array([position[:2] for position in positions])
    travel = Trajectory(indices, points, np.zeros(len(photos), int)).sample(indices).heading
    tagged = np.array([photo.course for photo in photos], float)
    tagged[_find_stuck_values(photos, tagged, travel)] = np.nan
    courses = np.where(np.isnan(tagged), travel, tagged)

    compass = np.array([position.heading for position in positions], float)
    compass[[not photo.has_compass for photo in photos]] = np.nan
    yaw = photos[0].camera.yaw or 0.0
    compass[_find_stuck_values(photos, compass, courses + yaw)] = np.nan
    # The photos with a working compass show how the camera is mounted, if they agree.
    offsets = np.exp(1j * np.radians((compass - courses)[~np.isnan(compass - courses)]))
    if len(offsets) >= _MIN_STUCK_COUNT and abs(offsets.mean()) > 0.9:
        yaw = float(np.angle(offsets.mean(), deg=True))
    headings = np.where(np.isnan(compass), (courses + yaw) % 360, compass)

    columns = headings.tolist(), courses.tolist(), compass.tolist()
    for photo, position, heading, course, measured in zip(photos, positions, *columns, strict=True):
        yield photo._replace(
            position=position._replace(heading=None if math.isnan(heading) else heading),
            course=None if math.isnan(course) else course,
            has_compass=not math.isnan(measured),
        )


def _find_stuck_values(
    photos: list[PhotoMetadata], directions: np.ndarray, courses: np.ndarray
) -> np.ndarray:
    """bool [n]: runs of one direction that contradict the course while the camera moves."""
    is_stuck = np.zeros(len(photos), bool)
    # A magnetic heading's correction varies slightly with the position.
    is_repeat = np.abs(subtract_angles(directions[:-1], directions[1:])) < 0.005
    for run in np.split(np.arange(len(photos)), np.flatnonzero(~is_repeat) + 1):
        is_long = len(run) >= _MIN_STUCK_COUNT or (len(run) == 2 and directions[run[0]] == 0)
        if is_long and _measure_distance(photos[run[0]], photos[run[-1]]) >= _MIN_STUCK_DISTANCE:
            errors = np.abs(subtract_angles(directions[run], courses[run]))
            is_stuck[run] = (errors > _COURSE_TOLERANCE).any()
    return is_stuck
