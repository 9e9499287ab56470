"""Finds image files, and reports the files that a search skips."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tsr_jax.errors import format_items
from tsr_jax.io.directory_walk import is_directory, walk_directory
from tsr_jax.io.images import is_image_file

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".webp",
    ".tif", ".tiff", ".gif", ".avif", ".heic", ".heif", ".hif",
)  # fmt: skip
# Labels, metadata, tracks, previews and our own outputs: never inputs, so not reported as skipped.
_SIDECAR_SUFFIXES = (
    ".txt", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".yaml", ".yml", ".names", ".cache", ".md",
    ".xmp", ".aae", ".db", ".ini", ".gpx", ".fit", ".nmea", ".srt", ".geojson", ".thm", ".lrv",
    ".gps", ".3gf", ".nma", ".lrf", ".osm", ".pbf", ".jsonl",
    ".npz", ".html", ".log", ".flags", ".py",
)  # fmt: skip


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image_entry(entry: os.DirEntry[str]) -> bool:
    return has_image_suffix(entry.name) or is_image_file(entry.path)


def find_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """Yield each of `paths`, with directories expanded to their images; log what is skipped."""
    return find_files(paths, is_image_entry, "images")


def find_files(
    paths: Iterable[str | os.PathLike[str]],
    predicate: Callable[[os.DirEntry[str]], bool],
    expected: str = "",
) -> Iterator[Path]:
    """Yield each of `paths`, with directories expanded to the files that satisfy `predicate`.

    If `expected` describes those files, the others are named and counted in a warning.
    """
    for path in map(Path, paths):
        if not path.is_dir():
            yield path
            continue
        skipped = []
        for entry in walk_directory(str(path)):
            if is_directory(entry):
                continue
            if predicate(entry):
                yield Path(entry.path)
            elif expected:
                skipped.append(entry.path)
        if message := describe_skipped(skipped, expected):
            logging.getLogger("tsr_jax").warning(message)


def describe_skipped(names: Iterable[str], expected: str = "images") -> str:
    """Return a message that names and counts the skipped files; empty if all are sidecars."""
    if not (inputs := [name for name in names if not name.lower().endswith(_SIDECAR_SUFFIXES)]):
        return ""
    return f"Skipped files that are not {expected} ({len(inputs):,}): {format_items(inputs, 5)}."
