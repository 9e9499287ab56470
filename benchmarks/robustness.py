"""Accuracy of several runs under each corruption, as a table and one plot.

python benchmarks/robustness.py --data_dir=GTSRB --output=robustness.png runs/lenet runs/fast
"""

import argparse
import dataclasses
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from timing import print_table

import tsr_jax
from tsr_jax import evaluate
from tsr_jax.drawing.corruptions import CORRUPTIONS
from tsr_jax.errors import UserError
from tsr_jax.evaluate import RobustnessRow
from tsr_jax.report.chart import BLUE, GREEN, GRID_COLOR, MUTED, ORANGE

COLOURS = (MUTED, ORANGE, GREEN, BLUE, "#b3261e", "#7b4fb5")


def score_run(checkpoint: str, data_dir: str, images: int) -> list[RobustnessRow]:
    classifier = tsr_jax.load(checkpoint)
    data = dataclasses.replace(classifier.model.config.data, data_dir=data_dir)
    _, split = evaluate.get_held_out_split(evaluate.load_evaluation_dataset(classifier, data))
    return evaluate.evaluate_robustness(classifier, split, images)


def select_curve(rows: list[RobustnessRow], corruption: str) -> list[RobustnessRow]:
    return [row for row in rows if row.corruption in ("none", corruption)]


def plot_curves(runs: dict[str, list[RobustnessRow]]) -> Figure:
    figure = Figure(figsize=(10, 8.4), dpi=110, layout="constrained")
    panels = figure.subplots(3, 3, sharey=True, subplot_kw={"ylim": (0, 1.03)})
    for axes, (name, corruption) in zip(panels.flat, CORRUPTIONS.items(), strict=True):
        axes.set_prop_cycle(color=COLOURS)
        for label, rows in runs.items():
            points = select_curve(rows, name)
            fill = None if points[-1].in_training else "white"
            axes.plot([row.accuracy for row in points], "o-", ms=5, mfc=fill, label=label)
        strengths = ["none", *(f"{strength:g}" for strength in corruption.strengths)]
        axes.set_xticks(range(len(strengths)), strengths)
        axes.set_title(name.replace("_", " ").capitalize().replace("Jpeg", "JPEG"), loc="left")
        axes.set_xlabel(corruption.unit, color=MUTED)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(color=GRID_COLOR)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    figure.legend(
        panels[0, 0].lines,
        list(runs),
        title="Accuracy. A filled dot: the recipe trains with something like the corruption.",
        loc="outside upper center",
        ncols=4,
        markerscale=0,
        frameon=False,
    )
    return figure


def format_mean_accuracy(rows: list[RobustnessRow], corruption: str) -> str:
    chosen = [row for row in rows if row.corruption == corruption]
    mean = sum(row.accuracy for row in chosen) / len(chosen)
    return f"{mean:.1%}{' *' if chosen[0].in_training else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", nargs="+", help="run directories, each as DIRECTORY or LABEL=DIRECTORY"
    )
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--images", type=int, default=1000, help="size of the held-out sample")
    parser.add_argument("--output", type=Path, default=Path("robustness.png"))
    options = parser.parse_args()
    runs = {}
    for run in options.runs:
        label, _, directory = run.rpartition("=") if not Path(run).exists() else ("", "", run)
        try:
            runs[label or directory] = score_run(directory, options.data_dir, options.images)
        except UserError as error:
            parser.error(str(error))
    print("Mean accuracy over the strengths. *: training uses something like it.\n")
    print_table(
        ["Corruption", *runs],
        (
            [name, *(format_mean_accuracy(rows, name) for rows in runs.values())]
            for name in ("none", *CORRUPTIONS)
        ),
    )
    plot_curves(runs).savefig(options.output)
    print(options.output)


if __name__ == "__main__":
    main()
