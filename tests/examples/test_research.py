"""The examples of docs/research.md, as a user runs them."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from PIL import Image

import tsr_jax
from tsr_jax.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO_DEVICES_FAST_COMPILE = {
    "JAX_NUM_CPU_DEVICES": "2",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
}
SWEEP = """
recipe = "lenet"
seeds = [0]
[flags]
epochs = 2
color = "rgb"
noisy_copies = 0
batch_size = 32
[variations.mine]
loss = "{file}:focal_loss"
transform = "{file}:mixup"
network_args = {{ widths = [8] }}
"""


def run_example(name, *arguments, **environment):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_resnet_trains_in_a_sweep(small_data_dir, tmp_path):
    file = (EXAMPLES / "resnet.py").as_posix()
    (tmp_path / "mine.toml").write_text(SWEEP.format(file=file))
    flags = [f"--data_dir={small_data_dir}", f"--workdir={tmp_path}", f"--network={file}:ResNet"]
    assert main(["sweep", str(tmp_path / "mine.toml"), *flags]) == 0
    first, second = json.loads((tmp_path / "mine-seed0/history.json").read_text())
    assert second["loss"] < first["loss"]
    assert len(list((tmp_path / "mine-seed0/code").iterdir())) == 3
    assert json.loads((tmp_path / "mine-seed0/metrics.json").read_text())["parameters"] < 2000


def test_the_own_loop_learns_on_two_devices(small_data_dir, tmp_path):
    output = run_example(
        "own_loop.py", small_data_dir, "2", tmp_path / "own.npz", **TWO_DEVICES_FAST_COMPILE
    )
    first, second = map(float, re.findall(r"loss ([\d.]+)", output))
    assert second < first
    classifier = tsr_jax.load(tmp_path / "own.npz", network=f"{EXAMPLES}/resnet.py:ResNet")
    assert len(classifier.class_names) == 43


def test_the_attack_lowers_the_confidence(small_data_dir, tmp_path):
    output = run_example("saliency.py", small_data_dir / "test/12/12.png", tmp_path / "map.png")
    before, after = map(float, re.findall(r"([\d.]+)%", output))
    assert after < before
    assert Image.open(tmp_path / "map.png").size == (768, 256)


def test_the_pgd_step_trains_and_evaluate_attacks_the_run(small_data_dir, tmp_path, capsys):
    flags = [f"--flagfile={EXAMPLES}/pgd.flags", f"--train_step={EXAMPLES}/pgd.py:train_step"]
    flags += ["--conv_widths=8,16", "--batch_size=16", "--epochs=8", "--noreport"]
    assert main(["train", *flags, f"--data_dir={small_data_dir}", f"--workdir={tmp_path}"]) == 0
    capsys.readouterr()
    flags = [f"--checkpoint={tmp_path}", "--attack=pgd", "--epsilon=32/255", "--format=json"]
    assert main(["evaluate", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    attack = result["attack"]
    assert (attack["step_count"], attack["count"], attack["epsilon"]) == (20, 43, 32 / 255)
    assert attack["accuracy"] < attack["clean_accuracy"] == result["splits"]["test"]["accuracy"]


def test_the_resnet18_port_gives_the_logits_of_timm():
    """The expected values are those that `benchmarks/methods.py port` prints."""
    example = runpy.run_path(str(EXAMPLES / "resnet18.py"))
    try:
        variables = unflatten_dict(example["download_weights"](), sep="/")
    except OSError as error:
        pytest.skip(f"The weights are unavailable: {error}")
    image = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)[:1]
    image = image.repeat(8, axis=1).repeat(8, axis=2) / np.float32(255)
    logits = jax.jit(example["ResNet18"](1000).apply, static_argnums=2)(variables, image, False)
    expected = [-5.2294, -5.4909, -4.3617, -5.331, -4.3222, -4.5763]
    np.testing.assert_allclose(logits[0, :6], expected, atol=1e-3)
