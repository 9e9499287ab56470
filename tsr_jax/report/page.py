"""Fills the template. Everything is inside the page, and every value is escaped."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

from tsr_jax.metrics import classification
from tsr_jax.report import summary
from tsr_jax.report.chart import MAX_NAMED_CLASSES
from tsr_jax.report.gallery import create_cell
from tsr_jax.report.study import Study

MAX_IMAGES = 250  # on the page; the scores and images.csv cover all
MAX_CLASS_ROWS = 1000
_LOSSLESS_PIXELS = 48 * 48
_DASH = "\N{EN DASH}"


def create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda number: _DASH if number is None else f"{number:,}",
        "percent": _format_percent,
        "strip_directories": summary.strip_directories,
        "image": _encode_image,
        "svg": lambda text: _build_data_uri("svg+xml", text.encode()),
    }
    return environment


def render_page(study: Study, figures: dict[str, Any], tables: dict[str, Any], files: str) -> str:
    """`figures` holds galleries, and charts as SVG text. `files` names the directory of copies."""
    predictions, size = study.predictions, study.classifier.input_size
    return (
        create_environment()
        .get_template("report.html")
        .render(
            study=study,
            run=study.run,
            config=study.model.config,
            predictions=predictions,
            figures=figures,
            tables=tables,
            files=files,
            warnings=summary.collect_warnings(study),
            notes=summary.collect_notes(study),
            command=study.run and summary.build_train_command(study.run),
            has_many_classes=len(study.present_classes) > MAX_NAMED_CLASSES,
            class_rows=_select_class_rows(study, tables["classes"]),
            calibration_error=classification.compute_calibration_error(
                predictions.confidence, predictions.hits
            ),
            bins=classification.CALIBRATION_BINS,
            max_images=MAX_IMAGES,
            get_network_input=lambda sample: (
                create_cell(study.get_network_input(sample.load_pixels(size))).image
            ),
        )
    )


def _select_class_rows(study: Study, classes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Above `MAX_NAMED_CLASSES`, keep the classes with images, sorted by ascending F1."""
    if len(classes) <= MAX_NAMED_CLASSES:
        return classes
    rows = [classes[label] for label in study.present_classes]
    if len(rows) > MAX_NAMED_CLASSES:
        rows.sort(key=lambda row: row["f1"] if row["count"] else 2)
    return rows[:MAX_CLASS_ROWS]


def _format_percent(fraction: float | None, digits: int = 1) -> str:
    return _DASH if fraction is None else f"{fraction:.{digits}%}"


def _encode_image(image: Image.Image) -> str:
    """Small images and false colors keep every pixel; larger photographs become JPEG."""
    file = io.BytesIO()
    if image.mode == "P" or image.width * image.height <= _LOSSLESS_PIXELS:
        image.save(file, "PNG", icc_profile=None)
        return _build_data_uri("png", file.getvalue())
    image.save(file, "JPEG", quality=80, optimize=True, comment=b"")
    return _build_data_uri("jpeg", file.getvalue())


def _build_data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
