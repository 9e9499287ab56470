import json
import shutil
import subprocess
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from inventories import LAST_YEAR, THIS_YEAR, Sign, build_inventory, simulate_drive, to_degrees

from tsr_jax.errors import UserError
from tsr_jax.geo import spatial_index as spatial
from tsr_jax.inference.predictions import Plate
from tsr_jax.surveying.geojson import build_feature_collection, read_signs

STORED = Path(__file__).parents[1] / "stored"
PLATE = Plate((1, 2, 3, 4), "complementary--distance", "DE:1004-30[100]", 100, "m", "100 m")
BEFORE = [
    Sign("stop", 50),
    Sign("maximum-speed-limit-50", 100),
    Sign("weight-limit", 150, value=7.5, unit="t"),
    Sign("yield", 200, plates=(PLATE,)),
    Sign("no-entry", 380),
]
AFTER = [
    BEFORE[0],
    Sign("maximum-speed-limit-30", 100),
    BEFORE[2]._replace(value=3.5),
    Sign("keep-right", 260),
]
EXPECTED = {
    "Stop": "unchanged",
    "Speed limit (30km/h)": "changed",
    "Weight limit (3.5t)": "changed",
    "Keep right": "new",
    "Yield": "missing",
    "No entry": "not_surveyed",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_previous(signs, path="old.geojson"):
    Path(path).write_text(json.dumps(build_feature_collection(signs)), encoding="utf-8")
    return path


def survey_last_year(signs=BEFORE):
    return write_previous(build_inventory(simulate_drive("old.mp4", signs, LAST_YEAR))[1])


def get_statuses(*drives, **options):
    return {sign.name: sign.status for sign in build_inventory(*drives, **options)[1]}


def drive_this_year():
    return simulate_drive("new.mp4", AFTER, span=(0, 300), gps=lambda north: (4, -5))


def test_each_status_and_what_a_sign_inherits():
    old_signs = read_signs(Path(survey_last_year()))
    signs = build_inventory(drive_this_year(), previous="old.geojson")[1]
    assert {sign.name: sign.status for sign in signs} == EXPECTED
    assert [sign.id for sign in signs if sign.status != "new"] == [sign.id for sign in old_signs]
    assert (signs[0].first_seen, signs[0].last_seen) == (
        "2024-05-03T12:00:04Z",
        "2025-05-03T12:00:04Z",
    )
    assert (signs[1].previous_name, signs[1].first_seen[:4]) == ("Speed limit (50km/h)", "2025")
    assert signs[4] == replace(old_signs[3], status="missing")
    again = get_statuses(drive_this_year(), previous=write_previous(signs))
    assert "Yield" not in again and again["Keep right"] == "unchanged"


def test_the_stored_geojson_still_opens():
    assert get_statuses(drive_this_year(), previous=STORED / "inventory-1.geojson") == EXPECTED
    assert read_signs(STORED / "inventory-1.geojson")[3].plates == (PLATE,)


@pytest.mark.parametrize(
    "options",
    [{"span": (400, 0)}, {"road": 25}, {"span": (0, 60)}, {"start": LAST_YEAR - timedelta(days=9)}],
    ids=["opposite direction", "parallel road", "stops short", "older drive"],
)
def test_a_sign_that_no_camera_faced_is_not_missing(options):
    previous = survey_last_year([Sign("stop", 100)])
    assert get_statuses(simulate_drive("new.mp4", [], **options), previous=previous) == {
        "Stop": "not_surveyed"
    }


def test_a_panorama_faces_signs_of_both_directions():
    drive = simulate_drive("new.mp4", [], span=(400, 0))
    drive = drive._replace(coverage=drive.coverage._replace(field_of_view=360))
    assert get_statuses(drive, previous=survey_last_year([Sign("stop", 100)])) == {
        "Stop": "missing"
    }


def test_twins_are_told_apart_although_gps_error_equals_their_separation():
    previous = survey_last_year([Sign("stop", 100, -4), Sign("stop", 100, 4)])
    drive = simulate_drive("new.mp4", [Sign("stop", 100, 4)], gps=lambda north: (-8, 0))
    signs = build_inventory(drive, previous=previous)[1]
    assert [(sign.status, sign.box[0] > 640) for sign in signs] == [
        ("unchanged", True),
        ("missing", False),
    ]
    assert signs[0].id == read_signs(Path(previous))[1].id


def test_a_value_that_was_not_read_is_no_change():
    drive = simulate_drive("new.mp4", [Sign("weight-limit", 150)])
    assert get_statuses(drive, previous=survey_last_year(BEFORE[2:3])) == {
        "Weight limit": "unchanged"
    }


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_dates_in_one_call_the_newest_says_what_stands(order):
    old = simulate_drive("old.mp4", BEFORE, LAST_YEAR)
    signs = build_inventory(*[old, drive_this_year()][::order])[1]
    assert {sign.name: sign.status for sign in signs} == EXPECTED | {"No entry": None}
    assert [sign.id for sign in signs[:5]] == [sign.id for sign in build_inventory(old)[1]]
    assert (signs[0].first_seen[:4], signs[0].last_seen[:4], signs[0].sightings) == (
        "2024",
        "2025",
        10,
    )


def test_laps_across_midnight_are_one_drive():
    start = THIS_YEAR.replace(hour=23, minute=0)
    laps = (
        simulate_drive("a.mp4", BEFORE, start),
        simulate_drive("b.mp4", [], start + timedelta(hours=2)),
    )
    assert set(get_statuses(*laps).values()) == {None}


@pytest.mark.skipif(not shutil.which("ogr2ogr"), reason="needs GDAL, which QGIS saves with")
@pytest.mark.parametrize("intermediate", ["a.geojson", "a.gpkg", "a.shp"])
def test_a_file_that_gdal_saved_again_gives_the_same_result(intermediate):
    expected = build_inventory(drive_this_year(), previous=survey_last_year())[1]
    for source, target in (("old.geojson", intermediate), (intermediate, "saved.geojson")):
        subprocess.run(["ogr2ogr", "-q", target, source], check=True, capture_output=True)
    signs = build_inventory(drive_this_year(), previous="saved.geojson")[1]
    assert [(s.id, s.status, s.plates) for s in signs] == [
        (s.id, s.status, s.plates) for s in expected
    ]


def test_a_point_moved_in_a_gis_keeps_its_position():
    content = json.loads(Path(survey_last_year()).read_bytes())
    content["features"][0]["geometry"]["coordinates"] = to_degrees(6, 52)[::-1]
    Path("old.geojson").write_text(json.dumps(content), encoding="utf-8-sig")
    sign = build_inventory(drive_this_year(), previous="old.geojson")[1][0]
    assert ((sign.latitude, sign.longitude), sign.review) == (to_degrees(6, 52), "corrected")


def test_release_0_2_stored_the_cameras_position():
    content = json.loads(Path(survey_last_year()).read_bytes())
    for feature in content["features"]:
        sign = feature["properties"]
        position = {"latitude": sign["camera_latitude"], "longitude": sign["camera_longitude"]}
        feature["properties"] = dict(list(sign.items())[:13]) | position
        feature["geometry"]["coordinates"] = [position["longitude"], position["latitude"]]
    Path("old.geojson").write_text(json.dumps(content), encoding="utf-8")
    assert get_statuses(drive_this_year(), previous="old.geojson") == EXPECTED | {
        "Weight limit (3.5t)": "unchanged"
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"features"', '"rows"', "not a GeoJSON FeatureCollection"),
        ("]}", "", "not valid GeoJSON"),
        ('"features"', '"crs": "EPSG:3857", "features"', "EPSG:4326"),
        ('"coordinates": [8', '"coordinates": [890008', "Feature 1 .* not degrees"),
        ('"Point"', '"LineString"', "a Point is required"),
        ('"direction": 180.0', '"direction": "south"', "direction='south'"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(old, new, message):
    path = Path(survey_last_year())
    path.write_text(path.read_text("utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        build_inventory(previous=path, save_dir="review")
    assert not Path("review").exists()


@pytest.mark.parametrize("center", [(50, 8), (0, 180), (-85, -179.9999)])
def test_the_spatial_index_agrees_with_brute_force(center):
    rng = np.random.default_rng(0)
    a, b = (spatial.apply_offsets(np.array([center]), rng.uniform(-90, 90, (80, 2))) for _ in "ab")
    a[:, 1], a[0] = (a[:, 1] + 180) % 360 - 180, np.nan
    distances = np.linalg.norm(spatial.compute_offsets(a[:, None], b[None]), axis=-1)
    pairs = set(zip(*spatial.SpatialIndex(b, 25).find_pairs(a), strict=True))
    assert set(zip(*np.nonzero(distances <= 24.99), strict=True)) <= pairs
    assert pairs and all(distances[pair] < 25.01 for pair in pairs)
