"""What the text reader found on a sign, before a class or a country interprets it. No JAX."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from tsr_jax.inference.predictions import Box

VOTE_EXPONENT = 4  # of a view's confidence, so that illegible views do not outvote a clear one


class ValueCandidate(NamedTuple):
    value: float
    unit: str | None  # None if none was read
    probability: float


@dataclass(frozen=True)
class PlateReading:
    box: Box
    meaning: str | None = None  # of its pictogram
    text: str = ""  # its lines, joined by spaces
    text_probability: float = 0.0
    values: tuple[ValueCandidate, ...] = ()  # the most probable first


@dataclass(frozen=True)
class SignReading:
    values: tuple[ValueCandidate, ...] = ()  # the most probable first
    layout: str | None = None  # the quantity that the sign's design shows, if that is clear
    plates: tuple[PlateReading, ...] = ()  # top to bottom
    is_plate: bool = False  # the detection is a plate of another sign

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        """The inverse of `as_dict`, also after a round trip through JSON."""

        def restore_values(item: dict[str, Any]) -> dict[str, Any]:
            return item | {"values": tuple(ValueCandidate(*row) for row in item["values"])}

        plates = tuple(
            PlateReading(**restore_values(plate | {"box": tuple(plate["box"])}))
            for plate in record["plates"]
        )
        return cls(**restore_values(record | {"plates": plates}))


EMPTY_READING = SignReading()


def merge_candidates(candidates: Sequence[ValueCandidate]) -> tuple[ValueCandidate, ...]:
    """Sums the probabilities of equal candidates, and sorts by descending probability."""
    totals: defaultdict[tuple[float, str | None], float] = defaultdict(float)
    for value, unit, probability in candidates:
        totals[value, unit] += probability
    merged = (ValueCandidate(*key, probability) for key, probability in totals.items())
    return tuple(sorted(merged, key=lambda candidate: -candidate.probability))


def vote_readings(readings: Sequence[SignReading]) -> SignReading:
    """One reading from several views of a sign. A plate's box is that of its first view."""
    if not readings:
        return EMPTY_READING
    plate_count = statistics.median_high(len(reading.plates) for reading in readings)
    views = (reading.plates for reading in readings if len(reading.plates) == plate_count)
    return SignReading(
        values=_vote_values([reading.values for reading in readings]),
        layout=_vote_label([reading.layout for reading in readings]),
        plates=tuple(map(_vote_plate, zip(*views, strict=True))),
        is_plate=2 * sum(reading.is_plate for reading in readings) > len(readings),
    )


def _vote_values(views: Sequence[tuple[ValueCandidate, ...]]) -> tuple[ValueCandidate, ...]:
    weighted = [(view, view[0].probability ** VOTE_EXPONENT) for view in views if view]
    total = sum(weight for _, weight in weighted) or 1
    return merge_candidates(
        [
            ValueCandidate(value, unit, p * weight / total)
            for view, weight in weighted
            for value, unit, p in view
        ]
    )


def _vote_label(labels: Sequence[str | None]) -> str | None:
    """The label of more than half of the views that have one."""
    counts = Counter(filter(None, labels))
    return next((label for label, count in counts.items() if 2 * count > counts.total()), None)


def _vote_plate(views: Sequence[PlateReading]) -> PlateReading:
    weights: defaultdict[str, float] = defaultdict(float)
    for view in views:
        weights[view.text.casefold()] += view.text_probability**VOTE_EXPONENT
    best = max(views, key=lambda view: (weights[view.text.casefold()], view.text_probability))
    share = weights[best.text.casefold()] / (sum(weights.values()) or 1)
    return replace(
        views[0],
        meaning=_vote_label([view.meaning for view in views]),
        text=best.text,
        text_probability=best.text_probability * share,
        values=_vote_values([view.values for view in views]),
    )
