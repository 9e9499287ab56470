"""The command line, as a user meets it."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import tsr_jax
from tsr_jax.cli.usage import COMMANDS
from tsr_jax.main import main

PROGRAM = [sys.executable, "-m", "tsr_jax.main"]
TINY = ["--epochs=1", "--conv_widths=4", "--dense_widths=8", "--noisy_copies=0"]


@pytest.fixture
def tsr(capsys):
    def call(*arguments, status=0):
        actual = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return call


@pytest.fixture(scope="module")
def trained(small_data_dir, tmp_path_factory):
    """A run made by the real program with no command word, and what it printed."""
    directory = tmp_path_factory.mktemp("project")
    flags = ["--flagfile=experiments/lenet.flags", "--class_names=gtsrb", "--noreport", *TINY]
    process = subprocess.run(
        [*PROGRAM, *flags],
        cwd=directory,
        env=os.environ | {"TSR_DATA_DIR": str(small_data_dir)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return directory / "runs/lenet-gtsrb-seed0", process


@pytest.fixture
def checkpoint(trained):
    return f"--checkpoint={trained[0]}"


@pytest.fixture
def images(small_data_dir, tmp_path):
    directory = shutil.copytree(small_data_dir / "test/14", tmp_path / "pictures")
    (directory / "broken.png").write_bytes(b"not a picture")
    return directory


def read_metrics(trained):
    return json.loads((trained[0] / "metrics.json").read_text())


def test_train_prints_results_and_logs_progress(trained):
    workdir, process = trained
    assert f"{read_metrics(trained)['test']['accuracy']:.2%} of 43" in process.stdout
    assert "Epoch 1/1" in process.stderr and "Epoch" not in process.stdout
    assert not (workdir / "report.html").exists()


def test_evaluate_finds_the_runs_data_and_agrees_with_it(tsr, trained, checkpoint):
    splits = json.loads(tsr("evaluate", checkpoint, "--format=json").out)["splits"]
    for name in ("train", "validation", "test"):
        assert splits[name]["accuracy"] == read_metrics(trained)[name]["accuracy"]
    table = tsr("evaluate", checkpoint, "--corruptions").out
    assert all(word in table for word in ("14 Stop", "Recall", "fog", "95% interval"))


def test_predict_does_the_other_files_when_one_is_unreadable(tsr, checkpoint, images):
    printed = tsr("predict", images, checkpoint, "--top_k=2", "--format=jsonl", status=1)
    good, bad = map(json.loads, printed.out.splitlines())
    assert " ".join(good) == "path class_id name confidence box top meaning code value unit"
    assert len(good["top"]) == 2 and good["box"] == [0, 0, 32, 32]
    assert list(bad) == ["path", "error"] and bad["path"] == str(images / "broken.png")


def test_predict_formats_agree_and_keep_names_as_text(tsr, checkpoint, images, monkeypatch):
    monkeypatch.chdir(images)
    name = Path("14.png").rename("=1+1,\x1b.png")
    line = json.loads(tsr("predict", checkpoint, "--format=jsonl", name).out)
    text = tsr("predict", checkpoint, "--format=csv", "--top_k=99", name).out
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["path"] == f"'{name}" and row["name"] == line["name"] and row["error"] == ""
    assert float(row["top5_probability"]) == line["top"][4]["probability"]
    table = tsr("predict", checkpoint, name).out
    assert line["name"] in table and "\x1b" not in table


def test_detect_never_overwrites_a_photo_or_a_copy(tsr, tmp_path):
    photos = [tmp_path / "road.jpg", tmp_path / "later/road.jpg"]
    photos[1].parent.mkdir()
    for photo in photos:
        Image.new("RGB", (320, 200), "gray").save(photo)
    before = photos[0].read_bytes()
    printed = tsr("detect", tmp_path, f"--save_dir={tmp_path}", "--format=csv").out
    copies = [Path(row["annotated"]) for row in csv.DictReader(io.StringIO(printed))]
    assert [copy.name for copy in copies] == ["road-2.jpg", "road-3.jpg"]
    assert photos[0].read_bytes() == before and Image.open(copies[1]).size == (320, 200)


def test_export_checks_on_the_given_data(tsr, checkpoint, small_data_dir, tmp_path):
    output = tmp_path / "model.onnx"
    printed = tsr("export", checkpoint, f"--output={output}", f"--data_dir={small_data_dir}")
    assert "On 43 images" in printed.out and output.stat().st_size > 1000


def test_train_builds_the_report_unless_told_not_to(tsr, trained, small_data_dir, tmp_path):
    workdir = shutil.copytree(trained[0], tmp_path / "run")
    flags = [f"--data_dir={small_data_dir}", "--class_names=gtsrb", f"--workdir={workdir}"]
    assert str(workdir / "report.html") in tsr("train", *flags, *TINY).out
    assert "<html" in (workdir / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train --flagfile=fsat", "Did you mean fast?"),
        ("--epoch=3", "Did you mean --epochs?"),
        ("--epochs=many", "--epochs=many is not valid"),
        ("--epochs=0", "--epochs=0 must be from 1"),
        ("--learning_rate=nan", "--learning_rate=nan must be"),
        ("--parallel=both", "not one of jit, pmap"),
        ("--report false", "Write --report or --noreport"),
        ("--workdir --noreport", "--workdir needs a value"),
        ("--data_dir=", "--data_dir is empty"),
        ("train fast", "--flagfile="),
        ("predict", "Name the images"),
        ("predict .", "no images in ."),
        ("predict --epochs=3 a.png", "no flag --epochs here"),
        ("predict --top_k=0 a.png", "--top_k=0 must be"),
        ("predict --checkpoint= a.png", "--checkpoint is empty"),
        ("predict --checkpoint=absent a.png", "absent"),
        ("detect mine.npz a.png", "--checkpoint=mine.npz"),
        ("survey drive.gpx clips", "--gpx=drive.gpx"),
        ("survey --gpx=a.mp4 drive.gpx", "--gpx=drive.gpx"),
        ("signs DE", "--signs=DE"),
        ("detect --threshold=nan a.png", "--threshold=nan must be"),
        ("evaluate --checkpoint=absent --dataset=drawn", "absent"),
        ("report", "--checkpoint=WORKDIR"),
        ("export", "--output=model.onnx"),
        ("sweep", "Name one sweep file"),
    ],
)
def test_an_invalid_command_gets_a_short_message(tsr, line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = tsr(*line.split(), status=2)
    assert message in printed.err and len(printed.err.splitlines()) <= 2
    assert not printed.out and not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["predict", "detect", "survey"])
def test_a_run_without_its_flag_is_not_replaced_by_the_bundled_model(tsr, command, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "config.json").touch()
    assert "--checkpoint=" in tsr(command, str(tmp_path), "a.png", status=2).err


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_short_and_shows_an_example(tsr, command):
    text = tsr(*command.split(), "--help").out
    assert "Example" in text and f"tsr {command}" in text and len(text.splitlines()) <= 30


def test_the_full_help_and_the_version(tsr):
    assert "--weight_decay" in tsr("train", "--helpfull").out
    assert tsr("--version").out == f"tsr_jax {tsr_jax.__version__}\n"


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from tsr_jax.main import main, usage\n"
        "for command in usage.COMMANDS: main([command, '--help'])\n"
        "assert not {'jax', 'numpy', 'PIL', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_a_closed_pipe_ends_the_program_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([*PROGRAM, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, b"")


def test_on_windows_wildcards_are_expanded(tmp_path, monkeypatch):
    for name in ("a[1].png", "b.png", "c.jpg"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tsr_jax.cli.predict.run", lambda given, words: words)
    monkeypatch.setattr("tsr_jax.main.sys", SimpleNamespace(platform="win32"))
    words = tsr_jax.main.dispatch_command(["predict", "*.png", "a[1].*", "*.gif"])
    assert words == ["a[1].png", "b.png", "a[1].png", "*.gif"]


def test_results_in_a_file_are_utf8_whatever_the_code_page():
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    script = "import tsr_jax.main as m; m.dispatch_command = lambda _: print('止まれ') or 0"
    script += "; m.run_process()"
    process = subprocess.run([sys.executable, "-c", script], env=windows, capture_output=True)
    assert process.stdout.decode().strip() == "止まれ"
