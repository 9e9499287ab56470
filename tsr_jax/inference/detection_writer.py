"""Writes the files of `detect` for each image: an annotated copy, crops and labels."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from tsr_jax.core.detections import Detections
from tsr_jax.data.label_writers import LABEL_WRITERS
from tsr_jax.errors import UserError
from tsr_jax.inference.annotation import LabelledBox, annotate
from tsr_jax.inference.image_saving import CropWriter, ImageWriter
from tsr_jax.io.images import open_image


class WrittenFiles(NamedTuple):
    annotated: Path | None = None
    crops: Sequence[Path] = ()  # one for each sign
    labels: Path | None = None


class DetectionWriter:
    """A context manager. `sources` are the input paths. An empty `*_dir` disables that output."""

    def __init__(
        self,
        sources: Sequence[str],
        class_names: Sequence[str],
        save_dir: str = "",
        crops_dir: str = "",
        labels_dir: str = "",
        label_format: str = "yolo",
    ) -> None:
        for directory in filter(None, (save_dir, crops_dir, labels_dir)):
            try:
                Path(directory).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UserError(
                    f"Cannot create the directory {directory}: {error.strerror}."
                ) from error
            if not os.access(directory, os.W_OK):
                raise UserError(f"The output directory {directory} is read-only.")
        paths = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100
        input_directories = [path for path in paths if path.is_dir()]
        self.copies = ImageWriter(Path(save_dir)) if save_dir else None
        self._crops = (
            CropWriter(Path(crops_dir), class_names, input_directories) if crops_dir else None
        )
        self._class_names, self._labels = class_names, None
        if labels_dir:
            root = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
            self._labels = LABEL_WRITERS[label_format](Path(labels_dir), Path(root), class_names)

    def write(self, path: Path, signs: Sequence[LabelledBox]) -> WrittenFiles:
        if not (self.copies or self._labels or (self._crops and signs)):
            return WrittenFiles()
        image, size = open_image(path, min_size=None if self.copies or self._crops else 1)
        detections = Detections.from_boxes([sign.box for sign in signs], range(len(signs)))
        # A sign's own name may have a unit that its class's has not.
        names = [s.name if s.class_id is None else self._class_names[s.class_id] for s in signs]
        return WrittenFiles(
            labels=self._labels.add(path, size, detections, names) if self._labels else None,
            crops=[self._crops.save(image, path.stem, s) for s in signs] if self._crops else (),
            annotated=self.copies.save(annotate(image, signs), path.stem) if self.copies else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._labels:
            self._labels.close()
            if self._labels.skipped_count:
                logging.getLogger("tsr_jax").warning(
                    "%s of the images had labels already, which are unchanged.",
                    f"{self._labels.skipped_count:,}",
                )
