"""Training methods against their peers. --peer_python needs torch, timm and foolbox.

python benchmarks/methods.py step
    The rate of a train step that only calls ours, as a fraction of the built-in rate.
python benchmarks/methods.py pgd --peer_python=PYTHON
    examples/pgd.py against the same network and attack in PyTorch: Adam, and no augmentation.
python benchmarks/methods.py attack --peer_python=PYTHON --checkpoint=RUN --data_dir=GTSRB
    FGSM and PGD-20 against Foolbox's, on a run of examples/pgd.flags.
python benchmarks/methods.py port --peer_python=PYTHON
    The logits of examples/resnet18.py against timm's.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import timing
from flax.traverse_util import flatten_dict, unflatten_dict

import tsr_jax
from tsr_jax.config import AugmentConfig, DataConfig
from tsr_jax.core import steps
from tsr_jax.data import load_dataset
from tsr_jax.evaluate.adversarial import Attack, evaluate_attack
from tsr_jax.recipes import load_recipe
from tsr_jax.storage import checkpoints
from tsr_jax.train import train

EXAMPLES = Path(__file__).absolute().parents[1] / "examples"
EPOCH_STEPS = 40


def time_training(recipe, epochs, train_step=None, **settings):
    """Return the median wall and CPU seconds per step, validation included, and the variables."""
    times = []

    def record_time(metrics):
        if "epoch" in metrics:
            times.append((time.perf_counter(), time.process_time()))

    with tempfile.TemporaryDirectory() as workdir:
        settings |= {"dataset": "drawn", "noisy_copies": 0, "min_epoch_size": 128 * EPOCH_STEPS}
        config = load_recipe(
            recipe, epochs=epochs, workdir=workdir, checkpoint_seconds=10**6, **settings
        )
        train(config, train_step=train_step, callbacks=[record_time])
        variables = checkpoints.read_model(workdir).variables
    # The first epoch compiles, and the second overlaps the first checkpoint.
    return np.median(np.diff(times[1:], axis=0), axis=0) / EPOCH_STEPS, variables


def call_peer(arguments, task, **arrays):
    with tempfile.TemporaryDirectory() as directory:
        np.savez(file := Path(directory, "arrays.npz"), **arrays)
        command = [arguments.peer_python, Path(__file__).with_name("peers") / "methods.py"]
        return np.array(json.loads(timing.run_process([*command, task, file]).stdout))


def forward_step(state, batch, key, **options):
    return steps.train_step(state, batch, key, **options)


def print_times(name, seconds, baseline):
    """Both are (wall, CPU)."""
    rows = [
        [clock, f"{1000 * own:.2f}", f"{1000 * other:.2f}", f"{other / own:.2f}x"]
        for clock, own, other in zip(("Wall", "CPU"), seconds, baseline, strict=True)
    ]
    timing.print_table(["ms per step", name, "Baseline", "Speed-up"], rows)


def compare_step(arguments):
    for recipe, epochs in (("lenet", 5 * arguments.epochs), ("fast", arguments.epochs)):
        baseline, own = (time_training(recipe, epochs, step)[0] for step in (None, forward_step))
        print_times(f"`{recipe}` with a user's step", own, baseline)


def compare_pgd(arguments):
    settings = {name: 0 for name, value in vars(AugmentConfig()).items() if value == 0}
    settings |= {"optimizer": "adam", "float32": True, "learning_rate": 0.001, "weight_decay": 0}
    step = f"{EXAMPLES}/pgd.py:train_step"
    own, variables = time_training(EXAMPLES / "pgd.flags", arguments.epochs, step, **settings)
    split = load_dataset(DataConfig(dataset="drawn")).train
    arrays = flatten_dict(variables, sep="/") | {"images": split.images, "labels": split.labels}
    step_count = EPOCH_STEPS * (arguments.epochs - 2)
    print_times("PGD", own, call_peer(arguments, "time_training", step_count=step_count, **arrays))


def compare_attack(arguments):
    classifier = tsr_jax.load(arguments.checkpoint)
    split = load_dataset(DataConfig(data_dir=arguments.data_dir)).test
    split = split.take(slice(None, None, arguments.stride))
    fgsm, pgd = (evaluate_attack(classifier, split, Attack(name)) for name in ("fgsm", "pgd"))
    variables = flatten_dict(classifier.model.variables, sep="/")
    peer = call_peer(
        arguments, "run_attacks", images=split.images, labels=split.labels, **variables
    )
    rows = {"Ours": (pgd.clean_accuracy, fgsm.accuracy, pgd.accuracy), "Foolbox": peer}
    timing.print_table(
        [f"{len(split):,} images", "Clean", "FGSM", "PGD-20"],
        ([name, *(f"{value:.2%}" for value in values)] for name, values in rows.items()),
    )


def compare_port(arguments):
    sys.path.append(str(EXAMPLES))
    import resnet18

    variables = unflatten_dict(resnet18.download_weights(), sep="/")
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    images = images.repeat(8, axis=1).repeat(8, axis=2)
    own = jax.jit(lambda v, x: resnet18.ResNet18(1000).apply(v, x / 255, False))(variables, images)
    peer = call_peer(arguments, "run_resnet18", images=images, labels=np.zeros(len(images)))
    print(f"Largest difference of a logit: {np.abs(own - peer).max():.1e}")
    print(f"timm's first logits of the first image: {peer[0, :6].round(4).tolist()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("step", "pgd", "attack", "port"))
    parser.add_argument("--peer_python")
    parser.add_argument("--checkpoint")
    parser.add_argument("--data_dir")
    parser.add_argument("--stride", type=int, default=1, help="attack every nth test image")
    parser.add_argument("--epochs", type=int, default=6, help=f"of {EPOCH_STEPS} steps; at least 3")
    arguments = parser.parse_args()
    print(f"{timing.describe_processor()}\n")
    globals()[f"compare_{arguments.task}"](arguments)


if __name__ == "__main__":
    main()
