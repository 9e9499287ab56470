"""Nearest-prototype classification on a network's features, for NumPy or JAX arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from tsr_jax.core.decision import MASKED_LOGIT
from tsr_jax.core.detections import NO_CLASS

EMBEDDING_TEMPERATURE = 1.5  # softens `Embedding.probabilities`
HEAD_WEIGHT = 0.5  # of the head's probabilities in the similarity
LOGIT_SCALE = 40.0  # calibrated logits per unit of similarity
THRESHOLD = 0.3  # probability threshold of a model with prototypes; a two-way tie is still named

# "join" appends classes, "replace" keeps only the new ones, and "guard" adds none: it rejects an
# image that is dissimilar to the prototypes.
type Role = Literal["join", "replace", "guard"]


class Embedding(NamedTuple):
    """A network's representation of images, or means of such representations."""

    features: Any  # [n, width], after `apply_signed_sqrt`
    probabilities: Any  # [n, outputs], the softened softmax of the head

    @classmethod
    def from_head_outputs(cls, logits: Any, features: Any) -> Self:
        scaled = (logits - logits.max(axis=1, keepdims=True)) / np.float32(EMBEDDING_TEMPERATURE)
        odds = logits.__array_namespace__().exp(scaled)
        return cls(apply_signed_sqrt(features), odds / odds.sum(axis=1, keepdims=True))


def apply_signed_sqrt(features: Any) -> Any:
    """Apply a smooth signed square root, so that a few large features do not dominate."""
    return features / ((features * features + 1e-4) ** 0.5) ** 0.5


@dataclass(frozen=True, eq=False)
class Prototypes:
    """A step after the network's head that compares an image with stored mean embeddings."""

    role: Role
    classes_before: int  # the number of classes that enter this step
    similarity_threshold: float  # the minimum at which a prototype accepts an image
    centre: np.ndarray  # [width]
    projection: np.ndarray  # [width, width]
    means: np.ndarray  # [prototypes, width]
    class_ids: np.ndarray  # int [prototypes]; negatives come last, as NO_CLASS
    probabilities: np.ndarray | None = None  # [prototypes, outputs]; None compares features only
    # [prototypes]. A guard with scales compares an image with its predicted class only, and
    # multiplies the threshold by that class's scale.
    scales: np.ndarray | None = None

    def compute_cosines(self, features: Any) -> Any:
        """Return the cosines [n, prototypes] of `features` and the means, after the projection."""
        return self._project(features) @ self._directions

    def compute_similarity(self, embedding: Embedding, cosines: Any = None) -> Any:
        """Return [n, prototypes]: cosines blended with the probabilities' Bhattacharyya overlap."""
        cosines = self.compute_cosines(embedding.features) if cosines is None else cosines
        if self.probabilities is None:
            return cosines
        overlaps = (embedding.probabilities + 1e-12) ** 0.5 @ self._sqrt_probabilities
        return (1 - HEAD_WEIGHT) * cosines + HEAD_WEIGHT * overlaps

    def revise_logits(self, logits: Any, embedding: Embedding, temperature: float) -> Any:
        """Return logits for the classes after this step, then for another sign and for no sign."""
        xp, count = logits.__array_namespace__(), self.classes_before
        if logits.shape[1] == count:
            logits = xp.concat([logits, *[0 * logits[:, :1] + MASKED_LOGIT] * 2], axis=1)
        cosines = self.compute_cosines(embedding.features)
        similarity = self.compute_similarity(embedding, cosines)
        gain, peak = np.float32(LOGIT_SCALE * temperature), _max_per_row(logits)
        named, other, no_sign = logits[:, :count], logits[:, count:-1], logits[:, -1:]
        threshold = np.float32(self.similarity_threshold)
        if self.role == "guard":
            if self.scales is not None:
                is_predicted = named[:, self.class_ids] >= _max_per_row(named)
                similarity = xp.where(is_predicted, similarity / self.scales, np.float32(0))
            rejection = peak + gain * (threshold - _max_per_row(similarity))
            return xp.concat([named, xp.maximum(other, rejection), no_sign], axis=1)
        positive_count = np.count_nonzero(self.class_ids != NO_CLASS)
        if positive_count < len(self.class_ids):
            threshold = xp.maximum(threshold, _max_per_row(similarity[:, positive_count:]))
        # The similarity decides whether it is a taught sign, and the cosine which one: the head
        # does not separate two signs of one meaning.
        margin = _max_per_row(similarity[:, :positive_count]) - threshold
        scores = peak + gain * (margin - (_max_per_row(cosines[:, :positive_count]) - cosines))
        if self.role == "replace":
            other = _max_per_row(logits[:, :-1])
        else:
            scores = xp.concat([named, scores], axis=1)
        buckets, order = self._class_columns
        maxima = xp.concat([scores[:, columns].max(axis=1) for columns in buckets], axis=1)
        return xp.concat([maxima[:, order], other, no_sign], axis=1)

    def _project(self, features: Any) -> Any:
        projected = (features - self.centre) @ self.projection
        return projected / ((projected * projected).sum(axis=1, keepdims=True) + 1e-12) ** 0.5

    @cached_property
    def _directions(self) -> np.ndarray:
        return np.ascontiguousarray(self._project(self.means).T)

    @cached_property
    def _class_columns(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each class's score columns, as [columns, classes] buckets, and the classes' order.

        Classes are bucketed by column count, so that padding at most doubles the gathered size.
        """
        inherited = np.arange(self.classes_before if self.role == "join" else 0)
        owners = np.concatenate([inherited, self.class_ids])
        columns = np.argsort(owners, kind="stable")[np.count_nonzero(owners == NO_CLASS) :]
        _, starts, counts = np.unique(owners[columns], return_index=True, return_counts=True)
        levels = np.ceil(np.log2(counts))
        members = [np.flatnonzero(levels == level) for level in np.unique(levels)]
        buckets = [
            columns[starts[ids] + np.arange(counts[ids].max())[:, None] % counts[ids]]
            for ids in members
        ]
        return buckets, np.argsort(np.concatenate(members))

    @cached_property
    def _sqrt_probabilities(self) -> np.ndarray:
        return np.ascontiguousarray(np.sqrt(np.asarray(self.probabilities)).T)


def _max_per_row(values: Any) -> Any:
    return values.max(axis=1, keepdims=True)
