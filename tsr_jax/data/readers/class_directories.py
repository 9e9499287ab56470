"""Reads one directory per class, optionally below train/, val/ and test/."""

from collections.abc import Iterator

from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.listing import (
    Entry,
    Listing,
    find_common_directory,
    is_split_word,
    parse_split_name,
    parse_track_name,
)
from tsr_jax.data.pool import TRAIN
from tsr_jax.errors import format_items
from tsr_jax.io.file_discovery import describe_skipped, has_image_suffix
from tsr_jax.io.images import is_image_file

_WRAPPERS = {"images", "Images"}
_RUNS = "runs"  # the default parent of run directories; it may be empty


def list_class_directories(tree: FileTree) -> Listing:
    files = [file for file in tree.files if _is_image(file)]
    images = set(files)
    skipped = describe_skipped(file.name for file in tree.files if file not in images)
    listing = Listing(notices=[skipped] if skipped else [])
    # An empty directory is a class; one that holds other things, such as runs/, is not.
    leaves = sorted(
        set(tree.directories) - {directory.rpartition("/")[0] for directory in tree.directories}
    )
    for split, parent in _find_class_roots(tree, files):
        empty = [
            f[len(parent) :] for f in leaves if f.startswith(parent) and "/" not in f[len(parent) :]
        ]
        listing.classes += [label for label in empty if label != _RUNS]
        labels = set(empty)
        for file in files:
            label, children, _ = file.name[len(parent) :].partition("/")
            if children and file.name.startswith(parent):
                listing.entries.append(
                    Entry(file, label, split, parse_track_name(file.name, label))
                )
                labels.add(label)
        listing.siblings.append(sorted(labels))
    listing.entries = _deduplicate_entries(listing.entries, files, listing.notices)
    return listing


def _is_image(file: File) -> bool:
    if has_image_suffix(file.name) or file.member or file.name.lower().endswith(".csv"):
        return has_image_suffix(file.name)
    return is_image_file(file.path)


def _find_class_roots(tree: FileTree, files: list[File]) -> Iterator[tuple[int, str]]:
    """Yield (split, directory) for each directory whose subdirectories are classes."""
    nested = [file.name for file in files if "/" in file.name]
    top = _skip_wrappers("", nested)
    children: dict[str, list[str]] = {}
    for name in nested:
        children.setdefault(name[len(top) :].partition("/")[0], []).append(name)
    # A class may be called "train" or "test_track": a split has class directories of its own.
    splits = {
        directory: split
        for directory, names in children.items()
        if (split := parse_split_name(directory)) is not None
        and any(name.count("/") > top.count("/") + 1 for name in names)
    }
    if not any(map(is_split_word, splits)) and len(splits) < len(children):
        splits = {}
    # With only train/ and test/, and images straight inside, the labels are missing.
    if not splits and not (children and all(map(is_split_word, children))):
        yield TRAIN, top
    for directory, split in splits.items():
        parent = f"{top}{directory}/"
        # One directory around all of a split's images wraps them, unless it is a class elsewhere.
        known = {
            name.rpartition("/")[2] for name in tree.directories if not name.startswith(parent)
        }
        deeper = _skip_wrappers(parent, children[directory])
        yield (
            split,
            parent if deeper[len(parent) :].partition("/")[0] in known - _WRAPPERS else deeper,
        )


def _skip_wrappers(parent: str, names: list[str]) -> str:
    """Descend from `parent` through wrapper directories, stopping above any split or class."""
    *wrappers, _ = find_common_directory(names)[len(parent) :].split("/")
    if any(name.count("/") == parent.count("/") + len(wrappers) for name in names):
        wrappers = wrappers[:-1]  # it holds images itself, so it is the only class
    for directory in wrappers:
        if not parent.count("/") and is_split_word(directory):
            break
        parent += f"{directory}/"
    return parent


def _deduplicate_entries(
    entries: list[Entry], files: list[File], notices: list[str]
) -> list[Entry]:
    """Report images outside class directories, and merge Train/ with its copy train/."""
    assigned = {entry.file for entry in entries}
    if orphans := [file.name for file in files if file not in assigned]:
        notices.append(
            f"{len(orphans):,} images are in no class directory, and are left out: "
            f"{format_items(orphans, 5)}."
        )
    tops = {entry.file.name.partition("/")[0] for entry in entries}
    copied = {top for top in tops if is_split_word(top)}
    unique: dict[str, Entry] = {}
    for entry in entries:
        top, _, remaining = entry.file.name.partition("/")
        unique.setdefault(f"{top.lower()}/{remaining}" if top in copied else entry.file.name, entry)
    return list(unique.values())
