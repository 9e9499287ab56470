"""Reads the support set of `teach`: one class per file and per subdirectory."""

import logging
import os
from pathlib import Path

from PIL import Image

from tsr_jax.data.labels import is_unknown_label, make_natural_key, strip_variant
from tsr_jax.errors import UserError
from tsr_jax.io import drawings
from tsr_jax.io.directory_walk import is_directory, walk_directory
from tsr_jax.io.file_discovery import describe_skipped, has_image_suffix
from tsr_jax.io.images import is_image_file, open_image

_MAX_DRAWING_SIZE = 1024  # pixels; enough to remove the background
_UNSUPPORTED_SUFFIXES = (".ai", ".eps", ".emf", ".wmf", ".cdr", ".dxf", ".dwg", ".psd")


def list_support_set(directory: Path) -> dict[str, list[Path]]:
    """Return the image paths of each class, in natural order of the class names.

    Files that share a stem, or differ only in a Mapillary variant, form one class. Skipped files
    are logged.
    """
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory. Give one with an image of each sign.")
    classes: dict[str, list[Path]] = {}
    unsupported: dict[str, Path] = {}
    skipped = []
    for entry in walk_directory(os.fspath(directory)):
        path = Path(entry.path)
        top, *nested = path.relative_to(directory).parts
        name, suffix = strip_variant(top if nested else path.stem), path.suffix.lower()
        if is_directory(entry):
            classes.setdefault(strip_variant(top), [])
        elif suffix in drawings.SVG_SUFFIXES or has_image_suffix(suffix) or _is_pdf_drawing(path):
            classes.setdefault(name, []).append(path)
        elif suffix in _UNSUPPORTED_SUFFIXES:
            unsupported[name] = path
        elif is_image_file(entry.path):  # no suffix; a dot is part of the name, as in 274.1
            classes.setdefault(strip_variant(top), []).append(path)
        else:
            skipped.append(entry.path)
    logger = logging.getLogger("tsr_jax")
    if message := describe_skipped(skipped, "images, SVG or single-page PDF"):
        logger.warning(message)
    for name in list(filter(is_unknown_label, classes)):
        logger.warning("%d images labelled 'unknown' are left out.", len(classes.pop(name)))
    for name, path in unsupported.items():
        if not classes.get(name):
            raise UserError(f"{path} cannot be read. Save it as SVG, PDF or PNG, or remove it.")
    if not any(classes.values()):
        raise UserError(f"There are no images in {directory}. Give a drawing or photo per sign.")
    if empty := [name for name, paths in classes.items() if not paths]:
        raise UserError(f"{directory / empty[0]} has no images. Add one, or remove the directory.")
    return {name: classes[name] for name in sorted(classes, key=make_natural_key)}


def read_support_image(path: Path) -> Image.Image:
    """Return an RGBA template for a drawing (transparent or white background), else RGB."""
    is_svg = path.suffix.lower() in drawings.SVG_SUFFIXES
    if is_svg:
        image = drawings.render_svg(path, system_fonts=True)
    elif path.suffix.lower() == ".pdf":
        image = drawings.render_pdf(path)
    else:
        image, _ = open_image(path, _MAX_DRAWING_SIZE, alpha=True)
    reduced = image.reduce(max(1, max(image.size) // _MAX_DRAWING_SIZE))
    drawing = drawings.remove_background(reduced) or (image if is_svg else None)
    if drawing is None:
        return reduced.convert("RGB")
    if drawing.getchannel("A").getextrema()[1] <= 64:  # type: ignore[operator]
        raise UserError(f"{path} is blank. Give an image that shows the sign.")
    return drawings.make_template(drawing)


def _is_pdf_drawing(path: Path) -> bool:
    return path.suffix.lower() == ".pdf" and drawings.count_pdf_pages(path) == 1
