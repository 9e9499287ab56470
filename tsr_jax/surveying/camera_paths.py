"""Where the camera was along a video or a sequence of photos, with the signs that it saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from tsr_jax.geo import geodesy, odometry
from tsr_jax.geo.camera import wrap_angle
from tsr_jax.geo.clocks import to_timestamp
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.geo.metadata import Camera
from tsr_jax.geo.recording import Recording
from tsr_jax.geo.trajectory import MAX_GAP, MAX_PAUSE, Trajectory
from tsr_jax.surveying.photos import SequenceResult
from tsr_jax.surveying.search import SignTrack
from tsr_jax.surveying.sequences import Step
from tsr_jax.surveying.videos import VideoResult
from tsr_jax.tracking.optical_flow import POINT_COUNT

# Standard deviations of a receiver's slowly varying error, in metres on each axis.
VIDEO_GPS_ERROR, PHOTO_GPS_ERROR, PANORAMA_GPS_ERROR = 1.2, 3.0, 1.8


@dataclass(frozen=True, eq=False)
class CameraPath:
    """Arrays are over n frames or photos; NaN where unknown."""

    name: str  # the video, or the first photo
    camera: Camera  # with the yaw and the field of view that are known, from tags or flags
    size: tuple[int, int]
    tracks: list[SignTrack]
    growth: float  # see `Tracker.growth`
    times: np.ndarray  # on the tracker's clock
    timestamps: np.ndarray  # UTC seconds
    coordinates: np.ndarray  # [n, 2] latitude and longitude
    courses: np.ndarray  # direction of travel, in radians
    gps_error: float
    compass: np.ndarray | None = None  # headings of the optical axis, in radians
    matches: np.ndarray | None = None  # see `odometry.Motion`; None for photos
    photo_paths: Sequence[str] = ()
    time_scale: float = 1.0

    @cached_property
    def positions(self) -> np.ndarray:
        """Complex metres, accumulated step by step so that they are locally true on any drive."""
        is_known = ~np.isnan(self.coordinates[:, 0])
        latitudes, longitudes = np.radians(self.coordinates[is_known]).T
        parallels = np.cos((latitudes[1:] + latitudes[:-1]) / 2)
        steps = np.diff(latitudes) + 1j * parallels * wrap_angle(np.diff(longitudes))
        positions = np.full(len(is_known), complex(np.nan, np.nan))
        positions[is_known] = np.cumsum([0, *steps]) * math.degrees(geodesy.METRES_PER_DEGREE)
        return positions

    def find_index(self, time: float) -> int:
        return int(np.abs(self.times - time).argmin())


def trace_video(recording: Recording, camera: Camera, result: VideoResult) -> CameraPath:
    times = np.array(result.times)
    poses, start = recording.sample(times / recording.time_scale), recording.get_timestamp(0)
    return CameraPath(
        str(recording.path),
        camera,
        result.size,
        result.tracks,
        result.growth,
        times,
        times + (np.nan if start is None else start),
        np.stack([poses.latitude, poses.longitude], 1),
        np.radians(poses.heading),
        VIDEO_GPS_ERROR,
        matches=np.reshape(result.matches, (-1, POINT_COUNT, 2, 2)),
        time_scale=recording.time_scale,
    )


def trace_photos(steps: Sequence[Step], camera: Camera, result: SequenceResult) -> CameraPath:
    """Unreadable photos are left out."""
    readable = [step for index, step in enumerate(steps) if index not in result.failures]
    photos = [step.photo for step in readable]

    def collect(get_value: Callable) -> np.ndarray:
        return np.array(list(map(get_value, photos)), float)

    headings = np.radians(collect(lambda photo: photo.position and photo.position.heading))
    courses = np.radians(collect(lambda photo: photo.course))
    has_compass = any(photo.has_compass for photo in photos)
    stated_errors = [photo.position_error for photo in photos if photo.position_error]
    default_error = PANORAMA_GPS_ERROR if camera.panorama else PHOTO_GPS_ERROR
    return CameraPath(
        str(steps[0].photo.path),
        camera,
        result.size,
        result.tracks,
        result.growth,
        np.array([step.time for step in readable]),
        collect(lambda photo: photo.capture_time and to_timestamp(photo.capture_time)),
        collect(lambda photo: photo.position[:2] if photo.position else (None, None)).reshape(
            -1, 2
        ),
        courses,
        float(np.median(stated_errors)) / 1.5 if stated_errors else default_error,
        compass=headings if has_compass else None,
        photo_paths=[str(photo.path) for photo in photos],
    )


def build_motion(path: CameraPath) -> odometry.Motion:
    assert path.matches is not None
    return odometry.Motion(path.times, path.positions, path.courses, path.matches)


def build_polylines(
    sequences: Sequence[Sequence[Step]], trajectory: Trajectory | None
) -> list[list[GeoPosition]]:
    """Lines for the map: through each sequence of photos, and on to one that soon follows."""
    lines = [[step.photo.position for step in steps if step.photo.position] for steps in sequences]
    for before, after in pairwise(sequences):
        last, first = before[-1].photo, after[0].photo
        if last.capture_time and first.capture_time and last.position and first.position:
            start, end = to_timestamp(last.capture_time), to_timestamp(first.capture_time)
            if trajectory and 0 < end - start <= MAX_PAUSE:
                lines += trajectory.extract_polylines(start, end)
            elif 0 < end - start <= MAX_GAP:
                lines.append([last.position, first.position])
    return lines
