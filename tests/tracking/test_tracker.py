"""Boxes as a detector would give them on a drive: noisy, with some missed."""

import dataclasses

import numpy as np
import pytest
from drives import project_sign

from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.detections import Detections
from tsr_jax.tracking.tracker import Tracker
from tsr_jax.tracking.tracks import FrameDetections

SIZE, RULE = (1280, 720), DecisionRule(20, threshold=0.6)
# A class, and metres to the right, up and down the road.
POLE = [(1, 4, 2.4, 60), (2, 4, 1.7, 60), (3, 4, 1.0, 60)]
TWINS = [(1, -5, 1.5, 60), (1, 4, 1.5, 60)]
ROW = [(1, 4, 1.5, ahead) for ahead in (50, 75, 100)]
BOX = [[900, 200, 950, 250]]


def build_frame(time, spacing, corners, logits, objectness=1.0):
    proposals = Detections.from_boxes(corners, confidences=objectness)
    proposals = dataclasses.replace(proposals, logits=np.reshape(logits, (-1, 20)))
    return FrameDetections(None, time, spacing, SIZE, proposals)


def track_classes(
    signs,
    rate,
    seconds=10,
    *,
    get_distance=lambda time: 12 * time,
    get_yaw=lambda time: 0,
    is_occluded=lambda time: False,
    get_logits=None,
    facing=None,
):
    """The sorted class ids of the tracks."""
    rng, tracker, tracks = np.random.default_rng(0), Tracker(RULE, 0.5, facing), []
    for time in np.arange(0, seconds, 1 / rate):
        corners, logits = [], []
        cos, sin, pitch = np.cos(get_yaw(time)), np.sin(get_yaw(time)), rng.normal(0, 0.002)
        for class_id, right, up, start in signs:
            ahead = start - get_distance(time)
            box = project_sign(
                right * cos - ahead * sin, up + pitch * ahead, ahead * cos + right * sin, SIZE
            )
            if box is None or (side := box[3] - box[1]) < 14 or is_occluded(time):
                continue
            if rng.random() >= 3 / side - 0.1:
                corners.append(box + rng.normal(0, 0.04 * side, 4))
                logits.append(
                    get_logits(side) if get_logits else np.eye(20)[class_id] * min(side / 3, 12)
                )
        tracks += tracker.update(build_frame(time, 1 / rate, corners, logits))
    return sorted(track.predict_class(RULE, 0).class_id for track in tracks + tracker.finish())


@pytest.mark.parametrize("rate", [2, 3, 5, 15])
@pytest.mark.parametrize("speed", [4, 12, 28])
@pytest.mark.parametrize("signs", [POLE, TWINS, ROW])
def test_each_sign_is_one_track(signs, speed, rate):
    class_ids = track_classes(signs, rate, 100 / speed, get_distance=lambda time: speed * time)
    assert class_ids == [sign[0] for sign in signs]


@pytest.mark.parametrize("facing", [-1, None])
@pytest.mark.parametrize("signs", [POLE, TWINS, ROW])
def test_receding_signs_are_tracked(signs, facing):
    class_ids = track_classes(
        signs, 10, 8, get_distance=lambda time: 100 - 12 * time, facing=facing
    )
    assert class_ids == [sign[0] for sign in signs]


@pytest.mark.parametrize("rate", [3, 10])
def test_tracks_survive_a_turn(rate):
    motion = {"get_distance": lambda t: 5 * t, "get_yaw": lambda t: 0.3 * np.clip(t - 6, 0, 2)}
    assert track_classes(POLE, rate, 12, **motion) == [1, 2, 3]


@pytest.mark.parametrize("occlusion", [0, 20])
def test_tracks_survive_a_stop_with_a_long_occlusion(occlusion):
    class_ids = track_classes(
        TWINS + POLE[2:],
        5,
        43,
        get_distance=lambda time: 12 * (min(time, 3.8) + max(time - 40, 0)),
        is_occluded=lambda time: 9 < time < 9 + occlusion,
    )
    assert class_ids == [1, 1, 3]


@pytest.mark.parametrize("seconds", [0.4, 1.5])
def test_tracks_survive_a_short_occlusion(seconds):
    assert track_classes(TWINS, 10, is_occluded=lambda time: 2.3 < time < 2.3 + seconds) == [1, 1]


@pytest.mark.parametrize("frame_count", [1, 3])
def test_a_brief_track_stays_tentative(frame_count):
    visible = range(120, 120 + frame_count)
    assert not track_classes(POLE, 30, 5, is_occluded=lambda time: round(30 * time) not in visible)


def test_near_views_outvote_a_long_stop_far_away():
    class_ids = track_classes(
        POLE[:1],
        5,
        33,
        get_distance=lambda time: 30 + 12 * max(time - 30, 0),
        get_logits=lambda side: np.eye(20)[4] * 5 + np.eye(20)[5] * (6 if side < 30 else 1),
    )
    assert class_ids == [4]


@pytest.mark.parametrize(("scores", "confidence"), [([0.9, 0.9], 0.9), ([0.9], 0.65), ([], 0.4)])
def test_two_clear_views_outweigh_many_faint_ones(scores, confidence):
    tracker = Tracker(RULE, 0.5)
    for index, score in enumerate([*scores, *[0.4] * 8]):
        tracker.update(build_frame(index / 10, 0.1, BOX, np.eye(20)[3] * 20, score))
    (track,) = tracker.finish()
    assert track.predict_class(RULE, 0) == (3, pytest.approx(confidence))


@pytest.mark.parametrize("spacing", [0.1, 1.0])
@pytest.mark.parametrize("seed", range(20))
def test_a_class_named_confidently_in_several_frames_is_listed(seed, spacing):
    """Whatever else is seen at the same image position before and after."""
    rng, tracker, tracks = np.random.default_rng(seed), Tracker(RULE, 0.5), []
    others = [rng.normal(0, 1, 20), np.eye(20)[7] * 15]
    before, after = ([others[rng.integers(2)]] * rng.integers(12) for _ in range(2))
    for index, logits in enumerate([*before, *[np.eye(20)[3] * 12] * 3, *after]):
        tracks += tracker.update(build_frame(index * spacing, spacing, BOX, logits))
    assert 3 in [track.predict_class(RULE, 0.5).class_id for track in tracks + tracker.finish()]


def test_a_prior_decides_between_similar_classes():
    tracker = Tracker(RULE, 0.5)
    for index in range(3):
        tracker.update(build_frame(index / 10, 0.1, BOX, np.eye(20)[3] * 12 + np.eye(20)[4] * 11))
    (track,) = tracker.finish()
    assert track.predict_class(RULE, 0.5).class_id == 3
    assert track.predict_class(RULE, 0.5, -4 * np.eye(20)[3]).class_id == 4
