"""Accuracy, open-set rejection and run time of `teach`.

python benchmarks/teaching.py --belgium=BELGIUM --drawings=Belgium_Templates --china=TT100K/test

BELGIUM holds BelgiumTSC's Training and Testing. A model is scored on Testing, and on all of
TT100K's images but those that taught it. "Half" is every second class.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import timing
from PIL import Image

import tsr_jax

type Files = dict[str, list[Path]]  # by class

CATCH_ALL = ("po", "io", "wo", "negative")
CHINESE_CLASSES = 42
TSR = (sys.executable, "-m", "tsr_jax.main")


def list_class_files(root: Path, pattern: str) -> Files:
    results = {
        directory.name: sorted(directory.glob(pattern)) for directory in sorted(root.iterdir())
    }
    return {name: files for name, files in results.items() if files}


def list_belgian_drawings(root: Path) -> Files:
    """They are named CLASS or CLASS_N."""
    drawings = defaultdict(list)
    for file in sorted(root.glob("*.png")):
        drawings[file.stem.partition("_")[0].zfill(5)].append(file)
    return dict(sorted(drawings.items()))


def list_chinese_photos(root: Path) -> tuple[Files, Files]:
    """The largest photo of each common class, and its others."""
    results = {k: v for k, v in list_class_files(root, "*.png").items() if k not in CATCH_ALL}
    common = sorted(sorted(results, key=lambda name: -len(results[name]))[:CHINESE_CLASSES])
    by_size = {k: sorted(results[k], key=lambda f: -min(Image.open(f).size)) for k in common}
    return {k: v[:1] for k, v in by_size.items()}, {k: v[1:] for k, v in by_size.items()}


def copy_classes(files: Files, names: Iterable[str], directory: Path) -> Path:
    for name in names:
        (directory / name).mkdir(parents=True)
        for file in files[name]:
            shutil.copy(file, directory / name)
    return directory


def score_model(model: Path, test: Files) -> list[str]:
    """Top-1 and named right, of the model's own classes; and unknown, of the others."""
    classifier = tsr_jax.load(model)
    results = classifier.predict([f for files in test.values() for f in files], 1, locate=False)
    truth = np.repeat(list(test), [len(files) for files in test.values()])
    nearest, named = np.array([(each.top[0].name, each.name) for each in results]).T
    own = np.isin(truth, classifier.class_names)
    fractions = (nearest == truth)[own], (named == truth)[own], (named == "unknown")[~own]
    return [f"{fraction.mean():.1%}" if len(fraction) else "" for fraction in fractions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("belgium", "drawings", "china"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    flags = parser.parse_args()
    test = list_class_files(flags.belgium / "Testing", "*.ppm")
    sets = {
        "BelgiumTSC from drawings": (list_belgian_drawings(flags.drawings), test),
        "TT100K from one photo each": list_chinese_photos(flags.china),
    }
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        directories = (Path(scratch, str(n)) for n in range(100))
        model = Path(scratch, "model.npz")
        for title, (support_set, images) in sets.items():
            names = list(support_set)
            for how, taught, alone in (
                ("--alone", names, "--alone"),
                ("joined", names, "--noalone"),
                ("half, --alone", names[::2], "--alone"),
            ):
                directory = copy_classes(support_set, taught, next(directories))
                command = [*TSR, "teach", alone, f"--output={model}", directory]
                seconds = [timing.run_process(command).seconds for _ in range(1 if rows else 4)]
                warm = f"{statistics.median(seconds[-3:]):.1f}"
                rows.append([f"{title}, {how}", len(taught), *score_model(model, images), warm])
    header = ["Model", "Classes", "Top-1", "Named right", "Others unknown", "Seconds"]
    timing.print_table(header, rows)


if __name__ == "__main__":
    main()
