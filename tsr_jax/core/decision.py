"""From a classifier's logits to its answers, in NumPy or in JAX: whichever the logits come in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tsr_jax.core.detections import NO_CLASS

# The margin, in calibrated logits, by which an unexpected class must lead an expected one.
UNEXPECTED_PENALTY = 2.0
BOARD_EVIDENCE_WEIGHT = 2.0  # above 1, since the classifier is overconfident in the face's limit
# A logit whose probability is zero, but which keeps losses and gradients finite.
MASKED_LOGIT = -1e4


class Decision(NamedTuple):
    class_ids: Any  # int [n]: `nearest`, or NO_CLASS for unknown
    nearest: Any  # int [n]: the most probable expected class
    support: Any  # [n]: its probability against every other output, the unexpected ones too
    presence: Any  # [n]: the probability of any sign; 1 from a model that cannot tell
    has_background_output: Any  # bool [n]: whether the model has learnt what is no sign
    is_zone: Any  # bool [n]: whether `nearest` is a zone board
    probabilities: Any  # [n, classes]: which class it is, if it is an expected one


@dataclass(frozen=True)
class DecisionRule:
    """Logits hold one output a class, then either no more or two: another sign, and no sign."""

    class_count: int
    temperature: float = 1.0
    threshold: float = 0.0  # the least support that is not "unknown"
    expected: tuple[int, ...] | None = None  # class ids; None for all
    output_class_count: int | None = None  # that get a probability; the rest are not expected
    zone_ids: tuple[int, ...] = ()  # classes that are a board with another sign printed on it
    speed_zone_ids: tuple[int, ...] = ()  # those of `zone_ids` that `add_board_evidence` favours

    def compute_class_logits(self, logits: Any) -> Any:
        """[n, classes], calibrated: their softmax is the probabilities."""
        scaled = logits[:, : self.output_class_count or self.class_count] / np.float32(
            self.temperature
        )
        is_expected = self._is_expected[: scaled.shape[1]]
        if is_expected.all():
            return scaled
        return logits.__array_namespace__().where(is_expected, scaled, np.float32(MASKED_LOGIT))

    def add_board_evidence(self, logits: Any, board_logits: Any) -> Any:
        """`logits` [n, outputs], with the log odds `board_logits` [n] added to speed zones'.

        Other zones get none, since many boards hold a parking sign above its conditions.
        """
        is_zone = np.isin(np.arange(logits.shape[1]), self.speed_zone_ids)
        weight = np.float32(BOARD_EVIDENCE_WEIGHT * self.temperature)
        return logits + board_logits[:, None] * (is_zone * weight)

    def decide(self, logits: Any) -> Decision:
        xp = logits.__array_namespace__()
        named = self.compute_class_logits(logits)
        best = named.max(axis=1)
        odds = xp.exp(named - best[:, None])
        scaled = logits / np.float32(self.temperature)
        peak = scaled.max(axis=1)
        all_odds = xp.exp(scaled - peak[:, None])
        total = all_odds.sum(axis=1)
        has_unknown_outputs = logits.shape[1] > self.class_count
        presence = 1 - all_odds[:, -1] / total if has_unknown_outputs else xp.ones_like(total)
        has_background_output = (logits[:, -1] > MASKED_LOGIT / 2) & has_unknown_outputs
        own_odds = xp.exp(best - peak)
        if self._is_expected.all():
            support = own_odds / total
            is_known = support >= self.threshold
        else:
            unexpected = np.pad(~self._is_expected, (0, logits.shape[1] - self.class_count))
            all_odds = all_odds * np.where(unexpected, np.exp(-UNEXPECTED_PENALTY), 1).astype(
                np.float32
            )
            support = own_odds / all_odds.sum(axis=1)
            # Even a model without a threshold must not name a sign that it takes for another.
            is_known = (support >= self.threshold) & (own_odds >= all_odds.max(axis=1))
        nearest = named.argmax(axis=1)
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        class_ids = xp.where(is_known, nearest, NO_CLASS)
        is_zone = (nearest[:, None] == np.array([-1, *self.zone_ids], np.int32)).any(axis=1)
        return Decision(
            class_ids, nearest, support, presence, has_background_output, is_zone, probabilities
        )

    @cached_property
    def _is_expected(self) -> np.ndarray:
        ids = np.arange(self.class_count)
        return np.isin(ids, ids if self.expected is None else self.expected)


def rank_classes(probabilities: np.ndarray, count: int) -> np.ndarray:
    """The ids [n, count] of the most probable classes, best first; a tie goes to the lower id."""
    if count > 16:
        return np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    remaining, indices, ranked = probabilities.copy(), np.arange(len(probabilities)), []
    for _ in range(count):  # a few passes take a fraction of the time of one sort
        ranked.append(remaining.argmax(axis=1))
        remaining[indices, ranked[-1]] = -np.inf
    return np.stack(ranked, axis=1)
