"""Training and inference beside PyTorch: the headline figures, in about five minutes.

python benchmarks/headline.py --data_dir=GTSRB --peer_python=PEERS/bin/python

The part `best` trains three seeds to the end, and runs only when --parts names it. Both sides
use a GPU if they find one.
"""

import argparse
import functools
import json
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timing

from tsr_jax.recipes import parse_config
from tsr_jax.storage.runs import read_run

HERE = Path(__file__).absolute().parent
PARTS = ("lenet", "fast", "rates")
SHORTENED = {  # two or three epochs give the rate; fewer drawings only save the time to draw them
    "fast": [],
    "best": ["--epochs=2", "--drawn_pictures=3000"],
    "lenet_rgb": ["--epochs=3", "--stop_at_accuracy=0"],
}
# The peers get the allocator settings that our trainer gives itself.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 32 << 20, "MALLOC_TRIM_THRESHOLD_": 256 << 20}


@dataclass(frozen=True)
class Trained:
    process: timing.Process
    directory: Path
    accuracy: float
    epoch_size: int
    images_per_second: float  # in the epochs after the first, which waits for the compiler


class Sides:
    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.flags, self.scratch = flags, scratch
        self._trained: dict[tuple[object, ...], Trained] = {}

    def get_recipe_flags(self, recipe: str, *changes: str) -> list[str]:
        return [f"--flagfile={recipe}", *changes, *self.flags.changes.split()]

    def train(self, recipe: str, *changes: str, seed: int = 1, report: bool = False) -> Trained:
        """One whole process. A recipe's first has empty caches."""
        if (key := (recipe, *changes, seed, report)) not in self._trained:
            directory = self.scratch / f"run{len(self._trained)}"
            command = ["train", *self.get_recipe_flags(recipe, *changes), f"--seed={seed}"]
            command += [f"--data_dir={self.flags.data_dir}", f"--workdir={directory}"]
            print("Running", *command[:-2], file=sys.stderr)
            process = timing.run_tsr([*command, f"--report={report}"], self.scratch / recipe)
            run = read_run(directory)
            size = int(re.search(r"([\d,]+) examples an epoch", process.stderr)[1].replace(",", ""))
            seconds = statistics.median(row["seconds"] for row in run.history[1:])
            accuracy = run.metrics["test"]["accuracy"]
            self._trained[key] = Trained(process, directory, accuracy, size, size / seconds)
        return self._trained[key]

    def run_our_side(self, job: str, **arguments: object) -> dict[str, Any]:
        command = [sys.executable, HERE / "our_side.py", job, json.dumps(arguments, default=str)]
        cache = {"TSR_CACHE_DIR": self.scratch / "our_side"}
        return json.loads(timing.run_process(command, cache).stdout)

    @functools.cached_property
    def data(self) -> dict[str, Any]:
        """Where a peer finds the arrays, and what it must know about them."""
        arrays = str(self.scratch / "data.npz")
        facts = self.run_our_side("write_arrays", data_dir=self.flags.data_dir, arrays=arrays)
        return facts | {"arrays": arrays}

    def run_peer(self, module: str, recipe: str, **job: object) -> dict[str, Any]:
        """One whole process of peers/MODULE.py, with our recipe's settings."""
        print("Running PyTorch:", recipe, job.get("part", "whole"), file=sys.stderr)
        settings = parse_config(self.get_recipe_flags(recipe)).to_dict() | self.data
        job = settings | {"threads": timing.count_cores(), "seconds": self.flags.seconds} | job
        job = {"graph": self.flags.cuda_graphs, "precisions": ["float32", "bfloat16"]} | job
        command = [self.flags.peer_python.absolute(), "-m", f"peers.{module}", json.dumps(job)]
        process = timing.run_process(command, ALLOCATOR, cwd=HERE)
        return json.loads(process.stdout.splitlines()[-1]) | {"process": process}

    @functools.cached_property
    def unit(self) -> dict[str, Any]:
        """The run whose seconds are T. Finding its best thread count also warms PyTorch up."""
        probe = self.run_peer(
            "speed", "lenet", part="training", epoch_size=1, precisions=["float32"]
        )
        return self.run_peer("lenet", "lenet", threads=probe["threads"])


