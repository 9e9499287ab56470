"""Clocks and tables for the benchmarks. Standard library only, so the PyTorch peers use it too."""

import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    seconds: float  # from start to exit
    cpu_seconds: float
    peak_mb: float  # resident; Linux never reports less than the caller's own peak
    stdout: str
    stderr: str


def run_process(
    command: Sequence[object], env: Mapping[str, object] | None = None, cwd: Path | None = None
) -> Process:
    """Times a command. `env` adds to the environment. A failure ends the benchmark."""
    words = [str(word) for word in command]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would compile its sources
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdout=stdout, stderr=stderr, env=environment, cwd=cwd)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            raise SystemExit(f"{shlex.join(words)[:300]} failed:\n{stderr.read()[-3000:]}")
        peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Process(seconds, cpu_seconds, peak_mb, stdout.read(), stderr.read())


def run_tsr(arguments: Sequence[object], cache: Path) -> Process:
    return run_process([sys.executable, "-m", "tsr_jax.main", *arguments], {"TSR_CACHE_DIR": cache})


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_median_seconds(call: Callable[[], object], seconds: float = 0.5) -> float:
    """The median over about `seconds`, after warming up. `call` must wait for its result."""
    for _ in range(3):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        times.append(measure_seconds(call))
    return statistics.median(times)


def count_cores() -> int:
    return os.process_cpu_count() or 1


def describe_processor() -> str:
    """For example 'AMD EPYC, AVX-512, 2 cores'."""
    source = Path("/proc/cpuinfo")
    about = source.read_text() if source.exists() else ""
    name = re.search(r"model name\s*: (.*)", about)
    vectors = "AVX-512" if "avx512f" in about else "AVX2" if "avx2" in about else platform.machine()
    return f"{name[1] if name else platform.describe_processor()}, {vectors}, {count_cores()} cores"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, ready for the docs."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("|", " | ".join(map(str.ljust, row, widths, strict=False)), "|")
    print(flush=True)
