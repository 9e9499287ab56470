"""The `boxes` recipe from start to end, and the patches and crops that it learns from."""

import json
import shutil
import signal

import boxed_photos
import jax
import numpy as np
import pytest
from boxed_photos import NAMES, photo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tsr_jax
from tsr_jax.core import boxes
from tsr_jax.core.detections import Detections
from tsr_jax.data.scenes import Scene
from tsr_jax.errors import UserError
from tsr_jax.inference.proposal_generator import ProposalGenerator
from tsr_jax.main import main
from tsr_jax.recipes import load_recipe
from tsr_jax.storage import model_files, model_format, runs
from tsr_jax.train import train
from tsr_jax.training.engine import Engine
from tsr_jax.training.tasks.boxes import crops, patches, scene_search


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    data, start = boxed_photos.write_set(root / "data"), boxed_photos.write_start(root / "a.npz")
    places = {"data_dir": data, "init_from": start, "workdir": root / "run"}
    return load_recipe("boxes", **boxed_photos.SETTINGS, **places)


@pytest.fixture(scope="module")
def run(config):
    return train(config)


def run_evaluate(capsys, *flags):
    assert main(["evaluate", "--format=json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_one_run_detects_and_classifies_the_users_classes(run):
    image, signs = photo(100)
    found = sorted(tsr_jax.load_detector(run).detect(image)[0], key=lambda sign: sign.box)
    assert [sign.name for sign in found] == [NAMES[label] for label, _ in signs]
    overlaps = boxes.compute_iou(np.array([s.box for s in found]), np.array([b for _, b in signs]))
    assert overlaps.diagonal().min() > 0.6


def test_it_says_unknown_for_what_is_none_of_them(run):
    assert tsr_jax.load(run).predict(Image.new("RGB", (40, 40), "gray"))[0].class_id is None


def test_evaluate_repeats_the_runs_own_metrics(run, capsys):
    scores, own = run_evaluate(capsys, f"--checkpoint={run}"), runs.read_run(run).metrics["test"]
    assert (scores["split"], scores["frames"], scores["signs"]) == ("test", 8, 16)
    assert scores["map50"] == own["map50"] > 0.9
    assert [row["name"] for row in scores["classes"]] == list(NAMES)


def test_trained_photos_are_never_scored(run, config, tmp_path, capsys):
    data = shutil.copytree(config.data.data_dir, tmp_path / "data")
    for suffix in ("bmp", "txt"):
        shutil.copy(data / f"train/0.{suffix}", data / f"test/copy.{suffix}")
    scores = run_evaluate(capsys, f"--checkpoint={run}", f"--data_dir={data}")
    assert scores["frames"] == 8
    assert scores["notices"] == ["1 images were trained on, so they are not scored."]


def test_the_report_has_the_scores_and_a_sheet_of_misses(run, config, tmp_path):
    data = shutil.copytree(config.data.data_dir, tmp_path / "data")
    (data / "test/36.txt").write_text("0 0.5 0.5 0.01 0.02")
    assert main(["report", f"--checkpoint={run}", f"--data_dir={data}"]) == 0
    text = (run / "report-data.html").read_text()
    assert "mAP50-95" in text and "red &lt;disc&gt;" in text and str(tmp_path) not in text
    files = {file.name for file in (run / "report-data_files").iterdir()}
    assert {"misses.png", "false_alarms.png", "classes.csv"} <= files


def test_a_survey_and_a_model_file_use_its_proposer(run, tmp_path):
    image, signs = photo(100)
    image.save(tmp_path / "street.png")
    model_files.write_model_file(model_files.read_model(run), tmp_path / "mine.npz")
    surveyed = tsr_jax.survey(tmp_path / "street.png", tmp_path / "mine.npz").signs
    assert sorted(sign.class_id for sign in surveyed) == sorted(label for label, _ in signs)
    assert str(run.parent).encode() not in (tmp_path / "mine.npz").read_bytes()


def test_a_run_stopped_in_each_stage_ends_bit_for_bit_the_same(run, config, tmp_path, monkeypatch):
    config, step = config.replace(workdir=str(tmp_path)), Engine.train

    def interrupted(engine, *arguments):
        if (kind := type(engine.task)) not in stopped and int(arguments[0].step):
            stopped.add(kind)
            signal.raise_signal(signal.SIGINT)
        return step(engine, *arguments)

    stopped = set()
    monkeypatch.setattr(Engine, "train", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(config)
    shutil.rmtree(tmp_path / "proposer")  # the second half's checkpoint has all that it needs
    resumed, unbroken = map(model_files.read_model, (train(config), run))
    jax.tree.map(
        np.testing.assert_array_equal, *map(model_format.collect_arrays, (resumed, unbroken))
    )
    assert resumed.proposer.threshold == unbroken.proposer.threshold


def test_other_labels_or_no_labels_are_refused(run, config, tmp_path):
    data = shutil.copytree(config.data.data_dir, tmp_path / "data")
    for file in data.glob("train/*.txt"):
        file.write_text("")
    with pytest.raises(UserError, match="no box in its training photos"):
        train(config.replace(data_dir=str(data), workdir=str(tmp_path / "new")))
    (data / "train/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match="on other data"):
        train(config.replace(data_dir=str(data)))
    assert not (tmp_path / "new").exists()


class NoProposals(ProposalGenerator):
    def __init__(self):
        self.model = model_files.read_model_file(model_files.DETECTOR)

    def propose(self, pixels, least):
        return Detections.from_boxes([])


class NoSigns:
    size = 32

    def __call__(self, crops):
        return np.zeros(len(crops), bool)


@settings(max_examples=15)
@given(
    st.tuples(st.integers(20, 700), st.integers(20, 700)),
    st.tuples(st.floats(0.4, 1), st.floats(0.4, 1)),
    st.floats(0, 1),
)
def test_patches_and_crops_show_the_box_wherever_it_lies(tmp_path_factory, size, shares, place):
    sides = np.round(min(size) * np.array(shares))
    corner = np.round((size - sides) * place)
    box, path = np.append(corner, corner + sides), tmp_path_factory.mktemp("photo") / "a.bmp"
    image = Image.new("RGB", size, "blue")
    image.paste("red", box.astype(int).tolist())
    image.save(path)
    scenes = [Scene(path, 0, box[None].astype(np.float32), np.zeros(1, np.int32))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scene_search, "SignVerifier", NoSigns)
        cut = patches.extract_patches(scenes, NoProposals(), 10, seed=0)
        views = crops.sample_crops(scenes, 1, NoProposals(), 32, seed=0).signs
    shown = cut.get_variants(np.arange(6), np.arange(6) * 21)
    for pixels, marks in zip(shown["images"], shown["labels"], strict=True):
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        red = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(marks[0], [*red, patches.SIGN], atol=1.5)
    assert (views.images[:, 16, 16, 0] > 200).all()
