"""Says whether OpenStreetMap has each sign: as a node, or as a tag of the road that it governs."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.geo import spatial_index as spatial
from tsr_jax.signs import codes, values
from tsr_jax.surveying import osm_tags
from tsr_jax.surveying.matching import SignArrays, get_family
from tsr_jax.surveying.osm_extract import SIGN_KEYS, Extract, Tags
from tsr_jax.surveying.results import SurveyedSign

NODE_RADIUS, ROAD_RADIUS = 30.0, 20.0  # meters from a sign to its node, and to its road
MAX_ANGLE = 50.0  # degrees between the traffic that a sign addresses and its road or node
# Meters past the sign at which the road's tags are read. Ways are seldom split exactly at a sign,
# and a height or weight limit may be tagged on the bridge alone.
PROBES = (8.0, 20.0, 35.0, 50.0, 75.0, 100.0, 125.0, 150.0, 175.0, 200.0)
MAX_CONFLICT_PROBE, MAX_SPEED_PROBE = 20.0, 50.0
_SAMPLE_SPACING = 30.0  # meters between the points that index a segment
_MAX_SEGMENT_LENGTH = 50_000.0  # meters; a longer one is a mapping error
_COMPASS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split()  # noqa: SIM905


class Match(NamedTuple):
    status: str | None  # "mapped", "unmapped" or "conflict"; None if it cannot be told
    element: str | None = None  # such as "node/12" or "way/34"


class _Roads:
    """The extract's road segments, indexed by position."""

    def __init__(self, extract: Extract) -> None:
        self.starts = extract.segments[:, 0]
        self.vectors = spatial.compute_offsets(self.starts, extract.segments[:, 1])
        self.bearings = spatial.compute_bearings(self.vectors)
        lengths = np.hypot(*self.vectors.T)
        counts = np.ceil(lengths / _SAMPLE_SPACING).astype(int) * (lengths < _MAX_SEGMENT_LENGTH)
        self._segments, steps = spatial.expand_counts(counts)
        offsets = self.vectors[self._segments] * ((steps + 0.5) / counts[self._segments])[:, None]
        samples = spatial.apply_offsets(self.starts[self._segments], offsets)
        self._index = spatial.SpatialIndex(samples, ROAD_RADIUS + _SAMPLE_SPACING / 2)

    def find_segments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return point indices, the segments within `ROAD_RADIUS` of them, and their distances."""
        rows, samples = self._index.find_pairs(points)
        segments = self._segments[samples]
        offsets = spatial.compute_offsets(self.starts[segments], points[rows])
        vectors = self.vectors[segments]
        fractions = np.clip((offsets * vectors).sum(1) / np.square(vectors).sum(1), 0, 1)
        distances = np.hypot(*(offsets - fractions[:, None] * vectors).T)
        is_near = distances <= ROAD_RADIUS
        return rows[is_near], segments[is_near], distances[is_near]


def match_extract(signs: Sequence[SurveyedSign], extract: Extract) -> list[Match]:
    """Return a match for each sign. One without a position or outside the bounds has no status."""
    arrays, roads = SignArrays.from_signs(signs), _Roads(extract)
    nodes, ways = _find_nodes(arrays, extract, roads), _find_ways(signs, arrays, extract, roads)
    south, west, north, east = extract.bounds or (-90, -180, 90, 180)
    matches = []
    for row, (latitude, longitude) in enumerate(arrays.positions.tolist()):
        by_node = _match_nodes(signs[row], nodes[row], extract)
        by_way = _match_ways(signs[row], ways[row], extract)
        # The road's tag outranks a node, which may be another sign's and have no direction.
        match = by_way or by_node
        if by_way and by_node and by_way.status == by_node.status:
            match = by_node
        is_inside = south <= latitude <= north and west <= longitude <= east
        matches.append(match or Match("unmapped" if is_inside else None))
    return matches


def _find_nodes(
    signs: SignArrays, extract: Extract, roads: _Roads
) -> dict[int, list[tuple[int, set[str]]]]:
    """By sign, the nearby nodes, nearest first, each with the keys that address its traffic."""
    rows, nodes = spatial.SpatialIndex(extract.node_positions, NODE_RADIUS).find_pairs(
        signs.positions
    )
    offsets = spatial.compute_offsets(signs.positions[rows], extract.node_positions[nodes])
    nearby = np.unique(nodes)
    owners, segments, distances = roads.find_segments(extract.node_positions[nearby])
    way_bearings = defaultdict(list)  # of the ways that a node is part of
    for owner, segment in zip(owners[distances < 0.1], segments[distances < 0.1], strict=True):
        way_bearings[int(nearby[owner])].append(float(roads.bearings[segment]))
    results, headings = defaultdict(list), signs.travel_headings.tolist()
    for pair in np.argsort(np.hypot(*offsets.T), kind="stable").tolist():
        row, node = int(rows[pair]), int(nodes[pair])
        tags = extract.node_tags[node]
        direction = tags.get("traffic_sign:direction") or tags.get("direction", "")
        keys = {
            key
            for key in tags
            if _is_facing(headings[row], _get_suffix(key) or direction, way_bearings[node])
        }
        results[row].append((node, keys))
    return results


def _get_suffix(key: str) -> str | None:
    return next((part for part in key.split(":") if part in ("forward", "backward")), None)


def _is_facing(heading: float, direction: str, way_bearings: list[float]) -> bool:
    """Whether a node with this `direction` tag addresses traffic that has this heading."""
    if direction.upper() in _COMPASS:
        headings = [22.5 * _COMPASS.index(direction.upper()) + 180]
    elif re.fullmatch(r"-?\d+(\.\d+)?", direction):
        headings = [float(direction) + 180]
    else:
        turns = {"forward": (0,), "backward": (180,)}.get(direction, (0, 180))
        headings = [bearing + turn for bearing in way_bearings for turn in turns]
    angles = (abs((each - heading + 180) % 360 - 180) for each in headings)
    return not headings or math.isnan(heading) or min(angles) <= MAX_ANGLE


def _find_ways(
    signs: Sequence[SurveyedSign], arrays: SignArrays, extract: Extract, roads: _Roads
) -> dict[int, list[tuple[float, int, bool | None]]]:
    """By limit sign, each probe's distance, its way, and whether traffic follows that way."""
    keys = [osm_tags.LIMIT_KEYS.get(get_family(sign)) for sign in signs]
    speed_probe_count = PROBES.index(MAX_SPEED_PROBE) + 1
    counts = [{None: 0, "maxspeed": speed_probe_count}.get(key, len(PROBES)) for key in keys]
    owners, steps = spatial.expand_counts(np.array(counts, int))
    headings, ahead = arrays.travel_headings[owners], np.array(PROBES)[steps]
    # The probes follow the camera's path, which is on the road, rather than the verge.
    offsets = ahead[:, None] * spatial.compute_unit_vectors(headings)
    lateral = np.nan_to_num(arrays.lateral_offsets[owners, None])
    offsets -= lateral * spatial.compute_unit_vectors(headings + 90)
    points = spatial.apply_offsets(arrays.positions[owners], np.nan_to_num(offsets))

    probes, segments, distances = roads.find_segments(points)
    angles = spatial.compute_angles(headings[probes], roads.bearings[segments])
    ways, is_forward = extract.segment_ways[segments], angles < 90
    oneways = np.array([_get_oneway(tags) for tags in extract.way_tags], int)[ways]
    has_heading = np.isfinite(headings[probes])
    is_legal = ~has_heading | (oneways != np.where(is_forward, -1, 1))
    angles = np.minimum(angles, 180 - angles)
    order = np.lexsort((distances + angles / 5, probes))
    order = order[(is_legal & (angles <= MAX_ANGLE))[order]]
    results = defaultdict(list)
    for pair in order[np.unique(probes[order], return_index=True)[1]].tolist():
        probe, follows = probes[pair], bool(is_forward[pair]) if has_heading[pair] else None
        results[int(owners[probe])].append((float(ahead[probe]), int(ways[pair]), follows))
    return results


