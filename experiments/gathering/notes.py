"""Our model-labelled notes on real photos, joined into the table that training reads."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gathering.sources import read_table
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.data.readers.drawings import COLUMNS


def write_notes(directory: Path) -> None:
    """`directory` holds `streets` already."""
    with (directory / "notes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [COLUMNS, *_read_rows("gtsdb_notes.csv"), *_resolve_street_notes(directory)]
        csv.writer(file).writerows(rows)


def _read_rows(table: str) -> list[list[str]]:
    return [list(row.values()) for row in read_table(table)]


def _resolve_street_notes(directory: Path) -> Iterator[list[object]]:
    """Joins our labels to the source's boxes by line number. Near-duplicates are left out."""
    photos = {path.stem: path for path in directory.glob("streets/**/*.jpg")}
    label_files = {path.stem: path for path in directory.glob("streets/**/*.txt")}
    for stem, line, label in _read_rows("street_notes.csv"):
        numbers = np.array(label_files[stem].read_text().splitlines()[int(line)].split(), float)
        with Image.open(photos[stem]) as photo:
            box = boxes.make_boxes(numbers[1:3] * photo.size, numbers[3:] * photo.size)
        yield [photos[stem].relative_to(directory).as_posix(), *box.round(1), label]
