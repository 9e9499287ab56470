"""Reads CSV files as people and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tsr_jax.errors import UserError

MAX_TABLE_BYTES = 256 * 2**20
_TITLE_ROWS = 30  # the header must be within this many rows
SEPARATORS = ",;\t|"
# What spreadsheets save as, in each region. Among all encodings, short tables are often mistaken.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman",
    "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256",
    "cp874", "cp932", "cp949", "gb18030", "big5",
)  # fmt: skip
# In Excel's languages: #N/A, #WERT!, #¿NOMBRE?, #NV, #HIÁNYZIK. Then a narrow column, and Calc's.
_FAILED_FORMULA = re.compile(
    r"#[^\s]* ?[!?]|#[^\W\d]+/[^\W\d]+|#(NV|NA|ND|YOK|HI.NYZIK|NEDOSTUPN.|NEN._K_DISPOZICI)"
    r"|#GETTING_DATA|#{3,}|(Err|Fehler|Erro|Errore|Fout) ?: ?[57]\d\d"
)

# Headings of each column, the preferred first; case, spaces and punctuation do not count.
Columns = Mapping[str, Sequence[str]]
IMAGE_COLUMNS: Columns = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "picture", "imagename"),
    "label": ("label", "classid", "class", "classname", "category", "sign", "labels"),
}


class NoHeaderError(UserError):
    """The table lacks the required columns."""


class Row(NamedTuple):
    table: str
    line: int
    cells: dict[str, str]  # non-empty cells only

    def make_error(self, cause: str) -> UserError:
        return UserError(f"{self.table}, line {self.line}: {cause}")

    def parse_number(self, column: str) -> float:
        text = self.cells.get(column, "")
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise self.make_error(f"{column} '{text}' is ambiguous. Leave out the comma.")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.make_error(f"{column} must be a number, not '{text}'.")
        return value


def read_table(
    path: Path, columns: Columns, required: Sequence[str], headerless: bool = False
) -> Iterator[Row]:
    """Return the rows of the CSV file at `path`; see `parse_table`."""
    return parse_table(read_content(path), str(path), columns, required, headerless)


def read_content(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")
    try:
        with path.open("rb") as file:
            return file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(content: bytes, name: str) -> str:
    """Decode `content` in its detected encoding. Errors refer to it as `name`."""
    import chardet  # slow to import

    matches = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
    try:
        return content.decode(matches["encoding"] or "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}, line {line}: this is not text. Save it as UTF-8.") from error


def parse_table(
    content: bytes, name: str, columns: Columns, required: Sequence[str], headerless: bool = False
) -> Iterator[Row]:
    """Return the rows below the header. If `headerless`, the columns may be just `required`."""
    table = find_header(decode_table(content, name), name, columns, required, headerless)
    return table.iterate_rows(table.find_columns(columns), required)


def decode_table(content: bytes, name: str) -> str:
    if len(content) > MAX_TABLE_BYTES:
        raise UserError(f"{name} is larger than {MAX_TABLE_BYTES >> 20} MB, the limit for a table.")
    return decode_text(content, name)


@dataclass(frozen=True)
class Sheet:
    """A table whose separator and header are known."""

    name: str
    text: str
    separator: str
    line: int  # of the header, or before the first row
    header: list[str]

    def make_error(self, cause: str) -> UserError:
        return Row(self.name, self.line, {}).make_error(cause)

    def find_columns(self, columns: Columns) -> dict[str, int]:
        headings, indices = list(map(normalize_heading, self.header)), {}
        for column, aliases in columns.items():
            if matches := [alias for alias in aliases if alias in headings]:
                if headings.count(matches[0]) > 1:
                    raise self.make_error(f"two columns are named {matches[0]}. Remove one.")
                indices[column] = headings.index(matches[0])
        return indices

    def iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells."""
        for line, cells in _parse_records(self.text, self.name, self.separator):
            if line > self.line and cells != self.header:
                yield line, cells

    def iterate_rows(self, indices: Mapping[str, int], required: Sequence[str]) -> Iterator[Row]:
        if (index := self.text.find("\0")) >= 0:
            row = Row(self.name, self.text.count("\n", 0, index) + 1, {})
            raise row.make_error("a zero byte is not text. Save it as 'CSV UTF-8'.")
        width = len(self.header)
        for line, cells in self.iterate_records():
            filled = {
                c: cells[index]
                for c, index in indices.items()
                if index < len(cells) and cells[index]
            }
            row = Row(self.name, line, filled)
            if len(cells) > width:
                raise row.make_error(
                    f"{len(cells)} cells for {width} columns. Quote text in cells."
                )
            if "\n" in (used := "".join(filled.values())) or "\r" in used:
                raise row.make_error("a cell runs over several lines. Is a quote left open?")
            for failed in filter(_FAILED_FORMULA.fullmatch, filled.values()):
                raise row.make_error(
                    f"{failed} is a spreadsheet's error. Fill it in or delete the row."
                )
            for column in required:
                if column not in filled:
                    raise row.make_error(f"there is no {column}. Fill it in or delete the row.")
            yield row


def find_header(
    text: str, name: str, columns: Columns, required: Sequence[str], headerless: bool = False
) -> Sheet:
    starts = {
        separator: list(itertools.islice(_parse_records(text, name, separator, False), _TITLE_ROWS))
        for separator in SEPARATORS
    }
    for separator, start in starts.items():
        for line, cells in start:
            headings = set(map(normalize_heading, cells))
            if all(headings.intersection(columns[column]) for column in required):
                return Sheet(name, text, separator, line, cells)
    for separator, start in starts.items() if headerless else ():
        if 2 * sum(len(cells) == len(required) for _, cells in start) > len(start):
            first = next(
                line for line, cells in start if len(cells) >= len(required)
            )  # skips a title
            return Sheet(name, text, separator, first - 1, [columns[c][0] for c in required])
    raise NoHeaderError(f"{name} needs a header row with the columns {', '.join(required)}.")


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _parse_records(
    text: str, name: str, separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield line numbers and stripped cells, skipping empty rows and comments."""
    lines = (match.group() for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = list(map(str.strip, record))
            while cells and not cells[-1]:
                cells.pop()
            comment = len(cells) == 1 and cells[0].startswith("#")
            if cells and not comment:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UserError(f"{name}, line {line}: {error}. Is a quote left open?") from error


def read_image_labels(table: Path) -> dict[Path, str]:
    """Return a CSV's labels by resolved image path. Paths are relative to the CSV."""
    labels: dict[Path, str] = {}
    for row in read_table(table, IMAGE_COLUMNS, ("path", "label")):
        path = table.parent / row.cells["path"].replace("\\", "/")
        if not path.is_file():  # or a misspelt row would silently be left out of the accuracy
            raise row.make_error(
                f"there is no file {path}. Paths are case-sensitive, and relative to the CSV."
            )
        path = path.resolve()
        if labels.setdefault(path, row.cells["label"]) != row.cells["label"]:
            raise row.make_error(f"{path.name} is already labelled {labels[path]}. Keep one label.")
    return labels
