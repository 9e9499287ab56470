"""The versions and hardware of a run, for whoever wants to repeat it."""

import functools
import hashlib
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from tsr_jax.runtime.workers import count_usable_cores

LIBRARIES = ("tsr_jax", "jax", "jaxlib", "flax", "optax", "numpy")
DISTRIBUTIONS = ("orbax-checkpoint", "pillow")  # slow to import, so asked of their metadata
PACKAGE = Path(__file__).parents[1]
TRAINING_PACKAGES = ("backends", "core", "models", "training", "drawing")  # determine the weights


@functools.cache  # the first reading is closest to the code in memory
def compute_package_digest() -> str:
    digest = hashlib.sha256()
    files = (file for name in TRAINING_PACKAGES for file in (PACKAGE / name).rglob("*.py"))
    for file in sorted(files):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def describe_environment(fingerprint: str) -> dict[str, Any]:
    versions = {name: sys.modules[name].__version__ for name in LIBRARIES}
    return {
        "python": platform.python_version(),
        "versions": versions | {name: version(name) for name in DISTRIBUTIONS},
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _get_processor_name(),
        "cores": count_usable_cores(),
        "device_kind": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "fingerprint": fingerprint,
        "package_code": compute_package_digest(),
    }


def list_changes(previous: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The software that differs between two descriptions."""
    old, new = (
        {"Python": each.get("python"), **each.get("versions", {})} for each in (previous, now)
    )
    changes = [
        f"{name} {old.get(name)} (now {new[name]})" for name in new if old.get(name) != new[name]
    ]
    if previous.get("package_code") != now["package_code"]:
        changes.append("other code of tsr_jax")
    return changes


def merge_history(previous: dict[str, Any], now: dict[str, Any], step: int) -> dict[str, Any]:
    """`now`, with the software of the run's earlier steps under "earlier"."""
    earlier = previous.get("earlier", [])
    if step and list_changes(previous, now):
        software = {key: previous.get(key) for key in ("python", "versions", "package_code")}
        earlier = [*earlier, software | {"until_step": step}]
    return now | ({"earlier": earlier} if earlier else {})


def _get_processor_name() -> str:
    if sys.platform == "linux":  # where platform.processor() gives only the architecture
        with Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return platform.processor()
