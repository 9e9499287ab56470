"""Combines a sign's class, its reading and its country into the fields of an answer. No JAX."""

import re
from collections.abc import Sequence

from tsr_jax.core.detections import NO_CLASS
from tsr_jax.core.text_decoding import normalize_word
from tsr_jax.core.text_geometry import ARROWS, OTHER_GLYPH
from tsr_jax.inference.predictions import UNKNOWN, Plate, SignDescription
from tsr_jax.inference.readings import PlateReading, SignReading, ValueCandidate, merge_candidates
from tsr_jax.signs.classes import Classes
from tsr_jax.signs.codes import format_code, join_codes
from tsr_jax.signs.countries import localize_meaning
from tsr_jax.signs.plates import identify_plate
from tsr_jax.signs.selection import SignSelection
from tsr_jax.signs.values import format_name, get_class_value, get_quantity, get_speed_unit

MIN_VALUE_PROBABILITY = 0.6
IMPLAUSIBLE_WEIGHT = 0.25  # the prior of a text that is no plausible value, relative to one that is
MIN_TEXT_PROBABILITY = 0.4
# The reader contradicts a class's speed if it is this sure of another, and that unsure of it.
MIN_CONTRADICTION, MAX_CONTRADICTED = 0.8, 0.05

_DISTANCES: dict[str | None, tuple[float, float]] = {
    "m": (1, 9999),
    "km": (0.1, 200),
    "ft": (5, 9999),
    "yd": (5, 2000),
    "mi": (0.1, 200),
}
# By quantity, the plausible range of each unit.
RANGES: dict[str, dict[str | None, tuple[float, float]]] = {
    "speed": {None: (3, 160), "km/h": (3, 160), "mph": (3, 85)},
    "height": {"m": (1.2, 7.5), "ft": (5, 25)},
    "width": {"m": (1.2, 7.5), "ft": (4, 20)},
    "length": {"m": (3, 35), "ft": (10, 120)},
    "weight": {"t": (0.5, 120)},
    "axle_load": {"t": (0.5, 30)},
    "gradient": {"%": (2, 40)},
    "distance": _DISTANCES,
    "plate": {**_DISTANCES, "t": (0.5, 120), "%": (2, 40), "km/h": (3, 160), "mph": (3, 85)},
}
LIMIT_MEANINGS = {
    "height": "regulatory--height-limit",
    "width": "regulatory--width-limit",
    "length": "regulatory--length-limit",
    "weight": "regulatory--weight-limit",
    "axle_load": "regulatory--weight-limit-per-axle",
}
_TIME_RANGE = re.compile(r"\b[012]?\d(?:[:.,h][0-5]\d)? ?h? ?- ?[012]?\d(?!\d| ?k?m)")


class SignDescriber:
    """Describes signs of `classes`, of which only those in `selection` are expected."""

    def __init__(self, classes: Classes, selection: SignSelection) -> None:
        self._classes, self._selection = classes, selection
        self._ids = {classes.meanings[n]: n for n in reversed(selection.ids) if classes.meanings[n]}
        # The reader corrects only a model that covers the limits; any other keeps its own answers.
        self._is_revisable = set(LIMIT_MEANINGS.values()) <= set(classes.meanings)
        unit = self._get_speed_unit(selection.country)
        self.names = tuple(self._format_name(class_id, unit) for class_id in range(len(classes)))

    def describe(
        self, class_id: int | None, reading: SignReading, country: str | None
    ) -> SignDescription:
        """As `Classifier.describe`."""
        country = country or self._selection.country
        plates = [describe_plate(plate, country) for plate in reading.plates]
        class_id = None if class_id is None or class_id == NO_CLASS else int(class_id)
        meaning = None if class_id is None else self._classes.meanings[class_id]
        if self._is_revisable and (meaning or class_id is None):
            revised = revise_meaning(meaning, reading)
            if revised and country and (local := localize_meaning(revised, country)) in self._ids:
                revised = local
            if revised != meaning:
                class_id, meaning = self._ids.get(revised), revised
        if class_id is None:
            return SignDescription(None, UNKNOWN, None, None, None, None, plates)
        value, unit = resolve_value(meaning, reading, speed_unit := self._get_speed_unit(country))
        code = format_code(country, meaning, value, unit) if country and meaning else None
        code = join_codes(code, [plate.code for plate in plates])
        name = self._format_name(class_id, unit or speed_unit)
        return SignDescription(class_id, name, meaning, code, value, unit, plates)

    def _get_speed_unit(self, country: str | None) -> str | None:
        return "km/h" if self._selection.keeps_names and not country else get_speed_unit(country)

    def _format_name(self, class_id: int, speed_unit: str | None) -> str:
        name, meaning = self._classes.names[class_id], self._classes.meanings[class_id]
        is_custom_name = not name.endswith(")")
        if self._selection.keeps_names or is_custom_name or get_class_value(meaning) is None:
            return name
        return format_name(name, meaning, unit=speed_unit)


