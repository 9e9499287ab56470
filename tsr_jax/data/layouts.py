"""Detects a data directory's layout, and reads it into a pool."""

import dataclasses
import logging
from pathlib import Path

from tsr_jax.data.decoding import decode_images
from tsr_jax.data.file_tree import FileTree, list_files, stamp_file
from tsr_jax.data.labels import is_unknown_label, make_natural_key, normalize_label
from tsr_jax.data.listing import Entry, Listing, is_split_word
from tsr_jax.data.pool import TEST, Pool, allocate_images
from tsr_jax.data.readers.class_directories import list_class_directories
from tsr_jax.data.readers.manifests import can_relabel, list_manifests
from tsr_jax.data.readers.official import list_official
from tsr_jax.data.readers.pickles import find_pickles, read_pickles
from tsr_jax.data.scene_loading import has_boxes
from tsr_jax.errors import UserError, format_items
from tsr_jax.io.file_discovery import has_image_suffix
from tsr_jax.io.tables import NoHeaderError


def read_directory(root: Path, size: int) -> Pool:
    tree = list_files(root)
    if pickles := find_pickles(tree):
        return read_pickles(pickles, size)
    listing = list_official(tree) or _list_custom_layout(tree)
    listing.notices += tree.notices
    if unknown_count := sum(is_unknown_label(entry.label) for entry in listing.entries):
        listing.notices.append(f"{unknown_count:,} images labelled 'unknown' are left out.")
    listing.entries = [entry for entry in listing.entries if not is_unknown_label(entry.label)]
    listing.classes = [label for label in listing.classes if not is_unknown_label(label)]
    if not listing.entries:
        raise UserError(f"{root} has no labelled images. {' '.join(listing.notices)}".strip())
    external = {entry.file.path for entry in listing.entries} - {file.path for file in tree.files}
    outside = {path: stamp_file(Path(path)) for path in sorted(external)}
    return dataclasses.replace(_decode_listing(listing, size), external_stamps=outside)


def _list_custom_layout(tree: FileTree) -> Listing:
    """List the images by manifest if there is one, and otherwise by class directory."""
    entries, skipped_tables = list_manifests(tree)
    if entries:
        listing = _add_unlisted_splits(tree, entries)
    elif has_boxes(tree):
        raise UserError(f"{tree.root} holds road scenes with boxes. Give --flagfile=boxes.")
    else:
        listing = list_class_directories(tree)
        for table, error in skipped_tables.items():
            if len({entry.label for entry in listing.entries}) < 2:
                raise error
            if isinstance(error, NoHeaderError) and can_relabel(table, listing.entries):
                raise UserError(
                    f"{error} If the directories are the classes, move it out of the data."
                )
        if not listing.entries:
            listing.notices.append("Give it one directory per class, or a CSV of path and label.")
    listing.notices += [f"A table is not used: {error}" for error in skipped_tables.values()]
    return listing


def _add_unlisted_splits(tree: FileTree, entries: list[Entry]) -> Listing:
    """Add splits that have class directories but no manifest, such as Train/ with Test.csv."""
    named = {entry.file.name.lower() for entry in entries}  # Kaggle's train/ is a copy of Train/
    image_names = {
        file.name.lower(): file.name for file in tree.files if has_image_suffix(file.name)
    }
    unlisted = {name for name in image_names.keys() - named if "/meta/" not in f"/{name}"}
    if any(is_split_word(directory) for name in unlisted for directory in name.split("/")[:-2]):
        covered = {entry.split for entry in entries}
        for entry in list_class_directories(tree).entries:
            if entry.split not in covered and entry.file.name.lower() in unlisted:
                unlisted.remove(entry.file.name.lower())
                entries.append(entry)
    examples = format_items([image_names[name] for name in sorted(unlisted)], 5)
    notice = f"{len(unlisted):,} images are in no CSV, and are left out: {examples}."
    return Listing(entries, [], _group_directory_labels(entries), [notice] if unlisted else [])


def _group_directory_labels(entries: list[Entry]) -> list[list[str]]:
    """Return the labels that equal their images' directory name, grouped by parent directory."""
    parents: dict[str, set[str]] = {}
    for entry in entries:
        parent, _, directory = entry.file.name.rpartition("/")[0].rpartition("/")
        if directory == entry.label:
            parents.setdefault(parent, set()).add(directory)
    return [sorted(labels) for labels in parents.values()]


def _decode_listing(listing: Listing, size: int) -> Pool:
    # Sorted by class, so that every layout of the same images gives the same run.
    labels = {entry.label for entry in listing.entries}
    order = {label: make_natural_key(normalize_label(label)) for label in labels}
    entries = sorted(listing.entries, key=lambda e: [] if e.split == TEST else order[e.label])
    images = allocate_images(len(entries), size)
    logging.getLogger("tsr_jax").info("Reading %s images, once.", f"{len(entries):,}")
    failures = decode_images([(entry.file, entry.box) for entry in entries], images)
    if len(failures) == len(entries):
        raise UserError(f"None of the {len(entries):,} images can be read. {failures[0]}")
    classes = [*listing.classes, *{entries[index].label for index in failures}]
    if failures:
        reasons = format_items(list(failures.values()), 100, "\n  ")
        listing.notices.append(f"Unreadable images ({len(failures):,}, left out):\n  {reasons}")
        kept = [index for index in range(len(entries)) if index not in failures]
        for position, index in enumerate(kept):  # in place: a copy would double the memory
            images[position] = images[index]
        entries, images = [entries[index] for index in kept], images[: len(kept)]
    return Pool(
        images=images,
        names=[entry.file.name for entry in entries],
        labels=[entry.label for entry in entries],
        splits=[entry.split for entry in entries],
        tracks=_get_tracks(entries),
        groups=[entry.group for entry in entries],
        siblings=listing.siblings,
        classes=classes,
        notices=listing.notices,
    )


def _get_tracks(entries: list[Entry]) -> list[str] | None:
    """Return track names. An untracked image is its own track, so its boxes stay together."""
    if not any(entry.track or entry.box for entry in entries):
        return None
    return [entry.track or entry.file.name for entry in entries]
