"""From readings to the fields of an answer. No network runs here."""

import json

import pytest

from tsr_jax.inference.descriptions import SignDescriber
from tsr_jax.inference.predictions import format_plates
from tsr_jax.inference.readings import PlateReading, SignReading, ValueCandidate, vote_readings
from tsr_jax.signs.catalogue import get_catalogue_classes
from tsr_jax.signs.classes import GTSRB
from tsr_jax.signs.selection import select_signs

CLASSES = get_catalogue_classes()
BOX = (10, 60, 50, 80)


def describe(meaning, reading, signs=None, country=None, classes=CLASSES):
    class_id = meaning and classes.meanings.index(f"regulatory--{meaning}")
    describer = SignDescriber(classes, select_signs(signs, classes))
    return describer.describe(class_id, reading, country)


def create_reading(value, unit=None, probability=0.99, layout=None):
    return SignReading((ValueCandidate(value, unit, probability),), layout)


def create_plate(text, value=None, unit=None, probability=0.99):
    values = (ValueCandidate(value, unit, probability),) if value else ()
    return PlateReading(BOX, None, text, probability, values)


@pytest.mark.parametrize(
    ("meaning", "reading", "expected"),
    [
        ("weight-limit", create_reading(7.5, "t"), (7.5, "t", "DE:262[7.5]")),
        ("weight-limit", create_reading(7.5, "t", 0.2), (None, None, "DE:262")),
        ("height-limit", create_reading(3.5, "%"), (None, None, "DE:265")),
        ("height-limit", create_reading(45, "m"), (4.5, "m", "DE:265[4.5]")),
        ("height-limit", create_reading(90, "m"), (None, None, "DE:265")),
        ("speed-limit-zone", create_reading(20), (20, "km/h", "DE:274.1-20")),
        ("speed-limit-zone", create_reading(23), (None, None, None)),
        ("maximum-speed-limit-50", SignReading(), (50, "km/h", "DE:274-50")),
        ("stop", create_reading(50), (None, None, "DE:206")),
    ],
)
def test_only_a_confident_plausible_value_reaches_the_code(meaning, reading, expected):
    sign = describe(meaning, reading, "DE")
    assert (sign.value, sign.unit, sign.code) == expected


@pytest.mark.parametrize(
    ("printed_unit", "signs", "country", "unit", "name"),
    [
        (None, None, None, None, "Speed limit (20)"),
        (None, "gtsrb", None, "km/h", "Speed limit (20km/h)"),
        (None, "DE", None, "km/h", "Speed limit (20km/h)"),
        (None, None, "GB", "mph", "Speed limit (20mph)"),
        ("km/h", None, "US", "km/h", "Speed limit (20km/h)"),
    ],
)
def test_a_speeds_unit_comes_from_the_sign_or_the_country(printed_unit, signs, country, unit, name):
    sign = describe("maximum-speed-limit-20", create_reading(20, printed_unit), signs, country)
    assert (sign.value, sign.unit, sign.name) == (20, unit, name)


def test_a_contradicted_speed_is_unknown():
    assert describe("maximum-speed-limit-100", create_reading(130))[:2] == (None, "unknown")
    assert describe("maximum-speed-limit-100", create_reading(130, probability=0.3)).value == 100


@pytest.mark.parametrize("meaning", ["maximum-speed-limit-30", "height-limit", None])
def test_tonnes_make_a_weight_limit(meaning):
    sign = describe(meaning, create_reading(30, "t", layout="weight"))
    assert (sign.meaning, sign.value, sign.unit) == ("regulatory--weight-limit", 30, "t")


def test_a_model_without_limit_classes_keeps_its_class_but_gets_no_value():
    sign = describe("maximum-speed-limit-100", create_reading(130), classes=GTSRB)
    assert (sign.class_id, sign.value) == (7, None)


def test_plates_get_codes_which_join_the_signs():
    plates = create_plate("100 m", 100, "m"), create_plate("Anlieger frei")
    sign = describe("yield", SignReading(plates=plates), "DE")
    assert sign.code == "DE:205,1004-30[100],1020-30"
    assert format_plates(sign.plates) == "100 m; Anlieger frei"


@pytest.mark.parametrize(
    ("plate", "meaning", "text"),
    [
        (create_plate("↑ 2 km ↑", 2, "km"), "complementary--extent", "2 km"),
        (create_plate("7-18 h"), "complementary--time-restrictions", "7-18 h"),
        (create_plate("100 m", 100, "m", probability=0.2), None, None),
        (create_plate("¤¤¤ o¤"), None, None),
    ],
)
def test_a_plate_states_only_what_was_read(plate, meaning, text):
    (actual,) = describe("yield", SignReading(plates=(plate,))).plates
    assert (actual.box, actual.meaning, actual.text) == (BOX, meaning, text)


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ([(3.5, 0.99), (3.8, 0.3), (3.8, 0.3), (3.6, 0.2)], 3.5),
        ([(3.8, 0.95), *[(3.5, 0.99)] * 5], 3.5),
        ([(3.5, 0.99), (3.8, 0.99)], None),
    ],
)
def test_views_vote_by_their_confidence(views, expected):
    reading = vote_readings(
        [create_reading(value, "m", probability) for value, probability in views]
    )
    assert describe("height-limit", reading).value == expected


def test_a_plate_needs_half_of_the_views_and_survives_json():
    with_plate = SignReading(plates=(create_plate("100 m", 100, "m"),))
    assert vote_readings([SignReading(), with_plate, SignReading()]).plates == ()
    voted = vote_readings([SignReading(), with_plate, with_plate])
    assert voted.plates[0].text == "100 m"
    assert SignReading.from_dict(json.loads(json.dumps(voted.as_dict()))) == voted
