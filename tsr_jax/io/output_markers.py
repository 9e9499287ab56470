"""Marks our own outputs, so that no command reads them as data."""

import os
from collections.abc import Collection
from pathlib import Path

from tsr_jax.errors import UserError

MARKER_FILE = ".tsr-outputs"  # one name per line
_EVERYTHING = "/"  # no file has this name
# Runs and reports are recognized by their content, as older ones have no marker.
_RUN = {"config.json", "environment.json"}
_RUN_OUTPUTS = {*_RUN, "history.json", "metrics.json", "checkpoints", "tensorboard", "report_files"}
_REPORT_FILES = {"accuracy.csv", "layers.csv", "class_examples.png"}


def mark_file(path: Path) -> None:
    """Mark `path` as an output. Call it before writing among the user's files."""
    _append_marker(path.parent, path.name)


def mark_directory(directory: Path) -> None:
    """Create and mark an output-only directory, which is read only when named explicitly."""
    if _EVERYTHING not in _read_markers(directory):
        _append_marker(directory, _EVERYTHING)


def is_output_directory(directory: str, names: Collection[str]) -> bool:
    """Return whether `directory`, which contains `names`, holds only outputs."""
    marked = MARKER_FILE in names and _EVERYTHING in _read_markers(Path(directory))
    return marked or _is_run(names) or _REPORT_FILES.issubset(names)


def find_outputs(directory: str, names: Collection[str]) -> set[str]:
    """Return the subset of `names` in `directory` that are outputs."""
    marked = _read_markers(Path(directory)) if MARKER_FILE in names else set()
    return (marked | _RUN_OUTPUTS if _is_run(names) else marked).intersection(names)


def _is_run(names: Collection[str]) -> bool:
    return _RUN.issubset(names) and ("checkpoints" in names or ".lock" in names)


def _read_markers(directory: Path) -> set[str]:
    try:
        return set(os.fsdecode((directory / MARKER_FILE).read_bytes()).split("\n"))
    except OSError:
        return set()


def _append_marker(directory: Path, name: str) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / MARKER_FILE).open("ab") as marker_file:
            marker_file.write(
                os.fsencode(f"\n{name}\n")
            )  # on its own line, even after a truncated one
    except OSError as error:
        raise UserError(
            f"Cannot write in {directory}: {error.strerror}. Check the directory and its disk."
        ) from error
