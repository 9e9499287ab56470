"""Embeds images, and estimates the statistics that prototypes need."""

from collections.abc import Iterable

import numpy as np

from tsr_jax.inference.classifier import Classifier
from tsr_jax.models.prototypes import Embedding

_BATCH_SIZE = 128  # a larger one needs a second compiled program


def embed_images(classifier: Classifier, images: np.ndarray) -> Embedding:
    """Return the embeddings of uint8 `images` [n, size, size, 3]."""
    batches = np.split(images, range(_BATCH_SIZE, len(images), _BATCH_SIZE))
    outputs = map(classifier.compute_head_outputs, batches)
    return concatenate_embeddings(Embedding.from_head_outputs(*output) for output in outputs)


def concatenate_embeddings(embeddings: Iterable[Embedding]) -> Embedding:
    return Embedding(*map(np.concatenate, zip(*embeddings, strict=True)))


def compute_group_means(embedding: Embedding, groups: np.ndarray) -> Embedding:
    """Return the mean of each group. `groups` [n] is sorted, and counts from 0 without gaps."""
    _, starts, counts = np.unique(groups, return_index=True, return_counts=True)
    divisors = counts[:, None].astype(np.float32)
    return Embedding(*(np.add.reduceat(part, starts) / divisors for part in embedding))


def compute_whitening(deviations: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the matrix [width, width] that whitens within-class `deviations` [n, width].

    `shrinkage` times the mean variance is added in every direction, and more for a small n.
    """
    shrinkage += deviations.shape[1] / len(deviations)
    covariance = (deviations.T @ deviations).astype(float) / len(deviations)
    variances, directions = np.linalg.eigh(covariance / (covariance.diagonal().mean() or 1))
    return (directions / np.sqrt(variances.clip(0) + shrinkage)).astype(np.float32)
