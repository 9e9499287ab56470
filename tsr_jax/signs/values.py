"""Which signs carry a number, and how a number and its unit appear in a sign's name."""

import re
from functools import cache

from tsr_jax.signs.catalogue import load_catalogue
from tsr_jax.signs.countries import COUNTRY_CODES

_QUANTITY_PATTERNS = {
    "speed": r"speed(-limit)?(-zone|-\d+)|advisory-maximum-speed-limit|with-speed-limit"
    r"|reduced-maximum-speed-limit|exit-or-ramp-speed",
    "axle_load": r"weight-limit-per-(tandem-)?axle",
    "weight": r"--weight-limit(-with-trucks)?",
    "height": r"--height-(limit|restriction)|arch-bridge",
    "width": r"--width-(limit|restriction)",
    "length": r"--length-(limit|restriction)",
    "gradient": r"--steep-(ascent|descent)",
    "distance": r"minimum-safe-distance|complementary--(distance|extent|stop-ahead)",
}
_CLASS_VALUE = re.compile(r"(.*speed(?:-limit)?)-(\d+)")
_NAME_VALUE = re.compile(r"\s*\(\s*(\d+(?:\.\d+)?)\s*(km/h|mph|km|m|ft|yd|mi|t|%)?\s*\)$", re.I)
# The USA, the UK, and their territories and former colonies that post speeds in miles per hour.
_MPH_CODES = (
    "AG AI AS BS BZ DM FK FM GB GD GG GU IM JE KN KY LC LR MH MP MS PR PW SH TC US VC VG VI"
)
_MPH_COUNTRIES = frozenset(_MPH_CODES.split())


@cache
def get_quantity(meaning: str | None) -> str | None:
    """What a sign's number measures, or None for a sign without one.

    One of speed, height, width, length, weight, axle_load, gradient and distance.

    >>> get_quantity("regulatory--speed-limit-zone"), get_quantity("regulatory--stop")
    ('speed', None)
    """
    for quantity, pattern in _QUANTITY_PATTERNS.items():
        if re.search(f"({pattern})$", meaning or ""):
            return quantity
    return None


def split_class_value(meaning: str) -> tuple[str, float | None]:
    """The meaning without the speed that is part of its class, and that speed or None."""
    match = _CLASS_VALUE.fullmatch(meaning)
    return (match[1], float(match[2])) if match else (meaning, None)


def get_class_value(meaning: str | None) -> float | None:
    """The speed that is part of the class, such as 50 for regulatory--maximum-speed-limit-50."""
    return split_class_value(meaning or "")[1]


def replace_class_value(meaning: str, value: float) -> str | None:
    """The catalogue's meaning of the same family with `value`, or None if there is none."""
    candidate = f"{split_class_value(meaning)[0]}-{value:g}"
    return candidate if any(entry.meaning == candidate for entry in load_catalogue()) else None


def get_speed_unit(country: str | None) -> str | None:
    """The unit of speed signs in a country, given by ISO code. None for an unknown country."""
    if country not in COUNTRY_CODES:
        return None
    return "mph" if country in _MPH_COUNTRIES else "km/h"


def format_name(
    name: str, meaning: str | None, value: float | None = None, unit: str | None = None
) -> str:
    """A class name with exactly the value and unit that are known. Idempotent.

    `value` defaults to the class's own. A sign that carries no number keeps its name.

    >>> format_name("Speed limit (50km/h)", "regulatory--maximum-speed-limit-50")
    'Speed limit (50)'
    >>> format_name("Height limit", "regulatory--height-limit", 3.5, "m")
    'Height limit (3.5m)'
    """
    if get_quantity(meaning) is None:
        return name
    value = get_class_value(meaning) if value is None else value
    stem = _NAME_VALUE.sub("", name)
    return stem if value is None else f"{stem} ({value:g}{unit or ''})"


def normalize_name(name: str) -> str:
    """A key for comparing labels, which ignores letter case, spacing and a speed's unit.

    >>> normalize_name("Speed  Limit (50 km/h)") == normalize_name("speed limit (50)")
    True
    """
    key = " ".join(name.casefold().split())
    match = _NAME_VALUE.search(key)
    if match and match[2] in (None, "km/h", "mph"):
        return f"{key[: match.start()]} ({match[1]})"
    return key
