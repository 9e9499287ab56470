"""Finds near-duplicate images by their pixels, in about linear time."""

from collections.abc import Iterator

import numpy as np

from tsr_jax.data.dataset import Split
from tsr_jax.data.leakage import similarity

# Limits on `compute_distance`. Distinct signs of GTSRB and BelgiumTSC exceed the strict one.
_STRICT_DISTANCE, _RELAXED_DISTANCE = 0.115, 0.2
_LEAKY_FRACTION = 0.05  # from this fraction of strict matches on, the relaxed limit applies
_MAX_RELATIVE_DISTANCE = 0.4  # of the typical within-class distance
_CANDIDATE_COUNT = 3
_MIN_CHECKED_COUNT = 3000  # further candidates are checked only if these contain duplicates
_LEAF_SIZE = 4096  # up to this many images are compared exhaustively
_TREE_COUNT = 3
_RESAVED_DISTANCE = 0.08  # of the contrast; distinct Belgian signs rarely come within twice this


def find_near_duplicates(samples: Split, queries: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return pairs [n, 2] of an index in `queries` and a same-class duplicate in `targets`."""
    if not (len(queries) and len(targets)):
        return np.empty((0, 2), int)
    results = np.concatenate([np.empty((0, 4)), *_find_candidates(samples, queries, targets)])
    results = results[np.argsort(-results[:, 3], kind="stable"), :3].astype(int)
    first = _MIN_CHECKED_COUNT + len(queries) // 10
    distances = compute_pair_distances(samples.images, results[:first])
    if (distances < _STRICT_DISTANCE).sum() > _LEAKY_FRACTION * len(distances):
        distances = np.append(distances, compute_pair_distances(samples.images, results[first:]))
    pairs = results[: len(distances), :2]
    strict_count = len(np.unique(pairs[distances < _STRICT_DISTANCE, 0]))
    is_leaky = strict_count >= max(3, _LEAKY_FRACTION * len(queries))
    limit = _RELAXED_DISTANCE if is_leaky else _STRICT_DISTANCE
    if strict_count:  # renderings of one template are all similar without being duplicates
        typical = _estimate_class_distance(samples, np.union1d(queries, targets))
        limit = min(limit, _MAX_RELATIVE_DISTANCE * typical)
    return pairs[distances < limit]


def find_resaved(samples: Split, thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the images that match one of `thumbnails` up to resizing and compression."""
    results = np.zeros(len(samples), bool)
    members, stored = _group_by_class(samples.labels), _group_by_class(labels)
    for label in members.keys() & stored.keys():
        others = thumbnails[stored[label]].astype(float)
        for indices in np.split(members[label], range(256, len(members[label]), 256)):
            chunk = similarity.compute_thumbnails(samples.images[indices]).astype(float)
            nearest = ((others**2).sum(axis=1) - 2 * chunk @ others.T).argmin(axis=1)
            distances, contrast = np.sqrt(((chunk - others[nearest]) ** 2).mean(1)), chunk.std(1)
            limits = np.minimum(_RESAVED_DISTANCE * (contrast + 10), contrast / 2)
            results[indices] = distances < limits
    return results


def _group_by_class(labels: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts)[1:], strict=True))


def compute_pair_distances(images: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the distances of index `pairs`. A nonzero third column mirrors the first image."""
    parts = [np.empty(0)]
    for start in range(0, len(pairs), 256):
        chunk = pairs[start : start + 256]
        first, flip = images[chunk[:, 0]], chunk[:, 2:].any(axis=1)
        first[flip] = first[flip, :, ::-1]
        parts.append(similarity.compute_distance(first, images[chunk[:, 1]]))
    return np.concatenate(parts)


def _find_candidates(
    samples: Split, queries: np.ndarray, targets: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield rows of query index, target index, mirror flag and correlation."""
    indices = np.union1d(queries, targets)
    query_mask, target_mask = np.isin(indices, queries), np.isin(indices, targets)
    for positions in _group_by_class(samples.labels[indices]).values():
        members = indices[positions]
        is_query, is_target = query_mask[positions], target_mask[positions]
        if not (is_query.any() and is_target.any()):
            continue
        chunks = (samples.images[x] for x in np.split(members, range(1024, len(members), 1024)))
        descriptors = np.concatenate(list(map(similarity.compute_descriptors, chunks)))
        rng = np.random.default_rng(0) if len(members) > _LEAF_SIZE else None
        for _ in range(_TREE_COUNT if rng else 1):
            for x in _partition_randomly(descriptors, np.arange(len(members)), rng):
                yield from _find_nearest(descriptors[x], members[x], is_query[x], is_target[x])


def _partition_randomly(
    descriptors: np.ndarray, indices: np.ndarray, rng: np.random.Generator | None
) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree, whose splits rarely separate duplicates."""
    if rng is None or len(indices) <= _LEAF_SIZE // 4:
        yield indices
        return
    first, second = descriptors[rng.choice(indices, 2, replace=False)]
    direction = first - second + similarity.mirror_descriptors(first - second)
    for half in np.array_split(indices[np.argsort(descriptors[indices] @ direction)], 2):
        yield from _partition_randomly(descriptors, half, rng)


def _find_nearest(
    descriptors: np.ndarray, indices: np.ndarray, is_query: np.ndarray, is_target: np.ndarray
) -> Iterator[np.ndarray]:
    if not (is_query.any() and is_target.any()):
        return
    queries, targets = indices[is_query], indices[is_target]
    for flip, count in ((0, _CANDIDATE_COUNT), (1, 1)):
        vectors = descriptors[is_query]
        vectors = similarity.mirror_descriptors(vectors) if flip else vectors
        scores = vectors @ descriptors[is_target].T
        scores[queries[:, None] == targets] = -1
        for _ in range(min(count, len(targets))):
            best = np.arange(len(queries)), scores.argmax(axis=1)
            results = np.column_stack([queries, targets[best[1]], 0 * queries + flip, scores[best]])
            yield results[scores[best] > 0.5]
            scores[best] = -1


def _estimate_class_distance(samples: Split, indices: np.ndarray) -> float:
    indices = np.random.default_rng(0).permutation(indices)
    indices = indices[np.argsort(samples.labels[indices], kind="stable")]
    pairs = np.column_stack([indices[1:], indices[:-1]])[np.diff(samples.labels[indices]) == 0]
    distances = compute_pair_distances(samples.images, pairs[:: 1 + len(pairs) // 200])
    return float(np.quantile(distances, 0.75))
