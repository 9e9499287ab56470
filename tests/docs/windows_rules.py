"""Records file operations that succeed on Linux but fail or differ on Windows."""

import contextlib
import ntpath
import os
import sys
import traceback
import warnings
from pathlib import Path

UNIX_ONLY = ("resource", "uvloop")


def install_audit_hook(log):
    def record_violation(violation):
        with log.open("a", encoding="utf-8") as file:
            print(violation, *traceback.format_stack(limit=8), file=file)

    def audit_event(event, arguments):
        if event in ("os.rename", "os.remove"):
            for path in arguments[: 2 if event == "os.rename" else 1]:
                if _is_in_use(Path(os.fsdecode(path)).absolute()):
                    record_violation(f"{event} of {path}, which is open or mapped")
        if event in ("os.rename", "os.mkdir"):
            name = Path(os.fsdecode(arguments[event == "os.rename"])).name
            if ntpath.isreserved(name):
                record_violation(f"{name} is no name on Windows")

    sys.addaudithook(audit_event)
    sys.modules.update(dict.fromkeys(UNIX_ONLY))
    warnings.simplefilter("ignore", EncodingWarning)
    warnings.filterwarnings("error", category=EncodingWarning, module="tsr_jax")


def _is_in_use(path):
    if sys.platform != "linux":
        return False
    maps = Path("/proc/self/maps").read_text(encoding="utf-8").splitlines()
    used = {line.split(maxsplit=5)[-1] for line in maps}
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            used.add(str(descriptor.readlink()))
    return any(f"{file}/".startswith(f"{path}/") for file in used)
