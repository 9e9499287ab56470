"""Maps a function's builder and inputs to its cached executable, which skips Flax and tracing.

A trace is determined by those and by the source code. So the key is their pickle, and an entry is
valid while no source file has changed, as in ccache. That is sound only if no code was patched in
memory: the `tsr` command enables it, a notebook does not, and importing a user's module disables
it. JAX is not imported here.
"""

import hashlib
import os
import pickle
import site
import sys
import sysconfig
import time
import types
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
CLOCK_RESOLUTION = 2  # seconds; the coarsest of the file systems' clocks

type Stamps = dict[str, tuple[int, int, int] | None]

_enabled_at: float | None = None


def enable() -> None:
    """Call first thing, in a process that runs only this package's code."""
    global _enabled_at
    _enabled_at = time.time()


def compute_key(inputs: object) -> str | None:
    """Return None if the cache is disabled, or `inputs` contain a closure, which hides values."""
    if _enabled_at is None or not _has_only_installed_code():
        return None
    digest = hashlib.sha256()
    pickler = pickle.Pickler(types.SimpleNamespace(write=digest.update))
    pickler.fast = True  # by value alone, whichever objects happen to be shared
    try:
        pickler.dump((inputs, sys.path, str(PACKAGE)))
    except Exception:  # an object may raise any type
        return None
    return f"trace-{digest.hexdigest()}"


def stamp_code() -> Stamps | None:
    """Stat every file that tracing may have used. Return None if one changed after import."""
    if _enabled_at is None or not _has_only_installed_code():
        return None
    own = (str(path) for path in PACKAGE.rglob("*.*") if path.suffix != ".pyc")  # tables too
    stamps = _read_stamps({*own, *_list_module_files()})
    loaded_at = (_enabled_at - CLOCK_RESOLUTION) * 1e9
    edited = any(loaded_at < max(stamp[:2]) for stamp in stamps.values() if stamp)
    return None if edited else stamps


def is_unchanged(stamps: Stamps) -> bool:
    return _read_stamps(stamps) == stamps


def _has_only_installed_code() -> bool:
    standard = sysconfig.get_path("stdlib"), Path(sys.base_prefix, "DLLs")
    installed = *site.getsitepackages(), site.getusersitepackages()
    roots = tuple(f"{root}{os.sep}" for root in [PACKAGE, *standard, *installed])
    return all(file.startswith(roots) for file in _list_module_files())


def _list_module_files() -> list[str]:
    """Excludes the launcher, and the machine's own `sitecustomize`."""
    modules = sys.modules.copy()
    for name in ("__main__", "__mp_main__", "sitecustomize"):
        modules.pop(name, None)
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules.values())
    return [file for file in files if isinstance(file, str)]


def _read_stamps(files: Iterable[str]) -> Stamps:
    stamps: Stamps = {}
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116 (pathlib would triple the time)
            stamps[file] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
        except OSError:
            stamps[file] = None
    return stamps
