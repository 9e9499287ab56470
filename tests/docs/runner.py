"""Runs the docs' samples, each page in a directory of its own, with short training.

python tests/docs/runner.py DIR [PAGE...] writes each page's failures to DIR/PAGE.failed.
"""

import contextlib
import glob
import os
import re
import shutil
import sys
import time
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import pages
import sample_inputs
import windows_rules

import tsr_jax.train
from tsr_jax.config import AugmentConfig
from tsr_jax.main import main
from tsr_jax.recipes import load_recipe

# Compilation dominates a page's time, so whatever only enlarges a program is disabled.
SHORT_TRAINING = {"epochs": 1, "min_epoch_size": 0, "batch_size": 32, "optimizer": "adam"}
NO_AUGMENTATION = {name: 0 for name, value in vars(AugmentConfig()).items() if value == 0}
SMALL_NETWORK = {"conv_widths": (4, 8), "dense_widths": (8,), "zoom_widths": ()}
train = tsr_jax.train.train_and_score


def train_briefly(config, **plugins):
    assert not config.run.coordinator, "A sample for several hosts must be marked as not run."
    changes = SHORT_TRAINING | NO_AUGMENTATION | {"drawn_pictures": 100, "proposer_patches": 64}
    changes["data_dir"] = config.data.data_dir or "GTSRB"
    if config.model.task == "classify" and not config.training.init_from:
        changes |= SMALL_NETWORK
    return train(config.replace(**changes), **plugins)


def create_missing_runs(text, root):
    """Create the runs that a step reads but that its page has not trained."""
    for run in re.findall(r"(?<!workdir=)(?<!workdir=\")\bruns/[\w-]+(?![\w{-])", text):
        if not Path(run).exists():
            recipe, data = ("boxes", "boxed_photos") if "boxes" in run else ("fast", "GTSRB")
            workdir = str(root / "runs" / recipe)
            config = load_recipe(recipe, data_dir=str(root / "inputs" / data), workdir=workdir)
            shutil.copytree(train_briefly(config)[0], run)


def run_step(step, page, namespace):
    if step.arguments:
        arguments = [each for word in step.arguments for each in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
        with (
            Path(step.file or os.devnull).open("w", encoding="utf-8") as output,
            contextlib.redirect_stdout(output),
        ):
            assert main(arguments) == 0, "The command failed; its message is in the log."
    elif step.file:
        Path(step.file).parent.mkdir(parents=True, exist_ok=True)
        Path(step.file).write_text(step.text, encoding="utf-8")
    else:
        exec(compile("\n" * step.line + step.text, page, "exec"), namespace)


def run_page(page, root):
    directory = shutil.copytree(root / "inputs", root / page.name)
    for name in ("examples", "experiments"):
        shutil.copytree(pages.ROOT / name, directory / name)
    namespace = {"__name__": "__main__"}
    with contextlib.chdir(directory):
        for step in filter(lambda step: step.runs, pages.parse_steps(page)):
            start = time.process_time()
            try:
                create_missing_runs(step.text, root)
                run_step(step, page, namespace)
            except Exception:
                with (root / f"{page.name}.failed").open("a") as failures:
                    print(f"{page}:{step.line}", step.text, traceback.format_exc(), file=failures)
            seconds, first_line = time.process_time() - start, step.text.partition("\n")[0]
            print(f"{seconds:5.1f} s {page.name}:{step.line} {first_line}", file=sys.stderr)


def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("A sample must work offline.")


if __name__ == "__main__":
    sys.addaudithook(refuse_network)
    tsr_jax.train.train_and_score = train_briefly
    root = Path(sys.argv[1]).absolute()
    sample_inputs.write_inputs(root / "inputs")
    windows_rules.install_audit_hook(root / "windows.failed")
    main(["signs", "stop"])  # a command chooses matplotlib's directory before a sample imports it
    for name in sys.argv[2:] or pages.PAGES:
        run_page(pages.PAGES[name], root)
