"""Detection metrics, on cases small enough to work out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.metrics.detection import GroundTruth, find_best_threshold, find_errors, score_boxes

A, B, C, D = ([100 * n, 0, 100 * n + 50, 50] for n in range(4))
TRUTH = GroundTruth(Detections.from_boxes([A, B, C], [0, 0, 1]), Detections.from_boxes([D], 1))


def test_each_class_is_scored_alone_and_ignored_regions_count_neither_way():
    narrow = [200, 0, 236, 50]  # overlaps C by 0.72, so it counts at five of the ten overlaps
    results = Detections.from_boxes([C, A, D, narrow], [0, 0, 1, 1], [0.9, 0.8, 0.7, 0.4])
    scores = score_boxes([TRUTH], [results], ["a", "b"], threshold=0.5)
    first, second = scores.classes
    assert (first.ap50, first.precision, first.recall) == (pytest.approx(0.5 * 51 / 101), 0.5, 0.5)
    assert (second.ap50, second.ap50_95, second.precision, second.recall) == (1, 0.5, None, 0)
    assert scores.map50 == (first.ap50 + 1) / 2
    misses, false_positives = find_errors([TRUTH], [results], threshold=0.5)
    assert [(m.box[0], m.label, m.prediction) for m in misses] == [(100, 0, NO_CLASS), (200, 1, 0)]
    assert [(m.box[0], m.label, m.prediction) for m in false_positives] == [(200, 1, 0)]


def test_the_threshold_lies_between_the_false_positives_and_the_signs():
    results = Detections.from_boxes([A, B, D], 0, [0.9, 0.62, 0.48])
    assert find_best_threshold([TRUTH], [results], (0.3, 0.7)) == 0.55
    assert find_best_threshold([TRUTH], [Detections.from_boxes([])], (0.3, 0.7)) == 0.5


@given(st.integers(0, 2**32))
def test_the_labels_themselves_score_one_whatever_less_sure_boxes_follow(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (12, 2))
    every = np.hstack([corners, corners + rng.uniform(1, 50, (12, 2))])
    results = Detections.from_boxes(every, rng.integers(3, size=12), np.linspace(1, 0.1, 12))
    truth = GroundTruth(results[:5], Detections.from_boxes([]))
    scores = score_boxes([truth], [results[rng.permutation(12)]], "abc", threshold=0.65)
    assert (scores.map50, scores.map50_95, scores.precision, scores.recall) == (1, 1, 1, 1)
