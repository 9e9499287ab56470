"""Reads a file that lists signs: one a line, or a table with a header."""

import contextlib
import csv
import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tsr_jax.errors import UserError, format_suggestion
from tsr_jax.io import tables
from tsr_jax.io.tables import NoHeaderError, Row
from tsr_jax.signs.catalogue import load_catalogue
from tsr_jax.signs.classes import Classes
from tsr_jax.signs.codes import parse_code
from tsr_jax.signs.values import normalize_name, split_class_value

MAX_LIST_BYTES = 2**20
# In order of precedence. An id may be just a row number, so it counts only if nothing else does.
_COLUMNS = {
    "meaning": ("meaning", "meanings"),
    "code": ("code", "codes", "signcode", "trafficsign"),
    "name": ("name", "names", "signname", "classname"),
    "sign": ("sign", "signs", "label", "labels", "class", "classes"),
    "id": ("classid", "id"),
}

log = logging.getLogger(__name__)


def _normalize_key(text: str) -> str:
    return re.sub(r"--g\d+$", "", normalize_name(text))


class _Index:
    """Class ids by meaning, name, national code or id."""

    def __init__(self, classes: Classes) -> None:
        self.count = len(classes)
        self.by_name = {name: n for n, name in enumerate(classes.names)}
        ids_by_meaning: dict[str | None, set[int]] = defaultdict(set)
        # A sign of the catalogue that this model lacks is there too, with no id.
        self.ids: dict[str, set[int]] = defaultdict(set)
        for n, (name, meaning) in enumerate(zip(classes.names, classes.meanings, strict=True)):
            ids_by_meaning[meaning].add(n)
            self.ids[_normalize_key(name)].add(n)
        for entry in load_catalogue():
            self.ids[entry.meaning] |= ids_by_meaning[entry.meaning]
            self.ids[_normalize_key(entry.name)] |= ids_by_meaning[entry.meaning]

    def find_ids(self, text: str) -> set[int] | None:
        """None if `text` names no sign. A name of digits takes precedence over an id."""
        if text in self.by_name:
            return {self.by_name[text]}
        key = _normalize_key(text)
        if key in self.ids:
            return self.ids[key]
        if key[2:3] == ":":
            return self._find_code(text)
        return self.find_id(text)

    def _find_code(self, code: str) -> set[int] | None:
        """A code without a speed stands for every speed. DE:265[3.8] is the class of DE:265."""
        meanings = set()
        for meaning, value in parse_code(code):
            meanings |= {meaning} & self.ids.keys()
            if value is None:
                meanings |= {key for key in self.ids if split_class_value(key)[0] == meaning}
        return set().union(*(self.ids[meaning] for meaning in meanings)) if meanings else None

    def find_id(self, text: str) -> set[int] | None:
        number = re.fullmatch(r"([0-9]{1,9})(?:[.,]0+)?", text)
        return {int(number[1])} if number and int(number[1]) < self.count else None

    def make_error(self, row: Row, text: str) -> UserError:
        hint = format_suggestion(text[:200], self.ids) or " `tsr signs` lists them."
        return row.make_error(
            f"{text[:200]!r} is not a sign's meaning, name, national code or id "
            f"(0 to {self.count - 1}).{hint}"
        )


def read_sign_list(path: Path, classes: Classes) -> set[int]:
    """The ids of the listed classes. Signs of the catalogue that the model lacks are skipped."""
    content = tables.read_content(path)
    if len(content) > MAX_LIST_BYTES:
        raise UserError(f"{path} is larger than 1 MB, the limit for a list of signs.")
    text, index = tables.decode_text(content, str(path)), _Index(classes)
    rows = _parse_table(text, str(path))
    if rows is None:
        matches = list(_resolve_lines(text, str(path), index))
    else:
        matches = [_resolve_row(row, index) for row in rows]
    if not any(matches):
        raise UserError(f"{path} lists none of this model's classes. List them, one a line.")
    if missing_count := matches.count(set()):
        log.warning("This model has no class for %d of the signs in %s.", missing_count, path)
    return set().union(*matches)


def _parse_table(text: str, name: str) -> Iterator[Row] | None:
    for column in sorted(_COLUMNS, key="sign".__eq__):  # "Signs" may be the title of a table
        with contextlib.suppress(NoHeaderError):
            sheet = tables.find_header(text, name, _COLUMNS, [column])
            return sheet.iterate_rows(sheet.find_columns(_COLUMNS), [])
    return None


def _resolve_row(row: Row, index: _Index) -> set[int]:
    if not row.cells:
        raise row.make_error("there is no sign. Fill it in or delete the row.")
    labels = [text for column, text in row.cells.items() if column != "id"]
    for matches in map(index.find_ids, labels) if labels else [index.find_id(row.cells["id"])]:
        if matches is not None:
            return matches
    raise index.make_error(row, labels[0] if labels else row.cells["id"])


def _resolve_lines(text: str, name: str, index: _Index) -> Iterator[set[int]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        entry, row = line.strip().strip(tables.SEPARATORS + " "), Row(name, number, {})
        if (matches := index.find_ids(entry)) is not None:  # whole, since a name may hold a comma
            yield matches
        elif not entry.startswith("#") and (cells := _split_cells(entry)):
            cell_ids = [index.find_ids(cell) for cell in cells]
            if len(cells) > 1 and any(cell_ids) and any(ids != cell_ids[0] for ids in cell_ids):
                raise row.make_error(
                    "these cells do not name one sign. Put each sign on a line of its own, or "
                    "add a header row that says which column is the meaning, code, name or id."
                )
            if cell_ids[0] is None:
                raise index.make_error(row, cells[0] if len(cells) == 1 else entry)
            yield cell_ids[0]


def _split_cells(line: str) -> list[str]:
    separator = next((candidate for candidate in "\t;|" if candidate in line), ",")
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator), [])
    return [cell.strip() for cell in cells if cell.strip()]
