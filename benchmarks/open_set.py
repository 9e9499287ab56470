"""Open-set accuracy of a model that is trained on every second class of a data set.

python benchmarks/open_set.py --belgium=DIR --china=DIR --vietnam=DIR --thailand=DIR --work_dir=DIR

Each set is optional. The runs in --work_dir are reused. "Left out" rescores a set with the
relative threshold that is best on the other sets. --quick skips fine-tuning, and classifies by the
nearest prototype. --half=1 trains on the other classes.
"""

import argparse
import dataclasses
import shutil
from pathlib import Path

import numpy as np
import timing
from open_set_data import READERS, write_crops
from PIL import Image

import tsr_jax
from tsr_jax.data.dataset import Split
from tsr_jax.inference.few_shot.embedding import embed_images
from tsr_jax.inference.few_shot.open_set import add_open_set_rejection
from tsr_jax.main import main as run_command
from tsr_jax.signs.classes import Classes

THRESHOLDS = np.arange(0.6, 0.95, 0.01)
FLOORS = (0.90, 0.85)  # the threshold maximizes the smaller margin over these


def read_split(directory: Path, names: list[str]) -> Split:
    """Classes outside `names` get the label -1."""
    files = sorted(directory.glob("*/*.png"))
    labels = [names.index(x.parent.name) if x.parent.name in names else -1 for x in files]
    return Split(np.array([Image.open(file) for file in files]), np.array(labels))


def evaluate_set(root: Path, half: int, quick: bool) -> tuple[int, float, np.ndarray]:
    """Return the class count, top-1, and (named right, rejected) as fitted and per threshold."""
    names = sorted(path.name for path in (root / "train").iterdir())[half::2]
    bundled = tsr_jax.load()
    if quick:
        train = read_split(root / "train", names)
        model = dataclasses.replace(bundled.model, classes=Classes.from_names(tuple(names)))
        model = add_open_set_rejection(model, train.take(np.flatnonzero(train.labels >= 0)), None)
    else:
        data, run = root / f"half{half}", root / f"run{half}"
        if not (run / "metrics.json").exists():
            for name in names:
                shutil.copytree(root / "train" / name, data / name, dirs_exist_ok=True)
            run_command(
                ["--flagfile=finetune", "--noreport", f"--data_dir={data}", f"--workdir={run}"]
            )
        classifier = tsr_jax.load(run)
        model, names = classifier.model, list(classifier.class_names)
    test, (guard,) = read_split(root / "test", names), model.prototypes
    similarity = guard.compute_similarity(embed_images(bundled, test.images))
    predicted = guard.class_ids[similarity.argmax(axis=1)]
    if not quick:
        decision = classifier.decide(classifier.compute_logits(test.images))
        predicted = decision.nearest
    columns = np.searchsorted(guard.class_ids, predicted)
    scores = (similarity / guard.scales)[np.arange(len(test)), columns]
    fitted = scores >= guard.similarity_threshold if quick else decision.class_ids >= 0
    accepted = np.array([fitted, *(scores >= THRESHOLDS[:, None])])
    own, correct = test.labels >= 0, predicted == test.labels
    rates = (accepted & correct)[:, own].mean(axis=1), (~accepted)[:, ~own].mean(axis=1)
    return len(guard.class_ids), correct[own].mean(), np.column_stack(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in READERS:
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--work_dir", type=Path, required=True)
    parser.add_argument("--half", type=int, default=0, choices=(0, 1))
    parser.add_argument("--quick", action="store_true")
    flags = parser.parse_args()
    results = {}
    for name, read in READERS.items():
        if source := getattr(flags, name):
            if not (root := flags.work_dir / name).exists():
                for split, samples in zip(("train", "test"), read(source), strict=True):
                    write_crops(samples, root / split)
            results[name] = evaluate_set(root, flags.half, flags.quick)
    rows = []
    for name, (class_count, top1, rates) in results.items():
        others = [each[2] for other, each in results.items() if other != name] or [rates]
        best = (np.array(others)[:, 1:] - FLOORS).min(axis=2).mean(axis=0).argmax()
        cells = [f"{rate:.1%}" for rate in (top1, *rates[0], *rates[best + 1])]
        rows.append([name, class_count, *cells, f"{THRESHOLDS[best]:.2f}"])
    header = ["Set", "Classes", "Top-1", "Named right", "Others rejected"]
    timing.print_table([*header, "Left out: named", "rejected", "threshold"], rows)


if __name__ == "__main__":
    main()
