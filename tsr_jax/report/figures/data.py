"""Figures of the data set."""

import numpy as np

from tsr_jax.report.chart import (
    BLUE,
    MAX_NAMED_CLASSES,
    SPLIT_COLORS,
    Chart,
    add_bars,
    add_legend,
    create_chart,
    create_class_chart,
    create_integer_locator,
    format_class_title,
)
from tsr_jax.report.gallery import Gallery, Strip, create_cell, stretch_contrast
from tsr_jax.report.study import Study, select_first_per_track

EXTREME_COUNT = 8
MAX_EXAMPLES = 90
MAX_POINTS = 1500


def class_sizes(study: Study) -> Chart:
    """Images per class in each split, as stacked bars; of many classes, from the largest down."""
    if len(study.present_classes) > MAX_NAMED_CLASSES:
        return _plot_ranked_sizes(study)
    chart, axes = create_class_chart("Images", study.present_classes, study.names)
    start = np.zeros(len(study.present_classes))
    for name, sizes in study.class_sizes.items():
        add_bars(axes, start, start + sizes[study.present_classes], SPLIT_COLORS[name], name)
        start = start + sizes[study.present_classes]
    axes.set_xlim(0, start.max() * 1.02)
    axes.xaxis.set_major_locator(create_integer_locator())
    add_legend(axes)
    return chart


def _plot_ranked_sizes(study: Study) -> Chart:
    chart, axes = create_chart("Classes, from the largest", "Images")
    for name, sizes in study.class_sizes.items():
        ranked = np.sort(sizes[study.present_classes])[::-1]
        edges = np.flatnonzero(np.diff(ranked, prepend=-1, append=-1))
        axes.stairs(ranked[edges[:-1]], edges, color=SPLIT_COLORS[name], lw=2, label=name)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(create_integer_locator())
    add_legend(axes)
    return chart


def label_order(study: Study) -> Chart:
    """Each training image's label against its position, before shuffling."""
    labels = study.example_split.labels
    chart, axes = create_chart("Position", "Class")
    # A long stretch of one label needs only its ends; a shuffled set needs only a sample.
    ends = np.append(np.flatnonzero(np.diff(labels)) + 1, len(labels))
    starts = np.append(0, ends[:-1])
    subset = slice(None, None, 1 + len(ends) // MAX_POINTS)
    gaps = np.full(len(ends), np.nan)
    positions = np.column_stack([starts, ends, gaps])[subset].ravel()
    axes.plot(
        positions, labels[starts][subset].repeat(3), color=BLUE, lw=2.5, solid_capstyle="round"
    )
    axes.yaxis.set_major_locator(create_integer_locator())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return chart


def class_examples(study: Study) -> Gallery:
    """A clear image of each class that has one; of many classes, of evenly spaced ones."""
    classes = np.flatnonzero(study.example_class_sizes)
    count = min(len(classes), MAX_EXAMPLES)
    cells = [
        create_cell(example, format_class_title(label, study.names[label]))
        for label in classes[np.arange(count) * len(classes) // count].tolist()
        for example in study.select_examples(label, 1)
    ]
    return Gallery([Strip("", cells)])


def exposure_extremes(study: Study) -> Gallery:
    """The darkest and the brightest training images, no two of one track."""
    train = study.example_split
    order = np.argsort(study.brightness, kind="stable")
    dark, bright = (
        select_first_per_track(train, rows)[:EXTREME_COUNT] for rows in (order, order[::-1])
    )
    return Gallery(
        [
            Strip("Darkest", [create_cell(train.images[row]) for row in dark]),
            Strip(
                "The same, brightened",
                [create_cell(stretch_contrast(train.images[row] / 255)) for row in dark],
            ),
            Strip("Brightest", [create_cell(train.images[row]) for row in bright]),
        ]
    )
