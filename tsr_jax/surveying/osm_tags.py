"""Signs as OpenStreetMap tags, and as a file for JOSM."""

import re
from collections.abc import Iterable
from xml.etree import ElementTree

from tsr_jax.signs import values
from tsr_jax.surveying.matching import get_family
from tsr_jax.surveying.results import SurveyedSign

# By family of meanings: the key of the limit on the road, or the value of a `highway` node.
LIMIT_KEYS = {
    "regulatory--maximum-speed-limit": "maxspeed",
    "regulatory--speed-limit-zone": "maxspeed",
    "regulatory--height-limit": "maxheight",
    "regulatory--weight-limit": "maxweight",
    "regulatory--width-limit": "maxwidth",
    "regulatory--length-limit": "maxlength",
    "regulatory--weight-limit-per-axle": "maxaxleload",
}
PRIORITY_VALUES = {"regulatory--stop": "stop", "regulatory--yield": "give_way"}
# Factors to OpenStreetMap's default units: km/h, meters and tonnes.
_UNIT_FACTORS = {"mph": 1.609344, "ft": 0.3048, "st": 0.907185, "lbs": 0.000453592, "kg": 0.001}
_MAX_VALUE_LENGTH = 255  # the API's limit


def convert_unit(value: float, unit: str | None) -> float:
    """Return `value` in OpenStreetMap's default unit."""
    return value * _UNIT_FACTORS.get(unit or "", 1)


def get_limit(sign: SurveyedSign) -> float | None:
    value = sign.value or values.get_class_value(sign.meaning)
    return value and convert_unit(value, sign.unit)


def parse_limit(text: str) -> float | None:
    """Return a tag's value in the default unit; None for `none`, `default` or `DE:urban`."""
    if feet := re.fullmatch(r"(\d+)\s*'\s*(?:(\d+(?:\.\d+)?)\s*\"?)?", text.strip()):
        return convert_unit(int(feet[1]) + float(feet[2] or 0) / 12, "ft")
    number = re.fullmatch(r"(?:[A-Z]{2}:zone:?)?(\d+(?:[.,]\d+)?)\s*([a-z/]*)", text.strip())
    return convert_unit(float(number[1].replace(",", ".")), number[2]) if number else None


def build_tags(sign: SurveyedSign) -> dict[str, str]:
    """Return the tags of a sign's node. Without a national code, it gets a generic value."""
    family = get_family(sign)
    key = LIMIT_KEYS.get(family)
    tags = {"traffic_sign": sign.code or key or PRIORITY_VALUES.get(family, "yes")}
    if key and sign.value and sign.unit and not sign.plates:  # a plate may restrict the limit
        feet, inches = divmod(round(sign.value * 12), 12)
        formats = {"mph": f"{sign.value:g} mph", "ft": f"{feet}'{inches}\""}
        tags[key] = formats.get(sign.unit, f"{sign.value:g}")
    if sign.direction is not None:
        tags["direction"] = str(round(sign.direction) % 360)
    return {key: _clean_value(value) for key, value in tags.items()}


def is_exported(sign: SurveyedSign) -> bool:
    """Whether a sign is positioned, stands there, and would not duplicate a mapped node."""
    has_node = sign.osm_status == "mapped" and (sign.osm_id or "").startswith("node/")
    return sign.latitude is not None and sign.status != "missing" and not has_node


def format_osm(signs: Iterable[SurveyedSign]) -> str:
    """Return ASCII OSM XML with a new node for each sign that `is_exported`.

    `upload="false"` makes JOSM warn before an upload.
    """
    root = ElementTree.Element("osm", version="0.6", generator="tsr_jax", upload="false")
    for number, sign in enumerate(filter(is_exported, signs), 1):
        position = {"lat": f"{sign.latitude:.7f}", "lon": f"{sign.longitude:.7f}"}
        node = ElementTree.SubElement(root, "node", {"id": str(-number)} | position, visible="true")
        for key, value in build_tags(sign).items():
            ElementTree.SubElement(node, "tag", k=key, v=value)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root).decode()


def _clean_value(value: str) -> str:
    """Drop what XML forbids, and whole plates until the value fits."""
    value = "".join(filter(str.isprintable, value))
    while len(value) > _MAX_VALUE_LENGTH:
        commas = list(re.finditer(r",(?![^\[]*\])", value))
        value = (
            value[: commas[-1].start()] if commas else value.partition("[")[0][:_MAX_VALUE_LENGTH]
        )
    return value
