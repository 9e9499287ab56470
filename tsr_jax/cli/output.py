"""Results as text on standard output."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tsr_jax.errors import escape_unprintable
from tsr_jax.io.csv_writer import create_csv_writer

Record = Mapping[str, Any]


def format_percent(fraction: float | None, digits: int = 2) -> str:
    return "-" if fraction is None or fraction != fraction else f"{fraction:.{digits}%}"


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> None:
    """Aligned columns: the first `text_columns` to the left, and the numbers to the right."""
    lines = [[escape_unprintable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        left = map(str.ljust, cells[:text_columns], widths, strict=False)
        right = map(str.rjust, cells[text_columns:], widths[text_columns:], strict=False)
        print("  ".join([*left, *right]).rstrip())


def print_records(
    records: Iterable[Record],
    style: str,
    *,
    columns: Sequence[str],
    format_rows: Callable[[Record], Iterable[Record]],
    format_text: Callable[[Record], str],
    action: str = "read",
) -> int:
    """Prints each record as it arrives. Returns the exit status: 1 if any holds an error."""
    if style == "csv":
        writer = create_csv_writer(sys.stdout)
        writer.writerow(columns := [*columns, "error"])
    failure_count = 0
    for record in records:
        has_failed = "error" in record
        failure_count += has_failed
        if style == "jsonl":
            print(json.dumps(record))
        elif style == "csv":
            for row in [record] if has_failed else format_rows(record):
                writer.writerow([row.get(column) for column in columns])
        else:
            text = (
                f"  error: {escape_unprintable(record['error'])}"
                if has_failed
                else format_text(record)
            )
            print(f"{escape_unprintable(record['path'])}\n{text}")
    if failure_count:
        print(f"tsr: {failure_count:,} of the files could not be {action}.", file=sys.stderr)
    return 1 if failure_count else 0


_EDGES = ("left", "top", "right", "bottom")
SIGN_COLUMNS = (
    "path",
    "class_id",
    "name",
    "confidence",
    *_EDGES,
    "meaning",
    "code",
    "value",
    "unit",
)


def build_sign_row(path: str, sign: Record) -> dict[str, Any]:
    """A prediction or a detected sign, as a row with SIGN_COLUMNS."""
    row = {column: sign.get(column) for column in SIGN_COLUMNS}
    return row | {"path": path} | dict(zip(_EDGES, sign["box"], strict=True))


def format_class_line(fraction: float | None, record: Record) -> str:
    number = "" if record["class_id"] is None else record["class_id"]
    labels = ", ".join(filter(None, (record.get("meaning"), record.get("code"))))
    text = f"{record['name']} [{labels}]" if labels else record["name"]
    confidence = "" if fraction is None else f"{fraction:.1%}"
    return f"  {confidence:>6}  {number:>3}  {escape_unprintable(text)}"
