"""Corrects videos with the others of their camera: chapters cannot overlap, and channels do."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.geo.cleaning import Warn
from tsr_jax.geo.clocks import TimeSource, to_timestamp
from tsr_jax.geo.filenames import get_series_key, get_sort_key, parse_gopro_chapter, parse_timestamp
from tsr_jax.geo.video_metadata import VideoMetadata

_SAME_START = 1.0  # seconds; clocks are rounded to the second
_LOOP_OVERLAP = 5.0  # seconds that a dashcam may repeat at the start of its next file
_CHANNEL_DELAYS = (0, 1, -1, 2, -2)  # seconds between the file names of one dashcam's channels

type Read = Callable[[Path], VideoMetadata]


def chain_chapters(videos: Sequence[VideoMetadata], read: Read, warn: Warn) -> list[VideoMetadata]:
    """Make each chapter of a split recording start where the previous one ends.

    Args:
        videos: The inputs. The result has the same order.
        read: Reads a file that is not an input, since an earlier chapter's duration matters.
        warn: Is told of missing chapters and of overlaps that remain.
    """
    series = defaultdict(list)
    for video in videos:
        series[get_series_key(video.path), video.size, video.camera.name].append(video)
    list_series = cache(_list_series)
    corrected: dict[Path, VideoMetadata] = {}
    for ((directory, name), *_), members in series.items():
        members = _add_earlier_chapters(members, list_series(directory).get(name, []), read)
        members = _chain_series(_correct_end_times(members), warn)
        corrected |= {video.path: video for video in members}
    return [corrected[video.path] for video in videos]


def share_tracks(videos: Sequence[VideoMetadata]) -> list[VideoMetadata]:
    """Give a dashcam's other channels the GPS track that only its front channel holds."""
    named = {
        video.path: round(to_timestamp(moment))
        for video in videos
        if video.camera.yaw is not None and (moment := parse_timestamp(video.path.name))
    }
    donors = {
        (video.path.absolute().parent.parent, named[video.path]): video
        for video in videos
        if video.track and video.path in named
    }

    def borrow_track(video: VideoMetadata) -> VideoMetadata:
        for delay in _CHANNEL_DELAYS if video.path in named and not video.track else ():
            donor = donors.get((video.path.absolute().parent.parent, named[video.path] - delay))
            if donor and donor.track and donor.camera.yaw != video.camera.yaw:
                origin = None if donor.track.origin is None else donor.track.origin + delay
                return replace(
                    donor,
                    path=video.path,
                    duration=video.duration,
                    camera=video.camera,
                    start=donor.start and donor.start.shift(delay),
                    track=donor.track._replace(origin=origin),
                )
        return video

    return list(map(borrow_track, videos))


def _list_series(directory: Path) -> dict[str, list[Path]]:
    series = defaultdict(list)
    for path in sorted(directory.glob("*"), key=get_sort_key):
        series[get_series_key(path)[1]].append(path)
    return series


def _add_earlier_chapters(
    videos: list[VideoMetadata], siblings: list[Path], read: Read
) -> list[VideoMetadata]:
    by_path = {video.path: video for video in videos}
    for previous, path in reversed(list(pairwise(siblings))):
        if path in by_path and previous not in by_path and _has_camera_clock(by_path[path]):
            try:
                candidate = read(previous)
            except UserError:
                continue
            if _has_same_start(candidate, by_path[path]) or parse_gopro_chapter(path.name):
                by_path[previous] = candidate
    return sorted(by_path.values(), key=lambda video: get_sort_key(video.path))


def _has_camera_clock(video: VideoMetadata) -> bool:
    return video.start is not None and video.start.source not in (TimeSource.GPS, TimeSource.FLAG)


def _get_start(video: VideoMetadata) -> float:
    return to_timestamp(video.start.moment) if video.start else math.nan


def _has_same_start(previous: VideoMetadata, video: VideoMetadata) -> bool:
    """Whether both files carry the start time of the whole recording."""
    difference = abs(_get_start(video) - _get_start(previous))
    is_same_camera = (previous.size, previous.camera) == (video.size, video.camera)
    return is_same_camera and difference <= min(_SAME_START, previous.real_duration / 4)


def _measure_overlap(previous: VideoMetadata, video: VideoMetadata) -> float:
    return _get_start(previous) + previous.real_duration - _get_start(video)


def _correct_end_times(videos: list[VideoMetadata]) -> list[VideoMetadata]:
    """Where creation_time gives overlaps as a start, and none as an end, it is the end."""
    if not all(video.start and video.start.source is TimeSource.UNVERIFIED_TAG for video in videos):
        return videos
    shifted = [
        replace(video, start=video.start and video.start.shift(-video.real_duration))
        for video in videos
    ]
    as_starts, as_ends = (
        max((_measure_overlap(*pair) for pair in pairwise(series)), default=0)
        for series in (videos, shifted)
    )
    has_chapters = any(_has_same_start(*pair) for pair in pairwise(videos))
    return shifted if as_starts > _LOOP_OVERLAP and as_ends <= 2 and not has_chapters else videos


def _chain_series(videos: list[VideoMetadata], warn: Warn) -> list[VideoMetadata]:
    chained: list[VideoMetadata] = []
    for original, video in zip([None, *videos], videos, strict=False):
        previous = chained[-1] if chained else None
        is_continuation = bool(original and _has_same_start(original, video))
        if (chapter := parse_gopro_chapter(video.path.name)) and chapter[1]:
            if original and get_sort_key(original.path) == [chapter[1] - 1]:
                is_continuation |= _measure_overlap(chained[-1], video) > _SAME_START
                is_continuation |= not (original.start and _has_camera_clock(original))
            else:  # some models give each chapter its own start, which a lone one cannot show
                previous, is_continuation = None, is_continuation or original is None
        if not _has_camera_clock(video):
            pass
        elif is_continuation and previous and previous.start:
            video = replace(video, start=previous.start.shift(previous.real_duration))
        elif is_continuation:
            warn(
                f"{video.path} is a later chapter of a recording, and its start depends on an "
                "earlier chapter that is missing. Add that file, or give --start_time."
            )
            video = replace(video, start=None)
        elif (
            previous and _LOOP_OVERLAP < _measure_overlap(previous, video) <= previous.real_duration
        ):
            warn(
                f"{video.path} starts {_measure_overlap(previous, video):.0f} s before "
                f"{previous.path} ends. If one camera recorded both, one start time is wrong."
            )
        chained.append(video)
    return chained
