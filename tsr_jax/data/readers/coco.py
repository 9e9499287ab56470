"""COCO labels: one JSON file for many images."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import Detections
from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.listing import parse_split_name
from tsr_jax.data.readers import pairing
from tsr_jax.data.readers.box_labels import (
    BoxLabel,
    BoxListing,
    LabelledImage,
    Size,
    enclose_polygon,
    enclose_rotated,
    parse_numbers,
    read_text,
)
from tsr_jax.data.readers.pairing import ImageIndex, filter_by_suffix, get_directory
from tsr_jax.errors import UserError

FILE_NAME = "annotations.json"
_SECTIONS = ("images", "categories", "annotations")


def is_present(tree: FileTree, image_index: ImageIndex) -> bool:
    return any(_is_coco(read_text(file)) for file in filter_by_suffix(tree, ".json"))


def _is_coco(text: str) -> bool:
    """Return whether `text` looks like COCO, even if truncated, so that parsing reports it."""
    has_section = any(f'"{section}"' in text for section in _SECTIONS)
    return has_section and ('"file_name"' in text or '"category_id"' in text)


def read(tree: FileTree, image_index: ImageIndex) -> BoxListing:
    listing = BoxListing("coco")
    for file in filter_by_suffix(tree, ".json"):
        if _is_coco(text := read_text(file)):
            document = Document(file, text)
            # Test lists have no annotations, and captions have no categories.
            if "annotations" in document.content and "categories" in document.content:
                _read_document(document, image_index, listing)
    return listing


def list_image_paths(file: File) -> list[str]:
    """Return the paths of the images that `file` labels; none if it is not COCO."""
    if not _is_coco(text := read_text(file)):
        return []
    entries = Document(file, text).get_entries("images", "file_name")
    return [get_directory(file) + str(entry["file_name"]) for entry, _ in entries]


class Document:
    """A parsed COCO file that can locate each entry's line."""

    def __init__(self, file: File, text: str) -> None:
        self.file, self._text = file, text
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", 1), getattr(error, "msg", "it cannot be read")
            raise UserError(f"{file}, line {line}: not valid JSON: {cause}.") from error
        self.content: dict[str, Any] = content if isinstance(content, dict) else {}

    def get_entries(
        self, section: str, *keys: str
    ) -> list[tuple[dict[str, Any], Callable[[], str]]]:
        """Return each entry of `section` with its locator. Entries must have all `keys`."""
        entries = self.content.get(section)
        if not isinstance(entries, list):
            raise UserError(f"{self.file}: COCO labels need a list called '{section}'.")
        locators = [
            functools.partial(self._locate_entry, section, index) for index in range(len(entries))
        ]
        for entry, locate in zip(entries, locators, strict=True):
            for key in keys:
                if not isinstance(entry, dict) or not isinstance(entry.get(key), str | int | float):
                    raise UserError(f"{locate()}: '{key}' is missing.")
        return list(zip(entries, locators, strict=True))

    def _locate_entry(self, section: str, index: int) -> str:
        start = re.search(rf'"{section}"\s*:\s*\[\s*', self._text)
        offset, gap = start.end() if start else 0, re.compile(r"[\s,]*")
        for _ in range(index):
            try:
                end = json.JSONDecoder().raw_decode(self._text, offset)[1]
            except ValueError:  # an earlier list of the same name
                break
            offset = end + len(next(gap.finditer(self._text, end)).group())
        line = self._text.count("\n", 0, offset) + 1
        return f"{self.file}, line {line}, entry {index + 1:,} of '{section}'"

    def index_by_id(
        self, section: str, key: str
    ) -> dict[str, tuple[dict[str, Any], Callable[[], str]]]:
        entries_by_id: dict[str, tuple[dict[str, Any], Callable[[], str]]] = {}
        for entry, locate in self.get_entries(section, "id", key):
            if (
                entries_by_id.setdefault(_normalize_id(entry["id"]), (entry, locate))[0][key]
                != entry[key]
            ):
                raise UserError(
                    f"{locate()}: another entry has the id {entry['id']}. Renumber one."
                )
        return entries_by_id


