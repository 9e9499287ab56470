"""Reads GTSRB in the official or torchvision layout: zipped, extracted or both."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.labels import normalize_label
from tsr_jax.data.listing import Entry, Listing, parse_track_name
from tsr_jax.data.pool import TEST, TRAIN
from tsr_jax.errors import UserError, format_items
from tsr_jax.io.file_discovery import has_image_suffix
from tsr_jax.io.tables import IMAGE_COLUMNS, MAX_TABLE_BYTES, NoHeaderError, Row, parse_table

_TRAINING = r"/final_training/images/(\d+)/([^/]+)\.\w+$"
_TORCHVISION_TRAINING = r"/gtsrb/training/(\d+)/([^/]+)\.\w+$"
_TEST = r"/final_test/images/()([^/]+)\.\w+$"


def list_official(tree: FileTree) -> Listing | None:
    """List the official layout, or return None for any other."""
    training = _find_images(tree, _TRAINING) or _find_images(tree, _TORCHVISION_TRAINING)
    test = {stem: file for (_, stem), file in _find_images(tree, _TEST).items()}
    if not training and not test:
        return None
    listing = Listing()
    for (label, _), file in sorted(training.items()):
        listing.entries.append(Entry(file, label, TRAIN, parse_track_name(file.name, label)))
    if table := _find_test_table(tree):
        labels = _read_test_labels(table)
        if unlabelled := sorted(test.keys() - labels.keys()):
            raise UserError(f"{table} has no row for {format_items(unlabelled, 5)}. Copy it again.")
        listing.entries += [Entry(test[stem], labels[stem], TEST) for stem in sorted(test)]
        if absent := sorted(labels.keys() - test.keys()):
            listing.notices.append(
                f"{len(absent):,} test images of GT-final_test.csv are missing: "
                f"{format_items(absent, 5)}."
            )
    elif test:
        listing.notices.append("The test labels are missing: add GTSRB_Final_Test_GT.zip.")
    return listing


def _find_images(tree: FileTree, pattern: str) -> dict[tuple[str, ...], File]:
    """Index images by class and stem, so that one that is both zipped and extracted counts once."""
    search, above = re.compile(pattern).search, "/" + "/".join(tree.root.parts[-2:]).lower()
    matches: dict[tuple[str, ...], File] = {}
    for file in tree.files:
        if (match := search(f"{above}/{file.name.lower()}")) and has_image_suffix(file.name):
            matches[match.groups()] = file  # zips come last, and their files have checksums
    return matches


def _find_test_table(tree: FileTree) -> File | None:
    for file in reversed(tree.files):
        if file.name.lower().endswith("gt-final_test.csv"):
            try:
                _read_rows(file, "path", "label")
                return file
            except NoHeaderError:
                _read_rows(file, "path")  # only the unlabelled official table may have this name
    return None


def _read_test_labels(table: File) -> dict[str, str]:
    labels: dict[str, str] = {}
    for row in _read_rows(table, "path", "label"):
        stem, label = (
            PureWindowsPath(row.cells["path"].lower()).stem,
            normalize_label(row.cells["label"]),
        )
        if not label.isdecimal():
            raise row.make_error(f"the class must be a number, not '{row.cells['label']}'.")
        if labels.setdefault(stem, label) != label:
            raise row.make_error(f"{stem} is already labelled {labels[stem]}. Keep one label.")
    return labels


def _read_rows(table: File, *required: str) -> Iterator[Row]:
    return parse_table(table.read(MAX_TABLE_BYTES), str(table), IMAGE_COLUMNS, required)