def _get_oneway(tags: Tags) -> int:
    default = "yes" if tags.get("junction") == "roundabout" else "no"
    return {"yes": 1, "1": 1, "true": 1, "-1": -1}.get(tags.get("oneway", default), 0)


def _is_equal(limit: float | None, other: float | None) -> bool:
    return limit is None or other is None or math.isclose(limit, other, rel_tol=0.012)


def _match_ways(
    sign: SurveyedSign, ways: list[tuple[float, int, bool | None]], extract: Extract
) -> Match | None:
    if not ways:
        return None
    key, limit, conflict = osm_tags.LIMIT_KEYS[get_family(sign)], osm_tags.get_limit(sign), None
    for distance, way, is_forward in ways:
        tags, element = extract.way_tags[way], f"way/{extract.way_ids[way]}"
        suffixes = {True: ["forward"], False: ["backward"], None: ["forward", "backward"]}[
            is_forward
        ]
        texts = [tags.get(f"{key}:{suffix}") or tags.get(key, "") for suffix in suffixes]
        # Limits by time, lane or vehicle: a plate or a gantry may announce these.
        variants = [
            part
            for name, text in tags.items()
            if name.startswith(key) and name != key and _get_suffix(name) in (None, *suffixes)
            if sign.plates or "conditional" in name or "lanes" in name
            for part in re.split(r"[;|]", re.sub(r"@[^;]*", "", text))
        ]
        if any(
            _is_equal(limit, other)
            for other in filter(None, map(osm_tags.parse_limit, texts + variants))
        ):
            return Match("mapped", element)
        if distance <= MAX_CONFLICT_PROBE:  # the last one decides: a limit may end past the sign
            is_tagged = any(text == "none" or osm_tags.parse_limit(text) for text in texts)
            conflict = (
                Match("conflict", element) if is_tagged and limit and not sign.plates else None
            )
    return conflict


