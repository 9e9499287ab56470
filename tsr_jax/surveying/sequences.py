"""Groups photos into sequences, in which a sign is tracked as in a video."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tsr_jax.data.labels import make_natural_key
from tsr_jax.geo.clocks import to_timestamp
from tsr_jax.geo.exif import PhotoMetadata
from tsr_jax.geo.geodesy import compute_distance
from tsr_jax.tracking.tracks import SPARSE_SPACING

MAX_STEP = 60.0  # metres between two photos of a sequence
# Seconds between them: without positions, with positions, and while stationary.
MAX_GAP, MAX_POSITIONED_GAP, MAX_STATIONARY_GAP = 5.0, 30.0, 300.0
STATIONARY_DISTANCE = 10.0  # metres
# Whoever takes fewer photos moves more slowly, so the tracker is given no longer interval.
_MAX_INTERVAL = 1.5


class Step(NamedTuple):
    photo: PhotoMetadata
    time: float  # on the tracker's clock, from the first photo
    spacing: float  # to the nearer of its neighbours
    distance: float  # metres from the first photo, along the path


def group_photos(photos: Iterable[PhotoMetadata]) -> Iterator[list[list[Step]]]:
    """The sequences of each directory and camera. A photo with no time or position is its own."""
    for _, group in groupby(
        sorted(photos, key=_make_sort_key), lambda each: _make_sort_key(each)[0]
    ):
        sequences: list[list[PhotoMetadata]] = []
        for photo in group:
            if not sequences or not _is_successor(sequences[-1][-1], photo):
                sequences.append([])
            sequences[-1].append(photo)
        yield list(map(_build_steps, sequences))


def _make_sort_key(photo: PhotoMetadata) -> tuple[tuple[str, str], float, object]:
    time = to_timestamp(photo.capture_time) if photo.capture_time else math.inf
    camera = str(photo.path.parent), repr((photo.camera.name, photo.camera.panorama))
    return camera, time, make_natural_key(photo.path.name)


def _is_successor(previous: PhotoMetadata, photo: PhotoMetadata) -> bool:
    gap = None
    if previous.capture_time and photo.capture_time:
        gap = to_timestamp(photo.capture_time) - to_timestamp(previous.capture_time)
    if not (previous.position and photo.position):
        return gap is not None and gap <= MAX_GAP
    step = compute_distance(previous.position, photo.position)
    max_gap = MAX_STATIONARY_GAP if step <= STATIONARY_DISTANCE else MAX_POSITIONED_GAP
    return step <= MAX_STEP and (gap or 0) <= max_gap


def _build_steps(photos: list[PhotoMetadata]) -> list[Step]:
    times: list[float] = []
    for capture_time, group in groupby(photos, key=lambda photo: photo.capture_time):
        count = len(list(group))
        if capture_time:  # most cameras count whole seconds, so photos of one are spread over it
            times += [to_timestamp(capture_time) + index / count for index in range(count)]
        else:
            times += [(times[-1] if times else 0) + index + 1 for index in range(count)]
    gaps = np.clip(np.diff(times), 0.02, _MAX_INTERVAL)
    # A sign in a single photo is listed, however quickly the photos follow each other.
    spacings = np.minimum([math.inf, *gaps], [*gaps, math.inf]).clip(SPARSE_SPACING)
    distances = [
        compute_distance(first.position, second.position)
        if first.position and second.position
        else 0
        for first, second in pairwise(photos)
    ]
    columns = np.cumsum([0, *gaps]).tolist(), spacings.tolist(), np.cumsum([0, *distances]).tolist()
    return list(map(Step, photos, *columns, strict=True))
