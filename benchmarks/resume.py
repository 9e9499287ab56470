"""Kills training at random moments and resumes it, and times what checkpoints cost.

python benchmarks/resume.py --data_dir=GTSRB [--kills=200] [--cost]
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import timing

from tsr_jax.recipes import load_recipe
from tsr_jax.storage import checkpoints, runs
from tsr_jax.train import train
from tsr_jax.training.loop import Loop

KILLS_PER_RUN = 10
MAX_KILL_DELAY = 0.8  # seconds after training starts


def read_results(workdir: Path) -> object:
    """The weights, the optimiser's state and every figure but the times."""
    run = runs.read_run(workdir)
    rows = [{**row, "seconds": None} for row in (*run.history, run.metrics)]
    checkpoint = checkpoints.read_checkpoint(workdir)
    return [
        leaf.tobytes() for leaf in jax.tree.leaves((checkpoint.model.variables, checkpoint.state))
    ], rows


def kill_and_resume(data_dir: str, scratch: Path, kill_count: int) -> None:
    # It saves after every chunk of steps, so that many kills land in a save.
    command = [sys.executable, "-m", "tsr_jax.main", f"--data_dir={data_dir}", "--noreport"]
    command += ["--epochs=4", "--checkpoint_seconds=0"]
    timing.run_process([*command, f"--workdir={scratch / 'unbroken'}"])
    rng, kills, partial, identical = random.Random(0), 0, 0, []
    for number in itertools.count():
        workdir = scratch / str(number)
        resume = [*command, f"--workdir={workdir}"]
        for _ in range(min(KILLS_PER_RUN, kill_count - kills)):
            with subprocess.Popen(resume, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
                any(b"Training in" in line for line in child.stderr)
                time.sleep(rng.uniform(0, MAX_KILL_DELAY))
                child.kill()
            if (workdir / runs.METRICS).exists():
                break
            kills += 1
            partial += (workdir / checkpoints.DIRECTORY / ".partial").exists()
        timing.run_process(resume)
        identical.append(read_results(workdir) == read_results(scratch / "unbroken"))
        if kills == kill_count:
            break
    print(f"{kills} kills over {len(identical)} runs; {partial} left a half-written checkpoint.")
    print(f"{sum(identical)} of {len(identical)} runs equal the unbroken one.")


def measure_checkpoint_cost(data_dir: str, scratch: Path) -> None:
    """The time that the loop waits for saves, and the processor time of the saving thread."""
    waits, work = [], []

    def wrap_with_timer(function, clock, times):
        def call_timed(*arguments, **keywords):
            start = clock()
            result = function(*arguments, **keywords)
            times.append(clock() - start)
            return result

        return call_timed

    with (
        mock.patch.object(Loop, "_save", wrap_with_timer(Loop._save, time.perf_counter, waits)),
        mock.patch.object(Loop, "_wait", wrap_with_timer(Loop._wait, time.perf_counter, waits)),
        mock.patch.object(
            checkpoints,
            "write_checkpoint",
            wrap_with_timer(checkpoints.write_checkpoint, time.thread_time, work),
        ),
    ):
        start = time.perf_counter()
        train(load_recipe("lenet", data_dir=data_dir, workdir=str(scratch / "timed")))
        whole = time.perf_counter() - start
    print(f"{timing.describe_processor()}: {len(work)} checkpoints in {whole:.1f} s.")
    print(f"The loop waited {sum(waits):.3f} s, {sum(waits) / whole:.1%} of the run.")
    print(
        f"The saving thread used {sum(work):.3f} s, {sum(work) / whole:.1%} of the run: "
        f"{work[0]:.3f} s at first, with Orbax's import, then {statistics.median(work):.3f} s each."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--cost", action="store_true", help="time the checkpoints instead")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if flags.cost:
            measure_checkpoint_cost(flags.data_dir, Path(scratch))
        else:
            kill_and_resume(flags.data_dir, Path(scratch), flags.kills)


if __name__ == "__main__":
    main()
