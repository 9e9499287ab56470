"""Associates the boxes of successive frames into a track for each physical sign.

A box joins the track that explains it best, by predicted position and by class similarity, if that
is likelier than a new sign. All scores are log odds.
"""

import math

import numpy as np

from tsr_jax.core import boxes, postprocessing
from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.tracking import kalman
from tsr_jax.tracking.kalman import KalmanState, Measurement
from tsr_jax.tracking.tracks import SPARSE_SPACING, FrameDetections, Observation, Track

OCCLUSION_TIMEOUT, STATIONARY_TIMEOUT = 3.2, 180.0  # seconds
MIN_INTERVAL = 0.1  # seconds between searches while a sign is about to leave the image
RECEDING_GROWTH = -0.7  # a `growth` below this means that the camera faces backward
_MIN_SIGN_PROBABILITY = 0.15
_SAME_CLASS_ODDS, _OTHER_CLASS_ODDS = 30.0, 0.003
_MANOEUVRE_COST = 2.0  # of a change in velocity that the filter did not predict
_OCCLUSION_COST = 0.8  # per second
_REGION_TIMEOUT, _REGION_MARGIN = 0.7, 0.025  # seconds, and a fraction of the frame's width
_EMBEDDING_TEMPERATURE = 2.0  # small views confuse similar classes, so those must stay similar


