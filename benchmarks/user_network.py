"""An epoch of a plain Flax ResNet in `tsr train`, against a plain jitted loop over such batches.

python benchmarks/user_network.py

Both train on the drawn data set with Adam, without augmentation, and validate after each epoch.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import optax
import timing

from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset
from tsr_jax.storage.runs import read_run

EXAMPLES = Path(__file__).absolute().parents[1] / "examples"
BATCH = 128


def time_trainer(epochs: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--dataset=drawn", f"--network={EXAMPLES}/resnet.py:ResNet", "--noreport"]
        flags += ["--color=rgb", "--scaling=unit", "--noisy_copies=0", f"--batch_size={BATCH}"]
        run = Path(scratch, "run")
        timing.run_tsr(["train", *flags, f"--epochs={epochs}", f"--workdir={run}"], Path(scratch))
        return [row["seconds"] for row in read_run(run).history]


def time_plain_loop(epochs: int) -> list[float]:
    sys.path.append(str(EXAMPLES))
    from resnet import ResNet

    data = load_dataset(DataConfig(dataset="drawn"))
    network, optimizer, key = ResNet(len(data.class_names)), optax.adam(1e-3), jax.random.key(0)
    variables = jax.jit(lambda x: network.init(key, x / 255, False))(data.train.images[:1])

    @jax.jit(donate_argnums=(0, 1))
    def step(variables, moments, images, labels, number):
        def loss(params):
            rngs = {"dropout": jax.random.fold_in(key, number)}
            logits, changed = network.apply(
                variables | {"params": params}, images / 255, True, rngs=rngs, mutable="batch_stats"
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

        gradients, changed = jax.grad(loss, has_aux=True)(variables["params"])
        updates, moments = optimizer.update(gradients, moments)
        return {"params": optax.apply_updates(variables["params"], updates), **changed}, moments

    predict = jax.jit(lambda variables, x: network.apply(variables, x / 255, False).argmax(axis=1))
    moments, seconds = optimizer.init(variables["params"]), []
    for epoch in range(epochs):
        start, order = (
            time.perf_counter(),
            np.random.default_rng(epoch).permutation(len(data.train)),
        )
        for first in range(0, len(order), BATCH):
            batch = data.train.take(order[first : first + BATCH])
            variables, moments = step(variables, moments, batch.images, batch.labels, first + epoch)
        for first in range(0, len(data.validation), BATCH):
            predict(variables, data.validation.images[first : first + BATCH]).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5, help="the first compiles, and is left out")
    epochs = parser.parse_args().epochs
    own, peer = (statistics.median(side(epochs)[1:]) for side in (time_trainer, time_plain_loop))
    print(f"{timing.describe_processor()}\n")
    row = ["`examples/resnet.py`", f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.2f}x"]
    timing.print_table(["Seconds an epoch", "`tsr train`", "Plain loop", "Speed-up"], [row])


if __name__ == "__main__":
    main()
