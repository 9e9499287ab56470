"""A georeferenced video: the time and the camera's pose for any of its frames."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.geo.metadata import Camera
from tsr_jax.geo.trajectory import Poses, Trajectory


@dataclass(frozen=True)
class Recording:
    """A video time is in seconds from the first frame, as a player shows it."""

    path: Path
    duration: float  # seconds of video; 0 if the file does not state it
    start: float | None = None  # of the first frame, in seconds since 1970 UTC
    time_scale: float = 1.0  # real seconds per second of video
    trajectory: Trajectory | None = None
    origin: float = 0.0  # the first frame's time on the trajectory's clock
    camera: Camera = field(default_factory=Camera)

    def get_timestamp(self, video_time: float) -> float | None:
        """Seconds since 1970 UTC, or None if the start or its zone is unknown."""
        return None if self.start is None else self.start + video_time * self.time_scale

    def locate(self, video_time: float) -> GeoPosition | None:
        """The camera's position and direction of travel, or None where it is unknown."""
        if self.trajectory is None:
            return None
        return self.trajectory.interpolate(self.origin + video_time * self.time_scale)

    def sample(self, video_times: ArrayLike) -> Poses:
        """`locate` for an array of video times, with the speed."""
        times = self.origin + np.atleast_1d(np.asarray(video_times, float)) * self.time_scale
        if self.trajectory is None:
            return Poses(*np.full((4, len(times)), np.nan))
        return self.trajectory.sample(times)

    def extract_polylines(self) -> list[list[GeoPosition]]:
        """The path driven during the video, split at the track's gaps."""
        if self.trajectory is None:
            return []
        end = self.origin + self.duration * self.time_scale
        return self.trajectory.extract_polylines(self.origin, end)
