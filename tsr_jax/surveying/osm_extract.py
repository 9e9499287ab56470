"""Reads the roads and the sign nodes of a local OpenStreetMap extract."""

import functools
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tsr_jax.errors import UserError

type Tags = dict[str, str]

SIGN_KEYS = ("traffic_sign", "traffic_sign:forward", "traffic_sign:backward")
LIMIT_KEYS = ("maxspeed", "maxheight", "maxweight", "maxwidth", "maxlength", "maxaxleload")
_MAJOR_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
_ROADS = (
    *_MAJOR_ROADS,
    *(f"{road}_link" for road in _MAJOR_ROADS),
    *("unclassified", "residential", "living_street", "service", "road", "track", "busway"),
)
_COMMON_KEYS = ("maxspeed", "oneway", "junction")
_RARE_KEYS = {
    "".join(parts)
    for parts in itertools.product(
        LIMIT_KEYS,
        ("", ":hgv", ":bus", ":trailer", ":lanes"),
        ("", ":forward", ":backward"),
        ("", ":conditional"),
    )
}.difference(_COMMON_KEYS)
_WKB_HEADER_SIZE = 9


@dataclass(frozen=True)
class Extract:
    """Positions are latitudes and longitudes."""

    node_ids: list[int]
    node_tags: list[Tags]
    node_positions: np.ndarray  # [nodes, 2]
    way_ids: list[int]
    way_tags: list[Tags]
    segments: np.ndarray  # [segments, 2, 2]: start and end, in the way's direction
    segment_ways: np.ndarray  # [segments]: indices into `way_ids`
    bounds: tuple[float, float, float, float] | None  # south, west, north, east, if stated


def read_extract(path: Path) -> Extract:
    """Read an `.osm`, `.osm.gz`, `.osm.bz2` or `.pbf` file, or raise `UserError`."""
    try:
        import osmium
    except ImportError:
        raise UserError("--osm requires osmium. Run: pip install 'tsr_jax[osm]'") from None
    if not path.is_file():
        raise UserError(f"--osm={path} is not a file. Pass a local .osm or .pbf extract.")
    # libosmium would download a name that looks like a URL; an absolute path never does.
    file = osmium.io.File(str(path.absolute()), re.split(r"[,=]", path.name.lower())[-1])
    try:
        return _parse_extract(osmium, file)
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        raise UserError(f"--osm={path} is not a valid .osm or .pbf extract: {error}") from None


def _parse_extract(osmium: Any, file: Any) -> Extract:
    # Nodes and ways take a pass each, because Overpass writes the ways first.
    locations = osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))
    locations.ignore_errors()
    nodes = osmium.FileProcessor(file, osmium.osm.NODE).with_filter(locations)
    nodes = nodes.with_filter(osmium.filter.KeyFilter("highway", *SIGN_KEYS, *LIMIT_KEYS))
    node_ids, node_tags, node_positions = [], [], []
    for node in nodes:
        tags = dict(node.tags)
        is_relevant = tags.get("highway") in ("stop", "give_way") or tags.keys() & {
            *SIGN_KEYS,
            *LIMIT_KEYS,
        }
        if is_relevant and node.visible and node.location.valid():
            node_ids.append(node.id)
            node_tags.append(tags)
            node_positions.append((node.lat, node.lon))

    way_ids, way_tags, lines = _parse_roads(osmium, file, locations)
    vertices = np.frombuffer(b"".join(lines)).reshape(-1, 2)[:, ::-1]
    vertex_ways = np.repeat(np.arange(len(lines)), [len(line) // 16 for line in lines])
    segments = np.stack([vertices[:-1], vertices[1:]], axis=1)
    is_valid = (vertex_ways[:-1] == vertex_ways[1:]) & np.isfinite(segments).all(axis=(1, 2))
    box = nodes.header.box()
    corners = (box.bottom_left, box.top_right) if box.valid() else None
    return Extract(
        node_ids,
        node_tags,
        np.array(node_positions).reshape(-1, 2),
        way_ids,
        way_tags,
        segments[is_valid],
        vertex_ways[1:][is_valid],
        corners and (corners[0].lat, corners[0].lon, corners[1].lat, corners[1].lon),
    )


def _parse_roads(
    osmium: Any, file: Any, locations: Any
) -> tuple[list[int], list[Tags], list[bytes]]:
    """Return each road's id, its tags, and its longitudes and latitudes as packed float64."""
    way_ids: list[int] = []
    way_tags: list[Tags] = []
    lines: list[bytes] = []
    factory = osmium.geom.WKBFactory()

    @functools.cache
    def read_new_nodes() -> dict[int, tuple[float, float]]:  # osmium indexes no negative id
        nodes = osmium.FileProcessor(file, osmium.osm.NODE)
        return {n.id: (n.lon, n.lat) for n in nodes if n.id < 0 and n.location.valid()}

    def get_point(node: Any) -> tuple[float, float]:
        if node.location.valid():
            return node.lon, node.lat
        return (read_new_nodes() if node.ref < 0 else {}).get(node.ref, (np.nan, np.nan))

    def add_road(way: Any) -> None:
        try:
            lines.append(bytes.fromhex(factory.create_linestring(way))[_WKB_HEADER_SIZE:])
        except RuntimeError, osmium.InvalidLocationError:  # clipped, or drawn in JOSM
            lines.append(np.array(list(map(get_point, way.nodes)), float).tobytes())
        way_ids.append(way.id)
        way_tags.append({key: value for key in _COMMON_KEYS if (value := way.tags.get(key))})

    def add_rare_tags(way: Any) -> None:
        way_tags[-1] |= {key: value for key, value in way.tags if key.startswith(LIMIT_KEYS)}

    # Iterating over tags is slow, so a filter passes on only the ways that need it.
    with osmium.io.Reader(file, osmium.osm.WAY) as reader:
        osmium.apply(
            reader,
            osmium.filter.TagFilter(*(("highway", road) for road in _ROADS)),
            locations,
            SimpleNamespace(way=add_road),
            osmium.filter.KeyFilter(*_RARE_KEYS),
            SimpleNamespace(way=add_rare_tags),
        )
    return way_ids, way_tags, lines