def _match_nodes(
    sign: SurveyedSign, nodes: list[tuple[int, set[str]]], extract: Extract
) -> Match | None:
    family, conflict = get_family(sign), None
    kinds = {family, osm_tags.LIMIT_KEYS.get(family)}
    own_code = _split_codes(sign.code)[0] if sign.code else None
    for node, keys in nodes:
        tags, element = extract.node_tags[node], f"node/{extract.node_ids[node]}"
        words = [
            word
            for key in (*SIGN_KEYS, "highway")
            if key in keys
            for word in _split_codes(tags[key])
        ]
        statements = list(_list_statements(tags, keys, words, sign))
        limits = [limit for kind, limit in statements if kind in kinds]
        if any(_is_equal(osm_tags.get_limit(sign), limit) for limit in limits) or (
            own_code in words and not limits
        ):
            return Match("mapped", element)
        if limits or any(
            {kind, family} == osm_tags.PRIORITY_VALUES.keys() for kind, _ in statements
        ):
            conflict = conflict or Match("conflict", element)
    return conflict


def _list_statements(
    tags: Tags, keys: set[str], words: list[str], sign: SurveyedSign
) -> Iterator[tuple[str, float | None]]:
    """Yield what a node states, as a family of meanings or a limit's key, each with its limit."""
    tagged = {}
    for name in keys:
        key = name.removesuffix(":forward").removesuffix(":backward")
        if key in osm_tags.LIMIT_KEYS.values():
            tagged[key] = osm_tags.parse_limit(tags[name])
    yield from ((key, limit) for key, limit in tagged.items() if limit)
    yield from (
        (word, None)
        for word in words
        if word in osm_tags.LIMIT_KEYS.values() and word not in tagged
    )
    yield from (
        (family, None) for family, word in osm_tags.PRIORITY_VALUES.items() if word in words
    )
    for word in words:
        for meaning, value in _parse_code(word, sign.country):
            family = re.sub(r"-\d+$", "", meaning)
            value = value or values.get_class_value(meaning)
            if value or osm_tags.LIMIT_KEYS.get(family) not in tagged:
                yield family, value and osm_tags.convert_unit(value, sign.unit)


def _split_codes(text: str) -> list[str]:
    """Split a `traffic_sign` value. A country prefix also applies to the codes that follow it."""
    results, country = [], ""
    for code in map(str.strip, re.split(r"[;,](?![^\[]*\])", text)):
        if re.match(r"[A-Z]{2}:", code):
            country = code[:3]
        elif any(map(str.isdigit, code)):
            code = country + code
        results.append(code)
    return results


@functools.lru_cache(maxsize=4096)
def _parse_code(code: str, country: str | None) -> list[tuple[str, float | None]]:
    return codes.parse_code(code, country)
