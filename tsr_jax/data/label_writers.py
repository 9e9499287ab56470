"""Writes YOLO, COCO or VOC labels for images. Existing labels are never changed."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from tsr_jax.core.detections import Detections
from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.listing import is_split_word
from tsr_jax.data.readers import coco, pairing, voc, yolo
from tsr_jax.data.readers.box_labels import Size, read_text
from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_text
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.io.file_discovery import find_files

_MIRRORED_DIRECTORIES = {"images", "jpegimages", "labels"}  # their subdirectories correspond
MAX_LISTED_CLASSES = 200  # with more classes, only the detected ones are listed


class LabelWriter:
    """Mirrors the image directory tree. An image inside `directory` is labelled in place."""

    suffix = ""

    def __init__(self, directory: Path, image_root: Path, class_names: Sequence[str]) -> None:
        self.directory = directory
        self.skipped_count = 0  # images that were already labelled
        self._roots = [Path(os.path.abspath(root)) for root in (directory, image_root)]  # noqa: PTH100
        self._labelled = _find_labelled_images(*self._roots)
        self._owners: dict[str, Path] = {}
        self._initial_names = list(class_names) if len(class_names) <= MAX_LISTED_CLASSES else []

    def add(
        self, image_path: Path, size: Size, detections: Detections, names: Sequence[str]
    ) -> Path | None:
        """Return the label file, or None if the image is labelled. Class ids index `names`."""
        name = self._get_relative_path(image_path)
        path = (self.directory / name).with_suffix(self.suffix)
        if (owner := self._owners.setdefault(str(path).casefold(), name)) != name:
            raise UserError(
                f"{image_path} and {owner} would share the label file {path}. Rename one."
            )
        try:
            if not (os.path.lexists(path) or os.path.abspath(image_path) in self._labelled):  # noqa: PTH100
                write_text(path, self._format_labels(name, size, detections, names), replace=False)
                return path
        except FileExistsError:
            pass
        self.skipped_count += 1
        return None

    def close(self) -> None:
        """Flush buffered labels."""

    def _format_labels(
        self, name: Path, size: Size, detections: Detections, names: Sequence[str]
    ) -> str:
        raise NotImplementedError

    def _get_relative_path(self, image_path: Path) -> Path:
        path = Path(os.path.abspath(image_path))  # noqa: PTH100 - a linked photo keeps its own name
        return next(path.relative_to(root) for root in self._roots if path.is_relative_to(root))


class VocWriter(LabelWriter):
    suffix = ".xml"

    def _format_labels(
        self, name: Path, size: Size, detections: Detections, names: Sequence[str]
    ) -> str:
        return voc.format_labels(name.as_posix(), size, detections, names)


class YoloWriter(LabelWriter):
    """Appends new classes to the class list, so that the ids in existing files stay valid."""

    suffix = ".txt"

    def __init__(self, directory: Path, image_root: Path, class_names: Sequence[str]) -> None:
        super().__init__(directory, image_root, class_names)
        self._owners[str(directory / yolo.NAMES_FILE).casefold()] = Path("the list of classes")
        self._listed = _read_class_list(self._roots[0])
        texts = (File(path.name, str(path)) for path in directory.rglob("*.txt") if path.is_file())
        if not self._listed and any(map(yolo.is_label_file, texts)):
            raise UserError(
                f"{directory} holds YOLO labels, but no {yolo.NAMES_FILE} or data.yaml for "
                "their class ids. Add one, or name another directory."
            )

    def _format_labels(
        self, name: Path, size: Size, detections: Detections, names: Sequence[str]
    ) -> str:
        if not self._listed:
            self._register_classes(self._initial_names)
        numbers = self._register_classes([names[class_id] for class_id in detections.class_ids])
        return yolo.format_labels(Detections.from_boxes(detections.boxes, numbers), size)

    def _register_classes(self, names: Sequence[str]) -> list[int]:
        """Return the class ids of `names`, first appending new ones to the class list on disk."""
        names = [" ".join(name.split()) for name in names]
        path = self.directory / yolo.NAMES_FILE
        if set(names) - set(self._listed) or not (self._listed or path.exists()):
            with _create_lock():
                listed = _read_class_list(self._roots[0]) or self._listed
                extended_names = [*listed, *dict.fromkeys(x for x in names if x not in listed)]
                write_text(path, "".join(f"{name}\n" for name in extended_names))
            self._listed = extended_names
        return [self._listed.index(name) for name in names]


def _create_lock() -> FileLock:
    """Return the lock that serializes updates by concurrent commands."""
    return FileLock(get_cache_dir() / "labels.lock")


def _read_class_list(directory: Path) -> list[str]:
    """Read the class names in `directory` or above it, where Ultralytics keeps data.yaml."""
    for level in _list_dataset_levels(directory):
        paths = [path for path in level.glob("*") if path.is_file()]
        files = [File(path.name, str(path)) for path in sorted(paths)]
        if lists := yolo.read_class_lists(FileTree(level, files)):
            names = yolo.select_longest_list(lists).names
            return [names.get(number, str(number)) for number in range(max(names) + 1)]
    return []


def _list_dataset_levels(directory: Path) -> list[Path]:
    """Return `directory` and its parents up to the data set's root, as for `set/images/train`."""
    levels, root = [directory, *directory.parents][:4], 0
    for depth, name in enumerate(level.name.lower() for level in levels[:-1]):
        is_generic = name in pairing.TYPE_DIRECTORIES or is_split_word(name.rstrip("_0123456789"))
        if name in _MIRRORED_DIRECTORIES or (is_generic and depth == root):
            root = depth + 1
    return levels[: root + 1]


