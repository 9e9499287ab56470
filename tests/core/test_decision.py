import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsr_jax.core.decision import UNEXPECTED_PENALTY, DecisionRule, rank_classes
from tsr_jax.core.detections import NO_CLASS


def test_unknown_wins_over_a_sure_class_but_leaves_the_nearest_classes():
    logits = np.float32([[9, 0, 0, 0], [9, 0, 12, 0], [9, 9, 0, 0], [0, 9, 0, 20]])
    decision = DecisionRule(2, threshold=0.6).decide(logits)
    assert decision.class_ids.tolist() == [0, NO_CLASS, NO_CLASS, NO_CLASS]
    assert decision.nearest.tolist() == [0, 0, 0, 1]
    expected = [[1, 0], [1, 0], [0.5, 0.5], [0, 1]]
    np.testing.assert_allclose(decision.probabilities, expected, atol=1e-3)
    np.testing.assert_allclose(decision.presence, [1, 1, 1, 0], atol=1e-3)
    assert DecisionRule(2).decide(logits).class_ids.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("threshold", [0, 0.4])
def test_a_sign_that_is_not_expected_is_unknown_once_it_leads_by_the_handicap(threshold):
    logits = np.float32(
        [[0, 20 + lead, 20] for lead in (-5, UNEXPECTED_PENALTY - 1, UNEXPECTED_PENALTY + 1, 500)]
    )
    decision = DecisionRule(3, threshold=threshold, expected=(0, 2)).decide(logits)
    assert decision.class_ids.tolist() == [2, 2, NO_CLASS, NO_CLASS]
    np.testing.assert_allclose(decision.probabilities, [[0, 0, 1]] * 4, atol=1e-6)


@pytest.mark.parametrize("expected", [None, (0, 1, 2), (1, 3)])
def test_numpy_and_jax_decide_alike(expected):
    logits = 3 * np.random.default_rng(0).normal(size=(50, 7)).astype(np.float32)
    rule = DecisionRule(
        5, 0.7, 0.5, expected, output_class_count=3 if expected == (0, 1, 2) else None
    )
    for ours, traced in zip(rule.decide(logits), jax.jit(rule.decide)(logits), strict=True):
        np.testing.assert_allclose(ours, traced, atol=1e-6)
    assert len(rule.decide(logits[:0]).class_ids) == 0


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(1, 30))
def test_top_classes_is_a_stable_sort(values, count):
    row, count = np.float32([values]), min(count, len(values))
    expected = sorted(range(len(values)), key=lambda i: -values[i])[:count]
    assert rank_classes(row, count).tolist() == [expected]
