"""Open-set rejection for a trained classifier, fitted without images of other classes."""

from dataclasses import replace

import numpy as np

from tsr_jax.data.dataset import Split
from tsr_jax.drawing import crops
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.few_shot.embedding import (
    compute_group_means,
    compute_whitening,
    embed_images,
)
from tsr_jax.models.prototypes import THRESHOLD, Embedding, Prototypes
from tsr_jax.models.trained import TrainedModel
from tsr_jax.storage import model_files

SAMPLE_SIZE, MAX_PER_CLASS = 2048, 48
MIN_VIEWS_PER_CLASS = 16  # in varied lighting, so that a class of one image has variance too
SHRINKAGE = 2.0
RELATIVE_THRESHOLD = 0.81  # of the mean similarity between a class's images and its prototype
REJECTION_RATE, MAX_REJECTION_RATE = 0.05, 0.15  # of the model's own signs
COSINE_THRESHOLD_LIMITS = (0.68, 0.72)  # a small or easy validation set cannot place it better


def add_open_set_rejection(
    model: TrainedModel,
    train: Split,
    validation: Split | None,
    max_rejection_rate: float = MAX_REJECTION_RATE,
) -> TrainedModel:
    """Return `model` with a guard that rejects images unlike its classes. Its top-1 is unchanged.

    Fine-tuning discards the features that tell other signs from the trained ones, so the guard
    embeds with a frozen copy of the bundled classifier. A model with another input size, or a
    `boxes` model, whose head has learnt other signs, uses its own features.

    Args:
        model: A trained classifier without prototypes.
        train: Its training images. Labels beyond its classes are skipped.
        validation: Held-out images, which place the threshold on the model's own features.
        max_rejection_rate: The largest fraction of the model's own signs to reject.
    """
    rng, class_count = np.random.default_rng(0), len(model.classes)
    reference: TrainedModel | None = model_files.read_model(None)
    assert reference is not None
    if model.proposer or reference.config.data.image_size != model.config.data.image_size:
        reference = None
    classifier = Classifier(reference or model)
    images, labels, is_original = _sample_views(train, class_count, rng)
    embedding = embed_images(classifier, images)
    class_ids, groups = np.unique(labels, return_inverse=True)
    means = compute_group_means(embedding, groups)
    projection = compute_whitening(embedding.features - means.features[groups], SHRINKAGE)
    centre, threshold = means.features.mean(axis=0), COSINE_THRESHOLD_LIMITS[0]
    guard = Prototypes(
        "guard", class_count, threshold, centre, projection, means.features, class_ids
    )
    if reference:
        guard = replace(guard, centre=0 * centre, probabilities=means.probabilities)
        originals = Embedding(*(part[is_original] for part in embedding))
        guard = _fit_scales(guard, originals, groups[is_original], max_rejection_rate)
    elif validation and len(indices := _sample_per_class(validation.labels, class_count, rng)):
        held_out = embed_images(classifier, validation.images[indices])
        nearest = guard.compute_similarity(held_out).max(axis=1)
        usual, highest = np.quantile(nearest, [REJECTION_RATE, max_rejection_rate])
        threshold = float(min(np.clip(usual, *COSINE_THRESHOLD_LIMITS), highest))
        guard = replace(guard, similarity_threshold=threshold)
    return replace(
        model, prototypes=(guard,), reference=reference, threshold=model.threshold or THRESHOLD
    )


def _fit_scales(
    guard: Prototypes, embedding: Embedding, groups: np.ndarray, max_rejection_rate: float
) -> Prototypes:
    """Scale each class's threshold by how similar its images are to its prototype."""
    own = np.empty(len(groups))
    for indices in np.array_split(np.arange(len(groups)), len(groups) // 1024 + 1):
        similarity = guard.compute_similarity(Embedding(*(part[indices] for part in embedding)))
        own[indices] = similarity[np.arange(len(indices)), groups[indices]]
    scales = (np.bincount(groups, own) / np.bincount(groups)).clip(0.1).astype(np.float32)
    threshold = min(RELATIVE_THRESHOLD, np.quantile(own / scales[groups], max_rejection_rate))
    return replace(guard, scales=scales, similarity_threshold=float(threshold))


def _sample_views(
    split: Split, class_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a sample and relit copies of it, sorted by label: images, labels, and is_original."""
    indices = _sample_per_class(split.labels, class_count, rng)
    view_count = min(MIN_VIEWS_PER_CLASS, SAMPLE_SIZE // class_count)
    class_sizes = np.bincount(split.labels[indices])[split.labels[indices]]
    copies = rng.permutation(indices.repeat(np.maximum(view_count // class_sizes, 1)))
    batches = np.split(copies, range(32, len(copies), 32))
    relit = [crops.vary_exposure(split.images[batch], rng, 0.5) for batch in batches]
    labels = split.labels[np.concatenate([indices, copies])]
    order = np.argsort(labels, kind="stable")
    return (
        np.concatenate([split.images[indices], *relit])[order],
        labels[order],
        order < len(indices),
    )


def _sample_per_class(labels: np.ndarray, class_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of a few random images of each class below `class_count`."""
    indices = rng.permutation(np.flatnonzero(labels < class_count))
    indices = indices[np.argsort(labels[indices], kind="stable")]
    ranks = np.arange(len(indices)) - np.searchsorted(labels[indices], labels[indices])
    return indices[ranks < np.clip(SAMPLE_SIZE // class_count, 4, MAX_PER_CLASS)]
