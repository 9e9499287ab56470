"""Locates the cache directory."""

import atexit
import contextlib
import functools
import logging
import os
import tempfile
from pathlib import Path

import platformdirs

from tsr_jax.errors import UserError
from tsr_jax.io.output_markers import mark_directory
from tsr_jax.io.temporary_files import create_scratch_directory, remove_abandoned_files


def get_cache_dir() -> Path:
    """Return $TSR_CACHE_DIR or the user's cache directory; a temporary one if that is read-only."""
    configured = os.environ.get("TSR_CACHE_DIR") or platformdirs.user_cache_dir("tsr_jax")
    directory = Path(configured)
    try:
        directory = directory.expanduser().absolute()
        if not directory.is_dir():
            mark_directory(directory)  # an existing directory may hold the user's files
        with create_scratch_directory(directory):
            _clean_cache(directory)
    except OSError, UserError, RuntimeError:  # RuntimeError: no home directory
        return _create_fallback_cache(directory)
    return directory


@functools.cache
def _clean_cache(directory: Path) -> None:
    for part in [*directory.glob("*/"), Path(tempfile.gettempdir())]:
        remove_abandoned_files(part)


@functools.cache
def _create_fallback_cache(directory: Path) -> Path:
    logging.getLogger("tsr_jax").warning(
        "Cannot write to %s, so nothing is cached between runs. Set TSR_CACHE_DIR.", directory
    )
    until_exit = contextlib.ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(create_scratch_directory())
