"""Which of a model's classes `--signs` selects."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.signs.classes import GTSRB, Classes
from tsr_jax.signs.codes import format_code
from tsr_jax.signs.countries import COUNTRY_CODES, get_country_meanings
from tsr_jax.signs.lists import read_sign_list

type Signs = str | os.PathLike[str] | None


@dataclass(frozen=True)
class SignSelection:
    ids: tuple[int, ...]  # sorted; any other sign is unknown
    codes: tuple[str | None, ...]  # one for each class of the model; only a country gives them
    country: str | None = None  # ISO 3166-1 alpha-2
    keeps_names: bool = False  # whether names stay exactly GTSRB's, with "km/h"


def select_signs(signs: Signs, classes: Classes) -> SignSelection:
    """Resolves `signs`: None for all classes, "gtsrb", an ISO country code, or a list's path.

    A country without a sign list selects all classes, without codes.

    >>> select_signs("de", GTSRB).codes[14]
    'DE:206'
    """
    all_ids, no_codes = tuple(range(len(classes))), (None,) * len(classes)
    if signs is None:
        return SignSelection(all_ids, no_codes)
    if not isinstance(signs, str | os.PathLike):
        raise UserError(f"signs must be gtsrb, a country or a file, not {type(signs).__name__}.")
    keyword = signs.upper() if isinstance(signs, str) else ""
    if keyword == "GTSRB":
        ids = _get_class_ids(GTSRB.meanings, classes, signs)
        return SignSelection(ids, no_codes, keeps_names=True)
    country = "GB" if keyword == "UK" else keyword
    if country in COUNTRY_CODES:
        meanings = get_country_meanings(country)
        if meanings is None:
            return SignSelection(all_ids, no_codes, country)
        ids = _get_class_ids(meanings, classes, signs)
        # A class that the user taught belongs to no country, and was taught in order to be found.
        taught_ids = (n for n, meaning in enumerate(classes.meanings) if meaning is None)
        codes = tuple(format_code(country, meaning) for meaning in classes.meanings)
        return SignSelection(tuple(sorted((*ids, *taught_ids))), codes, country)
    if not Path(signs).is_file():
        raise UserError(
            f"--signs={signs} is not gtsrb, an ISO country code such as DE or US, or a file."
        )
    return SignSelection(tuple(sorted(read_sign_list(Path(signs), classes))), no_codes)


def _get_class_ids(
    meanings: Collection[str | None], classes: Classes, signs: Signs
) -> tuple[int, ...]:
    ids = tuple(n for n, meaning in enumerate(classes.meanings) if meaning in meanings)
    if not ids:
        raise UserError(
            f"This model has classes of its own, and none of --signs={signs}. "
            "Leave the flag out, or give it a file that lists the classes by name."
        )
    return ids
