"""From a line recognizer's CTC probabilities to text, and from text to a value and its unit."""

import itertools
import re
import unicodedata
from collections import defaultdict

import numpy as np

from tsr_jax.core.text_geometry import ALPHABET, ARROWS

BEAM_WIDTH = 8
MIN_CHARACTER_PROBABILITY = 0.01
_UNITS = {"km/h": "km/h", "mph": "mph", "km": "km", "m": "m", "t": "t", "%": "%"}
_UNITS |= {"yds": "yd", "yd": "yd", "yards": "yd", "ft": "ft", "feet": "ft"}
_UNITS |= {"miles": "mi", "mile": "mi", "tons": "t"}
_INTEGER = r"(0|[1-9]\d{0,3})"
_DECIMAL = re.compile(rf"{_INTEGER}(?:\.(\d{{1,3}}))?({'|'.join(_UNITS)})?\.?")
_INFIX_UNIT = re.compile(rf"{_INTEGER}(m|t|km)\.?(\d{{1,3}})")
_LEADING_UNIT = re.compile(r"^(k?m)t?\.?([\d.]+)$")
_FEET = re.compile(r"([1-9]\d?)'(?:-?(\d|1[01])\"?)?")
# A preposition or a word may precede a plate's value: "à 150 m", "STOP 100 m".
_PREFIX = re.compile(r"^(?:[a-z]{2,5}\.?|a)(?=\d)")


def fold_text(text: str) -> str:
    """Drops what changes no value: case, diacritics, spaces, and comma against point."""
    letters = (
        c for c in unicodedata.normalize("NFD", text.lower()) if not unicodedata.combining(c)
    )
    return "".join(letters).replace(",", ".").replace(" ", "")


_FOLDED = list(dict.fromkeys(["", *map(fold_text, ALPHABET[1:])]))
_FOLDING = np.eye(len(_FOLDED), dtype=np.float32)[
    [0, *(_FOLDED.index(fold_text(c)) for c in ALPHABET[1:])]
]


def decode_greedy(probabilities: np.ndarray) -> str:
    """The text of the most probable path through `probabilities` [steps, len(ALPHABET)]."""
    indices = (index for index, _ in itertools.groupby(probabilities.argmax(axis=1).tolist()))
    return " ".join("".join(ALPHABET[index] for index in indices if index).split())


def decode_beams(probabilities: np.ndarray) -> list[tuple[str, float]]:
    """The most probable folded texts with their probabilities, by CTC prefix beam search."""
    folded = probabilities @ _FOLDING
    beams = {"": [1.0, 0.0]}  # probabilities of ending in a blank, and in a character
    steps, indices = np.nonzero(folded > MIN_CHARACTER_PROBABILITY)
    entries = zip(steps.tolist(), indices.tolist(), folded[steps, indices].tolist(), strict=True)
    for _, options in itertools.groupby(entries, lambda entry: entry[0]):
        extended: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for _, index, probability in options:
            character = _FOLDED[index]
            for text, (blank, other) in beams.items():
                if not character:
                    extended[text][0] += (blank + other) * probability
                elif text.endswith(character):
                    extended[text][1] += other * probability
                    extended[text + character][1] += blank * probability
                else:
                    extended[text + character][1] += (blank + other) * probability
        beams = dict(sorted(extended.items(), key=lambda beam: -sum(beam[1]))[:BEAM_WIDTH])
    return [(text, sum(ends)) for text, ends in beams.items() if sum(ends)]


def normalize_word(word: str) -> str:
    """Repairs digits and capitals among a word's letters, which have the same shapes.

    >>> normalize_word("D0Voljen0"), normalize_word("Z0NE"), normalize_word("100km")
    ('Dovoljeno', 'ZONE', '100km')
    """
    if not word.isalnum() or len(word) < 4 or 3 * sum(map(str.isdigit, word)) > len(word):
        return word
    if sum(map(str.isupper, word)) > sum(map(str.islower, word)):
        return word.translate(str.maketrans("015", "OIS")).upper()
    word = word.translate(str.maketrans("015", "ols"))
    return word[0] + word[1:].lower()


def parse_value(text: str) -> tuple[float, str | None] | None:
    """The value and the printed unit of a line, or None if it states no single value.

    >>> parse_value("4 m ,75"), parse_value("↑ 1,2 km ↑"), parse_value("7-18 h")
    ((4.75, 'm'), (1.2, 'km'), None)
    """
    text = _LEADING_UNIT.sub(r"\2\1", fold_text(text).strip(ARROWS))
    text, prefix_count = _PREFIX.subn("", text)
    if match := _FEET.fullmatch(text):
        return round(int(match[1]) + int(match[2] or 0) / 12, 2), "ft"
    if match := _INFIX_UNIT.fullmatch(text):
        return float(f"{match[1]}.{match[3]}"), match[2]
    if not (match := _DECIMAL.fullmatch(text)) or (prefix_count and not match[3]):
        return None
    whole, decimals, unit = match[1], match[2] or "", _UNITS.get(match[3])
    has_thousands = len(decimals) == 3 and unit != "km"
    return float(whole + decimals if has_thousands else f"{whole}.{decimals}"), unit


def parse_speed_unit(text: str) -> str | None:
    """The unit that a line under a speed states, such as `km/h` for "Km"."""
    return {"km/h": "km/h", "kmh": "km/h", "km": "km/h", "mph": "mph", "m.p.h.": "mph"}.get(
        fold_text(text)
    )
