from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from inventories import Sign, build_inventory, simulate_drive, to_degrees

from tsr_jax.errors import UserError
from tsr_jax.inference.predictions import Plate
from tsr_jax.surveying.osm_tags import format_osm

osmium = pytest.importorskip("osmium")

PLATE = Plate((0, 0, 1, 1), "complementary--distance", "DE:1004-30[100]", 100, "m", "100 m")
SPEED_30, STOP = Sign("maximum-speed-limit-30", 100), Sign("stop", 100)
HEIGHT = Sign("height-limit", 100, value=3.5, unit="m")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_extract(ways=(), nodes=(), *, sign=1, header=""):
    """Ways and nodes pair points with tags like "a=b c=d". Ways come first, as from Overpass."""
    ids = {}
    for point in [point for points, _ in ways for point in points] + [point for point, _ in nodes]:
        ids.setdefault(point, sign * (len(ids) + 1))

    def format_tags(tags):
        pairs = (tag.split("=") for tag in tags.split())
        return "".join(
            f'<tag k="{key}" v={quoteattr(value.replace("~", " "))}/>' for key, value in pairs
        )

    text = header
    for number, (points, tags) in enumerate(ways, 1):
        references = "".join(f'<nd ref="{ids[point]}"/>' for point in points)
        text += f'<way id="{number}">{references}{format_tags("highway=primary " + tags)}</way>'
    for point, number in ids.items():
        latitude, longitude = to_degrees(*point)
        tags = format_tags(dict(nodes).get(point, ""))
        text += f'<node id="{number}" lat="{latitude}" lon="{longitude}">{tags}</node>'
    Path("map.osm").write_text(f'<osm version="0.6">{text}</osm>', encoding="utf-8")
    return "map.osm"


def match_sign(sign, extract):
    drive = simulate_drive("a.mp4", [sign], gps=lambda north: (3, -2))
    return build_inventory(drive, osm=extract)[1][0]


NORTH = [(0, 0), (0, 110), (0, 400)]
SOUTH, CROSSING = NORTH[::-1], [(-90, 110), (0, 110), (90, 110)]


@pytest.mark.parametrize(
    ("sign", "ways", "expected"),
    [
        (SPEED_30, [(NORTH, "maxspeed=30")], "mapped"),
        (SPEED_30, [(NORTH, "maxspeed=50")], "conflict"),
        (SPEED_30, [(NORTH, "maxspeed=30~mph")], "conflict"),
        (SPEED_30._replace(unit="mph"), [(NORTH, "maxspeed=30~mph")], "mapped"),
        (SPEED_30, [(NORTH, "")], "unmapped"),
        (SPEED_30, [(NORTH, "maxspeed:forward=30 maxspeed:backward=50")], "mapped"),
        (SPEED_30, [(SOUTH, "maxspeed:forward=30 maxspeed:backward=50")], "conflict"),
        (SPEED_30, [(SOUTH, "maxspeed:forward=30")], "unmapped"),
        (SPEED_30, [(NORTH[:2], "maxspeed=50"), (NORTH[1:], "maxspeed=30")], "mapped"),
        (SPEED_30, [(NORTH, ""), (CROSSING, "maxspeed=30")], "unmapped"),
        (SPEED_30, [(NORTH, "maxspeed=50"), ([(15, 0), (15, 400)], "maxspeed=30")], "conflict"),
        (
            SPEED_30,
            [(NORTH, "maxspeed=30"), ([(3, 400), (3, 0)], "oneway=yes maxspeed=50")],
            "mapped",
        ),
        (SPEED_30, [(NORTH, "maxspeed=50 maxspeed:conditional=30~@~(22:00-06:00)")], "mapped"),
        (SPEED_30._replace(plates=(PLATE,)), [(NORTH, "maxspeed=50")], "unmapped"),
        (HEIGHT, [(NORTH, "maxheight=11'6\"")], "mapped"),
        (HEIGHT, [(NORTH, "maxheight=4")], "conflict"),
        (HEIGHT, [([(0, 0), (0, 230)], ""), ([(0, 230), (0, 260)], "maxheight=3.5")], "mapped"),
        (Sign("weight-limit", 100, value=7.5, unit="t"), [(NORTH, "maxweight=7.5")], "mapped"),
        (Sign("weight-limit", 100), [(NORTH, "maxweight=7.5")], "mapped"),
    ],
)
def test_a_limit_is_compared_with_its_road(sign, ways, expected):
    assert match_sign(sign, write_extract(ways)).osm_status == expected


