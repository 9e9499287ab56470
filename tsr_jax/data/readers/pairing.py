"""Pairs label paths with image files, despite differing layouts and stale paths."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.listing import is_split_word, parse_split_name
from tsr_jax.data.pool import TEST, TRAIN
from tsr_jax.data.readers.box_labels import BoxListing, LabelledImage, read_text
from tsr_jax.errors import UserError, format_items
from tsr_jax.io.file_discovery import has_image_suffix

type Parts = tuple[str, ...]

# Directory names that state a file type, and so do not identify an image.
LABEL_DIRECTORIES = {"labels", "label", "annotations", "annotation", "ann", "xml", "xmls", "txt"}
TYPE_DIRECTORIES = {"images", "image", "img", "imgs", "jpegimages", "pictures", "photos"}
TYPE_DIRECTORIES |= LABEL_DIRECTORIES
# Added to a file name on upload: Label Studio's query or hash prefix, and Roboflow's suffix.
_UPLOAD_AFFIXES = re.compile(r"^\?d=|^[0-9a-f]{8}(?:-|__)|_[a-z]{3,4}\.rf\.[0-9a-f]+$")


def split_path(path: str) -> Parts:
    """Split `path` into case-folded, Unicode-normalized components."""
    text = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return tuple(part for part in text.split("/") if part not in ("", ".", ".."))


def strip_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def make_path_key(path: str) -> Parts:
    """Return a key that is equal for `a/images/b c.jpg` and `a/labels/b%20c`."""
    *directories, name = split_path(unquote(path)) or ("",)
    return *(part for part in directories if part not in TYPE_DIRECTORIES), strip_image_suffix(name)


def _make_upload_keys(stem: str) -> list[str]:
    """Return `stem` as an upload would sanitize it: with its upload affixes, and without."""
    stems = (decoded := unquote(stem).casefold()), _UPLOAD_AFFIXES.sub("", decoded)
    return [re.sub(r"[\s_.+-]+", "_", re.sub(r"[^\w\s.+-]", "", each)) for each in stems]


def infer_split(path: str) -> int | None:
    """Return the split that the nearest parent directory of `path` denotes."""
    named = map(parse_split_name, reversed(split_path(path)[:-1]))
    return next((split for split in named if split is not None), None)


def filter_by_suffix(tree: FileTree, *suffixes: str) -> list[File]:
    return [file for file in tree.files if file.name.lower().endswith(suffixes)]


def get_directory(file: File) -> str:
    """Return the directory of `file` with a trailing "/", or "" for the root."""
    return file.name[: file.name.rfind("/") + 1]


class ImageIndex:
    """The images of a file tree, indexed by every suffix of their path keys."""

    def __init__(self, tree: FileTree) -> None:
        self.files = [file for file in tree.files if has_image_suffix(file.name)]
        self.path_keys = {file: make_path_key(file.name) for file in self.files}
        self._by_suffix: dict[Parts, list[File]] = defaultdict(list)
        for file, key in self.path_keys.items():
            for start in range(len(key)):
                self._by_suffix[key[start:]].append(file)

    @functools.cached_property
    def _by_upload_key(self) -> dict[tuple[int, str], list[File]]:
        files = defaultdict(list)
        for file, key in self.path_keys.items():
            for upload_key in enumerate(_make_upload_keys(key[-1])):
                files[upload_key].append(file)
        return files

    def _find_renamed(self, stem: str) -> list[File]:
        """Return the images whose stem an upload turns into `stem`, or made of `stem`."""
        whole, stripped = _make_upload_keys(stem)
        keys = (0, whole), (0, stripped), (1, whole)
        return sorted({file for key in keys for file in self._by_upload_key.get(key, ())})

    def has_stem(self, path: str) -> bool:
        key = make_path_key(path)[-1:]
        return key in self._by_suffix or bool(self._find_renamed(*key))

    def pair(self, paths: Sequence[str], source: str, split: int | None = None) -> dict[str, File]:
        """Map each of `paths` to the image with the same key, or else the longest common suffix.

        An image is paired at most once, and never across splits. `source` is named in errors.
        """
        keys = {path: make_path_key(path) for path in paths}
        paired: dict[str, File] = {}
        for path, key in keys.items():
            if same := [x for x in self._by_suffix.get(key, ()) if self.path_keys[x] == key]:
                paired[path] = _disambiguate(same, path, source, split)
        taken = set(paired.values())

        def claim(path: str, files: Iterable[File]) -> None:
            expected = infer_split(path) if split is None else split
            files = [file for file in files if file not in taken]
            if expected is not None and (len(files) > 1 or split is None):
                files = [file for file in files if infer_split(file.name) in (expected, None)]
            if files and path not in paired:
                taken.add(paired.setdefault(path, _disambiguate(files, path, source, expected)))

        # If a directory has exact matches, its other paths are missing rather than moved.
        settled = {keys[path][:-1] for path in paired}
        moved = {path: key for path, key in keys.items() if key[:-1] not in settled}
        for length in range(max(map(len, moved.values()), default=0), 0, -1):
            for path, key in moved.items():
                if path not in paired and len(key) >= length:
                    claim(path, self._by_suffix.get(key[-length:], ()))
        for path, key in keys.items():
            if key[-1:] not in self._by_suffix:
                renamed = self._find_renamed(key[-1])
                claim(path, [x for x in renamed if self.path_keys[x][:-1] == key[:-1]] or renamed)
        return paired

    def find_unlabelled_siblings(self, labelled: Iterable[LabelledImage]) -> list[LabelledImage]:
        """Return the images without a label file in directories that have labelled images."""
        labelled_images = {each.image for each in labelled}
        directories = {get_directory(file) for file in labelled_images}
        return [
            LabelledImage(f, None)
            for f in self.files
            if f not in labelled_images and get_directory(f) in directories
        ]

    def read_image_list(self, file: File, split: int, absent: list[str]) -> Iterable[File]:
        """Return the images that `file` lists, one per line, and add missing ones to `absent`."""
        lines = filter(None, map(str.strip, read_text(file).splitlines()))
        paths = [get_directory(file) + line for line in lines if not line.startswith("#")]
        paired = self.pair(paths, str(file), split)
        if not paths and split == TRAIN:
            raise UserError(f"{file} lists no training images. Fill it in, or remove it.")
        if paths and not paired and split != TEST:
            raise UserError(f"None of the images in {file} exists: {format_items(paths, 3)}.")
        absent += [path for path in paths if path not in paired]
        return paired.values()


def _disambiguate(files: list[File], path: str, source: str, split: int | None) -> File:
    """Select one of `files`, preferring the exact name, then `split`, then one that is no mask."""
    name = split_path(path)[-1:]
    for predicate in (
        lambda file: split_path(file.name)[-1:] == name,
        lambda file: PurePosixPath(file.name).stem == PurePosixPath(f"{path}.x").stem,
        lambda file: split is not None and infer_split(file.name) == split,
        lambda file: not any("segmentation" in part for part in split_path(file.name)[:-1]),
    ):
        files = list(filter(predicate, files)) or files if len(files) > 1 else files
    if len(files) > 1:
        names = format_items([file.name for file in files], 3)
        raise UserError(f"{source}: {path} may mean any of {names}. Keep one, or rename them.")
    return files[0]


def read_split_lists(
    tree: FileTree, index: ImageIndex, absent: list[str]
) -> list[tuple[File, int]]:
    """Return (image, split) pairs from files such as train.txt; add missing images to `absent`."""
    lists = [
        (parts[-1].removesuffix(".txt"), file)
        for file in filter_by_suffix(tree, ".txt")
        if not {"segmentation", "layout", "action"} & set((parts := split_path(file.name))[-2:-1])
        and not index.has_stem(file.name[:-4])
    ]
    splits = {file: parse_split_name(stem) for stem, file in lists if is_split_word(stem)}
    if set(splits.values()) <= {TEST}:
        splits |= {file: TRAIN for stem, file in lists if stem == "trainval"}
    return [
        (image, split)
        for file, split in splits.items()
        if split is not None
        for image in index.read_image_list(file, split, absent)
    ]


def apply_splits(
    listing: BoxListing, declared: Iterable[tuple[File, int]], *, is_complete: bool = False
) -> None:
    """Set each image's split from `declared` or its directory, and fill `listing.unlisted`.

    An image in several splits goes to the earliest, so none is both trained on and held out. If
    training images are declared, no others are trained on; with `is_complete`, no others are used.
    """
    splits: dict[File, int] = {}
    for image, split in declared:
        splits[image] = min(split, splits.get(image, split))
    has_train_list = TRAIN in splits.values()
    for position, labelled in enumerate(listing.images):
        own_split = splits.get(labelled.image, infer_split(labelled.image.name))
        listing.images[position] = labelled._replace(split=own_split)
        if labelled.image not in splits and (is_complete or (has_train_list and not own_split)):
            listing.unlisted.add(labelled.image)
