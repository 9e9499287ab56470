import json
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from inventories import (
    CLASSES,
    LAST_YEAR,
    THIS_YEAR,
    Sign,
    build_inventory,
    simulate_drive,
    to_degrees,
    write_edits,
)

from tsr_jax.errors import UserError
from tsr_jax.surveying.geojson import build_feature_collection
from tsr_jax.surveying.inventory import Inventory

SIGNS = [
    Sign("stop", 50),
    Sign("stop", 50, -4, confidence=0.6),
    Sign("maximum-speed-limit-50", 100),
    Sign("weight-limit", 150),
    Sign("yield", 200),
]
POSITION = dict(zip(("latitude", "longitude"), to_degrees(6, 202), strict=True))
CHANGES = [
    {"verdict": "accepted"},
    {"verdict": "rejected"},
    {"class": CLASSES["maximum-speed-limit-70"]._asdict(), "value": {"value": 70, "unit": "km/h"}},
    {"value": {"value": 7.5, "unit": "t"}},
    {"position": POSITION},
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reviewed():
    """The signs of clips/a.mp4, with `CHANGES` in review/edits.json."""
    inventory, signs = build_inventory(simulate_drive("clips/a.mp4", SIGNS), save_dir="review")
    write_edits("review/edits.json", zip(inventory.entries, CHANGES, strict=True))
    return signs


def check_edited(signs):
    assert [(sign.name, sign.code, sign.confidence, sign.review) for sign in signs] == [
        ("Stop", "DE:206", 0.9, "accepted"),
        ("Speed limit (70km/h)", "DE:274-70", None, "corrected"),
        ("Weight limit (7.5t)", "DE:262[7.5]", 0.9, "corrected"),
        ("Yield", "DE:205", 0.9, "corrected"),
    ]
    assert (signs[3].latitude, signs[3].position_error) == (POSITION["latitude"], None)


def test_ids_and_edits_outlast_a_move_and_an_earlier_clip(reviewed):
    shutil.move("clips", "card")
    shutil.move("review", "moved")
    earlier = simulate_drive("card/b.mp4", SIGNS, THIS_YEAR - timedelta(hours=1))
    inventory, signs = build_inventory(
        simulate_drive("card/a.mp4", SIGNS), earlier, save_dir="moved"
    )
    check_edited(signs)
    assert [entry.sign.id for entry in inventory.entries] == [sign.id for sign in reviewed]
    assert all(Path("moved", sign.crop).is_file() for sign in signs) and not inventory.warnings


def test_ids_need_no_saved_state(reviewed):
    shutil.copy("clips/a.mp4", "renamed.mp4")
    later = simulate_drive("b.mp4", SIGNS[:3], THIS_YEAR + timedelta(hours=1))
    signs = build_inventory(simulate_drive("renamed.mp4", SIGNS[::2]), later)[1]
    assert {sign.id for sign in reviewed[::2]} <= {sign.id for sign in signs}
    assert len({sign.id for sign in signs}) == 4


def test_another_drive_finds_ids_first_dates_and_edits_by_position(reviewed):
    drive = simulate_drive(
        "b.mp4", SIGNS, THIS_YEAR + timedelta(days=30), gps=lambda north: (-5, 4)
    )
    signs = build_inventory(drive, save_dir="review")[1]
    check_edited(signs)
    assert (signs[0].id, signs[0].first_seen) == (reviewed[0].id, reviewed[0].first_seen)


def test_a_corrected_clock_replaces_the_first_date(reviewed):
    drive = simulate_drive("clips/a.mp4", SIGNS, THIS_YEAR + timedelta(hours=2), road=900)
    sign = build_inventory(drive, save_dir="review")[1][0]
    assert (sign.id, sign.first_seen, sign.review) == (
        reviewed[0].id,
        "2025-05-03T14:00:04Z",
        "accepted",
    )


def test_an_edit_without_its_sign_is_reported_and_spares_the_twin(reviewed):
    inventory, signs = build_inventory(
        simulate_drive("clips/a.mp4", [SIGNS[0], *SIGNS[2:]]), save_dir="review"
    )
    check_edited(signs)
    (line,) = inventory.unmatched_edits
    assert reviewed[1].id in line and "rejected" in line and line in inventory.warnings[0]
    check_edited(build_inventory(simulate_drive("clips/a.mp4", SIGNS), save_dir="review")[1])


def test_an_edit_does_not_pass_to_a_sign_that_replaced_its_own(reviewed):
    drive = simulate_drive(
        "b.mp4", [Sign("maximum-speed-limit-30", 100)], THIS_YEAR + timedelta(days=300)
    )
    (sign,) = build_inventory(drive, edits="review/edits.json")[1]
    assert (sign.name, sign.review) == ("Speed limit (30km/h)", None)


def test_edits_need_no_position(reviewed):
    records = simulate_drive("clips/a.mp4", SIGNS).records
    records = [replace(r, sign=replace(r.sign, latitude=None, longitude=None)) for r in records]
    check_edited(Inventory(edits="review/edits.json").add_unpositioned(records))


def test_the_newest_download_wins(reviewed):
    entries = build_inventory(simulate_drive("clips/a.mp4", SIGNS))[0].entries
    write_edits("review/edits (1).json", [(entries[1], {})], time="2025-06-02T00:00:00Z")
    signs = build_inventory(simulate_drive("clips/a.mp4", SIGNS), save_dir="review")[1]
    assert [sign.review for sign in signs[:2]] == ["accepted", None]


def test_a_rejected_recording_adds_no_sign_and_makes_none_missing():
    old = simulate_drive("old.mp4", SIGNS[:1], LAST_YEAR)
    new = simulate_drive("new.mp4", SIGNS[2:])
    recording = build_inventory(new)[0].entries[0].views[0].recording
    edits = write_edits("edits.json", [], [recording])
    assert [(sign.name, sign.status) for sign in build_inventory(old, new, edits=edits)[1]] == [
        ("Stop", None)
    ]
    assert build_inventory(old, edits=edits)[0].unmatched_edits == ["Recording a: rejected"]


def test_corrections_that_previous_includes_are_neither_changes_nor_unmatched(reviewed):
    signs = build_inventory(simulate_drive("clips/a.mp4", SIGNS), save_dir="review")[1]
    Path("old.geojson").write_text(json.dumps(build_feature_collection(signs)), encoding="utf-8")
    drive = simulate_drive("b.mp4", SIGNS[:3], THIS_YEAR + timedelta(days=300), span=(0, 110))
    inventory, signs = build_inventory(drive, previous="old.geojson", save_dir="review")
    check_edited(signs)
    assert [sign.status for sign in signs] == ["unchanged"] * 2 + ["not_surveyed"] * 2
    assert not inventory.unmatched_edits


def test_the_stored_edits_file_still_applies():
    edits = Path(__file__).parents[1] / "stored" / "edits-1.json"
    inventory, signs = build_inventory(simulate_drive("a.mp4", SIGNS), edits=edits)
    check_edited(signs)
    derived = build_inventory(simulate_drive("a.mp4", SIGNS))[1]
    assert [entry.sign.id for entry in inventory.entries] == [sign.id for sign in derived]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]}", "", "not valid JSON"),
        ("tsr-edits", "other", "not an edits file"),
        ('"version": 1', '"version": 2', "version=2"),
        ('"rejected"', '"maybe"', "Edit 2 .*verdict='maybe'"),
        ('"value": 7.5', '"value": NaN', "Edit 4 .*value=nan"),
        ('"box"', '"bounds"', "'box' is missing"),
    ],
)
def test_a_bad_edits_file_is_refused(reviewed, old, new, message):
    path = Path("review/edits.json")
    path.write_text(path.read_text("utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        Inventory(save_dir="review")


def test_a_page_of_release_0_2_is_kept():
    Path("review").mkdir()
    Path("review/review.html").write_bytes(
        old_page := b'<meta name="generator" content="tsr survey">'
    )
    for _ in range(2):
        inventory, _ = build_inventory(simulate_drive("a.mp4", SIGNS), save_dir="review")
    assert Path("review/review.html").read_bytes() == old_page
    assert Path("review/review-2.html").is_file() and "review-2.html" in inventory.warnings[0]