def _normalize_id(value: object) -> str:
    """Return a key that is equal for 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _read_document(document: Document, image_index: ImageIndex, listing: BoxListing) -> None:
    file, images = document.file, document.index_by_id("images", "file_name")
    categories, names = {}, {}
    for key, (entry, locate) in document.index_by_id("categories", "name").items():
        categories[key], names[key] = entry, " ".join(str(entry["name"]).split())
        if not names[key]:
            raise UserError(f"{locate()}: the category's name is empty. Give it one.")
    paths = {
        key: get_directory(file) + str(entry["file_name"]) for key, (entry, _) in images.items()
    }
    labels: dict[str, list[BoxLabel]] = defaultdict(list)
    used = set()
    for entry, locate in document.get_entries("annotations", "image_id", "category_id"):
        image, category = _normalize_id(entry["image_id"]), _normalize_id(entry["category_id"])
        if image not in images:
            raise UserError(f"{locate()}: image_id {image} is not among the file's 'images'.")
        if category not in names:
            raise UserError(f"{locate()}: category_id {category} is not among the 'categories'.")
        ignored = any(entry.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
        labels[paths[image]].append(
            BoxLabel(_parse_box(entry, locate), names[category], locate, ignored)
        )
        used.add(category)
    # Roboflow lists the project itself as a category, and as the parent of the real ones.
    parents = {
        str(entry.get("supercategory"))
        for entry in categories.values()
        if entry.get("supercategory") != entry["name"]
    }
    listing.names += [
        names[key]
        for key in sorted(names, key=lambda key: (len(key), key))
        if key in used or names[key] not in parents
    ]
    split = parse_split_name(file.name.rpartition("/")[2])
    split = pairing.infer_split(file.name) if split is None else split
    paired = image_index.pair(list(paths.values()), str(file), split)
    info, first_index = document.content.get("info"), len(listing.images)
    is_upright = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    for key, (entry, locate) in images.items():
        if (image_file := paired.get(paths[key])) is None:
            listing.absent.append(str(entry["file_name"]))
            continue
        width, height = parse_numbers([entry.get("width") or 0, entry.get("height") or 0], locate)
        image_split = pairing.infer_split(image_file.name) if split is None else split
        size = (width, height) if min(width, height) > 0 else None
        listing.images.append(
            LabelledImage(
                image_file, file, labels[paths[key]], image_split, size, is_upright=is_upright
            )
        )
    areas = [entry.get("area") for entry in document.content["annotations"]]
    _reject_corner_boxes(listing.images[first_index:], areas)


def _parse_box(entry: dict[str, Any], locate: Callable[[], str]) -> Sequence[float]:
    bbox, polygons = entry.get("bbox"), entry.get("segmentation")
    if not bbox and polygons and isinstance(polygons, list):
        rings = polygons if all(isinstance(ring, list) for ring in polygons) else [polygons]
        points = parse_numbers([value for ring in rings for value in ring], locate)
        if len(points) >= 6 and len(points) % 2 == 0:
            return enclose_polygon(points)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f"{locate()}: 'bbox' must be left, top, width and height.")
    left, top, width, height = parse_numbers(bbox, locate)
    attributes = entry.get("attributes")
    degrees = (attributes if isinstance(attributes, dict) else entry).get("rotation")  # from CVAT
    box = left, top, left + width, top + height
    return enclose_rotated(box, *parse_numbers([degrees or 0], locate))


def _reject_corner_boxes(images: Sequence[LabelledImage], areas: Sequence[object]) -> None:
    """Raise if every 'bbox' can be two corners, and the image sizes or `areas` confirm it."""
    sized = [(label, each.size or (np.inf, np.inf)) for each in images for label in each.labels]
    edges = np.reshape([label.box for label, _ in sized], (-1, 4))
    sides = boxes.compute_sizes(edges)
    if not sized or (sides <= edges[:, :2]).any():
        return
    overshoots = edges[:, 2:].max(1) > 1.1 * np.max([size for _, size in sized], axis=1)
    stated = {round(area) for area in areas if isinstance(area, int | float) and abs(area) < 1e12}
    as_corners, as_sizes = (set(x.prod(1).round()) for x in (sides - edges[:, :2], sides))
    if overshoots.any() or (as_corners <= stated and not as_sizes & stated):
        raise UserError(
            f"{sized[overshoots.argmax()][0].locate()}: 'bbox' seems to be left, top, right and "
            "bottom, but COCO needs left, top, width and height."
        )


class DocumentBuilder:
    """Appends images to a COCO document, and preserves its existing content."""

    def __init__(self, document: Document | None = None) -> None:
        empty: dict[str, Any] = {"info": {}, "licenses": [], **{name: [] for name in _SECTIONS}}
        self.content = document.content if document else empty
        if document:
            document.get_entries("images", "id", "file_name")
            document.get_entries("categories", "id", "name")
            document.get_entries("annotations", "image_id")
        self.paths = {entry["file_name"] for entry in self.content["images"]}
        self._categories = {entry["name"]: entry["id"] for entry in self.content["categories"]}
        ids = {
            name: [_normalize_id(entry.get("id")) for entry in self.content[name]]
            for name in _SECTIONS
        }
        self._last_ids = {
            name: max(map(int, filter(str.isdecimal, ids[name])), default=0) for name in _SECTIONS
        }

    def ensure_category(self, name: str) -> int:
        if name not in self._categories:
            self._categories[name] = self._append("categories", name=name, supercategory="")
        return self._categories[name]

    def add(self, path: str, size: Size, entries_by_id: Detections, names: Sequence[str]) -> None:
        self.paths.add(path)
        image = self._append("images", file_name=path, width=size[0], height=size[1])
        for box, label in zip(entries_by_id.boxes, entries_by_id.class_ids, strict=True):
            self._append(
                "annotations",
                image_id=image,
                category_id=self.ensure_category(names[label]),
                bbox=[*box[:2].tolist(), *boxes.compute_sizes(box).tolist()],
                area=float(boxes.compute_areas(box)),
                segmentation=[],
                iscrowd=0,
            )

    def _append(self, section: str, **entry: Any) -> int:
        self._last_ids[section] += 1
        self.content[section].append({"id": self._last_ids[section], **entry})
        return self._last_ids[section]

    def serialize(self) -> str:
        return json.dumps(self.content, indent=1) + "\n"
