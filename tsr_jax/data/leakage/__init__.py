"""Excludes near duplicates and adjacent frames of training images from the metrics."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.data.leakage.groups import find_connected_components, find_group_ids, link_equal_keys
from tsr_jax.data.leakage.near_duplicates import find_near_duplicates
from tsr_jax.data.pool import EXCLUDED, TEST, TRAIN, VALIDATION, Pool
from tsr_jax.data.splits import hold_out_tracks
from tsr_jax.errors import format_items


@dataclass(frozen=True)
class SplitAssignment:
    splits: np.ndarray
    tracks: np.ndarray | None
    group_ids: np.ndarray | None = None
    leak: str = ""  # as in `Dataset`
    notices: tuple[str, ...] = ()


def remove_leakage(
    pool: Pool,
    labels: np.ndarray,
    initial: SplitAssignment,
    fold: int,
    pixel_ids: np.ndarray | None,
) -> SplitAssignment:
    """Regroup the splits and exclude leaked images.

    `pixel_ids` are equal for identical images. If None, only file names and groups are compared.
    """
    splits, tracks, by_pixels = initial.splits.copy(), initial.tracks, pixel_ids is not None
    is_generated = fold > 0 or VALIDATION not in pool.splits
    if is_generated and not by_pixels:  # split by its tracks, as published
        return initial
    samples, name_groups = Split(pool.images, labels), find_group_ids(pool, labels)
    group_ids = _merge_groups(name_groups, pixel_ids)
    leaks = find_leaks(samples, group_ids, splits, by_pixels)
    leaking = {index: leaks[index] for index in leaks if splits[index] == VALIDATION}
    reported, notices, hint = leaks, [], ""
    if leaking and (is_generated or len(leaking) == (splits == VALIDATION).sum()):
        indices = np.flatnonzero(splits <= VALIDATION)
        duplicates = find_near_duplicates(samples, indices, indices).tolist() if by_pixels else []
        merged = _merge_groups(group_ids, tracks if is_generated else None).tolist()
        edges = itertools.chain(link_equal_keys(enumerate(merged)), duplicates, leaks.items())
        edges_without_test = (edge for edge in edges if TEST not in splits[list(edge)])
        tracks = find_connected_components(len(splits), edges_without_test)
        is_held_out = hold_out_tracks(labels[indices], tracks[indices], fold)
        splits[indices] = np.where(is_held_out, VALIDATION, TRAIN)
        reported = leaks = find_leaks(samples, group_ids, splits, by_pixels)
        if is_generated:
            notices.append("Copies, frames and groups are kept together on one side of the split.")
        else:
            reported = leaking | {index: leaks[index] for index in leaks if splits[index] == TEST}
            hint = " Validation is split again, with such images together."
    counted = splits if is_generated else initial.splits
    leaked = np.bincount(counted[list(reported)], minlength=EXCLUDED)
    if leak := describe_leak(leaked, np.bincount(counted, minlength=EXCLUDED)) + hint:
        pairs = [f"{pool.names[a]} ~ {pool.names[b]}" for a, b in reported.items()]
        notices.append(f"{leak}\n  " + format_items(pairs, 3, "\n  "))
    splits[list(leaks)] = EXCLUDED
    return SplitAssignment(splits, tracks, name_groups, leak, tuple(notices))


def find_leaks(
    samples: Split, group_ids: np.ndarray, splits: np.ndarray, by_pixels: bool = True
) -> dict[int, int]:
    """Map the index of each leaked held-out image to a training image of the same sign."""
    trained = np.flatnonzero(splits == TRAIN)
    held_out = np.flatnonzero((splits == VALIDATION) | (splits == TEST))
    duplicates = dict(zip(group_ids[trained].tolist(), trained.tolist(), strict=True))
    if by_pixels:
        queries = held_out[~np.isin(group_ids[held_out], group_ids[trained])]
        for index, duplicate in find_near_duplicates(samples, queries, trained):
            duplicates.setdefault(int(group_ids[index]), int(duplicate))
    indices = zip(held_out.tolist(), group_ids[held_out].tolist(), strict=True)
    return {index: duplicates[group_id] for index, group_id in indices if group_id in duplicates}


def exclude_trained(dataset: Dataset, digests: np.ndarray) -> Dataset:
    """Exclude held-out images that are in `digests`, such as a base model's training set."""
    is_benchmark = dataset.origin is not None and dataset.origin.is_benchmark
    held_out = {"validation": dataset.validation, "test": None if is_benchmark else dataset.test}
    for name, split in held_out.items():
        if split and len(digests) and (is_seen := np.isin(split.compute_digests(), digests)).any():
            leak = (
                f"Leak: the weights were trained on {is_seen.sum():,} of the {len(split):,} {name} "
                "images before, which are excluded from the metrics."
            )
            changes: dict[str, Any] = {name: split.take(np.flatnonzero(~is_seen)) or None}
            changes |= {"leak": f"{dataset.leak} {leak}".strip()}
            dataset = replace(dataset, notices=(*dataset.notices, leak), **changes)
    return dataset


def describe_leak(leaked: np.ndarray, sizes: np.ndarray, test: str = "test ") -> str:
    """Format per-split counts of leaked and total images. Return "" if nothing leaked."""
    parts = [
        f"{leaked[split]:,} of the {sizes[split]:,} {word}images"
        for split, word in ((VALIDATION, "validation "), (TEST, test))
        if leaked[split]
    ]
    if not parts:
        return ""
    return (
        f"Leak: {' and '.join(parts)} are near copies, neighbouring frames or of the same group "
        "as training images, and are excluded from the metrics."
    )


def _merge_groups(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    if second is None:
        return first
    edges = (link_equal_keys(enumerate(numbers.tolist())) for numbers in (first, second))
    return find_connected_components(len(first), itertools.chain(*edges))