class Tracker[Source]:
    """`facing` is 1 for a forward camera, -1 for a backward one, 0 for any other, or None to infer.

    `min_score` is the confidence from which a single frame's detection counts as a class's vote.
    """

    def __init__(self, rule: DecisionRule, min_score: float, facing: int | None = None) -> None:
        self.growth = 0.0  # the sum of log size ratios along the tracks
        self._rule, self._min_score, self._known_facing = rule, min_score, facing
        self._tracks: list[Track[Source]] = []
        self._time = -np.inf

    def update(self, frame: FrameDetections[Source]) -> list[Track[Source]]:
        """Takes the next frame, and returns the confirmed tracks that have ended."""
        ended = self._remove_tracks([_has_expired(track, frame) for track in self._tracks])
        self._associate(self._build_observations(frame), frame.time)
        self._time = frame.time
        return ended + self._remove_tracks([_has_exited(track, frame) for track in self._tracks])

    def finish(self) -> list[Track[Source]]:
        """Ends all tracks, and returns the confirmed ones."""
        return self._remove_tracks([True] * len(self._tracks))

    def choose_interval(self, idle_interval: float) -> float:
        """Seconds until the next search: `idle_interval`, unless a track needs one sooner."""
        recent = (track for track in self._tracks if self._time - track.last.frame.time < 0.15)
        is_urgent = any(_needs_update(track, idle_interval) for track in recent)
        return min(MIN_INTERVAL, idle_interval) if is_urgent else idle_interval

    def predict_regions(self, time: float, max_side: float) -> np.ndarray:
        """Boxes [n, 4] in which the recent tracks smaller than `max_side` will be at `time`."""
        regions = [
            _predict_region(track, time)
            for track in self._tracks
            if track.last.side < max_side and self._time - track.last.frame.time < _REGION_TIMEOUT
        ]
        return np.reshape(regions, (-1, 4))

    @property
    def is_tracking(self) -> bool:
        """Whether a likely sign was seen within the last half second."""
        latest = (track.last for track in self._tracks)
        return any(each.quality > 0.4 and self._time - each.frame.time < 0.5 for each in latest)

    def has_new_sign(self, frame: FrameDetections[Source]) -> bool:
        """Whether `frame` names more signs of some class than are being tracked."""
        class_ids = [each.class_id for each in self._build_observations(frame)]
        return any(
            class_ids.count(class_id) > sum(class_id in track.votes for track in self._tracks)
            for class_id in set(class_ids) - {NO_CLASS}
        )

    @property
    def _facing(self) -> int:
        if self._known_facing is None:
            return -1 if self.growth < RECEDING_GROWTH else 1
        return self._known_facing

    def _remove_tracks(self, mask: list[bool]) -> list[Track[Source]]:
        pairs = list(zip(self._tracks, mask, strict=True))
        self._tracks = [track for track, has_ended in pairs if not has_ended]
        return [track for track, has_ended in pairs if has_ended and not track.is_tentative]

    def _associate(self, observations: list[Observation[Source]], time: float) -> None:
        unmatched = dict(enumerate(observations))
        if observations and self._tracks:
            columns = zip(*(each.measurement for each in observations), strict=True)
            measurements = Measurement(*map(np.array, columns))
            hypotheses = [
                self._score_hypotheses(track, time, measurements) for track in self._tracks
            ]
            odds = np.array([odds for _, odds in hypotheses])  # [tracks, hypotheses, observations]
            embeddings = np.array([each.embedding for each in observations])
            similarity = np.array([track.embedding for track in self._tracks]) @ embeddings.T
            odds += np.log(_OTHER_CLASS_ODDS + _SAME_CLASS_ODDS * similarity**2)[:, None]
            while odds.max() > 0:
                row, hypothesis, column = map(int, np.unravel_index(odds.argmax(), odds.shape))
                track, observation = self._tracks[row], unmatched[column]
                if _is_other_sign(track, observation):
                    odds[row, :, column] = -np.inf
                    continue
                if min(track.last.quality, observation.quality) > 0.5:
                    self.growth += math.log(observation.side / track.last.side)
                state = hypotheses[row][0][hypothesis].update(observation.measurement)
                track.add_observation(unmatched.pop(column), state)
                odds[row] = odds[:, :, column] = -np.inf
        for observation in unmatched.values():
            state = KalmanState.from_measurement(observation.measurement, self._facing)
            self._tracks.append(Track(observation, state))

    def _score_hypotheses(
        self, track: Track[Source], time: float, measurements: Measurement
    ) -> tuple[tuple[KalmanState, KalmanState], np.ndarray]:
        """The sign moves as before, or the camera has just stopped, started or turned."""
        last = track.last
        gap = time - last.frame.time
        if track.is_stationary:
            gap = min(gap, max(time - self._time, 0.3))
        restarted = KalmanState.from_measurement(last.measurement, self._facing)
        states = track.state.predict(gap), restarted.predict(gap)
        odds = np.array([state.compute_log_densities(measurements) for state in states])
        odds[1] -= _MANOEUVRE_COST
        if self._facing and not last.frame.panorama:
            # Facing forward, a much smaller box is the next sign; facing backward, a larger.
            distances = last.measurement.distance, np.linalg.norm(states[0].mean[:3])
            ratios = self._facing * np.log(measurements.distance[:, None] / np.array(distances))
            odds -= (np.maximum(ratios.min(1) - 0.15, 0) / 0.12) ** 2
        odds -= _OCCLUSION_COST * min(self._time - last.frame.time, OCCLUSION_TIMEOUT)
        # An old track takes precedence over one that a stray box has just started on the same sign.
        return states, odds + np.log(min(track.observation_count, 4))

    def _build_observations(self, frame: FrameDetections[Source]) -> list[Observation[Source]]:
        """The signs that `detect` would list, and the weaker proposals that overlap none."""
        proposals = frame.proposals
        if proposals.logits is None or not len(proposals):
            return []
        decision = self._rule.decide(proposals.logits)
        signs = postprocessing.filter_detections(proposals, decision, self._min_score)
        indices = (proposals.boxes[:, None] == signs.boxes).all(2).argmax(0)
        class_ids, confidences = np.full(len(proposals), NO_CLASS), np.zeros(len(proposals))
        class_ids[indices], confidences[indices] = signs.class_ids, signs.confidences
        probabilities = proposals.confidences * decision.presence
        ranks = postprocessing.compute_ranks(class_ids, probabilities, decision.is_zone)
        kept = boxes.apply_nms(proposals.boxes, ranks, boxes.compute_nesting)
        scaled = proposals.logits / (self._rule.temperature * _EMBEDDING_TEMPERATURE)
        embeddings = np.exp((scaled - scaled.max(1, keepdims=True)) / 2)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        is_truncated = kalman.is_truncated(proposals.boxes, frame.size)
        qualities = probabilities * np.where(is_truncated, 0.2, 1)
        means, covariances = kalman.measure_boxes(proposals.boxes, frame.size, frame.panorama)
        return [
            Observation(
                frame,
                proposals.boxes[index],
                float(proposals.confidences[index]),
                proposals.logits[index],
                Measurement(means[index], covariances[index]),
                embeddings[index],
                float(qualities[index]),
                bool(is_truncated[index]),
                int(class_ids[index]),
                float(confidences[index]),
            )
            for index in kept[ranks[kept] >= _MIN_SIGN_PROBABILITY]
        ]


