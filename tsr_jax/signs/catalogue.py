"""The bundled classifier's classes: one for each meaning."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from tsr_jax.signs.classes import Classes


@dataclass(frozen=True)
class CatalogueEntry:
    """One class: a meaning, in any design."""

    id: int
    meaning: str  # Mapillary's label without its --gN, or one coined in its style
    name: str
    mirror: str | None  # the meaning of its mirror image, if that is a sign
    commonness: int  # 3 for everyday signs, 2 for ordinary ones, 1 for rare ones


@cache
def load_catalogue() -> tuple[CatalogueEntry, ...]:
    """Every class, by id. The first 43 are GTSRB's."""
    return tuple(
        CatalogueEntry(
            int(row["id"]),
            row["meaning"],
            row["name"],
            row["mirror"] or None,
            int(row["commonness"]),
        )
        for row in read_table("catalogue.csv")
    )


def get_catalogue_classes() -> Classes:
    """The catalogue's names and meanings, by id."""
    entries = load_catalogue()
    return Classes(tuple(e.name for e in entries), tuple(e.meaning for e in entries))


def is_zone(meaning: str | None) -> bool:
    """Whether the sign is a board that changes the meaning of the sign printed on it."""
    return bool(re.fullmatch("regulatory--.*-zone", meaning or ""))


def is_speed_zone(meaning: str | None) -> bool:
    """Whether the sign begins or ends a zone with a speed limit."""
    return is_zone(meaning) and "speed-limit" in str(meaning)


def read_table(name: str) -> list[dict[str, str]]:
    """The rows of a CSV file in this package."""
    text = files("tsr_jax.signs").joinpath(name).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
