"""Fits prototypes to a support set: a few images of each sign."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsr_jax import drawing
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.data.labels import LabelIndex
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.few_shot.embedding import (
    compute_group_means,
    compute_whitening,
    concatenate_embeddings,
    embed_images,
)
from tsr_jax.inference.few_shot.views import SupportSample, generate_views, prepare_sample
from tsr_jax.models.prototypes import THRESHOLD, Embedding, Prototypes
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime import workers
from tsr_jax.runtime.progress import ProgressBar
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files

MAX_VIEWS, MIN_VIEWS = 32, 4  # per image; a class with many images needs fewer of each
PHOTO_VIEW_BUDGET, MIN_PHOTO_VIEW_LIMIT = 16_000, 16  # a large set gets fewer views per photo
DRAWN_VIEWS = 8  # per drawn negative
CHUNK_SIZE = 16  # images whose views are embedded together
MAX_CROP_FRACTION = 0.5  # a photo is cropped to its sign if less than this area remains
SHRINKAGE = 0.03
DRAWING_THRESHOLD, PHOTO_THRESHOLD = 0.70, 0.61  # a photo's views vary less than real signs do
SAME_SIGN_MARGIN = 0.06  # above the threshold by this, a known sign is the one being taught
AMBIGUOUS_COSINE = 0.97  # two classes this similar cannot be told apart
MAX_WORKERS, IMAGES_PER_WORKER, PREFETCH_COUNT = 4, 24, 64


class FewShotResult(NamedTuple):
    model: TrainedModel
    ambiguous_pairs: list[tuple[str, str]]  # names of classes that the model will confuse


class EmbeddingStatistics(NamedTuple):
    """The statistics of some support images, over the views of each."""

    means: Embedding  # one row per image
    deviations: np.ndarray  # [views, width], of the features from their image's mean
    thresholds: list[float]


def fit_prototypes(
    base: TrainedModel, support_set: Mapping[str, Sequence[Path]], *, alone: bool
) -> FewShotResult:
    """Add a prototype for each image of `support_set`, which maps class names to paths.

    With `alone`, its classes replace those of `base`.
    """
    classifier = Classifier(base)
    classes, class_ids = _assign_class_ids(base.classes, list(support_set), alone)
    means, deviations, thresholds = zip(*_embed_support_set(classifier, support_set), strict=True)
    taught, known = concatenate_embeddings(means), _embed_known_signs(classifier)
    step = Prototypes(
        role="replace" if alone else "join",
        classes_before=len(base.classes),
        similarity_threshold=float(np.concatenate(thresholds).mean()),
        centre=np.concatenate([taught.features, known.features]).mean(axis=0),
        projection=compute_whitening(np.concatenate(deviations), SHRINKAGE),
        means=taught.features,
        class_ids=np.repeat(class_ids, [len(paths) for paths in support_set.values()]),
        probabilities=taught.probabilities,
    )
    model = replace(
        base,
        classes=classes,
        prototypes=(*base.prototypes, _add_negatives(step, taught, known)),
        threshold=THRESHOLD if alone else base.threshold,
    )
    pairs = [(classes.names[a], classes.names[b]) for a, b in _find_ambiguous_pairs(step)]
    return FewShotResult(model, pairs)


def _assign_class_ids(base: Classes, names: list[str], alone: bool) -> tuple[Classes, list[int]]:
    """Return the resulting classes and each name's id. A known name or meaning keeps its class."""
    by_name, by_meaning = (LabelIndex(x).find_each(names) for x in (base.names, base.meanings))
    matches = [next(iter(a or b), None) for a, b in zip(by_name, by_meaning, strict=True)]
    if alone:
        meanings = tuple(None if match is None else base.meanings[match] for match in matches)
        return Classes(tuple(names), meanings), list(range(len(names)))
    new = Classes.from_names(
        tuple(x for x, match in zip(names, matches, strict=True) if match is None)
    )
    new_ids = itertools.count(len(base))
    joined = Classes(base.names + new.names, base.meanings + new.meanings)
    return joined, [next(new_ids) if match is None else match for match in matches]


