"""Gathering drawings, from a small repository of our own."""

import csv
import hashlib
import json
import subprocess
from importlib import import_module
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image

from tsr_jax.data.readers.drawings import read_annotations
from tsr_jax.errors import UserError
from tsr_jax.io.drawings import make_template, render_svg
from tsr_jax.signs.catalogue import get_catalogue_classes

pytest.importorskip("resvg_py")
pytest.importorskip("fontpkg")

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
RING = '<circle cx="100" cy="50" r="36" fill="none" stroke="#c11" stroke-width="9"/>'
BAR = '<rect x="94" y="30" width="12" height="40"/>'
TEXT = '<text x="84" y="60" font-size="26" font-family="Missing">50</text>'


def svg(content):
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 200 100">{content}</svg>'


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS)
    return import_module


@pytest.fixture
def gather_data(import_script, tmp_path, monkeypatch):
    """The script, with a local repository as its only source, and no variants."""
    repository = tmp_path / "copies" / "signs"
    for name, content in {
        "svg/regulatory--road-closed-to-vehicles--g1.svg": svg(RING),
        "svg/regulatory--text--g1.svg": svg(RING + TEXT),
        "svg/warning--unusable--g1.svg": "",
        "packages/vn/src/signs.generated.ts": f"  {{\n    svg: {json.dumps(svg(BAR))},\n  }}",
        "photos/labels/1.txt": "0 0.5 0.5 0.1 0.1",
    }.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(content)
    Image.new("RGB", (200, 100)).save(repository / "photos/1.jpg")
    (tmp_path / "gtsdb_notes.csv").write_text("photo,left,top,right,bottom,label\n7,1,2,30,40,none")
    digest = hashlib.sha1(svg(BAR).encode()).hexdigest()[:10]
    (tmp_path / "worldwide.csv").write_text(f"country,digest,meaning\nVN,{digest},warning--slow")
    (tmp_path / "street_notes.csv").write_text("photo,line,label\n1,0,regulatory--stop")
    monkeypatch.setattr(import_script("gathering.sources"), "TABLE_DIRECTORY", tmp_path)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Draw"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()
    (repository / "svg/regulatory--stop--g1.svg").write_text(svg(RING))
    for step in (
        ["add", "."],
        ["commit", "-m", "Draw more"],
        ["clone", ".", "../streets"],
        ["clone", ".", "../world"],
    ):
        subprocess.run([*git, *step], check=True, capture_output=True)

    script, sources = import_script("gather"), import_script("gathering.sources")
    drawings = {"mapillary": sources.Source(repository.as_uri(), commit, "svg")}
    streets = sources.Source(repository.with_name("streets").as_uri(), commit, "photos")
    labels = {"regulatory--text--g1": "other", "warning--unusable--g1": ""}
    monkeypatch.setattr(sources, "DRAWINGS", drawings)
    monkeypatch.setattr(sources, "read_labels", lambda source: labels)
    monkeypatch.setattr(sources, "STREETS", streets)
    worldwide = sources.Source(repository.with_name("world").as_uri(), commit, "packages")
    monkeypatch.setattr(sources, "WORLDWIDE", worldwide)
    monkeypatch.setattr(script, "draw_variants", lambda templates: ())
    return script.gather_data


def test_from_git_at_the_pinned_commit(gather_data, tmp_path):
    gather_data(tmp_path / "out", None)
    templates = {path.parent.name: Image.open(path) for path in tmp_path.glob("out/faces/*/*.png")}
    assert templates.keys() == {"regulatory--road-closed-to-vehicles", "other", "warning--slow"}
    ring = templates["regulatory--road-closed-to-vehicles"]
    assert max(ring.size) == 128 and min(ring.size) >= 126
    assert ring.getpixel((64, 64)) == (255, 255, 255, 255) and ring.getpixel((2, 2))[3] == 0
    assert np.asarray(templates["other"])[40:90, 40:90, 0].min() < 30  # the text was drawn
    notes = read_annotations(tmp_path / "out")
    assert {photo: (note.box.tolist(), note.label) for photo, (note,) in notes.items()} == {
        "7": ([1, 2, 30, 40], "none"),
        "streets/1.jpg": ([90, 45, 110, 55], "regulatory--stop"),
    }


def test_from_copies_and_never_over_other_files(gather_data, tmp_path):
    with pytest.raises(UserError, match="is missing"):
        gather_data(tmp_path / "out", tmp_path / "nowhere")
    assert not (tmp_path / "out").exists()
    gather_data(tmp_path / "out", tmp_path / "copies")
    with pytest.raises(UserError, match="in use"):
        gather_data(tmp_path / "out", tmp_path / "copies")
    assert len(list(tmp_path.glob("out/faces/*/*.png"))) == 4


def test_a_pictogram_is_extracted_from_its_frame_unless_slashed(import_script, tmp_path):
    extract_pictogram = import_script("gathering.pictograms").extract_pictogram
    path = tmp_path / "sign.svg"
    path.write_text(svg(RING + BAR))
    frame, mask = extract_pictogram(make_template(render_svg(path)))
    assert frame == "disc" and mask.height / mask.width == pytest.approx(40 / 12, rel=0.1)
    path.write_text(svg(RING + BAR + '<path d="M75 25l50 50" stroke="#c11" stroke-width="7"/>'))
    assert extract_pictogram(make_template(render_svg(path))) is None


def test_drawn_variants_are_seeded_and_in_the_catalogue(import_script):
    draw = import_script("gathering.geometric").draw_geometric_signs
    meanings = set()
    for (meaning, first), (_, second) in zip(draw(Random(1)), draw(Random(1)), strict=True):
        assert first.image == second.image
        meanings.add(meaning)
    assert meanings - set(get_catalogue_classes().meanings) == {"other"}


def test_every_label_is_in_the_catalogue(import_script):
    with (EXPERIMENTS / "gathering/drawings.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["meaning"] for row in rows} - set(get_catalogue_classes().meanings) == {"other", ""}
    assert {row["source"] for row in rows} == import_script("gathering.sources").DRAWINGS.keys()
    meanings = {
        row["meaning"] for row in import_script("gathering.sources").read_table("worldwide.csv")
    }
    assert meanings - set(get_catalogue_classes().meanings) == {"other"}
    assert len({(row["source"], row["file"]) for row in rows}) == len(rows)
