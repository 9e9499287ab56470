"""Writes CSV that is safe from formula injection."""

import csv
import io
from collections.abc import Iterable
from typing import Any, TextIO


class _SafeWriter:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def writerow(self, cells: Iterable[Any]) -> None:
        line = io.StringIO()
        csv.writer(line).writerow(
            map(_escape_formula, cells)
        )  # with "\r\n", so that both are quoted
        self._file.write(line.getvalue().removesuffix("\r\n") + "\n")

    def writerows(self, rows: Iterable[Iterable[Any]]) -> None:
        for cells in rows:
            self.writerow(cells)


def _escape_formula(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula else cell


def create_csv_writer(file: TextIO) -> _SafeWriter:
    """Return a `csv.writer` equivalent that prefixes formula-like text with an apostrophe."""
    return _SafeWriter(file)