def measure_processes(sides: Sides) -> None:
    parts, runs = sides.flags.parts, {}
    if "lenet" in parts:
        for seed, start in enumerate(["cold", "warm", "warm"]):
            runs[f"`lenet`, {start}, seed {seed}"] = sides.train("lenet", seed=seed)
    unit = sides.flags.unit or sides.unit["process"].seconds
    if "fast" in parts:
        runs["`fast`, cold, with its report, seed 0"] = sides.train("fast", seed=0, report=True)
        runs["`fast`, warm, no report, seed 1"] = sides.train("fast")
    if "best" in parts:
        for seed, start in enumerate(["cold", "warm", "warm"]):
            runs[f"`best`, {start}, seed {seed}"] = sides.train("best", seed=seed)
    results = {name: (run.process, run.accuracy) for name, run in runs.items()}
    if not sides.flags.unit:
        name = f"Gray LeNet in PyTorch {sides.unit['torch']}"
        results = {name: (sides.unit["process"], sides.unit["accuracy"]["test"])} | results
    rows = [
        [
            *(
                name,
                f"{run.seconds:.1f}",
                f"{run.seconds / unit:.2f}",
                _format_ratio(unit, run.seconds),
            ),
            *(f"{accuracy:.2%}", f"{run.peak_mb:,.0f}"),
        ]
        for name, (run, accuracy) in results.items()
    ]
    header = ["Whole process", "Seconds", "In T", "T / seconds", "Test accuracy", "Peak MB"]
    timing.print_table(header, rows)


def measure_rates(sides: Sides) -> None:
    training, inference = [], []
    for recipe in sides.flags.recipes:
        ours = sides.train(recipe, *SHORTENED[recipe])
        peer = sides.run_peer("speed", recipe, part="training", epoch_size=ours.epoch_size)
        speeds = ours.images_per_second, peer["images_per_second"]
        way = f"{peer['device']}, {peer['precision']}, {peer['threads']} thread(s)"
        training.append(
            [f"`{recipe}`", *(f"{n:,.0f}" for n in speeds), way, _format_ratio(*speeds)]
        )
        print(*training[-1], file=sys.stderr)

        job = {"reference": str(sides.scratch / "reference.npz"), "seconds": sides.flags.seconds}
        ours_job = {"checkpoint": ours.directory, "arrays": sides.data["arrays"], **job}
        rounds = [
            {"ours": sides.run_our_side("measure_inference", **ours_job)}
            | sides.run_peer("speed", recipe, part="inference", **job)["seconds"]
            for _ in range(sides.flags.rounds)
        ]
        for batch in rounds[0]["ours"]:
            seconds, exact, rounded = (
                statistics.median(each[side][batch] for each in rounds)
                for side in ("ours", "float32", "bfloat16")
            )
            times = (f"{1000 * each:.3g}" for each in (seconds, exact, rounded))
            ratios = _format_ratio(exact, seconds), _format_ratio(min(exact, rounded), seconds)
            inference.append([f"`{recipe}`", batch, *times, *ratios])
    timing.print_table(["Training", "Images a second", "PyTorch", "At", "Speed-up"], training)
    header = ["Inference", "Batch", "ms", "PyTorch, float32", "PyTorch, bfloat16"]
    timing.print_table([*header, "As fast as float32", "As the better"], inference)


def _format_ratio(first: float, second: float) -> str:
    return f"{first / second:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data_dir", type=Path, required=True)
    add("--peer_python", type=Path, required=True, help="has peers/requirements.txt")
    add("--parts", nargs="+", choices=[*PARTS, "best"], default=PARTS)
    add("--recipes", nargs="+", choices=SHORTENED, default=list(SHORTENED), help="for `rates`")
    add("--unit", type=float, help="T in seconds, if it was just measured")
    add("--seconds", type=float, default=0.4, help="of each timing of steps or of inference")
    add("--rounds", type=int, default=3, help="of inference, in turns, as a host's speed drifts")
    add("--cuda_graphs", action="store_true", help="`rates`: PyTorch replays captured steps")
    add("--changes", default="", help="flags for every recipe, for a trial: '--epochs=2'")
    flags = parser.parse_args()
    print(f"{timing.describe_processor()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        sides = Sides(flags, Path(scratch))
        if set(flags.parts) != {"rates"}:
            measure_processes(sides)
        if "rates" in flags.parts:
            measure_rates(sides)


if __name__ == "__main__":
    main()
