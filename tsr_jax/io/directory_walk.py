"""Recursive directory traversal."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.io.output_markers import MARKER_FILE, find_outputs, is_output_directory

# Created by archivers, file managers and operating systems.
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def is_hidden(name: str) -> bool:
    return (
        name.startswith((".", "~$")) or name in _SYSTEM_NAMES
    )  # ~$ is the lock of a file open in Excel


def walk_directory(directory: str) -> Iterator[os.DirEntry[str]]:
    """Yield the visible entries under `directory` by name, following links but not cycles.

    Our own outputs are skipped, as is a directory such as runs/ that contains nothing else.
    """
    yield from _walk(directory, frozenset())


def _walk(directory: str, ancestors: frozenset[str]) -> Generator[os.DirEntry[str], None, bool]:
    """Yield the entries, and return whether any outputs were skipped."""
    try:
        entries = {entry.name: entry for entry in os.scandir(directory)}
    except OSError as error:
        raise UserError(f"Cannot list {directory}: {error.strerror}.") from error
    if ancestors and is_output_directory(directory, entries):
        return True
    ancestors |= {os.path.realpath(directory)}
    outputs = find_outputs(directory, entries)
    has_outputs = bool(outputs) or MARKER_FILE in entries
    for name in sorted(entries):
        if is_hidden(name) or name in outputs:
            continue
        if not is_directory(entry := entries[name]):
            yield entry
        elif not _is_link_cycle(entry, ancestors):
            children = _walk(entry.path, ancestors)
            try:
                first = next(children)
            except StopIteration as end:
                has_outputs |= end.value
                if not end.value:
                    yield entry
            else:
                yield from (entry, first)
                yield from children
    return has_outputs


def is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_link_cycle(entry: os.DirEntry[str], ancestors: frozenset[str]) -> bool:
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry.path)
    return any(Path(directory).is_relative_to(target) for directory in ancestors)