def _embed_support_set(
    classifier: Classifier, support_set: Mapping[str, Sequence[Path]]
) -> Iterator[EmbeddingStatistics]:
    """Worker processes generate the views, while this one loads JAX and runs the network."""
    size = classifier.input_size
    tasks = [
        (path, max(MIN_VIEWS, 2 * MAX_VIEWS // max(2, len(paths))))
        for paths in support_set.values()
        for path in paths
    ]
    max_photo_views = max(PHOTO_VIEW_BUDGET // len(tasks), MIN_PHOTO_VIEW_LIMIT)
    prepare = functools.partial(prepare_sample, size=size, max_photo_views=max_photo_views)
    # The bundled classifier judges best which box is a sign, and costs nothing per taught class.
    locator = Classifier(model_files.read_model(None))
    worker_count = min(workers.count_usable_cores(), MAX_WORKERS, len(tasks) // IMAGES_PER_WORKER)
    with workers.map_in_processes(prepare, tasks, worker_count, PREFETCH_COUNT) as samples:
        embed_images(classifier, np.zeros((MAX_VIEWS, size, size, 3), np.uint8))  # warm-up
        bar = ProgressBar(samples, "Teaching", len(tasks), unit=" images", disable=None, delay=2)
        for chunk in itertools.batched(bar, CHUNK_SIZE, strict=False):
            views = list(_crop_loose_photos(locator, chunk, size))
            groups = np.arange(len(views)).repeat([len(each) for each in views])
            embedding = embed_images(classifier, np.concatenate(views))
            means = compute_group_means(embedding, groups)
            thresholds = [PHOTO_THRESHOLD if x.photo else DRAWING_THRESHOLD for x in chunk]
            yield EmbeddingStatistics(
                means, embedding.features - means.features[groups], thresholds
            )


def _crop_loose_photos(
    locator: Classifier, samples: Sequence[SupportSample], size: int
) -> Iterator[np.ndarray]:
    """Yield each sample's views, regenerated from a crop if its sign is a small part of it."""
    photos = [sample.photo for sample in samples if sample.photo]
    predictions = iter(locator.predict(photos, top_k=1, locate=True) if photos else ())
    for view_count, photo, views in samples:
        if photo:
            crop = photo.crop(next(predictions).box)
            is_loose = math.prod(crop.size) < MAX_CROP_FRACTION * math.prod(photo.size)
            if is_loose or views is None:
                views = generate_views(crop if is_loose else photo, view_count, size)
        assert views is not None
        yield views


def _embed_known_signs(classifier: Classifier) -> Embedding:
    """Return the mean embeddings of the drawn signs and of the signs that were taught before."""
    labels = np.arange(drawing.OTHER).repeat(DRAWN_VIEWS)
    drawn = embed_images(classifier, drawing.draw_signs(labels, classifier.input_size, 0))
    known = [compute_group_means(drawn, labels)]
    for step in classifier.model.prototypes:
        if step.role != "guard" and step.probabilities is not None:
            is_taught = step.class_ids != NO_CLASS
            known.append(Embedding(step.means[is_taught], step.probabilities[is_taught]))
    return concatenate_embeddings(known)


def _add_negatives(step: Prototypes, taught: Embedding, known: Embedding) -> Prototypes:
    """Add known signs as negatives, so that a similar taught class does not take their images."""
    highest = step.compute_similarity(known).max(axis=1)
    is_negative = highest < step.similarity_threshold + SAME_SIGN_MARGIN
    negatives = Embedding(*(part[is_negative] for part in known))
    means, probabilities = concatenate_embeddings([taught, negatives])
    class_ids = np.concatenate([step.class_ids, np.full(is_negative.sum(), NO_CLASS)])
    return replace(step, means=means, probabilities=probabilities, class_ids=class_ids)


def _find_ambiguous_pairs(step: Prototypes) -> list[tuple[int, int]]:
    pairs: set[tuple[int, int]] = set()
    for start in range(0, len(step.means), 512):
        cosines = step.compute_cosines(step.means[start : start + 512])
        rows, columns = np.nonzero(cosines >= AMBIGUOUS_COSINE)
        pairs.update(map(tuple, step.class_ids[np.stack([start + rows, columns], 1)].tolist()))
    return sorted((a, b) for a, b in pairs if a < b)