def _find_labelled_images(label_directory: Path, image_directory: Path) -> set[str]:
    """Return the absolute paths of the images that this data set labels already, in any format."""
    levels = _list_dataset_levels(label_directory)
    root = levels[-1]
    if not image_directory.is_relative_to(root):
        return set()
    names = pairing.LABEL_DIRECTORIES | _MIRRORED_DIRECTORIES
    siblings = [path for level in levels[1:] for path in level.glob("*")]
    searched = [x for x in siblings if x.suffix.lower() == ".json" or x.name.lower() in names]
    paths = set(find_files([label_directory, image_directory, *searched], lambda _: True))
    files = [File(x.relative_to(root).as_posix(), str(x)) for x in sorted(paths) if x.is_file()]
    index = pairing.ImageIndex(tree := FileTree(root, files))
    groups: dict[str, list[str]] = defaultdict(list)  # an image is paired once in each group
    for file in pairing.filter_by_suffix(tree, ".txt", ".xml", ".json"):
        with contextlib.suppress(UserError):  # unreadable, so no label file
            if (suffix := file.name[-4:].lower()) == "json":
                groups[file.name] = coco.list_image_paths(file)
            elif voc.is_voc(text := read_text(file)) or yolo.is_label_file(file) or text in "\r\n":
                groups[suffix].append(file.name[:-4])
    return {x.path for group in groups.values() for x in index.pair(group, str(root)).values()}


class CocoWriter(LabelWriter):
    """Appends new images to one JSON file."""

    def __init__(self, directory: Path, image_root: Path, class_names: Sequence[str]) -> None:
        super().__init__(directory, image_root, class_names)
        self._path = directory / coco.FILE_NAME
        self._known = self._read_document().paths
        self._new: list[tuple[str, Size, Detections, Sequence[str]]] = []

    def add(
        self, image_path: Path, size: Size, detections: Detections, names: Sequence[str]
    ) -> Path | None:
        name = self._get_relative_path(image_path).as_posix()
        if name in self._known or os.path.abspath(image_path) in self._labelled:  # noqa: PTH100
            self.skipped_count += 1
            return None
        self._new.append((name, size, detections, names))
        return self._path

    def close(self) -> None:
        if not self._new:
            return
        with _create_lock():
            content = self._read_document()  # again, as it may have been edited in the meantime
            for name in () if content.paths else self._initial_names:
                content.ensure_category(name)
            for entry in self._new:
                if entry[0] not in content.paths:
                    content.add(*entry)
            write_text(self._path, content.serialize())

    def _read_document(self) -> coco.DocumentBuilder:
        file = File(self._path.name, str(self._path))
        document = coco.Document(file, read_text(file)) if self._path.exists() else None
        return coco.DocumentBuilder(document)


LABEL_WRITERS = {"yolo": YoloWriter, "coco": CocoWriter, "voc": VocWriter}
