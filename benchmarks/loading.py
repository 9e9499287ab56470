"""Loading data against a plain Pillow loop, and with --scale on 40,000 and 400,000 images.

python benchmarks/loading.py --data_dir=GTSRB_IN_KAGGLE_LAYOUT [--scale]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image
from timing import describe_processor, print_table, run_process

OURS = """
import sys, time
from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset
start = time.perf_counter()
dataset = load_dataset(DataConfig(data_dir=sys.argv[1]))
print(time.perf_counter() - start, sum(map(len, dataset.splits.values())))
"""
PILLOW = """
import csv, sys, time
import numpy as np
from PIL import Image
start, root, images = time.perf_counter(), sys.argv[1], []
for table in ("Train", "Test"):
    for row in csv.DictReader(open(f"{root}/{table}.csv")):
        image = Image.open(f"{root}/{row['Path']}").convert("RGB")
        images.append(np.asarray(image.resize((32, 32), Image.BILINEAR)))
count = len(np.stack(images))
print(time.perf_counter() - start, count)
"""


def measure(program, directory, cache):
    """Seconds, images, and peak MB of the main process."""
    process = run_process([sys.executable, "-c", program, directory], {"TSR_CACHE_DIR": cache})
    seconds, count = process.stdout.split()
    return float(seconds), int(count), process.peak_mb


def compare_with_pillow(directory, scratch, repeats):
    times = {"Pillow loop": [], "First load": [], "Cached load": []}
    for repeat in range(repeats):
        for name, program in zip(times, (PILLOW, OURS, OURS), strict=True):
            times[name].append(measure(program, directory, scratch / f"cache{repeat}")[0])
    loop = min(times["Pillow loop"])
    rows = [(name, f"{min(t):.2f}", f"{loop / min(t):.2f}x") for name, t in times.items()]
    print_table(["", "Seconds", "Speed"], rows)


def write_images(directory, count):
    """Small PNGs in 40 class directories, all different, in tracks of 25."""
    image = Image.radial_gradient("L").resize((40, 40)).convert("RGB")
    for label in range(40):
        (directory / str(label)).mkdir(parents=True)
        for row in range(count // 40):
            image.paste((label, row // 256, row % 256), (0, 0, 8, 8))
            image.save(directory / f"{label}/{row // 25:05}_{row % 25:05}.png", compress_level=1)
    os.sync()
    for path in directory.glob("*/*"):  # else the larger set alone may have left the system's cache
        path.read_bytes()


def measure_at_scale(scratch):
    rows = []
    for count in (40_000, 400_000):
        write_images(scratch / str(count), count)
        seconds, loaded, peak = measure(OURS, scratch / str(count), scratch / "cache")
        above = peak - loaded * 32 * 32 * 3 / 1e6
        rows.append((f"{loaded:,}", f"{seconds / loaded * 1e6:.0f}", f"{above:.0f}"))
    print_table(["Images", "Microseconds an image", "Peak MB above the pixels"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="full-size GTSRB with Train.csv and Test.csv")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scale", action="store_true", help="takes minutes and 3 GB of disk")
    options = parser.parse_args()
    if not (options.data_dir or options.scale):
        parser.error("give --data_dir, --scale or both")
    print(describe_processor())
    with tempfile.TemporaryDirectory() as scratch:
        if options.data_dir:
            compare_with_pillow(options.data_dir, Path(scratch), options.repeats)
        if options.scale:
            measure_at_scale(Path(scratch))


if __name__ == "__main__":
    main()
