"""A sweep's metrics as means and deviations over seeds: CSV, Markdown and a plot."""

import io
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tsr_jax.io.atomic_write import write_atomically, write_text
from tsr_jax.io.csv_writer import create_csv_writer
from tsr_jax.storage.runs import Run

Results = dict[str, dict[int, dict[str, float]]]  # variation, seed, metric

# Each metric's heading, the factor from its stored value, and its decimal places.
_METRICS = {
    "validation_accuracy": ("Validation accuracy, %", 100, 2),
    "validation_loss": ("Validation loss", 1, 4),
    "validation_attack_accuracy": ("Validation under attack, %", 100, 2),
    "test_accuracy": ("Test accuracy, %", 100, 2),
    "test_attack_accuracy": ("Test under attack, %", 100, 2),
    "seconds": ("Seconds", 1, 1),
}


def extract_metrics(run: Run, *, test: bool) -> dict[str, float]:
    """A finished run's metrics. Those of a split that its data lacks are left out."""
    validation = run.metrics.get("validation") or {}
    metrics = {
        "validation_accuracy": validation.get("accuracy"),
        "validation_loss": validation.get("loss"),
        "test_accuracy": (run.metrics.get("test") or {}).get("accuracy") if test else None,
        "seconds": run.metrics["seconds"],
    }
    return {name: value for name, value in metrics.items() if value is not None}


def compute_mean_and_std(values: Sequence[float]) -> tuple[float, float]:
    """The mean and the sample standard deviation, each NaN where there are too few values."""
    mean = statistics.fmean(values) if values else math.nan
    return mean, statistics.stdev(values) if len(values) > 1 and math.isfinite(mean) else math.nan


def format_cell(values: Sequence[float], digits: int) -> str:
    parts = [
        f"{value:.{digits}f}" for value in compute_mean_and_std(values) if not math.isnan(value)
    ]
    return " ± ".join(parts) or "-"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[re.sub(r"([\\|<])", r"\\\1", cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=False))} |" for line in lines
    )


def format_markdown(results: Results) -> str:
    names = _list_present_metrics(results)
    rows = [
        [title, str(len(seeds))]
        + [format_cell(_collect_scaled_values(seeds, name), _METRICS[name][2]) for name in names]
        for title, seeds in results.items()
    ]
    table = format_markdown_table(
        ["Variation", "Seeds", *(_METRICS[name][0] for name in names)], rows
    )
    return f"{table}\n\nMean ± standard deviation over the seeds."


def plot_results(results: Results) -> Figure:
    """A panel for each metric: every seed as a dot, with their mean and standard deviation."""
    names = _list_present_metrics(results)
    figure = Figure((2 + 2.8 * len(names), 1 + 0.35 * len(results)), layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for panel, name in zip(panels, names, strict=True):
        for row, seeds in enumerate(results.values()):
            values = _collect_scaled_values(seeds, name)
            mean, std = compute_mean_and_std(values)
            panel.plot(values, [row] * len(values), ".", color="0.55", zorder=3)
            panel.errorbar(mean, row, xerr=std, fmt="o", color="C0", capsize=4)
        panel.set_xlabel(_METRICS[name][0])
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(results)), list(results), parse_math=False)
    panels[0].set_ylim(len(results) - 0.5, -0.5)
    return figure


def save_results(results: Results, directory: Path) -> None:
    names = _list_present_metrics(results)
    runs = [
        [title, seed, *map(metrics.get, names)]
        for title, seeds in results.items()
        for seed, metrics in seeds.items()
    ]
    _write_csv(directory / "runs.csv", [["variation", "seed", *names], *runs])
    header = ["variation", "seeds", *(f"{name}_{of}" for name in names for of in ("mean", "std"))]
    means = []
    for title, seeds in results.items():
        cells = [
            cell for name in names for cell in compute_mean_and_std(_collect_values(seeds, name))
        ]
        means.append([title, len(seeds), *(None if math.isnan(cell) else cell for cell in cells)])
    _write_csv(directory / "summary.csv", [header, *means])
    write_text(directory / "summary.md", format_markdown(results) + "\n")
    with write_atomically(directory / "summary.png") as partial:
        plot_results(results).savefig(partial, dpi=130)


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    create_csv_writer(text).writerows(rows)
    write_text(path, text.getvalue())


def _list_present_metrics(results: Results) -> list[str]:
    return [
        name for name in _METRICS if any(_collect_values(seeds, name) for seeds in results.values())
    ]


def _collect_values(seeds: dict[int, dict[str, float]], name: str) -> list[float]:
    return [metrics[name] for metrics in seeds.values() if name in metrics]


def _collect_scaled_values(seeds: dict[int, dict[str, float]], name: str) -> list[float]:
    return [value * _METRICS[name][1] for value in _collect_values(seeds, name)]
