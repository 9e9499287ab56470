"""Which signs a country has, and what a design means there."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

from tsr_jax.signs.catalogue import load_catalogue, read_table

# ISO 3166-1 alpha-2, and XK for Kosovo.
_ISO_CODES = """
AD AE AF AG AI AL AM AO AQ AR AS AT AU AW AX AZ BA BB BD BE BF BG BH BI BJ BL BM BN BO BQ BR BS BT
BV BW BY BZ CA CC CD CF CG CH CI CK CL CM CN CO CR CU CV CW CX CY CZ DE DJ DK DM DO DZ EC EE EG EH
ER ES ET FI FJ FK FM FO FR GA GB GD GE GF GG GH GI GL GM GN GP GQ GR GS GT GU GW GY HK HM HN HR HT
HU ID IE IL IM IN IO IQ IR IS IT JE JM JO JP KE KG KH KI KM KN KP KR KW KY KZ LA LB LC LI LK LR LS
LT LU LV LY MA MC MD ME MF MG MH MK ML MM MN MO MP MQ MR MS MT MU MV MW MX MY MZ NA NC NE NF NG NI
NL NO NP NR NU NZ OM PA PE PF PG PH PK PL PM PN PR PS PT PW PY QA RE RO RS RU RW SA SB SC SD SE SG
SH SI SJ SK SL SM SN SO SR SS ST SV SX SY SZ TC TD TF TG TH TJ TK TL TM TN TO TR TT TV TW TZ UA UG
UM US UY UZ VA VC VE VG VI VN VU WF WS XK YE YT ZA ZM ZW
"""
COUNTRY_CODES = frozenset(_ISO_CODES.split())
FOREIGN_LOG_PRIOR = math.log(0.1)
# Most sources are incomplete, so a list also takes the signs that this share of countries have.
_WIDESPREAD_SHARE = 0.2
_COMPLETE_LISTS = frozenset({"DE"})  # made from the whole official catalogue

# Black arrows in a red ring with no slash prohibit in Vietnam, and mandate in South America.
_SOUTH_AMERICAN_MEANINGS = {
    "regulatory--no-go-straight-or-turn-left": "regulatory--go-straight-or-turn-left",
    "regulatory--no-go-straight-or-turn-right": "regulatory--go-straight-or-turn-right",
    "regulatory--no-turns": "regulatory--turn-left-or-right",
}
_LOCAL_MEANINGS = dict.fromkeys(
    ["AR", "BO", "BR", "CL", "CO", "EC", "PE", "PY", "UY", "VE"], _SOUTH_AMERICAN_MEANINGS
)


def localize_meaning(meaning: str, country: str | None) -> str:
    """What the design of class `meaning` means in `country`; usually `meaning` itself."""
    return _LOCAL_MEANINGS.get(country or "", {}).get(meaning, meaning)


@cache
def _load_listed_meanings() -> dict[str, set[str]]:
    listed: dict[str, set[str]] = {}
    for row in read_table("codes.csv"):
        listed.setdefault(row["country"], set()).add(row["meaning"])
    return listed


@cache
def get_country_meanings(country: str | None) -> frozenset[str] | None:
    """The catalogue's meanings that may occur in `country`, or None if it has no list.

    These are the listed ones, everyday and widespread ones, the mirror images of all of those,
    and every speed of their families.
    """
    listed = _load_listed_meanings()
    if country is None or country not in listed:
        return None
    included = {*listed[country], *_LOCAL_MEANINGS.get(country, ())}
    if country not in _COMPLETE_LISTS:
        counts = Counter(meaning for meanings in listed.values() for meaning in meanings)
        included |= {m for m, count in counts.items() if count >= _WIDESPREAD_SHARE * len(listed)}
        included |= {entry.meaning for entry in load_catalogue() if entry.commonness == 3}
    return frozenset(
        entry.meaning
        for entry in load_catalogue()
        if not included.isdisjoint(
            (entry.meaning, entry.mirror, entry.meaning.rstrip("-0123456789"))
        )
    )


def get_country_prior(country: str | None, meanings: Sequence[str | None]) -> tuple[float, ...]:
    """A log prior to add to each class's logit: 0, or `FOREIGN_LOG_PRIOR` for a foreign sign.

    Classes without a meaning get 0, and so does every class in a country without a list.
    """
    local = get_country_meanings(country)
    return tuple(
        0.0 if local is None or meaning is None or meaning in local else FOREIGN_LOG_PRIOR
        for meaning in meanings
    )
