"""Holds out validation images by track, deterministically, so that no sign is in two splits."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from tsr_jax.config import DataConfig
from tsr_jax.data.labels import make_natural_key
from tsr_jax.data.pool import TEST, TRAIN, VALIDATION
from tsr_jax.errors import UserError


class NoTracksError(UserError):
    """The data has no tracks, so it cannot be split again."""


def encode_tracks(tracks: Sequence[str]) -> np.ndarray:
    """Return int32 track ids in the natural order of the track names."""
    order = sorted(set(tracks), key=lambda track: (make_natural_key(track), track))
    numbers = {track: number for number, track in enumerate(order)}
    return np.array([numbers[track] for track in tracks], np.int32)


def assign_splits(
    given_splits: np.ndarray, labels: np.ndarray, tracks: np.ndarray | None, config: DataConfig
) -> np.ndarray:
    """Return each image's split: as given, unless validation is missing or `config` asks again."""
    if VALIDATION in given_splits and config.split == "track" and config.fold == 0:
        return given_splits
    indices = np.flatnonzero(given_splits != TEST)
    if config.split == "random":
        units = np.random.default_rng(0).permutation(len(indices))
    elif tracks is not None:
        units = tracks[indices]
    elif VALIDATION in given_splits:
        raise NoTracksError(
            f"--fold={config.fold} needs tracks, and this data does not say which images show "
            "the same sign. Use the official zips, or a CSV with a group column."
        )
    else:
        units = np.arange(len(indices))
    splits = given_splits.copy()
    splits[indices] = np.where(
        hold_out_tracks(labels[indices], units, config.fold), VALIDATION, TRAIN
    )
    return splits


def hold_out_tracks(labels: np.ndarray, tracks: np.ndarray, fold: int = 0) -> np.ndarray:
    """Mask the last `min(ceil(n / 10), n - 1)` of each class's n tracks, `fold` tenths earlier.

    A track with several classes is held out whole, unless it is the last track of one of them.
    """
    tracks_of, classes_of = defaultdict(list), defaultdict(list)
    for label, track in sorted(set(zip(labels.tolist(), tracks.tolist(), strict=True))):
        tracks_of[label].append(track)
        classes_of[track].append(label)
    held_out: set[int] = set()
    tried: set[int] = set()
    taken: Counter[int] = Counter()
    for label in sorted(tracks_of, key=lambda label: len(tracks_of[label])):
        class_tracks = tracks_of[label][::-1]
        start = fold * len(class_tracks) // 10
        for track in class_tracks[start:] + class_tracks[:start]:
            if taken[label] >= math.ceil(len(class_tracks) / 10):
                break
            if track in tried:  # a rejected track stays rejected
                continue
            tried.add(track)
            if all(taken[other] + 1 < len(tracks_of[other]) for other in classes_of[track]):
                held_out.add(track)
                taken.update(classes_of[track])
    return np.isin(tracks, list(held_out))
