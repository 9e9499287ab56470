"""CSV files of path and label, with an optional box, group and split. Kaggle's GTSRB is one."""

import posixpath
import re
from collections.abc import Iterator

from tsr_jax.data.file_tree import TABLE_SUFFIXES, File, FileTree
from tsr_jax.data.labels import normalize_label
from tsr_jax.data.listing import (
    Entry,
    find_common_directory,
    is_split_word,
    parse_split_name,
    parse_track_name,
)
from tsr_jax.data.pool import TRAIN
from tsr_jax.data.readers.box_columns import BoxColumns, find_box_columns, find_box_like_columns
from tsr_jax.data.readers.table_paths import PathResolver
from tsr_jax.errors import UserError
from tsr_jax.io.file_discovery import has_image_suffix
from tsr_jax.io.tables import (
    IMAGE_COLUMNS,
    MAX_TABLE_BYTES,
    SEPARATORS,
    Row,
    Sheet,
    decode_table,
    find_header,
    normalize_heading,
)

_WORKBOOKS = (".xlsx", ".xls", ".ods")
_TEXT = ".txt"  # Excel's "Unicode Text"; skipped silently if it has no header
_MAX_TEXT_FILES = 20  # more than this are per-image files
_REQUIRED = ("path", "label")
_COLUMNS = {
    **IMAGE_COLUMNS,
    "group": ("group", "groupid", "track", "trackid"),
    "split": ("split", "subset", "set"),
}
_MISSING = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null"}  # from R, pandas and SQL
_BACKUP = re.compile(r"(?<![a-z])(old|bak|backup|copy|copie|copia|kopie|alt|orig|v\d+)(?![a-z])")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")

type Entries = dict[tuple[File, int, tuple[float, ...] | None], Entry]


def list_manifests(tree: FileTree) -> tuple[list[Entry], dict[File, UserError]]:
    """Return the entries of all manifests, and the reason why each other table is not one."""
    resolver = PathResolver(tree)
    tables: dict[File, Entries] = {}
    skipped_tables: dict[File, UserError] = {}
    for table in _find_tables(tree):
        try:
            sheet = _open_manifest(table, resolver)
        except UserError as error:
            if not table.name.lower().endswith(_TEXT):
                skipped_tables[table] = error
        else:
            tables[table] = _read_entries(sheet, table, resolver)
    entries = [entry for table in _deduplicate_tables(tables) for entry in tables[table].values()]
    # Sorted, so that the order of the rows does not change the data set.
    return sorted(dict.fromkeys(entries), key=lambda e: (e.file.name, e.box or ())), skipped_tables


def _open_manifest(table: File, resolver: PathResolver) -> Sheet:
    """Parse the header of `table`, or raise if it does not list labelled images."""
    if table.name.lower().endswith(_WORKBOOKS):
        raise UserError(f"{table} is a workbook. If it holds the labels, save it as CSV.")
    sheet = find_header(_read_text(table), str(table), _COLUMNS, _REQUIRED)
    headings = list(map(normalize_heading, sheet.header))
    if "confidence" in headings:
        raise UserError(f"{table} has a confidence column, as predictions do.")
    index = next(headings.index(alias) for alias in _COLUMNS["path"] if alias in headings)
    paths = (cells[index] for _, cells in sheet.iterate_records() if index < len(cells))
    if all(resolver.is_other_file(path) for path in paths):
        raise UserError(f"{table} adds no images. Give a row to each.")
    return sheet


def _read_text(table: File) -> str:
    return decode_table(table.read(MAX_TABLE_BYTES), str(table))


def _read_entries(sheet: Sheet, table: File, resolver: PathResolver) -> Entries:
    indices = sheet.find_columns(_COLUMNS)
    box = find_box_columns(sheet, set(indices.values()))
    split = _infer_split(table)
    entries: Entries = {}
    numbers: dict[str, str] = {}
    for row in sheet.iterate_rows(indices | (box.indices if box else {}), _REQUIRED):
        entry = _parse_entry(row, resolver.find(row, table), split, box)
        first = entries.setdefault((entry.file, entry.split, entry.box), entry)
        if first is not entry and normalize_label(first.label) != normalize_label(entry.label):
            raise row.make_error(f"{entry.file.name} is already labelled {first.label}. Keep one.")
        if f"/{entry.label}/" not in f"/{entry.file.name}":  # two directories are two classes
            other = numbers.setdefault(normalize_label(entry.label), entry.label)
            if bool(_THOUSANDS.fullmatch(other)) != bool(_THOUSANDS.fullmatch(entry.label)):
                raise row.make_error(
                    f"{entry.label} and {other} may be one class or two. Rename one."
                )
    return entries


