"""The trainer's promises about its run folder, in this process."""

import json
import logging
import os
import resource
import shutil
import signal

import numpy as np
import pytest
import tiny_run
from tiny_run import read_outcome, train

from tsr_jax.errors import UserError
from tsr_jax.storage import checkpoints, runs
from tsr_jax.training import run_directory
from tsr_jax.training.engine import Engine
from tsr_jax.training.tasks.classification import Classification


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "uninterrupted")


@pytest.fixture
def finished(uninterrupted, tmp_path):
    """A copy, so every test that uses it also shows that a moved run works."""
    return shutil.copytree(uninterrupted, tmp_path / "moved")


def read_contents(workdir):
    return {path: path.read_bytes() for path in workdir.rglob("[!.]*") if path.is_file()}


def run_before_call(monkeypatch, owner, name, number, action):
    original, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(None)
        if len(calls) == number:
            action(*args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, wrapper)


def set_validation_accuracies(monkeypatch, *accuracies):
    scores = iter(accuracies)
    monkeypatch.setattr(Classification, "validate", lambda *_: {"accuracy": next(scores)})


def test_run_directory_describes_the_run(uninterrupted):
    run = runs.read_run(uninterrupted)
    assert run.config == tiny_run.TINY.replace(workdir=str(uninterrupted))
    assert [row["epoch"] for row in run.history] == [1, 2]
    assert run.history[1]["loss"] < run.history[0]["loss"]
    assert {split: run.metrics[split]["count"] for split in tiny_run.COUNTS} == tiny_run.COUNTS
    assert run.metrics["validation"]["accuracy"] == run.history[-1]["validation_accuracy"]
    assert run.metrics["parallel"] == "jit"
    assert {"jax", "orbax-checkpoint"} <= run.environment["versions"].keys()


def test_default_workdir_names_recipe_data_and_seed(tmp_path, monkeypatch, uninterrupted):
    monkeypatch.chdir(tmp_path)
    workdir = train("", seed=3, recipe="mine")
    assert str(workdir) == "runs/mine-stripes-seed3"
    assert read_outcome(workdir)[0] != read_outcome(uninterrupted)[0]


@pytest.mark.parametrize(
    ("owner", "method", "call", "number", "raised"),
    [
        (Engine, "train", 2, signal.SIGINT, KeyboardInterrupt),  # inside an epoch
        (Engine, "train", 4, signal.SIGTERM, SystemExit),  # on its last chunk
        (Classification, "validate", 2, signal.SIGTERM, SystemExit),
        (Classification, "finish", 1, signal.SIGINT, KeyboardInterrupt),
    ],
)
def test_a_signal_saves_and_the_resumed_run_is_identical(
    owner, method, call, number, raised, uninterrupted, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "tsr_jax")
    handler = signal.getsignal(number)
    run_before_call(monkeypatch, owner, method, call, lambda *_: signal.raise_signal(number))
    with pytest.raises(raised):
        train(tmp_path)
    assert signal.getsignal(number) is handler
    assert checkpoints.read_checkpoint(tmp_path).record["step"] == (
        min(3 * call, 10) if owner is Engine else 20
    )
    assert not (tmp_path / "metrics.json").exists()
    assert read_outcome(train(tmp_path)) == read_outcome(uninterrupted)
    assert (caplog.text.count("Epoch 1/2"), caplog.text.count("Epoch 2/2")) == (1, 1)


def test_a_finished_run_says_so_and_writes_nothing(finished, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "tsr_jax")
    before = read_contents(finished)

    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(run_directory.filelock.FileLock, "acquire", raise_permission_error)
    train(finished)
    assert "already finished" in caplog.text
    with pytest.raises(UserError, match=r"Cannot write in .*moved: Permission denied"):
        train(finished, epochs=3)
    assert read_contents(finished) == before


def test_plain_files_are_written_again_from_the_checkpoint(finished):
    before = read_contents(finished)
    (finished / "metrics.json").unlink()
    for name in ("config.json", "history.json", "environment.json"):
        (finished / name).write_text("{")
    with pytest.raises(UserError, match=r"config\.json is damaged"):
        runs.read_run(finished)
    assert read_contents(train(finished)) == before


