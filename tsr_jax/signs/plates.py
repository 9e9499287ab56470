"""Matches the text read on a supplementary plate to a country's standard plates."""

import re
import unicodedata
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from tsr_jax.signs.catalogue import read_table
from tsr_jax.signs.codes import format_code

MIN_SIMILARITY = 0.85
MIN_MARGIN = 0.04  # over the most similar plate of another meaning
_HOURS = re.compile(r"(\d\d?)(?:[.:](\d\d))? ?h? ?[-\u2013] ?(\d\d?)(?:[.:](\d\d))? ?h?")


class StandardPlate(NamedTuple):
    country: str
    text: str
    meaning: str
    code: str | None


@cache
def _load_plates() -> tuple[StandardPlate, ...]:
    return tuple(
        StandardPlate(row["country"], row["text"], row["meaning"], row["code"] or None)
        for row in read_table("plates.csv")
    )


def _normalize_text(text: str) -> str:
    """Lower case, without diacritics, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))


def _match_plate(country: str | None, text: str) -> StandardPlate | None:
    key = _normalize_text(text)
    scored = []
    for plate in _load_plates():
        candidate = _normalize_text(plate.text)
        # A misread letter changes the length little; a missing or extra word is another plate.
        if country in (None, plate.country) and abs(len(candidate) - len(key)) <= 2:
            scored.append((SequenceMatcher(None, key, candidate).ratio(), plate))
    if not scored:
        return None
    score, best = max(scored, key=lambda pair: pair[0])
    runner_up = max((other for other, plate in scored if plate.meaning != best.meaning), default=0)
    return best if score >= MIN_SIMILARITY and score - runner_up >= MIN_MARGIN else None


def identify_plate(
    country: str | None,
    text: str | None,
    meaning: str | None = None,
    value: float | None = None,
    unit: str | None = None,
) -> tuple[str | None, str | None]:
    """The (meaning, code) of a plate; either is None where it is unknown.

    A standard plate that matches `text`, allowing for a misread letter, takes precedence over
    `meaning`, `value` and `unit`, which come from a pictogram or a parsed number. Without a
    `country`, all countries' texts are searched and there is no code.

    >>> identify_plate("DE", "Anlieqer frei")
    ('complementary--except-access', 'DE:1020-30')
    >>> identify_plate("DE", "100 m", "complementary--distance", 100, "m")
    ('complementary--distance', 'DE:1004-30[100]')
    """
    if text and (plate := _match_plate(country, text)):
        return plate.meaning, plate.code if country else None
    is_german_hours = (country, meaning) == ("DE", "complementary--time-restrictions")
    if is_german_hours and (hours := _HOURS.fullmatch((text or "").strip())):
        start, start_minute, end, end_minute = map(int, hours.groups("0"))
        return meaning, f"DE:1040-30[{start:02}:{start_minute:02}-{end:02}:{end_minute:02}]"
    return meaning, format_code(country, meaning, value, unit)