def _predict_region(track: Track, time: float) -> np.ndarray:
    """Covers the last box and its linear extrapolation, with a margin for the camera's shake."""
    last_time, last, _ = track.history[-1]
    previous_time, previous, _ = track.history[-2:][0]
    ratio = min((time - last_time) / max(last_time - previous_time, MIN_INTERVAL), 3)
    centres = boxes.compute_centres(np.array([last, last + 1.3 * ratio * (last - previous)]))
    margin = _REGION_MARGIN * track.last.frame.size[0]
    return np.concatenate([centres.min(0) - margin, centres.max(0) + margin])


def _is_other_sign(track: Track, observation: Observation) -> bool:
    """Whether both are clearly of different classes, so that joining them would lose one."""
    known, is_sparse = track.most_confident, observation.frame.spacing >= SPARSE_SPACING
    if known is None or observation.class_id in track.votes:
        return False
    similarity = known.embedding @ observation.embedding
    if observation.class_id == NO_CLASS:  # between photos, the position alone says little
        return is_sparse and observation.side > known.side and similarity < 0.1
    return (
        min(known.confidence, observation.confidence) > (0.8 if is_sparse else 0.9)
        and min(known.side, observation.side) >= 24
        and similarity < (0.5 if is_sparse else 0.3)
    )


def _has_expired(track: Track, frame: FrameDetections) -> bool:
    """Unseen for too long, or left behind even if the sign is large and the GPS imprecise."""
    last = track.last
    max_distance = 10 + 2.5 * kalman.TYPICAL_SIGN_SIZE * last.measurement.distance
    timeout = STATIONARY_TIMEOUT if track.is_stationary else OCCLUSION_TIMEOUT
    is_passed = frame.distance - last.frame.distance > max_distance
    return frame.time - last.frame.time > timeout or bool(is_passed)


def _has_exited(track: Track, frame: FrameDetections) -> bool:
    gap = frame.time - track.last.frame.time
    if not gap or track.is_stationary:
        return False
    if track.observation_count == 1:  # its velocity is unknown, and most are false positives
        return gap > max(0.6, 3.5 * frame.spacing)
    # With a margin in time, as a truncated sign is detected in one frame and not in the next.
    position = track.state.predict(max(gap - MIN_INTERVAL, 0)).mean[:3]
    return gap > 2 * MIN_INTERVAL and not (
        frame.panorama or kalman.is_in_view(position, frame.size)
    )


def _needs_update(track: Track, idle_interval: float) -> bool:
    """A new sign needs a second observation, and one about to exit needs its nearest."""
    last = track.last
    if last.quality < 0.5 or track.is_stationary:
        return False
    if track.observation_count == 1:
        return True
    position = track.state.predict(min(1.5 * idle_interval, 0.6)).mean[:3]
    return not (last.frame.panorama or kalman.is_in_view(position, last.frame.size))
