"""Four data sets of sign crops, each split into training and test images by class."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

type Sample = tuple[Path, tuple[float, ...] | None]  # a file, and an optional crop box
type Samples = dict[str, list[Sample]]  # by class

CATCH_ALL_CLASSES = ("po", "io", "wo", "negative")
MAX_PER_CLASS = 60  # in each split, evenly spaced
MIN_BOX_SIZE = 20  # pixels


def list_classes(root: Path, pattern: str) -> Samples:
    samples: Samples = defaultdict(list)
    for file in sorted(root.rglob(pattern)):
        samples["-".join(file.parent.relative_to(root).parts)].append((file, None))
    return samples


def split_in_halves(samples: Samples, min_count: int) -> tuple[Samples, Samples]:
    """The first and second half of each class, so that neighbouring frames stay together."""
    kept = {name: own for name, own in sorted(samples.items()) if len(own) >= min_count}
    return (
        {name: own[: (len(own) + 1) // 2] for name, own in kept.items()},
        {name: own[(len(own) + 1) // 2 :] for name, own in kept.items()},
    )


def read_belgium(root: Path) -> tuple[Samples, Samples]:
    return list_classes(root / "Training", "*.ppm"), list_classes(root / "Testing", "*.ppm")


def read_china(root: Path) -> tuple[Samples, Samples]:
    samples = list_classes(root, "*.png")
    return split_in_halves({k: v for k, v in samples.items() if k not in CATCH_ALL_CLASSES}, 20)


def read_thailand(root: Path) -> tuple[Samples, Samples]:
    """Directories of one name in two categories hold different signs, and are two classes."""
    return split_in_halves(list_classes(root, "*.png"), 4)


def read_vietnam(root: Path) -> tuple[Samples, Samples]:
    """Each YOLO box with a margin of 10%, as in GTSRB."""
    samples: Samples = defaultdict(list)
    for file in sorted(root.glob("images/*/*.jpg"), key=lambda file: file.name):
        labels = root / "labels" / file.parent.name / f"{file.stem}.txt"
        with Image.open(file) as image:
            size = np.array(image.size)
        for label, *box in map(str.split, labels.read_text().strip().splitlines()):
            centre, sides = np.array(box, float).reshape(2, 2) * size
            if sides.max() >= MIN_BOX_SIZE:
                edges = np.clip([centre - 0.6 * sides, centre + 0.6 * sides], 0, size)
                samples[label.zfill(2)].append((file, tuple(edges.ravel())))
    return split_in_halves(samples, 20)


READERS = {
    "belgium": read_belgium,
    "china": read_china,
    "vietnam": read_vietnam,
    "thailand": read_thailand,
}


def write_crops(samples: Samples, directory: Path) -> None:
    """Writes up to `MAX_PER_CLASS` 32x32 images into a directory for each class."""
    for name, own in samples.items():
        (directory / name).mkdir(parents=True)
        count = min(len(own), MAX_PER_CLASS)
        for index in range(count):
            file, box = own[index * len(own) // count]
            with Image.open(file) as image:
                crop = image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR, box)
            stem = f"box{index:03}" if box else f"{file.stem}" if file.suffix == ".ppm" else index
            crop.save(directory / name / f"{stem}.png")
