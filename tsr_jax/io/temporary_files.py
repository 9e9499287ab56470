"""Temporary names that identify their process, so that abandoned files can be removed."""

import contextlib
import functools
import os
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

ABANDONED_SECONDS = 24 * 3600  # for files of another machine, whose processes are not visible
_NAME = re.compile(r"\.partial-(?:tsr-(?P<machine>\w{8})-(?P<process>\d+)-)?[0-9a-f]{12}(\.|$)")


def make_temporary_path(directory: Path, suffix: str = "") -> Path:
    """Return an unused path in `directory`, after removing abandoned files there."""
    remove_abandoned_files(directory)
    return (
        directory / f".partial-tsr-{_get_machine_id()}-{os.getpid()}-{os.urandom(6).hex()}{suffix}"
    )


@contextlib.contextmanager
def create_scratch_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private directory in `parent`, or in the system's temporary one, and delete it."""
    directory = make_temporary_path(parent or Path(tempfile.gettempdir()))
    try:
        directory.mkdir(mode=0o700)
        yield directory
    finally:
        remove_path(directory)


@functools.cache  # once per process, or writing n files would list the directory n times
def remove_abandoned_files(directory: Path) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(directory):  # noqa: PTH208 (no Path for each of a million images)
            with contextlib.suppress(OSError):
                if (match := _NAME.match(name)) and _is_abandoned(directory / name, match):
                    remove_path(directory / name)


def remove_path(path: Path) -> None:
    """Remove a file or directory, ignoring errors."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _is_abandoned(path: Path, name: re.Match[str]) -> bool:
    if name["machine"] != _get_machine_id():
        return time.time() - path.lstat().st_mtime > ABANDONED_SECONDS
    import psutil  # slow to import

    return not psutil.pid_exists(int(name["process"]))


@functools.cache
def _get_machine_id() -> str:
    """Hash the host name and PID namespace, as containers may share a name and a directory."""
    encoding = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(os.fsencode(platform.node() + encoding)):08x}"
