"""The report of a run that finds signs in road photos."""

import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from tsr_jax.errors import UserError
from tsr_jax.evaluate.scenes import SceneEvaluation, evaluate_scenes, read_trained_digests
from tsr_jax.inference.annotation import annotate
from tsr_jax.inference.detector import Detector
from tsr_jax.inference.scene_detection import SceneDetections
from tsr_jax.io.atomic_write import write_text
from tsr_jax.io.file_discovery import find_images
from tsr_jax.io.images import open_image
from tsr_jax.io.output_markers import mark_directory
from tsr_jax.report import page, summary, tables
from tsr_jax.report.gallery import Cell, Gallery, Strip
from tsr_jax.report.scene_sheets import build_error_sheets, save_sheets
from tsr_jax.storage import runs

EXAMPLE_COUNT, MAX_PHOTOS = 6, 60
PHOTO_SIZE = 640


def build_scene_report(
    detector: Detector,
    workdir: Path,
    path: Path,
    photos: Iterable[str | Path],
    data_dir: str | Path,
    cached_detections: SceneDetections | None = None,
) -> Path:
    """Writes the page to `path`. It shows the signs in `photos`, or else in some held-out ones."""
    run = runs.read_run(workdir)
    if not run.metrics:
        raise UserError(f"{workdir} has not finished training. Repeat its train command first.")
    source = data_dir or run.config.augment.scenes_dir or run.config.data.data_dir
    result = evaluate_scenes(
        detector,
        source,
        read_trained_digests(workdir),
        fall_back_to_train=True,
        cached_detections=cached_detections,
    )
    sheets, classes = build_error_sheets(result), _build_class_rows(result)
    user_photos = list(find_images(photos))[:MAX_PHOTOS]
    examples = [scene.path for scene in result.scenes]
    examples = examples[:: max(len(examples) // EXAMPLE_COUNT, 1)][:EXAMPLE_COUNT]
    mark_directory(directory := path.with_name(f"{path.stem}_files"))
    save_sheets(sheets, directory)
    tables.write_csv(classes, directory / "classes.csv")
    template = page.create_environment().get_template("scenes.html")
    text = template.render(
        run=run,
        result=result,
        groups=result.as_dict().get("average_precision"),
        classes=classes,
        notices=[summary.strip_directories(notice) for notice in result.notices],
        sheets=sheets,
        photos=_annotate_photos(detector, user_photos or examples),
        own_photos=bool(user_photos),
        command=summary.build_train_command(run),
        files=directory.name,
    )
    write_text(path, text)
    return path


def _build_class_rows(result: SceneEvaluation) -> tables.Table:
    labels = np.concatenate([np.zeros(0, int), *(s.labels for s in result.data.splits["train"])])
    train_counts = np.bincount(labels, minlength=len(result.data.classes))
    rows = result.scores.classes
    return [dataclasses.asdict(row) | {"train": int(train_counts[row.class_id])} for row in rows]


def _annotate_photos(detector: Detector, photos: Iterable[Path]) -> Gallery | None:
    cells = []
    for path in photos:
        try:
            photo = open_image(path)[0]
        except UserError as error:
            logging.getLogger("tsr_jax").warning(error)
            continue
        scale = PHOTO_SIZE / max(photo.size)
        signs = [
            dataclasses.replace(sign, box=tuple(np.multiply(sign.box, scale).astype(int).tolist()))
            for sign in detector.detect(photo)[0]
        ]
        size = [max(round(side * scale), 1) for side in photo.size]
        cells.append(
            Cell(annotate(photo.resize(size, Image.Resampling.BILINEAR), signs), path.name)
        )
    return Gallery([Strip("", cells)]) if cells else None
