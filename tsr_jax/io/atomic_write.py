"""Atomic writes: an output is created under a temporary name, and then renamed."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.io.temporary_files import make_temporary_path, remove_path

_WINDOWS_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0)  # seconds


def write_bytes(path: Path, content: bytes, *, durable: bool = True, replace: bool = True) -> None:
    with write_atomically(path, durable=durable, replace=replace) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str, *, replace: bool = True) -> None:
    """Write UTF-8 without translating line endings."""
    write_bytes(path, text.encode(errors="replace"), replace=replace)


@contextlib.contextmanager
def write_atomically(path: Path, *, durable: bool = True, replace: bool = True) -> Iterator[Path]:
    """Yield a temporary file or directory path that is renamed to `path` on success.

    Close it before the block ends, and map it only afterwards: Windows cannot rename an open file.
    A directory replaces the whole directory at `path`. `durable=False` skips fsync, for data that
    has a checksum and can be rebuilt. With `replace=False`, an existing `path` raises
    `FileExistsError`.
    """
    with _translate_errors(path):
        if path.is_char_device() or path.is_fifo():  # such as /dev/null, which must not be replaced
            yield path
            return
        target = path.resolve()  # preserves a symbolic link
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = make_temporary_path(target.parent, path.suffix)
        try:
            yield temporary_path
            if durable:
                _flush(temporary_path)
            if replace:
                _replace(temporary_path, target)
            else:
                _link_exclusively(temporary_path, target)
        finally:
            remove_path(temporary_path)


def remove_atomically(directory: Path) -> None:
    """Rename `directory` and then delete it, so that it is never seen half deleted."""
    temporary_path = make_temporary_path(directory.parent)
    _rename(directory, temporary_path)
    remove_path(temporary_path)


class _OutputExistsError(FileExistsError):
    """The output exists, as opposed to a file in place of one of its parent directories."""


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _OutputExistsError, BrokenPipeError:
        raise
    except OSError as error:
        reason = error.strerror or error
        raise UserError(
            f"Cannot write {path}: {reason}. Check the directory and its disk."
        ) from error


def _replace(temporary_path: Path, target: Path) -> None:
    if temporary_path.is_dir() and target.is_dir():
        old = make_temporary_path(target.parent)
        _rename(target, old)
        try:
            _rename(temporary_path, target)
        except BaseException:
            _rename(old, target)
            raise
        remove_path(old)
        return
    if target.is_file():
        with contextlib.suppress(OSError):  # not every file system has modes
            shutil.copymode(target, temporary_path)
    _rename(temporary_path, target)


def _link_exclusively(temporary_path: Path, target: Path) -> None:
    """Publish by hard link, which never overwrites; by rename for directories and on FAT."""
    try:
        os.link(temporary_path, target)
    except OSError:
        if os.path.lexists(target):
            raise _OutputExistsError(f"{target} exists already.") from None
        _rename(temporary_path, target)


def _rename(source: Path, target: Path) -> None:
    """Rename, retrying on Windows while a reader or virus scanner holds either file open."""
    for wait in _WINDOWS_RETRY_DELAYS if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(wait)
    source.replace(target)


def _flush(path: Path) -> None:
    """Fsync the files at `path` through writable handles, as Windows requires."""
    for file in [path, *path.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
