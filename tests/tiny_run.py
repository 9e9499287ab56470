"""A run of seconds on made-up images, with dropout, noise and BatchNorm on.

As a script it trains once for each JSON object of settings in its arguments.
"""

import json
import logging
import os
import subprocess
import sys
from unittest import mock

import jax
import numpy as np

from tsr_jax import train as trainer
from tsr_jax.config import Config
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.errors import UserError
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import checkpoints, runs
from tsr_jax.training import tasks

# Ten steps an epoch, the last of them partial.
TINY = Config().replace(
    network="zoomnet", image_size=16, view_size=8, conv_widths=(4, 6), pool_after=0, zoom=1.0,
    scaling="unit", dropout=0.2, noise=0.5, batch_size=16, epochs=2, learning_rate=0.01,
    float32=True,
)  # fmt: skip
COUNTS = {"train": 153, "validation": 37, "test": 29}


def make_dataset(seed=0):
    rng = np.random.default_rng(seed)

    def split(count):
        labels = rng.integers(3, size=count, dtype=np.int32)
        stripes = np.arange(16) // (1 + labels[:, None] * 3) % 2
        noise = rng.integers(150, size=(count, 16, 16, 3))
        return Split((noise + 100 * stripes[:, :, None, None]).astype(np.uint8), labels)

    splits = [split(count) for count in COUNTS.values()]
    return Dataset(
        "stripes", Classes.from_names(("a", "b", "c")), *splits, fingerprint=f"stripes{seed}"
    )


def train(workdir, data_seed=0, objects=None, **changes):
    # Three steps a chunk, so that there are checkpoints inside an epoch.
    with (
        mock.patch.object(tasks, "load_data", lambda _: make_dataset(data_seed)),
        mock.patch("tsr_jax.training.chunks.MAX_CHUNK_BYTES", 3 * 16 * 800),
    ):
        return trainer.train(TINY.replace(workdir=str(workdir), **changes), **objects or {})


def start_process(*settings, devices=1):
    """The same in a process of its own."""
    flags = f"--xla_force_host_platform_device_count={devices} --xla_backend_optimization_level=0"
    return subprocess.Popen(
        [sys.executable, __file__, *(json.dumps(each, default=str) for each in settings)],
        env={**os.environ, "XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_exit(process):
    log = process.communicate(timeout=600)[1]
    assert process.returncode == 0, log
    return log


def wait_for_message(process, text):
    lines = []
    for line in process.stderr:
        if text in line:
            return
        lines.append(line)
    raise AssertionError(f"No {text!r} in: {''.join(lines)}")


def read_outcome(workdir):
    """All that must be bit for bit the same after an interruption."""
    run = runs.read_run(workdir)
    rows = [{**row, "seconds": None} for row in (*run.history, run.metrics)]
    checkpoint = checkpoints.read_checkpoint(workdir)
    return [
        leaf.tobytes() for leaf in jax.tree.leaves((checkpoint.model.variables, checkpoint.state))
    ], rows


def read_weights(workdir):
    leaves = jax.tree.leaves(checkpoints.read_model(workdir).variables)
    return np.concatenate([leaf.ravel() for leaf in leaves])


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tsr_jax").setLevel(logging.INFO)
    try:
        for argument in sys.argv[1:]:
            train(**json.loads(argument))
    except UserError as error:
        sys.exit(str(error))
