"""The directory of experiments/gather.py: templates by meaning, and annotations of photos."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr_jax.errors import UserError

# What a box or a directory may be called besides a meaning. A "sign" is one that we did not name.
OTHER_SIGN, MAYBE_SIGN, NO_SIGN = "other", "doubtful", "none"
_EDGES = ("left", "top", "right", "bottom")
COLUMNS = ("photo", *_EDGES, "label")


class Template(NamedTuple):
    image: Image.Image  # RGBA, cut to the sign
    is_official: bool  # or else a variant of our own


class Annotation(NamedTuple):
    box: np.ndarray
    label: str


def read_templates(directory: str) -> dict[str, list[Template]]:
    templates: dict[str, list[Template]] = defaultdict(list)
    for file in sorted(Path(directory).expanduser().glob("faces/*/*.png")):
        with Image.open(file) as image:
            template = Template(image.convert("RGBA"), not file.name.startswith("drawn-"))
        templates[file.parent.name].append(template)
    if not templates:
        raise UserError(
            f"--drawings_dir={directory} has no faces. Make it with experiments/gather.py."
        )
    return dict(templates)


def read_annotations(directory: str) -> dict[str, list[Annotation]]:
    """By GTSDB's frame number, or by the path of a photo, from `directory` on."""
    annotations: dict[str, list[Annotation]] = defaultdict(list)
    for table in sorted(Path(directory).expanduser().glob("*notes.csv")):
        with table.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                box = np.array([float(row[edge]) for edge in _EDGES])
                annotations[row["photo"]].append(Annotation(box, row["label"]))
    return dict(annotations)
