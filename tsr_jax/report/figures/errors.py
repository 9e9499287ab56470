"""Figures of the errors on the held-out split. A gallery is None if there are no errors."""

import numpy as np
from matplotlib.colors import LogNorm

from tsr_jax.metrics import classification
from tsr_jax.report.chart import (
    BLUE,
    GREEN,
    GRID_COLOR,
    MAX_NAMED_CLASSES,
    MUTED,
    ORANGE,
    TEXT_COLOR,
    WORST_CLASS_COUNT,
    Chart,
    add_legend,
    create_chart,
    create_class_chart,
    create_integer_locator,
    format_percentage,
)
from tsr_jax.report.gallery import Cell, Gallery, Strip, create_cell
from tsr_jax.report.study import Study, select_first_per_group, select_first_per_track

MAX_PAIRS = 6
MAX_ERRORS = 12


def class_scores(study: Study) -> Chart:
    """Precision, recall and F1 of each class; of many classes, of those with the lowest F1."""
    scores, classes = study.scores, study.present_classes
    if len(classes) > MAX_NAMED_CLASSES:
        scored = np.flatnonzero(scores.counts)
        classes = scored[np.lexsort((-scores.counts[scored], scores.f1[scored]))][
            :WORST_CLASS_COUNT
        ]
    scores, rows = (
        classification.ClassScores(*(each[classes] for each in scores)),
        np.arange(len(classes)),
    )
    chart, axes = create_class_chart("Score", classes, study.names)
    axes.hlines(rows, 0, 1, GRID_COLOR, lw=0.5, transform=axes.get_yaxis_transform(), zorder=1)
    for values, marker, color, label in (
        (scores.precision, "o", BLUE, "precision"),
        (scores.recall, "D", ORANGE, "recall"),
        (scores.f1, "|", TEXT_COLOR, "F1"),
    ):
        ms = 4.5 * {"o": 1.1, "D": 0.8, "|": 1.7}[marker]
        axes.plot(values, rows, marker, color=color, ms=ms, clip_on=False, label=label)
    low = min(0.98, np.nanmin(scores[1:]))
    axes.locator_params("x", nbins=4)
    axes.set_xlim(low - 0.04 * (1 - low), 1 + 0.04 * (1 - low))
    axes.xaxis.set_major_formatter(format_percentage)
    add_legend(axes)
    return chart


def recall_by_class_size(study: Study) -> Chart:
    """Whether classes with few training images are recognised worse."""
    sizes, recall = study.example_class_sizes, study.scores.recall
    chart, axes = create_chart("Images of the class", "Recall", height=2.7, left=0.72)
    points = np.unique(np.column_stack([sizes, recall.round(3)])[study.scores.counts > 0], axis=0)
    axes.plot(*points.T, "o", color=GREEN, ms=5, alpha=0.75, mew=0, clip_on=False)
    low = min(0.98, np.nanmin(recall))
    normalized = np.column_stack([sizes / sizes.max(), recall / (1 - low)])
    for label in np.argsort(recall)[:5]:
        neighbours = (np.abs(normalized - normalized[label]).max(axis=1) < 0.05).sum() - 1
        if recall[label] < 1 and not neighbours:
            point = (sizes[label], recall[label])
            axes.annotate(
                str(label), point, (5, -3), textcoords="offset points", size=8, c=TEXT_COLOR
            )
    axes.set(xlim=(0, 1.08 * sizes.max()), ylim=(low - 0.06 * (1 - low), 1 + 0.04 * (1 - low)))
    axes.xaxis.set_major_locator(create_integer_locator())
    axes.yaxis.set_major_formatter(format_percentage)
    return chart


