"""National sign codes, as OpenStreetMap's `traffic_sign` tag writes them.

A row of codes.csv has a country, a meaning without any speed, a condition and a code. The
condition is empty for the code that states no value, to which a value is appended in brackets.
Otherwise it is one value, one unit, or `*` for any value, and `{}` in the code takes the value.
"""

import re
from collections.abc import Iterable
from functools import cache

from tsr_jax.signs.catalogue import read_table
from tsr_jax.signs.values import (
    get_quantity,
    get_speed_unit,
    replace_class_value,
    split_class_value,
)

_NUMBER = r"(\d+(?:[.,]\d+)?)"


@cache
def _load_codes() -> dict[str, dict[str, dict[str, str]]]:
    """Codes by country, meaning and condition."""
    codes: dict[str, dict[str, dict[str, str]]] = {}
    for row in read_table("codes.csv"):
        if row["code"]:
            by_condition = codes.setdefault(row["country"], {}).setdefault(row["meaning"], {})
            by_condition[row["condition"]] = row["code"]
    return codes


def list_countries() -> list[str]:
    """The ISO codes of the countries that have sign codes."""
    return sorted(_load_codes())


def format_code(
    country: str | None, meaning: str | None, value: float | None = None, unit: str | None = None
) -> str | None:
    """A sign's code with what was read on it, or None if no code fits without stating more.

    `value` defaults to the class's own speed. `unit` is written only where it differs from the
    one that the code implies: the country's for speeds, and otherwise m, t or %.

    >>> format_code("DE", "regulatory--weight-limit", 7.5, "t")
    'DE:262[7.5]'
    >>> [format_code("DE", "regulatory--speed-limit-zone", speed) for speed in (20, 30, None)]
    ['DE:274.1-20', 'DE:274.1', None]
    """
    family, class_value = split_class_value(meaning or "")
    codes = _load_codes().get(country or "", {}).get(family, {})
    value = class_value if value is None else value
    if value is None or get_quantity(meaning) is None:
        return codes.get("")
    number = f"{value:g}"
    if unit and unit in codes:
        return codes[unit].format(number)
    if unit not in (None, "m", "t", "%", get_speed_unit(country)):
        return f"{codes['']}[{number} {unit}]" if "" in codes else None
    if template := codes.get(number) or codes.get("*"):
        return template.format(number)
    return f"{codes['']}[{number}]" if "" in codes else None


def join_codes(sign_code: str | None, plate_codes: Iterable[str | None]) -> str | None:
    """The tag value of a sign with its plates. Plates without a code are left out.

    >>> join_codes("DE:205", ["DE:1004-30[100]", None])
    'DE:205,1004-30[100]'
    """
    if sign_code is None:
        return None
    prefix = sign_code.partition(":")[0] + ":"
    return ",".join([sign_code, *(code.removeprefix(prefix) for code in plate_codes if code)])


@cache
def _compile_patterns(country: str) -> list[tuple[re.Pattern[str], str, float | None]]:
    """For each row: a pattern whose group, if any, is the value; the meaning; a fixed value."""
    patterns = []
    for family, codes in _load_codes().get(country, {}).items():
        for condition, code in codes.items():
            pattern = re.escape(code).replace(r"\{\}", _NUMBER)
            if not condition:
                pattern += rf"(?:\[{_NUMBER}?[^\]]*\])?"
            fixed_value = float(condition) if condition[:1].isdigit() else None
            patterns.append((re.compile(pattern, re.IGNORECASE), family, fixed_value))
    return patterns


def parse_code(code: str, country: str | None = None) -> list[tuple[str, float | None]]:
    """The (meaning, value) pairs that one code may stand for; empty for an unknown code.

    `country` is used where `code` has no prefix. A speed that the catalogue has no class for,
    or none at all, gives the family's meaning without a number.

    >>> parse_code("FR:B14[50]"), parse_code("262[7.5]", "DE")
    ([('regulatory--maximum-speed-limit-50', 50.0)], [('regulatory--weight-limit', 7.5)])
    """
    code = code.strip()
    if not re.match("[A-Za-z]{2}:", code):
        code = f"{country}:{code}"
    candidates = []
    for pattern, family, value in _compile_patterns(code[:2].upper()):
        if match := pattern.fullmatch(code):
            if match.lastindex:
                value = float(match[1].replace(",", "."))
            meaning = None if value is None else replace_class_value(family, value)
            candidates.append((meaning or family, value))
    return list(dict.fromkeys(candidates))
