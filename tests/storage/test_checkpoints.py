import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import checkpoints, runs


def save(workdir, value, keep=None):
    variables = {"params": {"a": {"kernel": np.full((3, 500), value, "f")}}, "batch_stats": {}}
    model = TrainedModel(
        Config().replace(seed=4), Classes.from_names(("é", "10", "2")), variables, 1.5, 0.25
    )
    record = {"history": [], "metrics": {"value": value}}
    return checkpoints.write_checkpoint(
        workdir, checkpoints.Checkpoint(model, {"step": np.array(9)}, record), keep
    )


def read_value(workdir):
    (value,) = np.unique(checkpoints.read_model(workdir).variables["params"]["a"]["kernel"])
    return value


@pytest.mark.parametrize(
    "name", ["run", "a run [1]", "100%41 #2?*|é", "gs:", "x.orbax-checkpoint-tmp"]
)
def test_round_trip_through_a_relative_path(tmp_path, monkeypatch, name):
    save(tmp_path / name, 7)
    monkeypatch.chdir(tmp_path)
    model = checkpoints.read_model(name)
    assert model.config == Config().replace(seed=4)
    assert (model.class_names, model.temperature, model.threshold) == (("é", "10", "2"), 1.5, 0.25)
    assert model.variables["batch_stats"] == {}
    assert read_value(name) == 7


def test_two_are_kept(tmp_path):
    newest = None
    for value in range(4):
        newest = save(tmp_path, value, newest)
    assert sorted(path.name for path in newest.parent.iterdir()) == ["000003", "000004"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("pair")
    return workdir, save(workdir, 2, keep=save(workdir, 1))


@settings(max_examples=60)
@given(st.integers(0, 99), st.floats(0, 0.999), st.sampled_from(["cut", "flip", "delete"]))
def test_damage_never_gives_other_weights(pair, file, place, damage):
    workdir, newest = pair
    files = sorted((p for p in newest.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    path = files[file % len(files)]
    whole = path.read_bytes()
    at = int(place * len(whole))
    path.unlink()
    if damage != "delete":
        path.write_bytes(whole[:at] + (b"\xa5" + whole[at + 1 :] if damage == "flip" else b""))
    try:
        assert read_value(workdir) in (1, 2)
    finally:
        path.write_bytes(whole)


def test_a_changed_weight_falls_back_with_a_warning(tmp_path, caplog):
    newest = save(tmp_path, 2, keep=save(tmp_path, 1))
    two, three = np.float32(2).tobytes(), np.float32(3).tobytes()
    for path in newest.rglob("d/*"):
        path.write_bytes(path.read_bytes().replace(two * 150, three * 150))
    assert read_value(tmp_path) == 1
    assert "000002 is damaged" in caplog.text
    shutil.rmtree(newest.with_name("000001") / "arrays")
    with pytest.raises(UserError, match="Every checkpoint is damaged"):
        checkpoints.read_model(tmp_path)


def test_a_newer_format_is_refused_and_not_skipped(tmp_path):
    manifest = save(tmp_path, 2, keep=save(tmp_path, 1)) / "manifest.json"
    manifest.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match=r"format 99, which is newer.*Upgrade"):
        checkpoints.read_model(tmp_path)


def test_a_mistyped_directory_is_not_created(tmp_path):
    with pytest.raises(UserError, match="typo does not exist"):
        checkpoints.read_model(tmp_path / "typo")
    with pytest.raises(UserError, match="holds no checkpoint"):
        checkpoints.read_model(tmp_path)
    assert not list(tmp_path.iterdir())


def test_stored_settings_of_other_releases(tmp_path):
    assert runs.parse_stored_config({"epochs": 3}, tmp_path) == Config().replace(epochs=3)
    with pytest.raises(UserError, match=r"lacks \(warp_drive\)"):
        runs.parse_stored_config({"warp_drive": 9}, tmp_path)
    with pytest.raises(UserError, match="cannot be used"):
        runs.parse_stored_config({"epochs": "many"}, tmp_path)


def test_a_reader_follows_a_live_run_that_replaces_what_it_reads(tmp_path, monkeypatch, caplog):
    save(tmp_path, 2, keep=save(tmp_path, 1))
    read_arrays, later = checkpoints._read_arrays, [(5, 6), (3, 4)]

    def replace_during_read(folder):
        if later:
            older, newer = later.pop()
            save(tmp_path, newer, keep=save(tmp_path, older))
        return read_arrays(folder)

    monkeypatch.setattr(checkpoints, "_read_arrays", replace_during_read)
    assert read_value(tmp_path) == 6
    assert "damaged" not in caplog.text
