"""The on-disk cache of executables. Any failure is treated as a cache miss.

JAX's own cache writes in place and never replaces an entry, so one that is truncated by a kill,
a full disk or a second process would stay corrupt.
"""

import contextlib
import os
import pickle
import zlib
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.stages import Compiled
from jax.tree_util import PyTreeDef

from tsr_jax.io.atomic_write import write_bytes
from tsr_jax.io.cache import get_cache_dir

MAX_ENTRIES = 400
MAX_BYTES = 1 << 30  # an executable for inference contains its weights


def is_usable() -> bool:
    """Not on several hosts, nor where the user has set up JAX's cache, or switched it off.

    A program that comes from JAX's cache serializes without its machine code.
    """
    settings = jax.config.values
    is_default = (
        settings["jax_enable_compilation_cache"] and not settings["jax_compilation_cache_dir"]
    )
    return is_default and jax.process_count() == 1


def load_executable(key: str, inputs: PyTreeDef, outputs: PyTreeDef) -> Compiled | None:
    """The cache stores only flat arrays; `inputs` and `outputs` are their pytree structures."""
    with contextlib.suppress(Exception):
        code, device_ids = get(key)
        by_id = {device.id: device for device in jax.local_devices()}
        devices = [by_id[number] for number in device_ids]
        return serialize_executable.deserialize_and_load(
            code, inputs, outputs, devices[0].client, devices
        )
    return None


def save_executable(key: str, program: Compiled) -> None:
    with contextlib.suppress(Exception):  # not every backend serializes
        executable: Any = program.runtime_executable()
        device_ids = [device.id for device in executable.local_devices()]
        put(key, (serialize_executable.serialize(program)[0], device_ids))


def get(key: str) -> Any:
    """None if the entry is absent or corrupt."""
    entry = get_cache_dir() / "programs" / key
    with contextlib.suppress(Exception):
        stored = memoryview(entry.read_bytes())
        if stored[:4] == _compute_checksum(stored[4:]):
            os.utime(entry)
            return pickle.loads(stored[4:])
    return None


def put(key: str, value: object) -> None:
    directory = get_cache_dir() / "programs"
    with contextlib.suppress(Exception):
        content = pickle.dumps(value)
        directory.mkdir(mode=0o700, exist_ok=True)  # entries are machine code
        write_bytes(directory / key, _compute_checksum(content) + content, durable=False)
        total_bytes = 0
        for index, entry in enumerate(sorted(directory.iterdir(), key=os.path.getmtime)[::-1]):
            total_bytes += entry.stat().st_size
            if index >= MAX_ENTRIES or (index and total_bytes > MAX_BYTES):
                entry.unlink()


def _compute_checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)
