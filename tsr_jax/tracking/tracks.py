"""One physical sign across frames: its observations, and the class that they give together."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsr_jax.core import boxes, postprocessing
from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.geo.camera import CameraModel
from tsr_jax.tracking.kalman import KalmanState, Measurement

MIN_LIFETIME = 0.15  # seconds; a briefer track stays tentative
SPARSE_SPACING = 0.3  # seconds between frames, from which a real sign may be in only one
_SIZE_BIN_RATIO = 1.12  # observations within this ratio of sizes count as one
_SATURATION_SIDE = 96  # pixels, beyond which a sign gets no easier to classify
_BEST_COUNT, _MAX_HISTORY_LENGTH = 3, 256


@dataclass(frozen=True, eq=False)
class FrameDetections[Source]:
    """The classified proposals of one frame."""

    source: Source  # the frame or photo, referenced only while it is among a track's best
    time: float
    spacing: float  # seconds between the recording's frames, searched or not
    size: tuple[int, int]
    proposals: Detections  # with logits, and objectness as confidences
    distance: float = 0.0  # metres since the recording began, where known
    is_boundary: bool = False  # the first or last frame, beyond which a sign may have been visible
    panorama: CameraModel | None = None


class Observation[Source](NamedTuple):
    frame: FrameDetections[Source]
    box: np.ndarray
    objectness: float
    logits: np.ndarray
    measurement: Measurement
    embedding: np.ndarray  # a unit vector; two views of one sign have a product near 1
    quality: float  # from 0 to 1: neither truncated, nor doubted by either network
    is_truncated: bool
    class_id: int  # as `detect` would list it in this frame, or NO_CLASS
    confidence: float

    @property
    def side(self) -> float:
        return max(math.sqrt(boxes.compute_areas(self.box)), 1)


class TrackPrediction(NamedTuple):
    class_id: int  # NO_CLASS for a sign that is none of the classes
    confidence: float


class Track[Source]:
    def __init__(self, observation: Observation[Source], state: KalmanState) -> None:
        self.first_time, self.observation_count = observation.frame.time, 0
        self.embedding = observation.embedding
        self.best: list[Observation[Source]] = []  # the largest and clearest first
        self.history: list[tuple[float, np.ndarray, bool]] = []  # time, box, and is_truncated
        self.votes: dict[int, list[float]] = {}  # each class's two highest single-frame confidences
        self.most_confident: Observation[Source] | None = None  # of those with a class
        self._touches_boundary = False
        self._rest_box, self._rest_time = observation.box, observation.frame.time
        # By size, so that a long stop far from a sign cannot outvote the few near views.
        self._logit_sums: dict[int, np.ndarray] = {}
        self._top_objectness: list[float] = []
        self.add_observation(observation, state)

    def add_observation(self, observation: Observation[Source], state: KalmanState) -> None:
        self.last, self.state, frame = observation, state, observation.frame
        self.observation_count += 1
        self._touches_boundary |= frame.is_boundary
        blend = self.embedding + observation.quality * observation.embedding
        self.embedding = blend / np.linalg.norm(blend)
        ranked = sorted([*self.best, observation], key=lambda each: -each.side * each.quality)
        self.best = ranked[:_BEST_COUNT]
        if len(self.history) == _MAX_HISTORY_LENGTH:
            del self.history[1::2]
        self.history.append((frame.time, observation.box, observation.is_truncated))
        if boxes.compute_iou(observation.box[None], self._rest_box[None]) < 0.6:
            self._rest_box, self._rest_time = observation.box, frame.time
        if observation.class_id != NO_CLASS:
            confidences = [*self.votes.get(observation.class_id, ()), observation.confidence]
            self.votes[observation.class_id] = sorted(confidences)[-2:]
            candidates = observation, self.most_confident or observation
            self.most_confident = max(candidates, key=lambda each: each.confidence * each.side)
        # Occlusion or blur in some frames is no evidence against the frames that showed a sign.
        self._top_objectness = sorted([*self._top_objectness, observation.objectness])[-2:]
        weight = min(observation.side, _SATURATION_SIDE) ** 2 * max(observation.quality, 1e-3)
        sums = np.concatenate([[1, weight], weight * observation.logits])
        size_bin = round(math.log(observation.side, _SIZE_BIN_RATIO))
        self._logit_sums[size_bin] = self._logit_sums.get(size_bin, 0) + sums

    @property
    def is_stationary(self) -> bool:
        """Whether the camera was stopped at the last observation."""
        return self.observation_count > 1 and self.last.frame.time - self._rest_time >= 0.8

    @property
    def is_tentative(self) -> bool:
        frame = self.last.frame
        if frame.spacing >= SPARSE_SPACING:
            return False
        is_brief = frame.time - self.first_time + frame.spacing < MIN_LIFETIME
        if self._touches_boundary:
            return self.observation_count < 2 and is_brief
        return self.observation_count < 2 or is_brief

    def select_views(self, class_id: int) -> list[Observation[Source]]:
        """The best observations, those that were classified as `class_id` first."""
        views = list(self.best)
        if self.most_confident and all(view.class_id != class_id for view in views):
            views[-1] = self.most_confident
        return sorted(views, key=lambda view: view.class_id != class_id)

    def predict_class(
        self, rule: DecisionRule, min_score: float, log_prior: np.ndarray | None = None
    ) -> TrackPrediction:
        """From the logits of all observations, weighted by size and quality, and `log_prior`.

        If those name no class, one that single frames named repeatedly is still returned.
        """
        total = np.sum([sums[1:] / sums[0] for sums in self._logit_sums.values()], axis=0)
        logits = (total[None, 1:] / total[0]).astype(np.float32)
        if log_prior is not None:
            logits[0, : len(log_prior)] += rule.temperature * log_prior
        objectness = np.mean(self._top_objectness, keepdims=True)
        (class_id,), (confidence,) = postprocessing.score_proposals(
            objectness, rule.decide(logits), min_score
        )
        if class_id == NO_CLASS and self.votes:
            voted_id = max(self.votes, key=lambda each: sum(self.votes[each]))
            if len(self.votes[voted_id]) >= (1 if self.last.frame.spacing >= SPARSE_SPACING else 2):
                return TrackPrediction(voted_id, float(np.mean(self.votes[voted_id])))
        return TrackPrediction(int(class_id), float(confidence))
