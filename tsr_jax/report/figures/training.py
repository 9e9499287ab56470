"""Figures of how training went, and of how far the confidence can be trusted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tsr_jax.metrics import classification
from tsr_jax.report.chart import (
    BLUE,
    MUTED,
    ORANGE,
    SPLIT_COLORS,
    Chart,
    add_legend,
    create_chart,
    create_integer_locator,
    format_percentage,
)
from tsr_jax.report.study import Study


def loss_by_epoch(study: Study) -> Chart | None:
    if not study.run:
        return None
    chart, axes = _plot_by_epoch(study.run.history, "loss")
    axes.set_ylim(bottom=0)
    return chart


def accuracy_by_epoch(study: Study) -> Chart | None:
    if not study.run:
        return None
    chart, axes = _plot_by_epoch(study.run.history, "accuracy")
    _set_percent_axis(axes)
    return chart


def _plot_by_epoch(history: list[dict[str, Any]], metric: str) -> tuple[Chart, Axes]:
    chart, axes = create_chart("Epoch", metric.capitalize(), left=0.72)
    for split, key in (("train", metric), ("validation", f"validation_{metric}")):
        if rows := [row for row in history if row.get(key) is not None]:
            epochs, values = [row["epoch"] for row in rows], [row[key] for row in rows]
            marker = "o" if len(rows) <= 40 else ""
            axes.plot(epochs, values, color=SPLIT_COLORS[split], marker=marker, ms=3, label=split)
    axes.xaxis.set_major_locator(create_integer_locator())
    if axes.lines:
        add_legend(axes)
    return chart, axes


def reliability_diagram(study: Study) -> Chart:
    """Accuracy against confidence. A bin's marker grows with the images in it."""
    bins = classification.compute_reliability(study.predictions.confidence, study.predictions.hits)
    chart, axes = create_chart("Confidence", "Accuracy", height=3.4, left=0.72, right=0.22)
    axes.plot([0, 1], [0, 1], "--", color=MUTED, lw=1, label="perfect")
    axes.plot(bins.confidence, bins.accuracy, color=BLUE, lw=1.2, label="this model")
    areas = 8 + 100 * np.sqrt(bins.counts / bins.counts.max())
    axes.scatter(bins.confidence, bins.accuracy, areas, color=BLUE, clip_on=False, zorder=3)
    axes.set(xlim=(0, 1), ylim=(0, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(format_percentage)
    add_legend(axes)
    return chart


def accuracy_by_share(study: Study) -> Chart:
    """Accuracy when only the most confident fraction of the images is answered."""
    predictions = study.predictions
    fraction, accuracy = classification.compute_accuracy_coverage(
        predictions.confidence, predictions.hits
    )
    chart, axes = create_chart("Coverage", "Accuracy", height=3.4, left=0.78, right=0.22)
    axes.plot(fraction, accuracy, color=BLUE, label="by confidence")
    if predictions.known.any():
        operating_point = predictions.known.mean(), predictions.hits[predictions.known].mean()
        axes.plot(
            *operating_point, "o", color=ORANGE, clip_on=False, label="at predict's threshold"
        )
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(format_percentage)
    _set_percent_axis(axes)
    add_legend(axes)
    return chart


def _set_percent_axis(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 1 + 0.03 * (high - low)))
    axes.yaxis.set_major_formatter(format_percentage)
