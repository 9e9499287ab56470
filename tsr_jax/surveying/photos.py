"""Tracks the signs of a sequence of photos."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsr_jax.core.detections import Detections
from tsr_jax.errors import UserError
from tsr_jax.geo.exif import PhotoMetadata
from tsr_jax.inference.detector import load_pixels
from tsr_jax.inference.readings import SignReading
from tsr_jax.runtime.prefetch import map_ahead
from tsr_jax.surveying.result_cache import ResultCache, encode_images, pack_array, unpack_array
from tsr_jax.surveying.search import FrameSource, Readings, SignSearcher, SignTrack, choose_facing
from tsr_jax.surveying.sequences import Step
from tsr_jax.surveying.transforms import ImageTransform
from tsr_jax.surveying.videos import ProgressCallback
from tsr_jax.tracking.tracks import FrameDetections, Track

# Log odds of being upside down: the most that a camera's other photos add, and the threshold.
_MAX_CAMERA_ODDS, _INVERSION_THRESHOLD = 6.0, 4.5
_PROBE_COUNT = 8  # photos of a camera that are searched before any is rotated
_THREAD_COUNT = 3  # photos in flight, so that decoding and reading overlap with the search


class _SearchedPhoto(NamedTuple):
    size: tuple[int, int]
    searched_size: tuple[int, int]
    proposals: Detections
    readings: Readings
    inversion: float


@dataclass
class SequenceResult:
    tracks: list[SignTrack] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)
    growth: float = 0.0  # see `Tracker.growth`
    failures: dict[int, str] = field(default_factory=dict)  # by the index of an unreadable photo
    rotated_paths: list[Path] = field(default_factory=list)


class PhotoSearcher:
    """Searches the sequences of one camera, all of whose `photos` are given in order."""

    def __init__(
        self,
        searcher: SignSearcher,
        cache: ResultCache | None,
        photos: Sequence[PhotoMetadata],
        is_mirrored: bool,
    ) -> None:
        self._searcher, self._cache, self._is_mirrored = searcher, cache, is_mirrored
        self._probed: dict[Path, _SearchedPhoto] = {}
        for photo in photos[:: math.ceil(len(photos) / _PROBE_COUNT)] if len(photos) > 1 else ():
            searched = self._search_photo(photo.path, self._choose_transform(photo))
            if not isinstance(searched, UserError):
                self._probed[photo.path] = searched
        self._inversion = sum(searched.inversion for searched in self._probed.values())

    def search_sequence(
        self,
        steps: list[Step],
        yaw: float | None,
        on_progress: ProgressCallback,
    ) -> SequenceResult:
        """`yaw` is the camera's, in degrees from the direction of travel, if known."""
        first = steps[0].photo
        facing = (0 if first.course is None else 1) if first.camera.panorama else choose_facing(yaw)
        tracker, result = self._searcher.create_tracker(facing), SequenceResult()

        def search_step(step: Step) -> _SearchedPhoto | UserError:
            path, transform = step.photo.path, self._choose_transform(step.photo)
            return self._probed.get(path) or self._search_photo(path, transform)

        def keep_tracks(tracks: list[Track[FrameSource]]) -> None:
            for track in tracks:
                position = steps[track.last.frame.source.index].photo.position
                if listed := self._searcher.summarize_track(track, position):
                    summary, source = listed
                    path = steps[source.index].photo.path
                    result.tracks.append(self._save_images(summary, path, source))

        with map_ahead(search_step, steps, _THREAD_COUNT + 1, _THREAD_COUNT) as photos:
            for index, (step, searched) in enumerate(zip(steps, photos, strict=True)):
                if isinstance(searched, UserError):
                    result.failures[index] = str(searched)
                    continue
                frame = self._build_frame(index, step, searched)
                result.size = frame.source.size
                result.rotated_paths += [step.photo.path] * frame.source.transform.is_upside_down
                is_boundary = index in (0, len(steps) - 1)
                keep_tracks(tracker.update(dataclasses.replace(frame, is_boundary=is_boundary)))
                on_progress((index + 1) / len(steps))
        keep_tracks(tracker.finish())
        result.growth = tracker.growth
        return result

    def _build_frame(
        self, index: int, step: Step, searched: _SearchedPhoto
    ) -> FrameDetections[FrameSource]:
        photo, transform = step.photo, self._choose_transform(step.photo)
        other_odds = self._inversion - searched.inversion * (photo.path in self._probed)
        camera_odds = np.clip(other_odds / 2, -_MAX_CAMERA_ODDS, _MAX_CAMERA_ODDS)
        if searched.inversion + camera_odds > _INVERSION_THRESHOLD:
            rotation = dataclasses.replace(transform, is_upside_down=True)
            if not isinstance(rotated := self._search_photo(photo.path, rotation), UserError):
                transform, searched = rotation, rotated
        yaw = 0.0  # of a panorama's centre, from the direction of travel
        if photo.position and photo.position.heading is not None and photo.course is not None:
            yaw = math.radians(photo.position.heading - photo.course)
        load = functools.partial(load_pixels, photo.path)
        return FrameDetections(
            FrameSource(index, searched.size, load, transform, searched.readings),
            step.time,
            step.spacing,
            searched.searched_size,
            searched.proposals,
            step.distance,
            panorama=transform.build_panorama_camera(yaw),
        )

    def _choose_transform(self, photo: PhotoMetadata) -> ImageTransform:
        return ImageTransform(self._is_mirrored, panorama=photo.camera.panorama)

    def _search_photo(self, path: Path, transform: ImageTransform) -> _SearchedPhoto | UserError:
        """From the cache if possible."""
        cache = self._cache
        if (
            entry := cache
            and path.is_file()
            and cache.read_entry(cache.compute_key(path, transform))
        ):
            size, searched_size, corners, scores, logits, readings, inversion = entry
            logits = unpack_array(logits).reshape(len(scores), -1) if scores else None
            proposals = Detections.from_boxes(corners, confidences=scores)
            proposals = dataclasses.replace(proposals, logits=logits)
            readings = [(box, SignReading.from_dict(reading)) for box, reading in readings]
            return _SearchedPhoto(tuple(size), tuple(searched_size), proposals, readings, inversion)
        try:
            loaded = load_pixels(path)
        except UserError as error:
            return error
        return self._search_pixels(path, transform, loaded)

    def _search_pixels(
        self, path: Path, transform: ImageTransform, loaded: np.ndarray
    ) -> _SearchedPhoto:
        pixels = transform.apply(loaded)
        (proposals,) = self._searcher.search([pixels], transform)
        readings, inversion = self._searcher.read_signs(pixels, proposals), 0.0
        if not (transform.panorama or transform.is_upside_down):
            inversion = self._searcher.measure_inversion(pixels, proposals)
        sizes = (loaded.shape[1], loaded.shape[0]), (pixels.shape[1], pixels.shape[0])
        if self._cache:
            logits = pack_array(proposals.logits if proposals.logits is not None else np.zeros(0))
            arrays = proposals.boxes.tolist(), proposals.confidences.tolist(), logits
            records = [(box, reading.as_dict()) for box, reading in readings]
            key = self._cache.compute_key(path, transform)
            self._cache.write_entry(key, [*sizes, *arrays, records, inversion])
        return _SearchedPhoto(*sizes, proposals, readings, inversion)

    def _save_images(self, track: SignTrack, path: Path, source: FrameSource) -> SignTrack:
        if not self._cache:
            return track
        name = self._cache.compute_key(path, source.transform, track.box)
        if not self._cache.has_images(name):
            images = encode_images(source.load_pixels(), track.box, source.transform)
            self._cache.write_images(name, images)
        return dataclasses.replace(track, image_name=name)
