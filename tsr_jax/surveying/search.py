"""Searches single frames, and reduces a finished track to what the rest of a survey needs."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsr_jax.core import boxes, postprocessing
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.geo.camera import normalize_boxes
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.geo.zones import get_country
from tsr_jax.inference.detector import Detector
from tsr_jax.inference.predictions import Box
from tsr_jax.inference.readings import SignReading, vote_readings
from tsr_jax.signs.countries import get_country_prior
from tsr_jax.signs.sizes import get_typical_height
from tsr_jax.surveying.results import SurveyedSign
from tsr_jax.surveying.transforms import ImageTransform
from tsr_jax.tracking.tracker import Tracker
from tsr_jax.tracking.tracks import Observation, Track

MIN_OBJECTNESS = 0.2  # weak proposals keep a track alive, though they would not be listed alone

type Readings = list[tuple[list[float], SignReading]]  # each sign's box in the searched image


@dataclass(frozen=True)
class FrameSource:
    index: int  # of the frame in its video, or of the photo in its sequence
    size: tuple[int, int]  # in the file
    load_pixels: Callable[[], np.ndarray]  # the file's, at full resolution
    transform: ImageTransform
    readings: Readings | None = None  # if its signs were read already


@dataclass(frozen=True)
class SignTrack:
    """A confirmed track, without pixels. Times are the tracker's: real seconds from the start."""

    class_id: int
    confidence: float
    observation_count: int
    reading: SignReading
    views: list[list[float]]  # time, box as image points, height in pixels, and is_truncated
    index: int  # this and the rest are of the best view
    time: float
    box: Box
    size: tuple[int, int]
    image_name: str = ""

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> SignTrack:
        """The inverse of `dataclasses.asdict`, after a round trip through JSON."""
        fields: dict[str, Any] = record | {name: tuple(record[name]) for name in ("box", "size")}
        fields["reading"] = SignReading.from_dict(record["reading"])
        return cls(**fields)


