"""National codes, values in names, plates, and per-country facts."""

import re

import pytest

from tsr_jax.signs.catalogue import load_catalogue, read_table
from tsr_jax.signs.codes import format_code, join_codes, list_countries, parse_code
from tsr_jax.signs.countries import (
    COUNTRY_CODES,
    FOREIGN_LOG_PRIOR,
    get_country_meanings,
    get_country_prior,
    localize_meaning,
)
from tsr_jax.signs.plates import identify_plate
from tsr_jax.signs.sizes import get_typical_height
from tsr_jax.signs.values import (
    format_name,
    get_class_value,
    get_quantity,
    get_speed_unit,
    normalize_name,
    replace_class_value,
)

MEANINGS = [entry.meaning for entry in load_catalogue()]
LIMIT_50, ZONE = "regulatory--maximum-speed-limit-50", "regulatory--speed-limit-zone"


def test_at_least_forty_countries_have_codes():
    required = "US GB IT ES SE NO CH CZ HU PT JP CN KR IN NZ MX VN"
    assert set(required.split()) <= set(list_countries()) <= COUNTRY_CODES
    assert len(list_countries()) >= 40


@pytest.mark.parametrize("country", list_countries())
def test_codes_are_well_formed_and_round_trip(country):
    codes = {meaning: code for meaning in MEANINGS if (code := format_code(country, meaning))}
    assert len(codes) >= 40
    assert codes.keys() <= get_country_meanings(country)
    for meaning, code in codes.items():
        assert re.fullmatch(rf"{country}:[^\s,;{{}}]+", code)
        assert (meaning, get_class_value(meaning)) in parse_code(code)


@pytest.mark.parametrize(
    ("country", "meaning", "value", "unit", "expected"),
    [
        ("DE", LIMIT_50, None, None, "DE:274-50"),
        ("DE", "regulatory--maximum-speed-limit-25", None, None, "DE:274[25]"),
        ("FR", LIMIT_50, 50, "km/h", "FR:B14[50]"),
        ("NL", LIMIT_50, None, None, "NL:A1-50"),
        ("US", LIMIT_50, 50, "mph", "US:R2-1[50]"),
        ("DE", "regulatory--weight-limit", None, None, "DE:262"),
        ("DE", "regulatory--weight-limit", 7.5, "t", "DE:262[7.5]"),
        ("GB", "regulatory--height-limit", 13.5, "ft", "GB:629.2[13.5 ft]"),
        ("DE", ZONE, None, None, None),
        ("DE", ZONE, 20, "km/h", "DE:274.1-20"),
        ("DE", ZONE, 30, "km/h", "DE:274.1"),
        ("DE", ZONE, 10, "km/h", "DE:274.1[10]"),
        ("BE", ZONE, None, None, None),
        ("BE", ZONE, 50, "km/h", None),
        ("BE", ZONE, 30, "km/h", "BE:F4a"),
        ("NL", ZONE, 30, "km/h", "NL:A1-30-ZB"),
        ("DE", "complementary--railroad-crossing-countdown", None, None, None),
        ("FI", "warning--wild-animals", None, None, "FI:A20"),
        ("AU", "regulatory--no-left-turn", None, None, "AU:R2-6-L"),
        ("BR", "warning--crossroads", None, None, "BR:A-6"),
        ("FR", "regulatory--pedestrian-zone", None, None, "FR:B54"),
        ("DE", "complementary--distance", 2, "km", "DE:1004-31[2]"),
        ("DE", "complementary--distance", None, None, None),
        ("DE", "regulatory--stop", 100, "m", "DE:206"),
        (None, LIMIT_50, None, None, None),
    ],
)
def test_a_code_states_only_what_was_read(country, meaning, value, unit, expected):
    assert format_code(country, meaning, value, unit) == expected


def test_join_and_parse():
    assert join_codes("DE:205", [None, "DE:1004-30[100]"]) == "DE:205,1004-30[100]"
    assert join_codes(None, ["DE:1004-30[100]"]) is None
    assert parse_code("de:274.1") == [(ZONE, 30)]
    assert parse_code("DE:262[7,5]") == [("regulatory--weight-limit", 7.5)]
    assert parse_code("DE:999") == parse_code("206") == parse_code("") == []


def test_a_name_has_a_unit_only_if_given():
    name = "Speed limit (50km/h)"
    assert format_name(name, LIMIT_50) == "Speed limit (50)"
    assert format_name(name, LIMIT_50, unit=get_speed_unit("GB")) == "Speed limit (50mph)"
    assert format_name("Speed limit (50)", LIMIT_50, unit=get_speed_unit("DE")) == name
    assert format_name("Gate (3m)", None) == "Gate (3m)"
    assert get_speed_unit(None) is None


def test_names_stay_distinct_and_match_in_every_spelling():
    keys = set()
    for entry in load_catalogue():
        spellings = [format_name(entry.name, entry.meaning, unit=u) for u in (None, "km/h", "mph")]
        assert len(set(map(normalize_name, [entry.name, *spellings]))) == 1
        assert "km/h" not in spellings[0]
        keys.add(normalize_name(entry.name))
    assert len(keys) == len(MEANINGS)
    assert normalize_name("Limit (3t)") != normalize_name("Limit (3m)")


def test_quantities_and_class_values():
    assert get_quantity("regulatory--weight-limit-per-axle") == "axle_load"
    assert get_quantity("warning--steep-descent") == "gradient"
    assert get_class_value("warning--loop-270-degree") is None
    assert replace_class_value(LIMIT_50, 130) == "regulatory--maximum-speed-limit-130"
    assert replace_class_value(LIMIT_50, 51) is None


def test_every_standard_plate_matches_itself():
    for row in read_table("plates.csv"):
        expected = row["meaning"], row["code"] or None
        assert identify_plate(row["country"], row["text"].upper()) == expected


@pytest.mark.parametrize(
    ("country", "text", "meaning", "expected"),
    [
        ("DE", "bei Nasse", None, ("complementary--when-wet", "DE:1053-35")),
        (None, "Anlieger frel", None, ("complementary--except-access", None)),
        ("FR", "Anlieger frei", None, (None, None)),
        ("DE", "frei", None, (None, None)),
        ("DE", "Anlieger frei 6-9 h", None, (None, None)),
        ("DE", None, "complementary--trucks", ("complementary--trucks", "DE:1010-51")),
    ],
)
def test_identify_plate(country, text, meaning, expected):
    assert identify_plate(country, text, meaning) == expected


def test_german_hours_have_a_code_only_without_days():
    meaning = "complementary--time-restrictions"
    assert identify_plate("DE", "7 - 18.30 h", meaning)[1] == "DE:1040-30[07:00-18:30]"
    assert identify_plate("DE", "Mo-Fr 7-18 h", meaning)[1] is None


def test_country_prior_and_local_meanings():
    meanings = ["regulatory--stop", "warning--kangaloo-crossing", None]
    assert get_country_prior("DE", meanings) == (0, FOREIGN_LOG_PRIOR, 0)
    assert get_country_prior("AU", meanings) == get_country_prior("AQ", meanings) == (0, 0, 0)
    assert localize_meaning("regulatory--no-turns", "BR") == "regulatory--turn-left-or-right"
    assert localize_meaning("regulatory--no-turns", "VN") == "regulatory--no-turns"


def test_typical_heights():
    assert all(0.25 < get_typical_height(meaning) < 1.1 for meaning in (*MEANINGS, None))
    assert get_typical_height("warning--dip", "US") > get_typical_height("warning--dip", "DE")
