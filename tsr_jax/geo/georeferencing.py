"""Finds when and where each video and photo of a survey was recorded."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tsr_jax.errors import UserError, format_items
from tsr_jax.geo.cleaning import Warn, build_trajectory
from tsr_jax.geo.clock_matching import (
    TimeSpan,
    convert_without_track,
    match_clocks,
    require_overlap,
)
from tsr_jax.geo.clocks import StartTime, TimeSource
from tsr_jax.geo.exif import PhotoMetadata, read_photo_metadata
from tsr_jax.geo.gps.sidecars import SIDECAR_SUFFIXES, SidecarReader
from tsr_jax.geo.gpx import TRACK_SUFFIXES, read_gpx
from tsr_jax.geo.photo_sequences import drop_batch_times, infer_headings
from tsr_jax.geo.recording import Recording
from tsr_jax.geo.series import chain_chapters, share_tracks
from tsr_jax.geo.trajectory import Trajectory
from tsr_jax.geo.video_metadata import VideoMetadata, read_video_metadata
from tsr_jax.io.recordings import is_video


@dataclass
class Inputs:
    videos: list[Recording] = field(default_factory=list)
    photos: list[PhotoMetadata] = field(default_factory=list)
    trajectory: Trajectory | None = None  # that of `gpx`
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # one for each unreadable video


def georeference(
    paths: Sequence[Path],
    *,
    gpx: str | os.PathLike[str] | None = None,
    clock_offset: float | None = None,
    start_time: datetime | str | None = None,
    frame_interval: float | None = None,
) -> Inputs:
    """Read the times, positions and camera tags of videos and photos. No frame is decoded.

    Args:
        paths: Videos and photos. Sidecar files among them are ignored.
        gpx: A track or a directory of tracks. It overrides a video's GPS data, but not a photo's.
        clock_offset: Seconds to add to the camera's clock to get UTC.
        start_time: The start of the only video, as a datetime or in ISO 8601.
        frame_interval: Real seconds between the frames of a time lapse.

    Raises:
        UserError: For an invalid argument, or times that miss `gpx` or match it ambiguously.
    """
    if clock_offset is not None and not abs(clock_offset) < 1e10:
        raise UserError(f"--clock_offset={clock_offset} must be a number of seconds.")
    if frame_interval is not None and not 0 < frame_interval < math.inf:
        raise UserError(f"--frame_interval={frame_interval} must be a positive number of seconds.")
    inputs = Inputs()
    warn = inputs.warnings.append
    paths = _remove_sidecars(paths, has_track=gpx is not None)
    video_paths = dict.fromkeys(path for path in paths if is_video(path))
    start = _parse_start_time(start_time, len(video_paths))
    trajectory = inputs.trajectory = None if gpx is None else read_gpx(Path(gpx), warn)

    sidecars = SidecarReader(warn, has_track=trajectory is not None)
    read = partial(read_video_metadata, sidecars=sidecars, frame_interval=frame_interval)
    videos = []
    for path in video_paths:
        try:
            videos.append(replace(read(path), start=start) if start else read(path))
        except UserError as error:
            inputs.failures.append(str(error))
    videos = share_tracks(chain_chapters(videos, read, warn))
    photos = drop_batch_times([read_photo_metadata(p) for p in paths if p not in video_paths])

    spans = {video.path: span for video in videos if (span := _get_video_span(video))}
    spans |= {photo.path: span for photo in photos if (span := _get_photo_span(photo))}
    starts = {path: convert_without_track(span, clock_offset) for path, span in spans.items()}
    if trajectory:
        pending = [video.path for video in videos]
        pending += [photo.path for photo in photos if not photo.position and photo.path.exists()]
        is_required = not any(photo.position for photo in photos)
        starts |= _match_track(pending, spans, trajectory, clock_offset, is_required=is_required)
    inputs.videos = [
        _build_recording(video, starts.get(video.path), trajectory, clock_offset, warn)
        for video in videos
    ]
    photos = [_locate_photo(photo, starts.get(photo.path), trajectory) for photo in photos]
    unlocated = [photo for photo in photos if not photo.position]
    if names := [str(photo.path) for photo in unlocated if photo.has_gps_tags]:
        warn(f"Photos whose GPS tags hold no valid position: {format_items(names, 5)}.")
    if trajectory and (names := [str(p.path) for p in unlocated if not p.capture_time]):
        warn(f"Photos without a capture time to match to --gpx: {format_items(names, 5)}.")
    inputs.photos = infer_headings(photos)
    return inputs


def _remove_sidecars(paths: Sequence[Path], *, has_track: bool) -> list[Path]:
    """A shell's `drive/*` names tracks and sidecars too."""
    media = [path for path in paths if not path.name.lower().endswith(SIDECAR_SUFFIXES)]
    stems = {path.stem for path in media} | {path.name for path in media}
    for path in paths:
        is_track = path.name.lower().endswith(TRACK_SUFFIXES) and path.stem not in stems
        if not media or (is_track and not has_track):
            raise UserError(f"{path} is a track. Give --gpx={path}, and then the videos.")
    return media


