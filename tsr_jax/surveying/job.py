"""A whole survey: finds the recordings, tracks their signs, locates them and merges repeats."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

import tsr_jax
from tsr_jax.errors import UserError, escape_unprintable, format_items
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.geo.georeferencing import georeference
from tsr_jax.geo.metadata import Camera
from tsr_jax.geo.recording import Recording
from tsr_jax.geo.zones import get_country
from tsr_jax.inference.detector import Detector
from tsr_jax.io.recordings import list_recordings
from tsr_jax.runtime.progress import ProgressBar
from tsr_jax.surveying import camera_paths, distributed
from tsr_jax.surveying.camera_paths import CameraPath
from tsr_jax.surveying.inventory import Inventory
from tsr_jax.surveying.localization import locate_signs
from tsr_jax.surveying.merging import merge_records
from tsr_jax.surveying.photos import PhotoSearcher
from tsr_jax.surveying.records import build_coverage, build_records
from tsr_jax.surveying.result_cache import ResultCache, hash_model
from tsr_jax.surveying.results import Survey, SurveyedSign
from tsr_jax.surveying.search import SignSearcher
from tsr_jax.surveying.sequences import group_photos
from tsr_jax.surveying.transforms import ImageTransform
from tsr_jax.surveying.videos import ProgressCallback, VideoResult, VideoTask, search_video

log = logging.getLogger("tsr_jax")

type PathLike = str | os.PathLike[str]

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"


@dataclass(frozen=True)
class Settings:
    """The keywords of `tsr_jax.survey`, other than the models."""

    gpx: PathLike | None = None
    clock_offset: float | None = None
    start_time: datetime | str | None = None
    frame_interval: float | None = None
    field_of_view: float | None = None
    camera_yaw: float | None = None
    mirrored: bool = False
    threshold: float | None = None
    unknown: bool = False
    save_dir: PathLike | None = None
    previous: PathLike | None = None
    osm: PathLike | None = None
    edits: PathLike | None = None
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"--threshold={self.threshold} must be from 0 to 1.")
        if self.field_of_view is not None and not 10 <= self.field_of_view <= 220:
            raise UserError(f"--field_of_view={self.field_of_view} must be from 10 to 220 degrees.")
        if self.camera_yaw is not None and not abs(self.camera_yaw) <= 360:
            raise UserError(f"--camera_yaw={self.camera_yaw} must be from -360 to 360 degrees.")


class Job:
    """The constructor validates the inputs and their clocks, before any frame is searched."""

    def __init__(self, paths: PathLike | Iterable[PathLike], settings: Settings) -> None:
        self.result, self._settings = Survey(), settings
        if settings.ray_address:
            distributed.require_ray()
        inputs = georeference(
            _list_unique_files([paths] if isinstance(paths, str | os.PathLike) else list(paths)),
            gpx=settings.gpx,
            clock_offset=settings.clock_offset,
            start_time=settings.start_time,
            frame_interval=settings.frame_interval,
        )
        self._inventory = Inventory(
            previous=settings.previous,
            osm=settings.osm,
            edits=settings.edits,
            save_dir=settings.save_dir,
        )
        self._report(self.result.failures, *inputs.failures)
        self._report(self.result.warnings, *inputs.warnings)
        self._videos, self._photo_groups = inputs.videos, list(group_photos(inputs.photos))
        self._has_rear_camera = any(video.camera.yaw == 180 for video in inputs.videos)
        self._polylines: list[list[GeoPosition]] = [
            line
            for sequences in self._photo_groups
            for line in camera_paths.build_polylines(sequences, inputs.trajectory)
        ]

    def run(
        self, detector: Detector, on_sign: Callable[[SurveyedSign], object] = lambda sign: None
    ) -> Survey:
        """Passes each sign to `on_sign` once it is final. After Ctrl-C, finished files count."""
        settings, inventory = self._settings, self._inventory
        searcher = SignSearcher(detector, settings.threshold, settings.unknown)
        cache = _open_cache(searcher, Path(settings.save_dir)) if settings.save_dir else None

        def emit_signs(signs: Sequence[SurveyedSign]) -> None:
            with ProgressBar.external_write_mode():
                for sign in signs:
                    self.result.signs.append(sign)
                    on_sign(sign)

        positioned: list[CameraPath] = []  # a later file may show their signs again
        interrupt = None
        try:
            for path in self._search_recordings(searcher, cache):
                if np.isnan(path.coordinates).all():
                    records = build_records(searcher, path, [None] * len(path.tracks))
                    emit_signs(inventory.add_unpositioned(records))
                else:
                    positioned.append(path)
        except KeyboardInterrupt as error:
            interrupt = error
        flags = settings.field_of_view is not None, settings.camera_yaw is not None
        located, records = locate_signs(positioned, searcher.get_typical_height, flags), []
        for each in located:
            found = build_records(searcher, each.path, each.locations)
            records += [record for record in found if record.sign.position]
            if unpositioned := [record for record in found if not record.sign.position]:
                cause = f"has no GPS fix for {len(unpositioned):,} of its signs"
                self._report(self.result.warnings, f"{each.path.name} {cause}.")
                emit_signs(inventory.add_unpositioned(unpositioned))
        coverages = list(map(build_coverage, located))
        emit_signs(inventory.add_positioned(records, coverages, merge_records))
        self.result.unmatched_edits = inventory.unmatched_edits
        self._report(self.result.warnings, *inventory.warnings)
        if cache:
            self._write_page(searcher, cache, is_interrupted=bool(interrupt))
        if interrupt:
            raise interrupt
        return self.result

    def _search_recordings(
        self, searcher: SignSearcher, cache: ResultCache | None
    ) -> Iterator[CameraPath]:
        """A photo counts as a second of video on the progress bar."""
        total = sum(max(video.duration, 1) for video in self._videos)
        total += sum(len(steps) for sequences in self._photo_groups for steps in sequences)
        options = {"desc": "Surveying", "bar_format": _BAR_FORMAT, "leave": False, "disable": None}
        with ProgressBar(total=total, **options) as bar:
            done = 0.0

            def reserve_progress(amount: float) -> ProgressCallback:
                nonlocal done
                start, done = done, done + amount
                return lambda fraction: bar.update(
                    min(start + min(fraction, 1) * amount, total) - bar.n
                )

            yield from self._search_videos(searcher, cache, reserve_progress)
            yield from self._search_photos(searcher, cache, reserve_progress)

    def _search_videos(
        self,
        searcher: SignSearcher,
        cache: ResultCache | None,
        reserve_progress: Callable[[float], ProgressCallback],
    ) -> Iterator[CameraPath]:
        tasks = [self._build_task(video) for video in self._videos]
        keys = [_compute_video_key(cache, task) if cache else "" for task in tasks]
        cached = [_read_video_result(cache, key) if cache else None for key in keys]
        pending = [task for task, result in zip(tasks, cached, strict=True) if not result]
        with contextlib.ExitStack() as stack:
            search: distributed.VideoSearch = search_video
            if self._settings.ray_address and pending:
                cluster = distributed.submit_videos(self._settings.ray_address, searcher, pending)
                search = stack.enter_context(cluster)
            for task, key, found in zip(tasks, keys, cached, strict=True):
                video = task.recording
                on_progress = reserve_progress(max(video.duration, 1))
                try:
                    result = found or search(searcher, task, on_progress)
                except UserError as error:
                    self._report(self.result.failures, str(error))
                    continue
                if cache and not found:
                    _write_video_result(cache, key, result)
                on_progress(1)
                self._report(
                    self.result.warnings, *(f"{video.path} {text}" for text in result.warnings)
                )
                self._polylines += video.extract_polylines()
                yield camera_paths.trace_video(video, self._override_camera(video.camera), result)

    def _search_photos(
        self,
        searcher: SignSearcher,
        cache: ResultCache | None,
        reserve_progress: Callable[[float], ProgressCallback],
    ) -> Iterator[CameraPath]:
        for sequences in self._photo_groups:
            photos = [step.photo for steps in sequences for step in steps]
            rotated: list[str] = []
            photo_searcher = PhotoSearcher(searcher, cache, photos, self._settings.mirrored)
            for steps in sequences:
                camera = self._override_camera(steps[0].photo.camera)
                result = photo_searcher.search_sequence(
                    steps, camera.yaw, reserve_progress(len(steps))
                )
                self._report(self.result.failures, *result.failures.values())
                rotated += map(str, result.rotated_paths)
                if len(result.failures) < len(steps):
                    yield camera_paths.trace_photos(steps, camera, result)
            if rotated:
                text = f"Photos that are upside down, and were rotated: {format_items(rotated)}."
                self._report(self.result.warnings, text)

    def _build_task(self, video: Recording) -> VideoTask:
        is_front = self._has_rear_camera and video.camera.yaw == 0  # only the rear one mirrors
        transform = ImageTransform(
            self._settings.mirrored and not is_front, False, video.camera.panorama
        )
        yaw = self._override_camera(video.camera).yaw
        return VideoTask(video, transform, yaw, keeps_images=bool(self._settings.save_dir))

    def _override_camera(self, camera: Camera) -> Camera:
        """A rear or side camera that its name identifies keeps its angle from the front one."""
        field_of_view, yaw = self._settings.field_of_view, self._settings.camera_yaw
        if (
            yaw is not None
            and self._has_rear_camera
            and len({v.camera.yaw for v in self._videos}) > 1
        ):
            yaw += camera.yaw or 0
        return camera._replace(
            field_of_view=field_of_view or camera.field_of_view,
            yaw=camera.yaw if yaw is None else yaw,
        )

    def _write_page(self, searcher: SignSearcher, cache: ResultCache, is_interrupted: bool) -> None:
        """The page is passed on, so its notes have counts and no paths."""
        counts = {
            "Files that could not be read": self.result.failures,
            "Warnings": self.result.warnings,
        }
        notes = ["The survey was interrupted, so files are missing."] * is_interrupted
        notes += [f"{text}: {len(items):,}." for text, items in counts.items() if items]
        classifier = searcher.detector.classifier
        try:
            if cache.write_error:
                raise UserError(cache.write_error)
            page = self._inventory.write_page(
                lambda record: cache.get_image_paths(record.image_name),
                self._polylines,
                list(map(classifier.identify, classifier.expected_ids)),
                notes,
            )
            self.result.page = str(page)
        except UserError as error:
            self._report(self.result.failures, f"The review page was not written. {error}")

    @staticmethod
    def _report(messages: list[str], *texts: str) -> None:
        for text in texts:
            messages.append(text)
            with ProgressBar.external_write_mode():
                log.warning("%s", escape_unprintable(text))


def _list_unique_files(paths: list[PathLike]) -> list[Path]:
    files: dict[str, Path] = {}
    for file in list_recordings(paths):
        files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _open_cache(searcher: SignSearcher, save_dir: Path) -> ResultCache:
    classifier = searcher.detector.classifier
    models = hash_model(searcher.detector.model), hash_model(classifier.model)
    naming = classifier.decision_rule, searcher.country, searcher.min_score, searcher.unknown
    return ResultCache(save_dir, (tsr_jax.__version__, models, naming))


def _compute_video_key(cache: ResultCache, task: VideoTask) -> str:
    """Its result holds for any track, but depends on whether it has one, and in what country."""
    video = task.recording
    positions = filter(None, map(video.locate, np.linspace(0, video.duration, 5)))
    countries = sorted({get_country(*position[:2]) or "" for position in positions})
    has_track = video.trajectory is not None
    return cache.compute_key(
        video.path, task.transform, task.yaw, video.time_scale, has_track, countries
    )


def _read_video_result(cache: ResultCache, key: str) -> VideoResult | None:
    if not (entry := cache.read_entry(key)):
        return None
    result = VideoResult.from_entry(entry)
    return result if all(cache.has_images(track.image_name) for track in result.tracks) else None


def _write_video_result(cache: ResultCache, key: str, result: VideoResult) -> None:
    for index, images in enumerate(result.images):
        cache.write_images(name := f"{key}-{index}", images)
        result.tracks[index] = dataclasses.replace(result.tracks[index], image_name=name)
    result.images = []
    cache.write_entry(key, result.to_entry())
