"""Image file entries, and the splits and tracks that their names imply."""

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tsr_jax.data.file_tree import File
from tsr_jax.data.labels import normalize_label
from tsr_jax.data.pool import TEST, TRAIN, VALIDATION

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
# TRACK_FRAME, or CLASS_TRACK_FRAME. A camera's DATE_TIME has longer numbers.
_FRAME = re.compile(r"((?:\d{1,5}_)?\d{1,5})_\d{1,5}\.\w+$")


class Entry(NamedTuple):
    file: File
    label: str
    split: int
    track: str | None = None
    box: tuple[float, ...] | None = None
    group: str | None = None


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # labels that exist even without images
    siblings: list[list[str]] = field(default_factory=list)  # as in `Pool`
    notices: list[str] = field(default_factory=list)


@functools.lru_cache
def parse_split_name(name: str) -> int | None:
    """Return the split that a name such as `val`, `Training` or `test_labels` denotes."""
    named = {_SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return named.pop() if len(named) == 1 else None


def is_split_word(name: str) -> bool:
    return name.lower() in _SPLIT_WORDS


def parse_track_name(name: str, label: str) -> str | None:
    """Return the track in a TRACK_FRAME file name. Track numbers are per class."""
    frame = _FRAME.match(name, name.rfind("/") + 1)
    return f"{normalize_label(label)}/{frame.group(1)}" if frame else None


def find_common_directory(names: Iterable[str]) -> str:
    """Return the deepest directory that contains all `names`, with a trailing "/"."""
    prefix = os.path.commonprefix(list(names))  # noqa: RUF071 - cut at a separator below
    return prefix[: prefix.rfind("/") + 1]
