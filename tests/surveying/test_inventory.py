"""The inventory's flags through the whole command, on rendered videos of one road."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import drives
import pytest
from drives import BLUE, GREEN, METRE, NAMES, RED, START
from inventories import write_edits

import tsr_jax
from tsr_jax.main import main
from tsr_jax.surveying.entries import Entry
from tsr_jax.surveying.geojson import read_signs

YEAR = 365 * 86_400
BEFORE = ((RED, 3, 16), (GREEN, 3, 56), (BLUE, 3, 96), (RED, 3, 176))
AFTER = ((RED, 3, 16), (BLUE, 3, 56), (GREEN, -3, 126))
EXPECTED = ["unchanged", "changed", "new", "missing", "not_surveyed"]


@pytest.fixture
def run_survey(tmp_path, monkeypatch, capsys):
    """This year's drive stops short, and its track is 4 m off."""
    monkeypatch.setattr(tsr_jax, "load_detector", lambda *_, **__: drives.ColourDetector())
    monkeypatch.chdir(tmp_path)
    for name, signs, seconds, delay in (("old", BEFORE, 18, 0), ("new", AFTER, 13, YEAR)):
        tags = {"creation_time": (START + timedelta(seconds=delay)).isoformat()}
        drives.write_video(
            f"{name}.mp4", drives.render_drive(signs, seconds, 10), rate=10, tags=tags
        )
    fixes = drives.make_northward_fixes(-5, 25)
    later = [(time + YEAR, latitude + 4 * METRE, longitude) for time, latitude, longitude in fixes]
    drives.write_gpx(tmp_path / "a.gpx", fixes, later)

    def run(*arguments, output="out.geojson"):
        assert main(["survey", "--gpx=a.gpx", "--format=geojson", *arguments]) == 0
        Path(output).write_text(text := capsys.readouterr().out, encoding="utf-8")
        return [feature["properties"] for feature in json.loads(text)["features"]]

    return run


def test_two_drives_of_one_road(run_survey):
    old = run_survey("old.mp4", output="old.geojson")
    new = run_survey("--previous=old.geojson", "new.mp4")
    assert [sign["status"] for sign in new] == EXPECTED
    assert [sign["id"] for sign in new if sign["status"] != "new"] == [sign["id"] for sign in old]
    both = run_survey("new.mp4", "old.mp4")
    assert [(sign["id"], sign["status"]) for sign in both[:4]] == list(
        zip((sign["id"] for sign in old), ("unchanged", "changed", "missing", None), strict=True)
    )


def test_edits_outlast_a_move_and_another_threshold(run_survey):
    old = run_survey("--save_dir=review", "old.mp4")
    entries = map(Entry, read_signs(Path("out.geojson")))
    write_edits(
        "review/edits.json",
        zip(entries, [{"verdict": "rejected"}, {"class": {"name": "Mine"}}], strict=False),
    )
    shutil.move("review", "moved")
    shutil.move("old.mp4", "renamed.mp4")
    signs = run_survey("--save_dir=moved", "--threshold=0.3", "renamed.mp4")
    assert [sign["name"] for sign in signs] == ["Mine", NAMES[BLUE], NAMES[RED]]
    assert [(sign["id"], sign["crop"]) for sign in signs] == [(s["id"], s["crop"]) for s in old[1:]]
    assert all(Path("moved", sign["crop"]).is_file() for sign in signs)