@pytest.mark.parametrize(
    ("sign", "point", "tags", "expected"),
    [
        (STOP, (0, 110), "highway=stop direction=forward", "mapped"),
        (STOP, (0, 110), "highway=stop direction=backward", "unmapped"),
        (STOP, (0, 110), "highway=give_way", "conflict"),
        (STOP, (0, 400), "highway=stop", "unmapped"),
        (STOP, (4, 100), "traffic_sign=DE:274-30;206 direction=S", "mapped"),
        (STOP, (4, 100), "traffic_sign=DE:206 direction=90", "unmapped"),
        (STOP, (4, 100), "traffic_sign=DE:274-30", "unmapped"),
        (SPEED_30, (4, 100), "traffic_sign=DE:274-30", "mapped"),
        (SPEED_30, (4, 100), "traffic_sign=DE:274[30]", "mapped"),
        (SPEED_30, (4, 100), "traffic_sign=DE:274-50", "conflict"),
        (SPEED_30, (4, 100), "traffic_sign=maxspeed maxspeed=50", "conflict"),
        (SPEED_30, (0, 110), "traffic_sign:backward=DE:274-30", "unmapped"),
        (HEIGHT, (4, 100), "traffic_sign=DE:265[3.8]", "conflict"),
        (Sign("keep-right", 100), (4, 100), "traffic_sign=DE:222", "mapped"),
    ],
)
def test_a_sign_is_compared_with_nodes_that_face_its_traffic(sign, point, tags, expected):
    assert match_sign(sign, write_extract([(NORTH, "")], [(point, tags)])).osm_status == expected


def test_pbf_files_and_ways_drawn_in_josm_are_read():
    sign = match_sign(SPEED_30, write_extract([(NORTH, "maxspeed=30")], sign=-1))
    assert (sign.osm_status, sign.osm_id) == ("mapped", "way/1")
    with osmium.SimpleWriter("Map.osm.pbf") as writer:
        osmium.apply(write_extract([(NORTH, "maxspeed=30")]), writer)
    assert match_sign(SPEED_30, "Map.osm.pbf").osm_status == "mapped"


def test_a_sign_outside_the_bounds_has_no_status():
    extract = write_extract(header='<bounds minlat="1" minlon="1" maxlat="2" maxlon="2"/>')
    inventory, (sign,) = build_inventory(simulate_drive("a.mp4", [STOP]), osm=extract)
    assert sign.osm_status is None and "outside the bounds" in inventory.warnings[0]


@pytest.mark.parametrize("name", ["a.osm", "a.pbf", "a.gpx", "a", None])
@pytest.mark.parametrize("content", ["", "<gpx/>", '<osm version="0.6"><node id="1" lat="1"'])
def test_a_bad_extract_is_refused(name, content):
    if name:
        Path(name).write_text(content, encoding="utf-8")
    with pytest.raises(UserError, match="--osm="):
        build_inventory(osm=name or "absent.osm", save_dir="review")
    assert not Path("review").exists()


def test_osmium_reads_the_export_and_every_sign_is_then_mapped():
    text_plate = Plate((0, 0, 1, 1), code='DE:1001["<é&\x01>]')
    signs = [
        SPEED_30,
        Sign("yield", 150, plates=(PLATE, text_plate, replace(PLATE, code="DE:" + "9" * 300))),
        Sign("height-limit", 200, value=11.5, unit="ft"),
        Sign("stop", 250),
    ]
    drive = simulate_drive("a.mp4", signs)
    *surveyed, stop = build_inventory(drive)[1]
    omitted = replace(stop, status="missing"), replace(stop, latitude=None)
    Path("signs.osm").write_text(
        text := format_osm([*surveyed, replace(stop, code=None), *omitted]), "ascii"
    )
    assert 'upload="false"' in text
    assert [(node.id, dict(node.tags)) for node in osmium.FileProcessor("signs.osm")] == [
        (-1, {"traffic_sign": "DE:274-30", "maxspeed": "30", "direction": "180"}),
        (-2, {"traffic_sign": 'DE:205,1004-30[100],1001["<é&>]', "direction": "180"}),
        (-3, {"traffic_sign": "DE:265[11.5 ft]", "maxheight": "11'6\"", "direction": "180"}),
        (-4, {"traffic_sign": "stop", "direction": "180"}),
    ]
    mapped = build_inventory(drive, osm="signs.osm")[1]
    assert {sign.osm_status for sign in mapped} == {"mapped"} and "<node" not in format_osm(mapped)