def confusion_matrix(study: Study) -> Chart:
    """Each row as fractions of its class, on a logarithmic scale, so that rare errors show."""
    classes, predictions = select_matrix_classes(study), study.predictions
    matrix_indices = np.full(len(study.names), len(classes))
    matrix_indices[classes] = np.arange(len(classes))
    counts = np.zeros((len(classes) + 1, len(classes) + 1))
    np.add.at(
        counts, (matrix_indices[predictions.split.labels], matrix_indices[predictions.predicted]), 1
    )
    fractions = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[:-1, :-1]
    chart, axes = create_chart("Predicted class", "True class", height=4.3, right=0.66)
    cells = axes.imshow(
        np.ma.masked_equal(fractions, 0), "YlGnBu", LogNorm(5e-4, 1), interpolation="none"
    )
    axes.grid(visible=False)
    axes.spines[:].set(visible=True, color=GRID_COLOR)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(create_integer_locator(10))
    if classes[-1] != len(classes) - 1:  # rows are not class numbers, so each needs its own
        axes.set(xticks=[], yticks=[])
        style = {"size": min(8, 260 / len(classes)), "color": MUTED}
        for row, label in enumerate(map(str, classes)):
            y_transform, x_transform = axes.get_yaxis_transform(), axes.get_xaxis_transform()
            axes.text(-0.01, row, label, style, ha="right", va="center", transform=y_transform)
            axes.text(
                row, -0.01, label, style, ha="center", va="top", rotation=90, transform=x_transform
            )
        axes.xaxis.labelpad = axes.yaxis.labelpad = 20
    scale = chart.colorbar(cells, cax=axes.inset_axes((1.025, 0, 0.03, 1)))
    scale.set_ticks([0.001, 0.01, 0.1, 1], labels=["0.1%", "1%", "10%", "100%"])
    scale.minorticks_off()
    scale.ax.tick_params(length=0, labelsize=8, labelcolor=MUTED)
    scale.ax.spines[:].set_visible(False)
    return chart


def select_matrix_classes(study: Study) -> np.ndarray:
    """The classes with images; of many, those of the most frequent errors."""
    if len(study.present_classes) <= MAX_NAMED_CLASSES:
        return study.present_classes
    confused = [label for *pair, _ in study.confusions for label in pair]
    return np.sort(
        list(dict.fromkeys([*confused, *study.present_classes.tolist()]))[:WORST_CLASS_COUNT]
    )


def confused_pairs(study: Study) -> Gallery | None:
    """The most frequent errors, each beside training images of both classes."""
    predictions, strips = study.predictions, []
    for true, predicted, count in study.confusions[:MAX_PAIRS]:
        rows = np.flatnonzero(
            (predictions.split.labels == true) & (predictions.predicted == predicted)
        )
        cells = [
            create_cell(predictions.split.images[row], "misclassified")
            for row in select_first_per_track(predictions.split, rows)[:2]
        ]
        title = _format_confusion(study, true, predicted)
        title += f": {count:,} of {study.scores.counts[true]:,}"
        strips.append(Strip(title, cells + _create_example_cells(study, true, predicted, 2)))
    return Gallery(strips) if strips else None


def confident_mistakes(study: Study) -> Gallery | None:
    """The most confident error of each pair of classes, beside training images of both."""
    predictions, strips = study.predictions, []
    errors = _sort_errors_by_confidence(study)
    pairs = predictions.split.labels[errors] * len(study.names) + predictions.predicted[errors]
    for row in select_first_per_group(errors, pairs)[:MAX_ERRORS]:
        true, predicted = predictions.split.labels[row], predictions.predicted[row]
        error_cell = create_cell(
            predictions.split.images[row], f"{predictions.confidence[row]:.1%}"
        )
        cells = [error_cell, *_create_example_cells(study, true, predicted, 1)]
        strips.append(Strip(_format_confusion(study, true, predicted), cells))
    return Gallery(strips, cell_width=128) if strips else None


def every_mistake(study: Study, limit: int = 66) -> Gallery | None:
    """All the errors, most confident first; None if there are more than `limit`."""
    predictions, rows = study.predictions, _sort_errors_by_confidence(study)
    if not 0 < len(rows) <= limit:
        return None
    labels = zip(predictions.split.labels[rows], predictions.predicted[rows], strict=True)
    captions = (f"{true} \N{RIGHTWARDS ARROW} {predicted}" for true, predicted in labels)
    return Gallery(
        [Strip("", list(map(create_cell, predictions.split.images[rows], captions, strict=False)))]
    )


def _sort_errors_by_confidence(study: Study) -> np.ndarray:
    errors = np.flatnonzero(~study.predictions.hits)
    return errors[np.argsort(-study.predictions.confidence[errors], kind="stable")]


def _format_confusion(study: Study, true: int, predicted: int) -> str:
    return f"{study.names[true]} \N{RIGHTWARDS ARROW} {study.names[predicted]}"


def _create_example_cells(study: Study, true: int, predicted: int, count: int) -> list[Cell]:
    return [
        create_cell(example, f"{role}: {label}")
        for role, label in (("true", true), ("predicted", predicted))
        for example in study.select_examples(label, count)
    ]
