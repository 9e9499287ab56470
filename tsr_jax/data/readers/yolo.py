"""YOLO labels: one text file per image, with class names in data.yaml or a text file."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tsr_jax.core import boxes
from tsr_jax.core.detections import Detections
from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.listing import is_split_word, parse_split_name
from tsr_jax.data.pool import SPLITS, TEST, TRAIN
from tsr_jax.data.readers import pairing
from tsr_jax.data.readers.box_labels import (
    BoxLabel,
    BoxListing,
    LabelledImage,
    Size,
    enclose_polygon,
    make_line_locator,
    parse_numbers,
    read_text,
)
from tsr_jax.data.readers.pairing import ImageIndex, filter_by_suffix, get_directory, split_path
from tsr_jax.errors import UserError

NAMES_FILE = "classes.txt"
_YAML_NULLS = ("", "~", "null", "Null", "NULL", "None")
_NAME_LISTS = (NAMES_FILE, "labels.txt", "names.txt", "_darknet.labels")
_LABEL_LINE = re.compile(r"\s*\d+(\.0*)?([\s,;]+[-+]?[\d.][\d.,eE+-]*){4,}+\s*")
_MAX_RELATIVE_SIZE = 2  # in image widths; a larger box was given in pixels


class ClassList(NamedTuple):
    file: File
    names: dict[int, str]
    settings: dict[str, Any]  # the whole content of a data.yaml


def is_present(tree: FileTree, image_index: ImageIndex) -> bool:
    files = [
        file for file in filter_by_suffix(tree, ".txt") if image_index.has_stem(file.name[:-4])
    ]
    return any(map(is_label_file, files)) or bool(files and read_class_lists(tree))


def read(tree: FileTree, image_index: ImageIndex) -> BoxListing:
    lists = read_class_lists(tree)
    others = {each.file for each in lists}
    files = {file.name[:-4]: file for file in filter_by_suffix(tree, ".txt") if file not in others}
    paired = image_index.pair(list(files), str(tree.root))
    by_directory = {get_directory(files[path]): files[path] for path in paired}
    nearest = {
        directory: _find_nearest_list(lists, file) for directory, file in by_directory.items()
    }
    labelled = []
    for path, image in paired.items():
        file = files[path]
        labels = list(_parse_labels(file, nearest[get_directory(file)]))
        labelled.append(LabelledImage(image, file, labels, relative=True))
    absent = [f.name for path, f in files.items() if path not in paired and is_label_file(f)]
    used = [each for each in nearest.values() if each]
    names = [each.names[number] for each in used for number in sorted(each.names)]
    if not used:
        names = sorted({label.name for each in labelled for label in each.labels}, key=int)
    labelled += image_index.find_unlabelled_siblings(labelled)
    listing = BoxListing("yolo", names, labelled, absent, not used)
    declared = [
        pair for each in lists for pair in _read_yaml_splits(each, tree, image_index, listing)
    ]
    is_complete = any(any(_list_split_paths(each.settings)) for each in lists)
    if not is_complete:
        declared = pairing.read_split_lists(tree, image_index, absent)
    labelled_images = {each.image for each in labelled}
    # A directory without any label file may be a test split without ground truth.
    backgrounds = dict.fromkeys(
        p for p, split in declared if split == TRAIN and p not in labelled_images
    )
    labelled += [LabelledImage(image, None) for image in backgrounds]
    pairing.apply_splits(listing, declared, is_complete=is_complete)
    return listing


def read_class_lists(tree: FileTree) -> list[ClassList]:
    lists: list[ClassList] = []
    for file in filter_by_suffix(tree, ".yaml", ".yml", ".names", *_NAME_LISTS):
        name = split_path(file.name)[-1]
        if name.endswith((".yaml", ".yml")):
            lists += _read_yaml(file)
        elif name in _NAME_LISTS or name.endswith(".names"):
            names = filter(None, map(str.strip, read_text(file).splitlines()))
            lists.append(ClassList(file, dict(enumerate(names)), {}))
    return [each for each in lists if each.names]


def _read_yaml(file: File) -> Iterator[ClassList]:
    if not re.search(r"\bnames[\"']?\s*:", text := read_text(file)):
        return
    try:
        settings = yaml.load(text, yaml.BaseLoader)  # all text, so that a class "no" stays "no"
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it cannot be read"
        line = mark.line + 1 if mark else 1
        raise UserError(f"{file}, line {line}: not valid YAML: {cause}.") from error
    if not isinstance(settings, dict) or "names" not in settings:
        return
    names = settings["names"]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch("[0-9]{1,9}", number) and isinstance(name, str) and name.strip()
        for number, name in names.items()
    ):
        raise UserError(f"{file}: `names` must list the classes, or give one for each number.")
    names = {int(number): " ".join(name.split()) for number, name in names.items()}
    yield ClassList(file, names, settings)


def _find_nearest_list(lists: Sequence[ClassList], file: File) -> ClassList | None:
    """Return the class list whose directory is closest to `file`."""

    def rank_by_proximity(each: ClassList) -> tuple[int, int]:
        directories = split_path(each.file.name)[:-1]
        shared = len(os.path.commonprefix([directories, split_path(file.name)]))  # noqa: RUF071
        return shared, -len(directories)

    best = max(map(rank_by_proximity, lists), default=None)
    return (
        select_longest_list([each for each in lists if rank_by_proximity(each) == best])
        if lists
        else None
    )


def select_longest_list(candidates: Sequence[ClassList]) -> ClassList:
    """Return the class list that contains all the others, or raise if they conflict."""
    longest = max(candidates, key=lambda each: (len(each.names), bool(each.settings)))
    for each in candidates:
        if not each.names.items() <= longest.names.items():
            raise UserError(f"{longest.file} and {each.file} list other classes. Keep one.")
    return longest


def is_label_file(file: File) -> bool:
    return any(map(_LABEL_LINE.fullmatch, read_text(file).strip().splitlines()[:1]))


def _parse_labels(file: File, classes: ClassList | None) -> Iterator[BoxLabel]:
    for line, text in enumerate(read_text(file).splitlines(), 1):
        text = text.partition("#")[0].strip().rstrip(",; \t")
        if not text:
            continue
        locate = make_line_locator(file, line)
        cells = re.split(r"\s*[,;]\s*|\s+", text) if "." in text else re.split(r"[\s;]+", text)
        number, *values = parse_numbers(cells, locate)
        if number < 0 or number % 1:
            raise UserError(f"{locate()}: a line starts with a class's number, not {cells[0]}.")
        if classes and number not in classes.names:
            raise UserError(
                f"{locate()}: class {number:.0f} is not among the {len(classes.names)} that "
                f"{classes.file} lists, counting from 0. Add it, or correct the line."
            )
        if classes and "kpt_shape" in classes.settings:
            values = values[:4]
        name = classes.names[int(number)] if classes else str(int(number))
        yield BoxLabel(_parse_box(values, locate), name, locate)


def _parse_box(values: list[float], locate: Callable[[], str]) -> tuple[float, float, float, float]:
    """Parse a box, optionally followed by a confidence or track id, or a polygon."""
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = enclose_polygon(values)
    else:
        raise UserError(
            f"{locate()}: a line holds a class and then x, y, width and height, or a polygon's "
            f"points. This has {len(values) + 1} numbers."
        )
    if max(box[2] - box[0], box[3] - box[1]) > _MAX_RELATIVE_SIZE:
        raise UserError(f"{locate()}: give fractions of the image's size, from 0 to 1, not pixels.")
    return box


def _list_split_paths(settings: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for key, value in settings.items():
        if is_split_word(key) and (split := parse_split_name(key)) is not None:
            paths = value if isinstance(value, list) else [value]
            yield from (
                (path, split) for path in paths if isinstance(path, str) and path not in _YAML_NULLS
            )


def _read_yaml_splits(
    classes: ClassList, tree: FileTree, index: ImageIndex, listing: BoxListing
) -> list[tuple[File, int]]:
    """Return the (image, split) pairs of a data.yaml; add what is missing to `listing.absent`.

    Its paths are often from another machine, so the longest path suffix that exists is used.
    """
    texts = {split_path(file.name): file for file in filter_by_suffix(tree, ".txt")}
    contents: dict[pairing.Parts, list[File]] = {split_path(d): [] for d in tree.directories}
    for image in index.files:
        parts = split_path(image.name)
        for end in range(1, len(parts) + 1):
            contents.setdefault(parts[:end], []).append(image)
    bases = (split_path(get_directory(classes.file)), ())
    pairs, missing, paths_by_target = [], [], dict[pairing.Parts, pairing.Parts]()
    for path, split in _list_split_paths(classes.settings):
        parts = split_path(f"{classes.settings.get('path', '')}/{path}")
        # `images` alone is no suffix of `valid/images`: it would be the images of every split.
        last = len(parts) - 1 - (pairing.infer_split("/".join(parts[-2:])) is not None)
        starts = range(last + 1 if set(parts[-1:]) <= pairing.TYPE_DIRECTORIES else len(parts))
        targets = (base + parts[start:] for start in starts for base in bases)
        target = next((each for each in targets if each in texts or each in contents), None)
        if target in texts:
            images = index.read_image_list(texts[target], split, listing.absent)
        elif not split_path(path):
            images = [x for x in index.files if x.name.startswith(get_directory(classes.file))]
        elif target and paths_by_target.setdefault(target, parts) == parts:
            images = contents[target]
        else:
            images = []
            missing.append((path, split))
        pairs += [(image, split) for image in images]
    has_unlisted = bool({each.image for each in listing.images} - {image for image, _ in pairs})
    for path, split in missing:
        if split != TEST or has_unlisted:  # Roboflow lists a test split even if there is none
            raise UserError(
                f"{classes.file}: the {SPLITS[split]} path {path} is not in {tree.root.resolve()}. "
                "Correct it; if it is outside that directory, pass this file as --data_dir."
            )
        listing.absent.append(path)
    return pairs


def find_data_directory(file: Path) -> Path:
    """Return the directory that contains all the splits of a data.yaml."""
    detections = []
    for each in _read_yaml(File(file.name, str(file))):
        base = file.parent / Path(str(each.settings.get("path", ""))).expanduser()
        paths = [base / path for path, _ in _list_split_paths(each.settings)]
        detections += [path.resolve() for path in paths if path.exists()]
    if not detections or all(path.is_relative_to(file.parent.resolve()) for path in detections):
        return file.parent
    # Labels lie beside the directory called `images`.
    return Path(os.path.commonpath([re.split(r"[/\\]images\b", str(p))[0] for p in detections]))


def format_labels(detections: Detections, size: Size) -> str:
    """Return one image's label file. The class ids index the class list."""
    fractions = [
        *(boxes.compute_centres(detections.boxes) / size).T,
        *(boxes.compute_sizes(detections.boxes) / size).T,
    ]
    return "".join(
        "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row)
        for row in zip(detections.class_ids, *fractions, strict=True)
    )
