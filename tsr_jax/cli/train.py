"""Usage: tsr train [--flagfile=RECIPE] [--data_dir=DIR] [FLAGS]

Trains a recipe: a flag file of yours or a shipped one (lenet, if you name none). Flags on the
command line override the recipe's, which override the [defaults]. An interrupted run resumes
when you repeat its command.

Example: tsr train --flagfile=fast --data_dir=my_signs --seed=1
"""

from pathlib import Path
from typing import Any

from tsr_jax import recipes
from tsr_jax.cli.options import reject_empty_data_dir, reject_positional_arguments

FLAGS = recipes.SETTINGS
COMMON_FLAGS = (
    *("data_dir", "dataset", "class_names", "workdir"),
    *("network", "seed", "epochs", "batch_size", "parallel", "report"),
)


def run(arguments: list[str], positional: list[str]) -> int:
    reject_positional_arguments(
        "train", positional, "Name a recipe with --flagfile= and data with --data_dir=."
    )
    reject_empty_data_dir(arguments)
    config = recipes.parse_config(arguments)

    from tsr_jax.runtime import hosts
    from tsr_jax.storage import runs
    from tsr_jax.train import train_and_score

    workdir, scored = train_and_score(config)
    if not hosts.is_primary():
        return 0
    _print_metrics(workdir, runs.read_run(workdir).metrics)
    if config.run.report and config.model.is_classifier:
        from tsr_jax.report import build_report

        network = config.model.network if ":" in config.model.network else None
        print(f"Report: {build_report(workdir, network=network, scored=scored)}")
    return 0


def _print_metrics(workdir: Path, metrics: dict[str, Any]) -> None:
    splits = [name for name in ("train", "validation", "test") if metrics.get(name)]
    for name in splits:
        accuracy, count = metrics[name]["accuracy"], metrics[name]["count"]
        metric = "mAP50" if "map50" in metrics[name] else "accuracy"
        print(f"{f'{name.capitalize()} {metric}':20} {accuracy:7.2%} of {count:,}")
    if leak := metrics.get("leak"):
        print(leak)
    if "test" not in splits and " test images" not in (leak or ""):
        print("There is no test accuracy: the data has no labelled test split.")
    if metrics["dataset"] == "drawn":
        print("THESE RESULTS ARE ON DRAWN SIGNS, not on photographs.")
    print(f"Run directory: {workdir}", flush=True)
