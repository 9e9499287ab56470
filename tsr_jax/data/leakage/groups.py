"""Groups the images of one sign by file name or group: video frames and edited copies."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tsr_jax.data.labels import make_natural_key, normalize_label
from tsr_jax.data.leakage.near_duplicates import compute_pair_distances
from tsr_jax.data.pool import Pool

type Edge = tuple[int, int]

_EXPORTED = re.compile(r"_[a-z]{3,4}\.rf\.\w+$")  # Roboflow's suffix
_EDIT = r"aug(?:mented)?|flip(?:ped)?|rot(?:ated)?|mirror(?:ed)?|blur(?:red)?|noisy|copy|kopie"
_EDITED = re.compile(rf"(?:[ _.-]+[hv]?(?:{_EDIT})[ _-]*\(?\d*\)?)+$|^(?:copy of |aug_)")
_GENERIC_NAME = re.compile(r"(images?|img|photo|picture|download|unnamed|untitled)?\W*\d?\W*")
_TRACK_FRAME = re.compile(r"((?:\d{1,5}_)?\d{1,5})_(\d{1,5})")
_VIDEO_FRAME = re.compile(r"(.*?)(?:frame|frm|(?<![a-z])f|(?:mp4|mov|avi))[ _-]?(\d{1,9})")
_MAX_FRAME_GAP = 30  # frames
_MIN_SERIES_COUNT = 3  # with fewer series, a class may only be numbering its files
_MAX_FRAME_DISTANCE = 0.3  # of `compute_distance`, required where names are unreliable


def find_group_ids(pool: Pool, labels: np.ndarray) -> np.ndarray:
    """Return a group id [N] that is equal for images of one sign."""
    groups = pool.groups or [None] * len(labels)
    keys = {
        g: tuple(make_natural_key(normalize_label(g.replace("-", " ")))) for g in set(groups) if g
    }
    stems = {
        index: name.rpartition("/")[2].rpartition(".")[0].lower()
        for index, name in enumerate(pool.names)
        if not (groups[index] or name.endswith("]"))  # such as train.p[7], which is no file name
    }
    classes = labels.tolist()
    edges = itertools.chain(
        link_equal_keys((index, keys[group]) for index, group in enumerate(groups) if group),
        _link_edited_copies(pool, classes, stems),
        _link_frames(pool, classes, stems),
    )
    return find_connected_components(len(labels), edges)


def _link_edited_copies(pool: Pool, labels: list[int], stems: dict[int, str]) -> Iterator[Edge]:
    origins = {index: (labels[index], _strip_edit_markers(stem)) for index, stem in stems.items()}
    edited = {origin for index, origin in origins.items() if origin[1] != stems[index]}
    # Two originals of one name mean that each directory numbers its own files.
    originals = {(o, pool.names[r]) for r, o in origins.items() if o in edited and o[1] == stems[r]}
    counts = Counter(origin for origin, _ in originals)
    trusted = {o for o in edited if counts[o] < 2 and not _GENERIC_NAME.fullmatch(o[1])}
    return link_equal_keys(
        (index, origin) for index, origin in origins.items() if origin in trusted
    )


def _strip_edit_markers(stem: str) -> str:
    if _TRACK_FRAME.fullmatch(stem):  # fast path
        return stem
    return _EDITED.sub("", _EXPORTED.sub("", stem))


def _link_frames(pool: Pool, labels: list[int], stems: dict[int, str]) -> Iterator[Edge]:
    series: dict[tuple[int, str, bool], list[tuple[int, int]]] = defaultdict(list)
    for index, stem in stems.items():
        track = _TRACK_FRAME.fullmatch(stem)
        if match := track or _VIDEO_FRAME.fullmatch(_strip_edit_markers(stem)):
            series[labels[index], match[1], bool(track)].append((int(match[2]), index))
    counts = Counter(label for label, _, _ in series)
    neighbours, renumbered = [], set()
    for (label, _, is_track), frames in series.items():
        for (number, index), (later, other) in itertools.pairwise(sorted(frames)):
            if is_track or later - number <= _MAX_FRAME_GAP:
                neighbours.append((index, other))
            has_same_stem = stems[index] == stems[other] and pool.names[index] != pool.names[other]
            if has_same_stem:  # each directory numbers its own files
                renumbered.add(label)
    pairs = np.array(neighbours, int).reshape(-1, 2)
    is_trusted = np.array(
        [counts[labels[r]] >= _MIN_SERIES_COUNT and labels[r] not in renumbered for r, _ in pairs]
    )
    is_trusted = is_trusted.astype(bool)
    is_trusted[~is_trusted] = (
        compute_pair_distances(pool.images, pairs[~is_trusted]) < _MAX_FRAME_DISTANCE
    )
    return map(tuple, pairs[is_trusted].tolist())


def link_equal_keys(keyed: Iterable[tuple[int, object]]) -> Iterator[Edge]:
    """Yield edges that connect the indices with equal keys."""
    first: dict[object, int] = {}
    return (
        (index, other) for index, key in keyed if (other := first.setdefault(key, index)) != index
    )


def find_connected_components(count: int, edges: Iterable[Sequence[int]]) -> np.ndarray:
    """Return the highest index in each node's connected component, by union-find."""
    parents = list(range(count))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second in edges:
        low, high = sorted((find_root(first), find_root(second)))
        parents[low] = high
    return np.array([find_root(index) for index in range(count)], np.int32)
