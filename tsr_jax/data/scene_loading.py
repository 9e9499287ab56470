"""Detects the format of a directory's box labels, and loads them as a `SceneSet`."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.data.file_tree import File, FileTree, list_files
from tsr_jax.data.labels import MAX_CLASSES, is_unknown_label, make_natural_key
from tsr_jax.data.pool import SPLITS, TRAIN
from tsr_jax.data.readers import coco, gtsdb, voc, yolo
from tsr_jax.data.readers.box_labels import (
    BoxListing,
    ImageHeader,
    LabelledImage,
    compute_pixel_boxes,
    has_upright_boxes,
    is_labelled_unrotated,
    materialize_file,
)
from tsr_jax.data.readers.pairing import ImageIndex
from tsr_jax.data.scene_splits import hold_out_runs, split_scenes
from tsr_jax.data.scenes import Scene, SceneSet
from tsr_jax.errors import UserError, format_items
from tsr_jax.io.file_discovery import has_image_suffix
from tsr_jax.io.images import read_header
from tsr_jax.signs.classes import GTSRB, Classes

FORMATS = {"yolo": yolo, "coco": coco, "voc": voc}
_BOX_TOLERANCE = 2  # pixels that a converter's rounding may move an edge


class _ResolvedImage(NamedTuple):
    labelled: LabelledImage
    path: Path
    boxes: np.ndarray  # one for each label


def is_scenes(data_dir: str | Path) -> bool:
    """Return whether `data_dir` holds images with boxes, in any format."""
    exists = bool(data_dir) and Path(data_dir).expanduser().exists()
    return exists and has_boxes(_list_data_files(data_dir))


def has_boxes(tree: FileTree) -> bool:
    if gtsdb.find_ground_truth_files(tree):
        return True
    image_index = ImageIndex(tree)
    return any(reader.is_present(tree, image_index) for reader in FORMATS.values())


def load_scenes(data_dir: str | Path) -> SceneSet:
    """Load GTSDB, YOLO, COCO or VOC from a directory, a zip, a data.yaml or a COCO file.

    If there is no validation split, runs of consecutive training images are held out.
    """
    if not data_dir or not Path(data_dir).expanduser().exists():
        raise UserError(f"--data_dir={data_dir} does not exist. Check the path.")
    tree = _list_data_files(data_dir)
    if gtsdb.find_ground_truth_files(tree):
        return SceneSet("gtsdb", GTSRB, split_scenes(gtsdb.read_scenes(tree.root)))
    image_index = ImageIndex(tree)
    present = [reader for reader in FORMATS.values() if reader.is_present(tree, image_index)]
    listings = [reader.read(tree, image_index) for reader in present]
    if any(listing.images and not listing.unnamed for listing in listings):
        listings = [listing for listing in listings if not listing.unnamed]
    if not listings:
        raise UserError(
            f"{data_dir} has no images with boxes. Give photos with their labels, exported as "
            "YOLO, COCO or Pascal VOC."
        )
    notices = [*tree.notices]
    unlisted = {image for listing in listings for image in listing.unlisted}
    for listing in listings:
        listing.images = [each for each in listing.images if each.image not in unlisted]
    resolved = _deduplicate_images(_resolve_boxes(listings, notices))
    notices += _describe_omissions(listings, resolved, image_index.files)
    if not resolved:
        raise UserError(f"{data_dir} has labels but none of their images. {' '.join(notices)}")
    return _assemble_scenes(listings, resolved, notices)


def compute_fingerprint(scenes: SceneSet, digests: Mapping[Scene, int]) -> str:
    """Hash the images, boxes, class names and splits, but not the paths."""
    digest = hashlib.sha256(repr(scenes.classes.names).encode())
    for name, split in scenes.splits.items():
        for scene in split:
            digest.update(f"{name} {digests[scene]}".encode())
            for array in (scene.boxes, scene.labels, scene.ignored.boxes):
                digest.update(array.tobytes())
    return digest.hexdigest()


def compute_image_digest(scene: Scene) -> int:
    """Return a 64-bit hash of the file. Runs store it, so the algorithm is fixed."""
    with scene.path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])


def _list_data_files(data_dir: str | Path) -> FileTree:
    """List a directory or zip. For a label file, list its images and no competing labels."""
    path = Path(data_dir).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        tree = list_files(path)
        only_yaml = [file for file in tree.files if file.name == "data.yaml"]
        if not only_yaml or any(has_image_suffix(file.name) for file in tree.files):
            return tree
        path, suffix = path / "data.yaml", ".yaml"
    if suffix not in (".yaml", ".yml", ".json"):
        return list_files(path)
    if suffix == ".json":
        parent = path.resolve().parent
        directory = parent.parent if parent.name.lower() in ("annotations", "labels") else parent
    else:
        directory = yolo.find_data_directory(path)
    tree = list_files(directory)
    kept = () if suffix == ".json" else (".txt",)
    tree.files = [
        file
        for file in tree.files
        if has_image_suffix(file.name)
        or (file.name.lower().endswith(kept) and not file.name.endswith(yolo.NAMES_FILE))
    ]
    inside = path.resolve().is_relative_to(directory.resolve())
    name = path.resolve().relative_to(directory.resolve()).as_posix() if inside else path.name
    tree.files.append(File(name, str(path)))
    return tree


def _resolve_boxes(listings: Sequence[BoxListing], notices: list[str]) -> list[_ResolvedImage]:
    resolved, unreadable = [], {}
    for listing in listings:
        headers: list[tuple[LabelledImage, Path, ImageHeader]] = []
        for labelled in listing.images:
            try:
                path = materialize_file(labelled.image)
                with path.open("rb") as file:
                    headers.append((labelled, path, ImageHeader(*read_header(file, str(path)))))
            except (UserError, OSError) as error:
                unreadable[labelled.image] = str(error)
        # A 180-degree rotation keeps the size, so the other images show whether EXIF was applied.
        evidence = [is_labelled_unrotated(labelled, header) for labelled, _, header in headers]
        if any(has_upright_boxes(labelled, header) for labelled, _, header in headers):
            evidence = [False] * len(headers)
        ignores_exif = True in evidence and False not in evidence
        for (labelled, path, header), is_unrotated in zip(headers, evidence, strict=True):
            is_unrotated = ignores_exif if is_unrotated is None else is_unrotated
            corners = compute_pixel_boxes(labelled, header, is_unrotated)
            resolved.append(_ResolvedImage(labelled, path, corners))
    if unreadable:
        reasons = format_items(list(unreadable.values()), 20, "\n  ")
        notices.append(f"Unreadable images ({len(unreadable):,}, left out):\n  {reasons}")
    return resolved


def _deduplicate_images(resolved: Sequence[_ResolvedImage]) -> list[_ResolvedImage]:
    """Merge the entries of an image that is labelled in several files. Conflicts raise."""
    first: dict[File, _ResolvedImage] = {}
    for each in sorted(resolved, key=lambda each: each.labelled.source is None):
        other = first.setdefault(each.labelled.image, each)
        if other is each or each.labelled.source is None:
            continue
        if not _have_same_labels(each, other):
            raise UserError(
                f"{other.labelled.source} and {each.labelled.source} label "
                f"{each.labelled.image.name} differently. Move one of them out of the data, or "
                "give the data.yaml or COCO file that you mean as --data_dir."
            )
        splits = {each.labelled.split, other.labelled.split}
        split = min((split for split in splits if split is not None), default=None)
        first[each.labelled.image] = other._replace(labelled=other.labelled._replace(split=split))
    return sorted(first.values(), key=lambda each: make_natural_key(each.labelled.image.name))


def _have_same_labels(one: _ResolvedImage, other: _ResolvedImage) -> bool:
    """Compare names and boxes, except ignored regions, which YOLO cannot express."""
    close = np.abs(one.boxes[:, None] - other.boxes).max(-1, initial=0) <= _BOX_TOLERANCE
    names = [np.array([x.name for x in each.labelled.labels], str) for each in (one, other)]
    same = close & (names[0][:, None] == names[1])
    return all(
        label.ignored or is_matched or is_unknown_label(label.name)
        for each, axis in ((one, 1), (other, 0))
        for label, is_matched in zip(each.labelled.labels, same.any(axis), strict=True)
    )


def _describe_omissions(
    listings: Sequence[BoxListing], resolved: Sequence[_ResolvedImage], images: Sequence[File]
) -> list[str]:
    used = {each.image for listing in listings for each in listing.images}
    unlisted = {image for listing in listings for image in listing.unlisted}
    unused = [image.name for image in images if image not in used and image not in unlisted]
    entries = {each.labelled.image.name: each for each in resolved}.items()
    unknown = [n for n, x in entries if any(is_unknown_label(y.name) for y in x.labelled.labels)]
    unlabelled = [name for name, each in entries if not each.labelled.source]
    degenerate = [name for name, each in entries if not boxes.compute_areas(each.boxes).all()]
    cases = {
        "Images in none of the listed splits, left out": sorted(x.name for x in unlisted),
        "Images without labels, left out": unused,
        "Images with 'unknown' boxes, which are ignored": unknown,
        "Labelled images that are absent": sorted({x for each in listings for x in each.absent}),
        "Images without a label file, taken to hold no sign": unlabelled,
        "Images with a box of no size, which is left out": degenerate,
    }
    notices = [f"{what} ({len(x):,}): {format_items(x, 3)}." for what, x in cases.items() if x]
    if any(listing.unnamed for listing in listings):
        notices.append("There is no data.yaml or classes.txt, so classes are named by number.")
    return notices


def _assemble_scenes(
    listings: Sequence[BoxListing], resolved: Sequence[_ResolvedImage], notices: list[str]
) -> SceneSet:
    numbers: dict[str, int] = {}
    for name in (name for listing in listings for name in listing.names):
        if not is_unknown_label(name):
            numbers.setdefault(unicodedata.normalize("NFC", name), len(numbers))
    if len(numbers) > MAX_CLASSES:
        raise UserError(f"The data has {len(numbers):,} classes; the limit is {MAX_CLASSES:,}.")
    splits: dict[str, list[Scene]] = {name: [] for name in SPLITS}
    for number, (labelled, path, corners) in enumerate(resolved):
        rows = dict.fromkeys(  # keeps the order, and drops repeated lines
            (*box, NO_CLASS, True)
            if is_unknown_label(label.name)
            else (*box, numbers[unicodedata.normalize("NFC", label.name)], label.ignored)
            for box, label in zip(corners.tolist(), labelled.labels, strict=True)
        )
        table = np.array(list(rows), np.float32).reshape(-1, 6)
        table = table[boxes.compute_areas(table[:, :4]) > 0]
        signs, regions = table[table[:, 5] == 0], table[table[:, 5] == 1]
        ignored = Detections.from_boxes(regions[:, :4], regions[:, 4])
        scene = Scene(path, number, signs[:, :4], signs[:, 4].astype(np.int32), ignored)
        splits[SPLITS[labelled.split or TRAIN]].append(scene)
    if is_generated := not splits["validation"]:
        splits["train"], splits["validation"] = hold_out_runs(splits["train"])
    name = "+".join(listing.format for listing in listings)
    return SceneSet(name, Classes.from_names(tuple(numbers)), splits, notices, is_generated)
