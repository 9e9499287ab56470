"""Encodes labels as class ids, by name and never by position."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tsr_jax.data.pool import TEST, Pool
from tsr_jax.errors import UserError, format_items
from tsr_jax.signs.classes import GTSRB, Classes
from tsr_jax.signs.gtsrb import GTSRB_CLASS_SIZES, GTSRB_NAMES
from tsr_jax.signs.values import normalize_name

MAX_CLASSES = 20_000
_GTSRB_LABELS = tuple(str(label) for label in range(len(GTSRB_NAMES)))
# The maximum total variation distance from GTSRB's class distribution. A uniform one has 0.33.
_GTSRB_DISTANCE = 0.15


@dataclass(frozen=True)
class LabelEncoding:
    classes: Classes
    source_labels: tuple[str, ...]  # each class's label in the data
    labels: np.ndarray  # int32, the class of each image of the pool


@functools.lru_cache(MAX_CLASSES)
def normalize_label(label: str) -> str:
    """Return a key that is equal for 7, 00007 and 7.0, or for "No entry." and no_entry."""
    words = unicodedata.normalize("NFKC", label).casefold().replace("_", " ").split()
    label = " ".join(words).rstrip(".")
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", label)
    return number.group(1) if number else label


def is_unknown_label(label: str) -> bool:
    """Return whether `label` is the placeholder of `detect --unknown`, which is never a class."""
    return normalize_label(label) == "unknown"


def strip_variant(label: str) -> str:
    """Remove the appearance suffix of a Mapillary label, as in `regulatory--stop--g1`."""
    return re.sub(r"(?i)(--.+)--g\d+$", r"\1", label)


@functools.lru_cache(MAX_CLASSES)
def make_match_key(label: str) -> str:
    """Return a key under which `label` matches a model's class name or meaning.

    Beyond `normalize_label`, it ignores hyphens in words, a speed's unit and a Mapillary variant.
    """
    key = normalize_name(normalize_label(strip_variant(label)))
    return re.sub(r"(?<=[^\W\d])-+(?=\w)", " ", key)


def make_natural_key(text: str) -> list[str | tuple[int, str]]:
    """Return a sort key under which 2 precedes 10."""
    parts = re.split(r"0*([0-9]+)", text)
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


def encode_labels(pool: Pool, declared_gtsrb: bool) -> LabelEncoding:
    """Return the pool's classes and each image's class id."""
    keys = _compute_class_keys(pool)
    spellings = {key: label for label, key in reversed(keys.items())}
    used = {keys[label] for label in set(pool.labels)}
    if len(spellings) > MAX_CLASSES:
        raise UserError(f"The data has {len(spellings):,} classes; the limit is {MAX_CLASSES:,}.")
    if declared_gtsrb and (others := sorted(used - set(_GTSRB_LABELS), key=make_natural_key)):
        unnamed = format_items([spellings[key] for key in others], 5)
        raise UserError(
            f"--class_names=gtsrb has no name for {unnamed}. "
            "Give a CSV with a label and a name for every class."
        )
    numeric = {key for key in spellings if key.isdecimal()} | used <= set(_GTSRB_LABELS)
    gtsrb = declared_gtsrb or pool.is_gtsrb or (numeric and _has_gtsrb_proportions(pool, keys))
    order = list(_GTSRB_LABELS) if gtsrb else _sort_class_keys(spellings)
    index = {key: index for index, key in enumerate(order)}
    source_labels = tuple(spellings.get(key, key) for key in order)
    labels = np.array([index[keys[label]] for label in pool.labels], np.int32)
    return LabelEncoding(
        GTSRB if gtsrb else Classes.from_names(source_labels), source_labels, labels
    )


def _compute_class_keys(pool: Pool) -> dict[str, str]:
    """Map labels to keys. Spellings share a key unless they are sibling directories."""
    ambiguous_keys = set()
    for siblings in [pool.classes] if pool.siblings is None else pool.siblings:
        counts = Counter(map(normalize_label, set(map(_normalize_nfc, siblings))))
        ambiguous_keys |= {key for key, count in counts.items() if count > 1}
    return {
        label: f"{key}\0{_normalize_nfc(label)}"
        if (key := normalize_label(label)) in ambiguous_keys
        else key
        for label in sorted({*pool.labels, *pool.classes})
    }


def _normalize_nfc(label: str) -> str:
    return unicodedata.normalize("NFC", label)


class LabelIndex:
    """Looks up labels: exactly if possible, and otherwise in any spelling."""

    def __init__(self, labels: Iterable[str | None]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._normalized: dict[str, list[int]] = {}
        self._matching: dict[str, list[int]] = {}
        for index, label in enumerate(labels):
            if label is not None:
                self._exact.setdefault(_normalize_nfc(label), []).append(index)
                self._normalized.setdefault(normalize_label(label), []).append(index)
                self._matching.setdefault(make_match_key(label), []).append(index)

    def find(self, label: str) -> list[int]:
        """Return the indices of the labels that match `label` most closely."""
        return (
            self._exact.get(_normalize_nfc(label))
            or self._normalized.get(normalize_label(label))
            or self._matching.get(make_match_key(label), [])
        )

    def find_each(self, labels: Sequence[str]) -> list[list[int]]:
        """`find` for distinct classes: "5.000" never matches an entry that "5" matches exactly."""
        taken = {_normalize_nfc(label) for label in labels} & self._exact.keys()
        exact_indices = {index for label in taken for index in self._exact[label]}
        return [
            [
                position
                for position in self.find(label)
                if _normalize_nfc(label) in taken or position not in exact_indices
            ]
            for label in labels
        ]


def _has_gtsrb_proportions(pool: Pool, keys: Mapping[str, str]) -> bool:
    labels = np.array([int(keys[label]) for label in pool.labels])
    training_labels = labels[np.asarray(pool.splits) != TEST]
    sizes = np.bincount(
        training_labels if len(training_labels) else labels, minlength=len(GTSRB_NAMES)
    )
    expected = np.array(GTSRB_CLASS_SIZES) / sum(GTSRB_CLASS_SIZES)
    return bool(np.abs(sizes / sizes.sum() - expected).sum() / 2 < _GTSRB_DISTANCE)


def _sort_class_keys(keys: Iterable[str]) -> list[str]:
    """Sort naturally. Numbers that fill at least half of 0 to n keep their values as ids."""
    order = sorted(keys, key=make_natural_key)
    if all(re.fullmatch("[0-9]{1,5}", key) for key in order) and int(order[-1]) < 2 * len(order):
        return [str(number) for number in range(int(order[-1]) + 1)]
    return order
