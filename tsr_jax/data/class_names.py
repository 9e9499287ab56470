"""Applies --class_names to a data set, and matches its classes to a model's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.data.labels import LabelIndex
from tsr_jax.errors import UserError, format_items
from tsr_jax.io.tables import Row, decode_table, find_header, normalize_heading, read_content
from tsr_jax.signs.classes import Classes

# Candidate label columns. The first that covers all of the data's labels is used.
_LABELS = ("label", "folder", "classid", "class", "id", "number", "index")
_NAMES = ("signname", "name", "classname", "description", "meaning")
_COLUMNS = {"label": _LABELS, "name": _NAMES}


def read_class_names(flag: str) -> list[Row]:
    """Return the rows of the --class_names table, each with a name and its candidate labels."""
    if flag.casefold() in ("", "gtsrb"):
        return []
    path = Path(flag).expanduser()
    text = decode_table(read_content(path), str(path))
    sheet = find_header(text, str(path), _COLUMNS, ("label", "name"), headerless=True)
    labels = [alias for alias in _LABELS if alias in map(normalize_heading, sheet.header)]
    indices = sheet.find_columns({"name": _NAMES} | {alias: (alias,) for alias in labels})
    if rows := list(
        sheet.iterate_rows(indices, ("name", *labels) if len(labels) == 1 else ("name",))
    ):
        return rows
    raise UserError(f"--class_names={flag} has no rows. Give a label and a name in each.")


def apply_class_names(dataset: Dataset, rows: list[Row]) -> Dataset:
    assert dataset.origin is not None
    source_labels, used = dataset.origin.labels, np.unique(dataset.origin.samples.labels).tolist()
    columns = [LabelIndex(row.cells.get(column) for row in rows) for column in _LABELS]
    matches = max(
        (column.find_each(source_labels) for column in columns),
        key=lambda matches: sum(bool(matches[label]) for label in used),
    )
    if unnamed := [source_labels[label] for label in used if not matches[label]]:
        raise UserError(
            f"--class_names has no name for {format_items(unnamed, 5)}. "
            "Give a CSV with a label and a name for every class."
        )
    names = list(dataset.class_names)
    for label, indices in enumerate(matches):
        for row in (rows[index] for index in indices):
            names[label] = rows[indices[0]].cells["name"]
            if row.cells["name"] != names[label]:
                raise row.make_error(f"{source_labels[label]} already has another name. Keep one.")
    return replace(dataset, classes=replace(dataset.classes, names=tuple(names)))


def match_labels(dataset: Dataset, classes: Classes, source_labels: Sequence[str] = ()) -> Dataset:
    """Relabel `dataset` with a model's `classes`, excluding other classes with a warning.

    `source_labels` are the labels in the model's training data, if a table renamed them.
    """
    same = dataset.class_names == classes.names or (dataset.classes.is_gtsrb and classes.is_gtsrb)
    if same:
        return replace(dataset, classes=classes)
    all_splits = [dataset.origin.samples] if dataset.origin else dataset.splits.values()
    used = np.unique(np.concatenate([split.labels for split in all_splits])).tolist()
    matches = _find_classes(dataset.classes, classes, source_labels)
    if ambiguous := [dataset.class_names[label] for label in used if len(matches[label]) > 1]:
        raise UserError(
            f"The checkpoint has several classes named {ambiguous[0]}, so none matches."
        )
    unmatched = [dataset.class_names[label] for label in used if not matches[label]]
    if len(unmatched) == len(used):
        hint = "gtsrb if they are GTSRB's" if any(classes.meanings) else "CSV to name them alike"
        raise UserError(
            f"None of the data's classes ({format_items(unmatched, 3)}) is among the checkpoint's "
            f"({format_items(classes.names, 3)}). Give --class_names={hint}."
        )
    mapping = np.array([indices[0] if indices else -1 for indices in matches], np.int32)

    def relabel(split: Split) -> Split:
        return replace(split, labels=mapping[split.labels])

    def drop_unmatched(split: Split) -> Split:
        return split if (split.labels >= 0).all() else split.take(np.flatnonzero(split.labels >= 0))

    notice = f"The checkpoint lacks these classes, so they are left out: {format_items(unmatched)}."
    origin = dataset.origin
    return replace(
        dataset,
        classes=classes,
        train=drop_unmatched(relabel(dataset.train)),
        validation=(dataset.validation and drop_unmatched(relabel(dataset.validation))) or None,
        test=(dataset.test and drop_unmatched(relabel(dataset.test))) or None,
        notices=(*dataset.notices, notice) if unmatched else dataset.notices,
        origin=origin and replace(origin, samples=relabel(origin.samples)),
    )


def _find_classes(
    data_classes: Classes, classes: Classes, source_labels: Sequence[str]
) -> list[list[int]]:
    """Match by meaning, then by source label, by name, and by a name that is a meaning."""
    meanings = LabelIndex(classes.meanings)
    strategies = (
        [meanings.find(meaning)[:1] if meaning else [] for meaning in data_classes.meanings],
        LabelIndex(source_labels).find_each(data_classes.names),
        LabelIndex(classes.names).find_each(data_classes.names),
        meanings.find_each(data_classes.names),
    )
    return [next(filter(None, matches), []) for matches in zip(*strategies, strict=True)]
