import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsr_jax.metrics import classification


def test_without_tracks_the_interval_is_agresti_and_coulls():
    assert classification.compute_accuracy_interval(np.arange(100) < 90) == pytest.approx(
        (0.8239, 0.9465), 1e-3
    )


@given(st.lists(st.booleans(), min_size=1), st.integers(2, 30))
def test_repeating_frames_of_a_track_adds_no_certainty(hits, frames):
    hits = np.array(hits)
    low, high = classification.compute_accuracy_interval(hits)
    tracks = (7 * np.arange(len(hits)) - 20).repeat(frames)
    assert classification.compute_accuracy_interval(hits.repeat(frames), tracks) == pytest.approx(
        (low, high)
    )
    assert 0 <= low <= hits.mean() <= high <= 1


@pytest.mark.parametrize("accuracy", [0.8, 0.95, 0.995])
def test_the_interval_covers_the_truth_when_frames_fail_together(accuracy):
    rng, tracks = np.random.default_rng(0), np.arange(147).repeat(30)
    by_track, by_image = [], []
    for _ in range(300):
        hits = rng.random(len(tracks)) < rng.beta(accuracy / 2, (1 - accuracy) / 2, 147)[tracks]
        for covered, groups in ((by_track, tracks), (by_image, None)):
            low, high = classification.compute_accuracy_interval(hits, groups)
            covered.append(low <= accuracy <= high)
    assert np.mean(by_track) >= 0.93
    assert np.mean(by_image) < 0.6


def test_class_scores_and_confused_pairs():
    labels, predicted = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 1, 1, 1, 0, 1])
    scores = classification.compute_class_scores(labels, predicted, 4)
    np.testing.assert_array_equal(scores.counts, [3, 2, 1, 0])
    np.testing.assert_allclose(scores.precision, [1 / 2, 1 / 4, np.nan, np.nan])
    np.testing.assert_allclose(scores.recall, [1 / 3, 1 / 2, 0, np.nan])
    np.testing.assert_allclose(scores.f1, [0.4, 1 / 3, 0, np.nan])
    assert classification.count_confusions(labels, predicted) == [(0, 1, 2), (1, 0, 1), (2, 1, 1)]
    assert classification.count_confusions(labels, labels) == []


def test_calibration_error_weighs_bins_by_their_images():
    confidence, hits = np.array([1.0, 1.0, 1.0, 0.5]), np.array([True, True, False, True])
    assert classification.compute_calibration_error(confidence, hits) == pytest.approx(
        (3 * (1 / 3) + 0.5) / 4
    )


def test_equally_confident_images_are_answered_together():
    confidence, hits = np.array([0.5, 0.9, 0.9, 0.7]), np.array([False, True, False, True])
    fraction, accuracy = classification.compute_accuracy_coverage(confidence, hits)
    np.testing.assert_allclose(fraction, [0.5, 0.75, 1])
    np.testing.assert_allclose(accuracy, [1 / 2, 2 / 3, 1 / 2])