def test_more_epochs_continue_a_constant_schedule(uninterrupted, tmp_path):
    train(tmp_path, epochs=1)
    (tmp_path / "report.html").write_text("of one epoch")
    assert read_outcome(train(tmp_path)) == read_outcome(uninterrupted)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rate": 0.5}, r"--learning_rate=0.01 \(now 0.5\)"),
        ({"conv_widths": (4, 7), "seed": 1}, r"--conv_widths=4,6 \(now 4,7\), --seed=0 \(now 1\)"),
        ({"epochs": 1}, r"--epochs=2 \(now 1\)"),
        ({"epochs": 3, "schedule": "linear"}, "its length is fixed"),
        ({"data_seed": 1}, "other data"),
    ],
)
def test_another_run_is_refused_with_the_difference(finished, changes, message):
    before = read_contents(finished)
    with pytest.raises(UserError, match=message):
        train(finished, **changes)
    assert read_contents(finished) == before


@pytest.mark.parametrize("name", ["config.json", "metrics.json", "report.html"])
def test_foreign_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=f"overwrite its {name}"):
        train(tmp_path)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_live_run_is_refused(finished):
    with (
        run_directory.open_run_directory(finished),
        pytest.raises(UserError, match="Another process is training"),
    ):
        train(finished)


def test_the_data_directory_is_no_run_directory(tmp_path):
    with pytest.raises(UserError, match="is the same as --data_dir"):
        train(tmp_path, data_dir=str(tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_huge_network_is_refused_before_it_is_built(tmp_path):
    with pytest.raises(UserError, match="parameters, and the limit is"):
        train(tmp_path, network="lenet", conv_widths=(4,), dense_widths=(8192,) * 5)


def test_nan_names_the_step_and_keeps_the_last_good_checkpoint(
    uninterrupted, tmp_path, monkeypatch
):
    def inject_nan(_engine, _state, batches, _count):
        batches["weights"][:, 1] = np.nan

    run_before_call(monkeypatch, Engine, "train", 6, inject_nan)
    with pytest.raises(UserError, match=r"NaN or infinite at step 15 \(epoch 2\).* is kept"):
        train(tmp_path, checkpoint_seconds=0)
    assert checkpoints.read_checkpoint(tmp_path).record["step"] == 13
    assert read_outcome(train(tmp_path)) == read_outcome(uninterrupted)


@pytest.mark.parametrize("largest_file", [10, 3000])  # stops the plain files; stops Orbax
def test_a_full_disk_leaves_the_earlier_checkpoint_whole(largest_file, uninterrupted, tmp_path):
    before = read_outcome(train(tmp_path, epochs=1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*File too large"):
            train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_outcome(tmp_path) == before
    assert not list(tmp_path.rglob(".partial*"))
    assert read_outcome(train(tmp_path)) == read_outcome(uninterrupted)


def test_training_resumes_from_before_a_damaged_checkpoint(uninterrupted, finished, caplog):
    os.truncate(checkpoints.read_checkpoint(finished).directory / "manifest.json", 40)
    train(finished)
    assert "is damaged; using" in caplog.text
    assert read_outcome(finished) == read_outcome(uninterrupted)
    assert len(list((finished / "checkpoints").iterdir())) == 2


def test_keep_best_survives_a_resume(uninterrupted, tmp_path, monkeypatch):
    set_validation_accuracies(monkeypatch, 0.5, 0.7, 0.7, 0.6)
    train(tmp_path, keep="best", epochs=3)
    train(tmp_path, keep="best", epochs=4)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["epochs"], metrics["kept_epoch"]) == (4, 2)
    assert metrics["test"] == runs.read_run(uninterrupted).metrics["test"]
    np.testing.assert_array_equal(
        tiny_run.read_weights(tmp_path), tiny_run.read_weights(uninterrupted)
    )


def test_stops_at_the_accuracy_requested(tmp_path, monkeypatch):
    set_validation_accuracies(monkeypatch, 0.5, 0.93)
    for cap in (5, 9):
        assert len(runs.read_run(train(tmp_path, stop_at_accuracy=0.93, epochs=cap)).history) == 2


def test_tensorboard_has_each_epoch_once(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    train(tmp_path, epochs=1, tensorboard=True)
    history = runs.read_run(train(tmp_path, tensorboard=True)).history
    (log,) = (tmp_path / "tensorboard").glob("events.*")
    assert b"step/gradient_norm" in max((tmp_path / "tensorboard/steps").iterdir()).read_bytes()
    stream, losses = log.read_bytes(), []
    while stream:  # a record is a length, a checksum, an event and a checksum
        end = 12 + int.from_bytes(stream[:8], "little")
        event, stream = events.Event.FromString(stream[12:end]), stream[end + 4 :]
        losses += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "loss"]
    assert losses == [(row["epoch"], pytest.approx(row["loss"])) for row in history]


def test_a_terminal_gets_a_bar(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(tmp_path)
    output = capsys.readouterr().err
    assert all(part in output for part in ("Epoch 2/2", " images/s", " left", "loss "))
