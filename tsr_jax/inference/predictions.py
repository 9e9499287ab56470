"""The results of `predict` and `detect`. Field names are the keys of `--format=jsonl`."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Box = tuple[int, int, int, int]  # left, top, right, bottom, in the upright image

UNKNOWN = "unknown"


class Scores(NamedTuple):
    logits: np.ndarray  # [N, outputs]
    probabilities: np.ndarray  # [N, classes]
    known: np.ndarray  # bool [N]


class ClassIdentity(NamedTuple):
    """The labels of a class."""

    class_id: int | None
    name: str
    meaning: str | None  # Mapillary's label; None for a custom class
    code: str | None  # such as DE:286; None without a country


UNKNOWN_SIGN = ClassIdentity(None, UNKNOWN, None, None)


@dataclass(frozen=True)
class Plate:
    """A supplementary plate under a sign. What could not be read is None."""

    box: Box
    meaning: str | None = None
    code: str | None = None
    value: float | None = None
    unit: str | None = None
    text: str | None = None


class SignDescription(NamedTuple):
    """The labels of one sign, with what was read on it and under it."""

    class_id: int | None
    name: str
    meaning: str | None
    code: str | None  # includes the value and the plates' codes
    value: float | None
    unit: str | None
    plates: list[Plate]  # top to bottom


@dataclass(frozen=True)
class Candidate:
    class_id: int
    name: str
    probability: float
    meaning: str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image given in memory
    class_id: int | None  # None for unknown
    name: str
    confidence: float  # the probability of the nearest class, known or not
    box: Box  # the region that was classified
    top: list[Candidate]
    meaning: str | None = None
    code: str | None = None
    value: float | None = None
    unit: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"top": [vars(candidate).copy() for candidate in self.top]}


@dataclass(frozen=True)
class Sign:
    box: Box
    class_id: int | None  # None for unknown
    name: str
    confidence: float  # that a sign is present and of this class
    meaning: str | None = None
    code: str | None = None
    value: float | None = None
    unit: str | None = None
    plates: list[Plate] = field(default_factory=list, hash=False)  # top to bottom


@dataclass(frozen=True)
class Failure:
    path: str | None
    error: str

    def as_dict(self) -> dict[str, Any]:
        return vars(self).copy()


class CachedScores(NamedTuple):
    """Results of training that a report in the same process reuses, to avoid compiling again."""

    logits: Callable[[np.ndarray], np.ndarray]  # as `Classifier.compute_logits`
    held_out: np.ndarray | None  # the logits of the last split, unless they are too many


def get_path(source: object) -> str | None:
    """The path of an image source, or None for an image in memory."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def format_value(value: float | None, unit: str | None) -> str:
    """Such as "3.5 m", or an empty string if `value` is None."""
    return "" if value is None else f"{value:g} {unit or ''}".strip()


def append_value(name: str, value: float | None, unit: str | None) -> str:
    """Such as "Height limit 3.5 m". A name that already states its value is unchanged."""
    return name if value is None or f"({value:g}" in name else f"{name} {format_value(value, unit)}"


def format_plates(plates: Iterable[Plate | Mapping[str, Any]]) -> str:
    """Such as "Anlieger frei; 100 m": the text of each plate, or else its value or meaning."""
    records = (plate if isinstance(plate, Mapping) else vars(plate) for plate in plates)
    return "; ".join(
        plate["text"]
        or format_value(plate["value"], plate["unit"])
        or (plate["meaning"] or "unread plate").removeprefix("complementary--")
        for plate in records
    )
