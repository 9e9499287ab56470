"""Builds a data set's splits and warnings from a pool of labelled images."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsr_jax.config import DataConfig
from tsr_jax.data.dataset import Dataset, Origin, Split
from tsr_jax.data.labels import LabelEncoding, encode_labels
from tsr_jax.data.leakage import SplitAssignment, remove_leakage
from tsr_jax.data.pool import EXCLUDED, SPLITS, TEST, TRAIN, VALIDATION, Pool
from tsr_jax.data.splits import assign_splits, encode_tracks
from tsr_jax.errors import format_items
from tsr_jax.signs.classes import Classes

_GTSRB_SIZES = (39_209, 34_799, 26_640)  # the official set, Udacity's train.p, and torchvision's


@dataclass(frozen=True)
class DatasetIndex:
    """A data set without its pixels, as JSON-serializable values. Images are in split order."""

    classes: dict[str, Any]  # as `Classes.to_dict` gives them
    counts: list[int]
    labels: list[int]
    tracks: list[int] | None
    fingerprint: str
    notices: list[str]
    leak: str
    external_stamps: dict[str, str]
    # The remaining fields are those of `Origin`.
    given_splits: list[int]
    group_ids: list[int] | None
    source_labels: list[str]
    split_notices: list[str]
    is_benchmark: bool
    legacy_splits: tuple[str, list[list[int]]] | None

    def to_dataset(self, name: str, images: np.ndarray) -> Dataset:
        tracks = None if self.tracks is None else np.array(self.tracks, np.int32)
        samples = Split(images, np.array(self.labels, np.int32), tracks)
        ends = np.cumsum(self.counts)
        train, validation, test = (
            samples.take(slice(end - count, end))
            for end, count in zip(ends, self.counts, strict=True)
        )
        classes = Classes.from_dict(self.classes)
        given_splits = np.array(self.given_splits)
        group_ids = np.array(self.group_ids or range(len(samples)))
        return Dataset(
            name="gtsrb" if classes.is_gtsrb and name != "drawn" else name,
            classes=classes,
            train=train,
            validation=validation or None,
            test=test or None,
            fingerprint=self.fingerprint,
            notices=(*self.notices, *self.split_notices),
            leak=self.leak,
            origin=Origin(
                samples,
                given_splits,
                group_ids,
                tuple(self.source_labels),
                tuple(self.split_notices),
                self.is_benchmark,
                self.legacy_splits,
            ),
        )


def assemble_dataset(
    pool: Pool, config: DataConfig, declared_gtsrb: bool
) -> tuple[np.ndarray, DatasetIndex]:
    """Return the pool's indices in split order, and the data set's index."""
    encoding, given_splits = encode_labels(pool, declared_gtsrb), np.array(pool.splits)
    labels = encoding.labels
    tracks = None if pool.tracks is None else encode_tracks(pool.tracks)
    initial_splits = assign_splits(given_splits, labels, tracks, config)
    digests = np.array([hashlib.sha256(image).digest()[:16] for image in pool.images], "S16")
    pixel_ids = np.unique(digests, return_inverse=True)[1]
    repeated, duplicate_notices = _find_duplicates(pool, pixel_ids, initial_splits, encoding)
    initial_splits = np.where(repeated, EXCLUDED, initial_splits)
    is_full_gtsrb = encoding.classes.is_gtsrb and (given_splits != TEST).sum() in _GTSRB_SIZES
    is_benchmark = bool(pool.is_gtsrb or is_full_gtsrb)
    assignment = SplitAssignment(initial_splits, tracks)
    if config.split != "random" and not pool.is_gtsrb:
        compared_ids = None if is_benchmark else pixel_ids
        assignment = remove_leakage(pool, labels, assignment, config.fold, compared_ids)
    splits, indices = assignment.splits, np.argsort(assignment.splits, kind="stable")
    legacy_splits = None
    if not np.array_equal(initial_splits, splits):
        parts = [np.argsort(indices)[initial_splits == x].tolist() for x in range(len(SPLITS))]
        legacy_splits = _compute_fingerprint(digests, labels, initial_splits), parts
    notices = [*duplicate_notices, *assignment.notices, *_describe_classes(encoding, splits)]
    notices += _describe_tracks(assignment, given_splits, config)
    return indices, DatasetIndex(
        classes=encoding.classes.to_dict(),
        counts=_count_splits(splits),
        labels=labels[indices].tolist(),
        tracks=None if assignment.tracks is None else assignment.tracks[indices].tolist(),
        fingerprint=_compute_fingerprint(digests, labels, splits),
        notices=pool.notices,
        leak=assignment.leak,
        external_stamps=pool.external_stamps,
        given_splits=given_splits[indices].tolist(),
        group_ids=None if assignment.group_ids is None else assignment.group_ids[indices].tolist(),
        source_labels=list(encoding.source_labels),
        split_notices=notices,
        is_benchmark=is_benchmark,
        legacy_splits=legacy_splits,
    )


def _count_splits(splits: np.ndarray) -> list[int]:
    return np.bincount(splits, minlength=len(SPLITS))[: len(SPLITS)].tolist()


def _compute_fingerprint(digests: np.ndarray, labels: np.ndarray, splits: np.ndarray) -> str:
    """Hash the pixels, labels and splits. Runs store the result, so the algorithm is fixed."""
    counts = _count_splits(splits)
    indices = np.argsort(splits, kind="stable")[: sum(counts)]
    content = digests[indices].tobytes() + json.dumps([labels[indices].tolist(), counts]).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def _describe_tracks(
    assignment: SplitAssignment, given_splits: np.ndarray, config: DataConfig
) -> Iterator[str]:
    tracks, splits = assignment.tracks, assignment.splits
    if config.split == "random":
        yield "--split=random puts frames of one sign on both sides: validation is optimistic."
    elif tracks is None and VALIDATION not in given_splits and TRAIN in given_splits:
        yield (
            "No tracks are known, so each image counts as its own sign. If several show one "
            "sign, name them TRACK_FRAME or give a CSV with a group column."
        )
    elif tracks is not None:
        shared = len(np.intersect1d(tracks[splits == TRAIN], tracks[splits == VALIDATION]))
        if shared:
            yield (
                f"{shared:,} tracks are in both the given training and validation sets, by their "
                "names. If they are the same signs, --fold=1 splits them again, by track."
            )


def _find_duplicates(
    pool: Pool, pixel_ids: np.ndarray, splits: np.ndarray, encoding: LabelEncoding
) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the training images that a later split duplicates, and warnings."""
    by_split = np.argsort(splits, kind="stable")
    last = np.zeros(len(pixel_ids), int)
    last[pixel_ids[by_split]] = by_split
    duplicate = last[pixel_ids]
    repeated = splits != splits[duplicate]
    leaked = repeated & (splits == TRAIN)
    # GTSRB's splits stay as published, and no class loses all of its training images.
    leaked &= np.isin(encoding.labels, encoding.labels[(splits == TRAIN) & ~leaked])
    leaked &= not encoding.classes.is_gtsrb
    notices = []
    for mask, outcome in (
        (leaked, "left out of training"),
        (repeated & ~leaked, "kept in the first"),
    ):
        pairs = [
            f"{pool.names[index]} ({SPLITS[splits[index]]}) = "
            f"{pool.names[duplicate[index]]} ({SPLITS[splits[duplicate[index]]]})"
            for index in np.flatnonzero(mask).tolist()
        ]
        if pairs:
            heading = f"Images that appear in two splits ({len(pairs):,}, {outcome}):"
            notices.append(heading + "\n  " + format_items(pairs, separator="\n  "))
    if conflicts := np.flatnonzero(encoding.labels != encoding.labels[duplicate]).tolist():
        pairs = [f"{pool.names[index]} = {pool.names[duplicate[index]]}" for index in conflicts]
        notices.append(f"Equal images with different labels: {format_items(pairs, 5)}.")
    return leaked, notices


def _describe_classes(encoding: LabelEncoding, splits: np.ndarray) -> Iterator[str]:
    classes = encoding.classes
    sizes = np.zeros((len(SPLITS) + 1, len(classes)), int)
    np.add.at(sizes, (splits, encoding.labels), 1)
    total = sizes.sum(axis=0)
    findings = {"with no images": total == 0, "with a single image": total == 1}
    for split, word in enumerate(("training", "validation", "test")):
        if sizes[split].any() or split == VALIDATION:
            findings[f"without {word} images"] = (sizes[split] == 0) & (total > 0)
    for finding, mask in findings.items():
        if names := [classes.names[label] for label in np.flatnonzero(mask)]:
            yield f"Classes {finding}: {format_items(names, 100)}."
    if not sizes[TEST].any():
        yield "The data has no labelled test images, so there is no test accuracy."
