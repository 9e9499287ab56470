"""Time and memory of train, evaluate and report as the classes grow, with two images a class.

python benchmarks/growth.py [--classes 500 2500 10000]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import describe_processor, print_table, run_process


def write_data(root, classes):
    """Images, and a table that names them as another computer's Windows paths."""
    random, rows = np.random.default_rng(0), ["path,label"]
    for label in range(classes):
        (directory := root / f"sign {label}").mkdir(parents=True)
        for name in ("a.png", "b.png"):
            Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(
                directory / name
            )
            rows.append(f"C:\\Users\\me\\signs\\{directory.name}\\{name},{directory.name}")
    (root / "labels.csv").write_text("\n".join(rows))


def measure(classes, scratch):
    data, run = scratch / "data", scratch / "run"
    write_data(data, classes)
    commands = (
        ["train", f"--data_dir={data}", f"--workdir={run}", "--epochs=1", "--noreport"],
        ["evaluate", f"--checkpoint={run}"],
        ["report", f"--checkpoint={run}"],
    )
    cache = {"TSR_CACHE_DIR": scratch / "cache"}
    done = [run_process([sys.executable, "-m", "tsr_jax.main", *c], cache) for c in commands]
    cells = [f"{each.cpu_seconds:.1f} s, {each.peak_mb:.0f} MB" for each in done]
    return f"{classes:,}", *cells, f"{(run / 'report.html').stat().st_size / 1e6:.1f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[500, 2500, 10_000])
    options, rows = parser.parse_args(), []
    for classes in options.classes:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(classes, Path(scratch)))
    print(f"{describe_processor()}. Processor time and peak memory, with empty caches.")
    print_table(["Classes", "train", "evaluate", "report", "Page"], rows)


if __name__ == "__main__":
    main()