def _parse_start_time(value: datetime | str | None, video_count: int) -> StartTime | None:
    if not value:
        return None
    if video_count != 1:
        raise UserError(f"--start_time is that of one video, but there are {video_count}.")
    moment: datetime | None
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        moment = None
    if moment is None or len(str(value)) <= len("2024-05-03") or not 1970 < moment.year < 9000:
        raise UserError(f"--start_time={value} must be like 2024-05-03T14:22:33+02:00.")
    return StartTime(moment, TimeSource.FLAG)


def _get_clock_key(path: Path, camera_name: str) -> tuple[str, str]:
    """Files with one camera name and one pattern of file name are taken to share a clock."""
    pattern = re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", path.stem))
    return camera_name, pattern + path.suffix.lower()


def _get_video_span(video: VideoMetadata) -> TimeSpan | None:
    if video.start is None:
        return None
    clock = _get_clock_key(video.path, video.camera.name)
    may_be_utc = video.start.source is TimeSource.UNVERIFIED_TAG
    return TimeSpan(
        str(video.path), video.start.moment, video.real_duration, clock, video.location, may_be_utc
    )


def _get_photo_span(photo: PhotoMetadata) -> TimeSpan | None:
    if photo.capture_time is None:
        return None
    clock = _get_clock_key(photo.path, photo.camera.name)
    return TimeSpan(str(photo.path), photo.capture_time, 0.0, clock, photo.position)


def _match_track(
    paths: list[Path],
    spans: dict[Path, TimeSpan],
    trajectory: Trajectory,
    clock_offset: float | None,
    *,
    is_required: bool,
) -> dict[Path, float]:
    """The UTC starts of those `paths` that have a time. With `is_required`, one must have."""
    timed = {path: spans[path] for path in paths if path in spans}
    if paths and not timed and is_required:
        raise UserError(
            f"{paths[0]} does not say when it was recorded, so --gpx cannot be matched to it. For "
            "a video, give its start, such as --start_time=2024-05-03T14:22:33+02:00. For a later "
            "chapter, put the earlier ones in its directory."
        )
    starts = match_clocks(list(timed.values()), trajectory, clock_offset)
    require_overlap(list(timed.values()), starts, trajectory)
    return dict(zip(timed, starts, strict=True))


def _build_recording(
    video: VideoMetadata,
    start: float | None,
    trajectory: Trajectory | None,
    clock_offset: float | None,
    warn: Warn,
) -> Recording:
    path = video.path
    recording = Recording(path, video.duration, start, video.time_scale or 1, camera=video.camera)
    if video.time_scale is None and (trajectory or video.track):
        warn(f"{path} is a time lapse that does not state its interval. Give --frame_interval.")
        return recording
    if trajectory and start is not None:
        if not video.track or trajectory.overlaps(start, start + video.real_duration):
            return replace(recording, trajectory=trajectory, origin=start)
        warn(f"The GPX track does not cover {path}, so the video's own GPS data is used.")
    if video.track:
        trajectory = build_trajectory([video.track.fixes], path, warn)
        if video.track.origin is not None:
            return replace(recording, trajectory=trajectory, origin=video.track.origin)
        if span := _get_video_span(video):
            try:
                (origin,) = match_clocks([span], trajectory, clock_offset)
                require_overlap([span], [origin], trajectory)
            except UserError as error:
                warn(f"{path} cannot be matched to the GPS log beside it. {error}")
                return recording
            return replace(recording, start=origin, trajectory=trajectory, origin=origin)
    if trajectory:
        warn(
            f"{path} does not say when it was recorded, so its signs have no position. "
            "Survey it with --start_time."
        )
    elif video.gps_problem:
        warn(f"{path} {video.gps_problem}, so its signs have no position. Give --gpx.")
    return recording


def _locate_photo(
    photo: PhotoMetadata, timestamp: float | None, trajectory: Trajectory | None
) -> PhotoMetadata:
    if timestamp is None or not 0 < timestamp < 2e11:
        return photo
    photo = photo._replace(capture_time=datetime.fromtimestamp(timestamp, UTC))
    if trajectory and not photo.position and (position := trajectory.interpolate(timestamp)):
        return photo._replace(position=position, course=position.heading)
    return photo
