"""Sweep files, the runner and its tables."""

import csv
import json
import shutil

import pytest

from tsr_jax.errors import UserError
from tsr_jax.main import main
from tsr_jax.recipes import flagfiles
from tsr_jax.sweep import summary
from tsr_jax.sweep.plan import read_sweep

SWEEP = """
recipe = "lenet"
seeds = [3, 4]
[flags]
epochs = 1
conv_widths = [4]
dense_widths = [8]
noisy_copies = 0
[variations]
"=as it is" = {}
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(SWEEP)
    return path


@pytest.mark.parametrize("name", flagfiles.list_shipped_files(".toml"))
def test_each_shipped_sweep_has_distinct_runs(name):
    runs = [run for runs in read_sweep(name).variations.values() for run in runs]
    assert len({run.replace(workdir="") for run in runs}) == len(runs) > 1


def test_a_variation_overrides_the_command_line_and_that_over_the_file(file):
    file.write_text(SWEEP + 'long = { epochs = 9, recipe = "lenet_rgb" }', encoding="utf-8-sig")
    base, long = (runs[1] for runs in read_sweep(file, epochs=5).variations.values())
    assert (base.training.epochs, base.input.color, base.training.seed) == (5, "gray", 4)
    assert (long.training.epochs, long.input.color, long.model.conv_widths) == (9, "rgb", (4,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWEEP + "a = { dropuot = 0 }", "variation 'a': There is no flag --dropuot"),
        (SWEEP + "a = { dropout = 2 }", "--dropout=2.0 must be"),
        (SWEEP + "a = { seed = 2 }", "the sweep sets seed"),
        (SWEEP + "a = 3", "must be a table"),
        (SWEEP + "a = {", "Invalid"),
        (SWEEP + '"As it is" = {}', "would share a directory"),
        (SWEEP.replace("seeds", "seed"), "Did you mean seeds?"),
        (SWEEP.replace("3, 4", "3, 3"), "listed twice"),
        (SWEEP.replace("[3, 4]", "3"), "Write seeds = [0, 1, 2]"),
        (SWEEP.replace("3, 4", '3, "03"'), "seeds are whole numbers"),
        (SWEEP + "rate0.1 = {}", "Quote a title that has a dot"),
        (SWEEP + '"größer" = {}', "is not UTF-8"),
        ("a = " + "[" * 5000, "recursion"),
        ("", "'recipe' is missing"),
        ('attack = "cw"' + SWEEP, "is not one of fgsm, pgd"),
        ("epsilon = 0.1" + SWEEP, "needs --attack"),
    ],
    ids=range(16),
)
def test_a_faulty_sweep_is_refused_before_any_run(file, text, message):
    file.write_text(text, encoding="cp1252")
    with pytest.raises(UserError, match=r"mine\.toml") as caught:
        read_sweep(file)
    assert message in str(caught.value)


def test_a_later_variations_code_is_tried_before_any_run(file, capsys):
    file.write_text(SWEEP + 'mine = { loss = "absent.py:loss" }')
    assert main(["sweep", str(file), "--dataset=drawn", f"--workdir={file.with_name('out')}"]) == 2
    assert "cannot read absent.py" in capsys.readouterr().err
    assert not file.with_name("out").exists()


def test_the_table_gives_the_mean_and_sample_deviation():
    seeds = {seed: {"validation_accuracy": x} for seed, x in enumerate((0.90, 0.92, 0.94))}
    table = summary.format_markdown({"a|b": seeds, "one": {0: seeds[0]}}).splitlines()
    assert table[2].split() == ["|", r"a\|b", "|", "3", "|", "92.00", "±", "2.00", "|"]
    assert table[3].split() == ["|", "one", "|", "1", "|", "90.00", "|"]


def test_a_sweep_resumes_and_shows_test_metrics_only_if_asked(file, small_data_dir, capsys):
    out = file.with_name("out")
    command = ["sweep", str(file), f"--data_dir={small_data_dir}", f"--workdir={out}"]

    def runs():
        assert main(command) == 0
        return list(csv.DictReader((out / "runs.csv").read_text().splitlines()))

    before = runs()
    metrics = json.loads((out / "as_it_is-seed4/metrics.json").read_text())
    assert before[1]["variation"] == "'=as it is"
    assert float(before[1]["validation_loss"]) == metrics["validation"]["loss"]
    assert "Test" not in capsys.readouterr().out and "test_accuracy" not in before[0]

    shutil.rmtree(out / "as_it_is-seed4")
    file.write_text('test = true\nattack = "fgsm"\nepsilon = 0' + SWEEP)
    after = runs()
    assert after[0]["seconds"] == before[0]["seconds"]  # so it was not trained again
    assert after[1]["validation_loss"] == before[1]["validation_loss"]
    assert float(after[1]["test_accuracy"]) == metrics["test"]["accuracy"]
    attacked = float(after[1]["test_attack_accuracy"])  # with no budget, so as if clean
    assert attacked == pytest.approx(metrics["test"]["accuracy"], abs=0.01)
    assert (out / "summary.md").read_text(encoding="utf-8") == capsys.readouterr().out
    assert (out / "summary.png").read_bytes().startswith(b"\x89PNG")