class SignSearcher:
    """`threshold` and `unknown` are as for `Detector.detect`."""

    def __init__(
        self, detector: Detector, threshold: float | None = None, unknown: bool = False
    ) -> None:
        self.detector, self.unknown = detector, unknown
        self.min_score = detector.resolve_threshold(threshold)
        self._rule, self.country = detector.classifier.decision_rule, detector.classifier.country

    def create_tracker(self, facing: int | None = None) -> Tracker[FrameSource]:
        return Tracker(self._rule, self.min_score, facing)

    def search(
        self, images: list[np.ndarray], transform: ImageTransform, regions: np.ndarray | None = None
    ) -> list[Detections]:
        """The classified proposals of each of `images`, to which `transform` has been applied.

        `regions` are as for `Detector.classify_frames`.
        """
        batch = self.detector.classify_frames(images, min(MIN_OBJECTNESS, self.min_score), regions)
        return [
            proposals[transform.find_unique_boxes(proposals.boxes, pixels.shape[1])]
            for pixels, proposals in zip(images, batch, strict=True)
        ]

    def measure_inversion(self, pixels: np.ndarray, proposals: Detections) -> float:
        """Rough log odds that `pixels` are upside down; 0 without a sign.

        Most signs are classified more confidently when upright, and the sky is brighter and bluer.
        """
        proposals = proposals[np.argsort(-proposals.confidences)[:6]]
        proposals = proposals[proposals.confidences > 0.5]
        if not len(proposals):
            return 0.0
        rotated_boxes = np.tile(pixels.shape[1::-1], 2) - proposals.boxes[:, [2, 3, 0, 1]]
        rotated = self.detector.classify(pixels[::-1, ::-1], Detections.from_boxes(rotated_boxes))
        supports = np.array(
            [self._rule.decide(each.logits).support for each in (proposals, rotated)]
        )
        supports = supports[:, supports.max(0) > 0.9].clip(0.3, 0.999)
        if not supports.size:
            return 0.0
        upright_odds, rotated_odds = np.log(supports / (1 - supports)).sum(1)
        blue, third = pixels[::4, ::8, 2], max(len(pixels) // 12, 1)
        sky_odds = np.clip((blue[-third:].mean() - blue[:third].mean()) / 20, -2, 2)
        return float((rotated_odds - upright_odds) / 2 + sky_odds)

    def read_signs(
        self, pixels: np.ndarray, proposals: Detections, scale: float = 1.0, box: Any = None
    ) -> Readings:
        """The values and plates of a frame's signs, or of the one at `box`.

        `pixels` are `scale` times as large as the image in which `proposals` were found.
        """
        if not len(proposals):
            return []
        decision = self._rule.decide(proposals.logits)
        signs = postprocessing.filter_detections(proposals, decision, self.min_score)
        indices = np.arange(len(signs))
        if box is not None:
            indices = indices[boxes.compute_iou(signs.boxes, box[None])[:, 0] > 0.7]
        if not len(indices):
            return []
        scaled = dataclasses.replace(signs, boxes=signs.boxes * scale)
        readings = [
            _map_plate_boxes(reading, lambda corners: tuple(edge / scale for edge in corners))
            for reading in self.detector.read(pixels, scaled, indices.tolist())
        ]
        return list(zip(signs.boxes[indices].tolist(), readings, strict=True))

    def summarize_track(
        self, track: Track[FrameSource], position: GeoPosition | None
    ) -> tuple[SignTrack, FrameSource] | None:
        """The summary and its best view's frame; None for a track that is not listed.

        Unless `signs` has chosen the classes, the country at `position` is a prior on them.
        """
        expects_all = len(self.detector.classifier.expected_ids) == self._rule.class_count
        country = get_country(*position[:2]) if position and expects_all else None
        meanings = self.detector.classifier.model.classes.meanings
        log_prior = np.array(get_country_prior(country, meanings)) if country else None
        class_id, confidence = track.predict_class(self._rule, self.min_score, log_prior)
        if confidence < self.min_score or (class_id == NO_CLASS and not self.unknown):
            return None
        selected = track.select_views(class_id)
        reading = vote_readings([each for view in selected for each in self._read_view(view)])
        if reading.is_plate:
            return None
        best = selected[0]
        source, size = best.frame.source, best.frame.size
        views = [
            [time, *normalize_boxes(box, size).round(6).tolist(), float(box[3] - box[1]), truncated]
            for time, box, truncated in track.history
        ]
        summary = SignTrack(
            class_id,
            round(confidence, 4),
            track.observation_count,
            reading,
            views,
            source.index,
            best.frame.time,
            source.transform.restore_box(best.box, size, source.size),
            source.size,
        )
        return summary, source

    def describe_track(
        self, track: SignTrack, path: str, time: float | None, country: str | None
    ) -> SurveyedSign | None:
        """The unpositioned sign; None if its reading leaves it unknown. `time` is the video's."""
        class_id = None if track.class_id == NO_CLASS else track.class_id
        description = self.detector.classifier.describe(class_id, track.reading, country)
        if description.class_id is None and not self.unknown:
            return None
        labels: dict[str, Any] = description._asdict() | {"plates": tuple(description.plates)}
        return SurveyedSign(
            path,
            **labels,
            confidence=track.confidence,
            sightings=track.observation_count,
            frame=None if time is None else track.index,
            time=None if time is None else round(time, 3),
            box=track.box,
            country=country,
        )

    def get_typical_height(self, track: SignTrack) -> float:
        meanings = self.detector.classifier.model.classes.meanings
        meaning = None if track.class_id == NO_CLASS else meanings[track.class_id]
        return get_typical_height(meaning, self.country)

    def _read_view(self, view: Observation[FrameSource]) -> list[SignReading]:
        """The reading of `view`, if any, with plate boxes in the file's pixels."""
        source, size = view.frame.source, view.frame.size
        readings = source.readings
        if readings is None:
            pixels = source.transform.apply(source.load_pixels())
            scale = pixels.shape[1] / size[0]
            readings = self.read_signs(pixels, view.frame.proposals, scale, view.box)
        return [
            _map_plate_boxes(
                reading, lambda box: source.transform.restore_box(box, size, source.size)
            )
            for box, reading in readings
            if boxes.compute_iou(np.array([box]), view.box[None]) > 0.7
        ]


def choose_facing(yaw: float | None) -> int | None:
    """A tracker's `facing` for a camera at `yaw` degrees from the direction of travel."""
    return None if yaw is None else round(0.75 * math.cos(math.radians(yaw)))


def _map_plate_boxes(reading: SignReading, function: Callable[[Any], Any]) -> SignReading:
    plates = (dataclasses.replace(plate, box=function(plate.box)) for plate in reading.plates)
    return dataclasses.replace(reading, plates=tuple(plates))
