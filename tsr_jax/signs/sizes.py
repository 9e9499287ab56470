"""Usual physical sizes of signs, as a weak prior on a sign's distance."""

import re

# The first matching pattern counts. Heights are in metres, for ordinary roads.
_HEIGHTS = (
    ("one-way-(left|right)", 0.3),
    ("obstacle-delineator|countdown", 1.0),
    ("chevron", 0.5),
    ("^complementary", 0.33),
    ("-zone$", 0.8),
    ("--(stop|yield)$|^warning", 0.8),
    ("priority-road$", 0.8),
)
_DEFAULT_HEIGHT = 0.62
# Their warnings are diamonds, measured here from tip to tip, and their limits are rectangles.
_MUTCD_COUNTRIES = frozenset({"AU", "CA", "MX", "NZ", "PR", "US"})
_MUTCD_HEIGHTS = (("^warning", 1.05), (r"^regulatory.*speed-limit-\d", 0.8))


def get_typical_height(meaning: str | None, country: str | None = None) -> float:
    """A sign's usual height in metres. Size classes put real ones about 25% to either side."""
    rules = (*_MUTCD_HEIGHTS, *_HEIGHTS) if country in _MUTCD_COUNTRIES else _HEIGHTS
    heights = (height for pattern, height in rules if re.search(pattern, meaning or ""))
    return next(heights, _DEFAULT_HEIGHT)
