"""CPU and wall time of teaching 1,000 drawn crops to a model that has 5,000 taught classes.

python benchmarks/teaching_scale.py [--class_count=20]
"""

import argparse
import dataclasses
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import tsr_jax
from tsr_jax.drawing import draw_signs
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files

BASE_CLASS_COUNT, CROP_COUNT = 5000, 1000


def write_crops(directory: Path, count: int, class_count: int) -> Path:
    for index, crop in enumerate(draw_signs(np.arange(count) % 43, 48, 0, web_share=0)):
        (parent := directory / f"new {index % class_count}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(parent / f"{index}.png")
    return directory


def write_base_model(directory: Path) -> Path:
    """Teach a few classes, and multiply their prototypes with noise."""
    model = tsr_jax.teach(write_crops(directory / "few", 10, 10), alone=True).model
    (step,), indices = model.prototypes, np.arange(BASE_CLASS_COUNT) % 10
    noise = np.random.default_rng(0).normal(0, 0.5, step.means[indices].shape).astype(np.float32)
    step = dataclasses.replace(
        step,
        means=step.means[indices] + noise,
        probabilities=step.probabilities[indices],
        class_ids=np.arange(BASE_CLASS_COUNT),
    )
    classes = Classes.from_names(tuple(f"old {index}" for index in range(BASE_CLASS_COUNT)))
    model = dataclasses.replace(model, classes=classes, prototypes=(step,))
    model_files.write_model_file(model, directory / "base.npz")
    return directory / "base.npz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--class_count", type=int, default=20)
    class_count = parser.parse_args().class_count
    with tempfile.TemporaryDirectory() as name:
        base = write_base_model(Path(name))
        crops = write_crops(Path(name, "crops"), CROP_COUNT, class_count)
        cpu, wall = sum(os.times()[:4]), time.perf_counter()
        tsr_jax.teach(crops, Path(name, "taught.npz"), checkpoint=base)
        cpu, wall = sum(os.times()[:4]) - cpu, time.perf_counter() - wall
    print(f"{CROP_COUNT:,} crops in {class_count:,} classes: {cpu:.1f} s of CPU, {wall:.1f} s wall")


if __name__ == "__main__":
    main()