def select_value(candidates: Sequence[ValueCandidate], quantity: str) -> ValueCandidate | None:
    """The reading that is plausible for `quantity`, if it is probable enough."""
    plausible = []
    for value, unit, probability in candidates:
        if quantity in ("height", "width") and unit in ("m", None):
            # A decimal point is the first mark to blur, and some countries print no unit.
            is_missing_point = value > 10 and value % 1 == 0
            value, unit = value / 10 ** (len(f"{value:g}") - 1) if is_missing_point else value, "m"
        low, high = RANGES[quantity].get(unit, (1, 0))
        if low <= value <= high and (quantity != "speed" or value % (5 if value > 10 else 1) == 0):
            plausible.append(ValueCandidate(value, unit, probability))
    if not plausible:
        return None
    best, total = (
        merge_candidates(plausible)[0],
        sum(candidate.probability for candidate in plausible),
    )
    posterior = best.probability / (total + IMPLAUSIBLE_WEIGHT * max(0, 1 - total))
    return best._replace(probability=posterior) if posterior >= MIN_VALUE_PROBABILITY else None


def revise_meaning(meaning: str | None, reading: SignReading) -> str | None:
    """The meaning that agrees with `reading`. None is unknown, before and after."""
    quantity = get_quantity(meaning)
    if quantity and reading.layout == quantity != "speed":
        return meaning
    is_confirmed = quantity and select_value(reading.values, quantity)
    # Tonnes identify a weight limit by themselves; metres need the layout's arrows.
    layout = reading.layout if reading.layout in LIMIT_MEANINGS else "weight"
    is_limit = select_value([candidate for candidate in reading.values if candidate.unit], layout)
    if is_limit and (quantity or not meaning) and not is_confirmed:
        return LIMIT_MEANINGS[layout]
    return None if contradicts_class(meaning, reading) else meaning


def contradicts_class(meaning: str | None, reading: SignReading) -> bool:
    """Whether the class states a speed, and the sign clearly shows another number or a weight."""
    if (expected := get_class_value(meaning)) is None or not reading.values:
        return False
    agreement = sum(
        p for value, unit, p in reading.values if value == expected and unit in RANGES["speed"]
    )
    rivals = (select_value(reading.values, quantity) for quantity in ("speed", "weight"))
    return agreement < MAX_CONTRADICTED and any(
        r and r.probability >= MIN_CONTRADICTION for r in rivals
    )


def resolve_value(
    meaning: str | None, reading: SignReading, speed_unit: str | None
) -> tuple[float | None, str | None]:
    """A sign's value and unit. `speed_unit` is the country's, for a speed that prints none."""
    if not (quantity := get_quantity(meaning)) or contradicts_class(meaning, reading):
        return None, None
    value, read = get_class_value(meaning), select_value(reading.values, quantity)
    if read and value in (None, read.value):
        return read.value, read.unit or speed_unit
    return (None, None) if value is None else (value, speed_unit)


def describe_plate(reading: PlateReading, country: str | None) -> Plate:
    """The fields of a plate. Whatever was not read with confidence is None."""
    value, unit, _ = select_value(reading.values, "plate") or (None, None, None)
    tokens = reading.text.translate(dict.fromkeys(map(ord, ARROWS + OTHER_GLYPH))).split()
    words = " ".join(map(normalize_word, tokens))
    is_latin = 3 * reading.text.count(OTHER_GLYPH) <= len(words)
    is_legible = is_latin and len(words) > 1 and reading.text_probability >= MIN_TEXT_PROBABILITY
    # A close match to a standard text is evidence enough, however unsure the reader is.
    is_legible = is_legible or bool(is_latin and words and identify_plate(None, words)[0])
    meaning = reading.meaning
    if unit in _DISTANCES and get_quantity(meaning) not in ("height", "width"):
        meaning = _classify_distance(reading.text)
    elif unit == "t":
        meaning = meaning or "complementary--weight-limit"
    elif is_legible and _TIME_RANGE.search(words):
        meaning = meaning or "complementary--time-restrictions"
    meaning, code = identify_plate(country, words if is_legible else None, meaning, value, unit)
    return Plate(reading.box, meaning, code, value, unit, words if is_legible else None)


def _classify_distance(text: str) -> str:
    """Arrows, or "next", make a distance the length over which the sign applies."""
    is_extent = any(arrow in text for arrow in ARROWS) or re.search(
        r"(?i)\b(next|for|auf|sur)\b", text
    )
    return "complementary--extent" if is_extent else "complementary--distance"