def _infer_split(table: File) -> int | None:
    named = [
        split
        for name in table.name.split("/")[-2:]
        if (split := parse_split_name(name)) is not None
    ]
    return named[-1] if named else None


def _deduplicate_tables(tables: dict[File, Entries]) -> list[File]:
    """Drop duplicate tables. Tables may partition the images; conflicting versions raise."""
    if len(tables) < 2:
        return list(tables)
    contents = {
        table: frozenset(
            (e.file, normalize_label(e.label), e.box, e.track) for e in entries.values()
        )
        for table, entries in tables.items()
    }
    of_splits = frozenset().union(*(contents[t] for t in tables if _infer_split(t) is not None))
    unique: dict[object, File] = {}
    for table, entries in tables.items():
        if (
            _infer_split(table) is not None or contents[table] != of_splits
        ):  # skip all.csv next to train.csv
            unique.setdefault((contents[table], frozenset(entries)), table)
    owners: dict[object, dict[int | None, File]] = {}
    for table in unique.values():
        split, stem = _infer_split(table), posixpath.splitext(table.name.lower())[0]
        series = re.sub(r"[\W_]", "", _BACKUP.sub("", stem)), split
        for key in (series, *{entry.file for entry in tables[table].values()}):
            others = owners.setdefault(key, {})
            for other_split, other in others.items():
                if split == other_split or None in (split, other_split):
                    raise UserError(
                        f"{other} and {table} are two versions of the labels. Choose one, and "
                        "move the other out of the data directory; or join them into one table."
                    )
            others[split] = table
    return list(unique.values())


def can_relabel(table: File, entries: list[Entry]) -> bool:
    """Return whether a table with unknown columns may give `entries` other labels, or boxes."""
    parent = table.name[: table.name.rfind("/") + 1]
    rows = [
        [cell.strip() for cell in re.split(f'[{SEPARATORS}"]', line)]
        for line in _read_text(table).replace("\\", "/").splitlines()
    ]
    labels = {normalize_label(cell) for cells in rows for cell in cells}
    entries_by_name = {entry.file.name: entry for entry in entries}
    named = [
        (entries_by_name[name], cells)
        for cells in rows
        for cell in cells
        if (name := posixpath.normpath(parent + cell)) in entries_by_name
    ]
    relabelled = any(normalize_label(entry.label) not in labels for entry, _ in named)
    return relabelled or find_box_like_columns([cells for _, cells in named]) is not None


def _find_tables(tree: FileTree) -> Iterator[File]:
    """Yield the tables above the images or in a split directory, not those in class directories."""
    tables = [f for f in tree.files if f.name.lower().endswith((*TABLE_SUFFIXES, *_WORKBOOKS))]
    texts = [file for file in tree.files if file.name.lower().endswith(_TEXT)]
    tables += texts if len(texts) <= _MAX_TEXT_FILES else []
    top = find_common_directory(file.name for file in tree.files if has_image_suffix(file.name))
    for table in tables:
        directory, _, name = table.name.lower().rpartition("/")
        above = not directory or top.lower().startswith(f"{directory}/")
        # Kaggle's Meta.csv lists one drawing a class, and GT-*.csv describe the original files.
        foreign = name == "meta.csv" or name.startswith("gt-")
        if (above or is_split_word(directory.rpartition("/")[2])) and not foreign:
            yield table


def _parse_entry(
    row: Row, file: File, table_split: int | None, columns: BoxColumns | None
) -> Entry:
    label, split = row.cells["label"], table_split
    if label in _MISSING and f"/{label}/" not in f"/{file.name}":
        raise row.make_error(f"{label} stands for a missing label. Fill it in or delete the row.")
    if "split" in row.cells and (split := parse_split_name(row.cells["split"])) is None:
        raise row.make_error(f"the split must be train, val or test, not '{row.cells['split']}'.")
    if split is None:
        directories = [name for name in file.name.split("/")[:-1] if is_split_word(name)]
        named = [name for name in directories if name.casefold() != label.casefold()]
        split = parse_split_name(named[0]) if named else None
    group = row.cells.get("group")
    track = f"group {group}" if group else parse_track_name(file.name, label)
    return Entry(
        file, label, split or TRAIN, track, columns.parse_box(row) if columns else None, group
    )
