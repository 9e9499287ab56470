"""The user's own images in a report: their predictions, and their labels if a CSV gives any."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tsr_jax.core.detections import NO_CLASS
from tsr_jax.data.labels import LabelIndex, normalize_label
from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.predictions import UNKNOWN, Failure, Prediction
from tsr_jax.io import images, tables
from tsr_jax.io.file_discovery import find_images
from tsr_jax.io.resizing import read_resized

THUMBNAIL_SIZE = 192


@dataclass(frozen=True)
class Sample:
    name: str
    source: Path | np.ndarray
    prediction: Prediction
    label: int | None

    @property
    def is_correct(self) -> bool | None:
        if self.label is None:
            return None
        return self.prediction.class_id == (None if self.label == NO_CLASS else self.label)

    def load_thumbnail(self) -> Image.Image:
        image, _ = images.open_image(self.source, min_size=THUMBNAIL_SIZE)
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        image.info = {}  # a comment or a color profile would be saved with it
        return image

    def load_pixels(self, size: int) -> np.ndarray:
        return read_resized(self.source, size)


def read_samples(
    classifier: Classifier, inputs: Iterable[str | Path], labels_csv: str | Path | None
) -> tuple[list[Sample], list[Failure]]:
    """Predictions for files and directories; with only a CSV, for the images that it lists."""
    # Path.expanduser would raise for a file named like ~x.png.
    inputs = [Path(os.path.expanduser(path)) for path in inputs]  # noqa: PTH111
    if missing := [path for path in inputs if not path.exists()]:
        raise UserError(f"The image or directory {missing[0]} does not exist.")
    csv_labels = tables.read_image_labels(Path(labels_csv).expanduser()) if labels_csv else {}
    paths = list(find_images(inputs or csv_labels))
    if inputs and not paths:
        raise UserError(f"{inputs[0]} holds no images. Pass image files or their directory.")
    labels = {
        path: csv_labels[resolved] for path in paths if (resolved := path.resolve()) in csv_labels
    }
    if labels_csv and not labels:
        raise UserError(f"{labels_csv} lists none of the images. Its paths are relative to it.")
    indexes = LabelIndex(classifier.class_names), LabelIndex(classifier.classes.meanings)
    class_count = 0 if all(map(str.isdecimal, classifier.class_names)) else len(classifier.classes)
    classes = {
        text: _parse_label(text, indexes, class_count, labels_csv)
        for text in sorted({*labels.values()})
    }
    # The page may be published, so names are relative to the common parent directory.
    directories = [Path(os.path.abspath(path)).parent.parts for path in paths]  # noqa: PTH100
    prefix_length = len(os.path.commonprefix(directories))  # noqa: RUF071 - of whole names
    samples, failures = [], []
    for path, result in zip(paths, classifier.stream(paths), strict=True):
        name = "/".join(Path(os.path.abspath(path)).parts[prefix_length:][-2:])  # noqa: PTH100
        if isinstance(result, Failure):
            failures.append(Failure(name, result.error.replace(str(path), name)))
        else:
            label = classes[labels[path]] if path in labels else None
            samples.append(Sample(name, path, result, label))
    return samples, failures


def _parse_label(
    text: str, indexes: Iterable[LabelIndex], class_count: int, labels_csv: str | Path | None
) -> int:
    """A label is a class's name or meaning, or its number unless the names are numbers."""
    for index in indexes:
        if len(matches := index.find(text)) == 1:
            return matches[0]
    key = normalize_label(text)
    if key == UNKNOWN or (key[:1] == "-" and normalize_label(key[1:]) == "1"):
        return NO_CLASS
    if key.isdecimal() and len(key) < 9 and int(key) < class_count:
        return int(key)
    raise UserError(
        f"{labels_csv} has the label {text[:60]!r}, which is not one of the model's classes. "
        f"Write a class's name or number, or {UNKNOWN} for a sign that is none of them."
    )
