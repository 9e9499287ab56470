"""Udacity's train.p, valid.p and test.p, read without running any code that they hold."""

import io
import mmap
import operator
import pickle
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np

from tsr_jax.data.file_tree import MAX_MEMBER_BYTES, PICKLE_SUFFIXES, File, FileTree
from tsr_jax.data.listing import is_split_word, parse_split_name
from tsr_jax.data.pool import SPLITS, TEST, VALIDATION, Pool, allocate_images
from tsr_jax.errors import UserError
from tsr_jax.io.resizing import read_resized

_FRAMES_PER_TRACK = 30


class _ArrayStub:
    """Replaces a NumPy array or dtype, whose own loaders allocate whatever the file requests."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def to_array(self) -> np.ndarray:
        if self.state is None:  # protocol 5
            content, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, fortran, content = self.state
            order = "F" if fortran else "C"
        kind = np.dtype(dtype.state[1] + dtype.arguments[0])
        if kind.kind not in "uif":
            raise pickle.UnpicklingError(f"it holds an array of {kind}")
        content = content.encode("latin-1") if isinstance(content, str) else content
        return np.frombuffer(content, kind).reshape(shape, order=order)


class _MappedFile(mmap.mmap):
    """Returns large reads as views, without copying."""

    def read(self, size: Any = None) -> Any:
        if size < 2**20:
            return super().read(size)
        view = memoryview(self)[self.tell() :][:size]
        self.seek(len(view), io.SEEK_CUR)
        return view


class _ArrayUnpickler(
    pickle._Unpickler
):  # the C unpickler allocates whatever a corrupt index requests
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)  # type: ignore[misc]

    def find_class(self, module: str, name: str) -> Any:
        numpy_names = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.split(".")[0] == "numpy" and name in numpy_names:
            return type(name, (_ArrayStub,), {})  # a new class, as a pickle can set its attributes
        if (module, name) == ("_codecs", "encode"):  # protocol 2's encoding of bytes
            return lambda text, _: text
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")

    def _decode_string(self, value: Any) -> str:
        return str(value, "latin-1")  # Python 2's encoding of bytes

    def _load_bytearray(self: Any) -> None:
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray  # the standard one allocates before it reads


def find_pickles(tree: FileTree) -> dict[int, File]:
    """Return the pickle of each split, or nothing for another layout."""
    files_by_split: dict[int, File] = {}
    for file in tree.files:
        if file.name.lower().endswith(PICKLE_SUFFIXES):
            stem = PurePosixPath(file.name).stem
            split = parse_split_name(stem) if is_split_word(stem) else None
            if split is not None and files_by_split.setdefault(split, file) != file:
                raise UserError(
                    f"{files_by_split[split]} and {file} are both {SPLITS[split]} data. "
                    "Give --data_dir a directory with one of them."
                )
    return dict(sorted(files_by_split.items()))


def read_pickles(files: dict[int, File], size: int) -> Pool:
    parts = {split: _read_pickle(file) for split, file in files.items()}
    images = allocate_images(sum(len(labels) for _, labels in parts.values()), size)
    names: list[str] = []
    labels: list[str] = []
    splits: list[int] = []
    for split, (features, numbers) in parts.items():
        target = images[len(names) : len(names) + len(numbers)]
        if features.shape == target.shape:
            target[:] = features
        else:
            for index, image in enumerate(features):
                target[index] = read_resized(image, size)
        names += [f"{files[split].name}[{index}]" for index in range(len(numbers))]
        labels += map(str, numbers.tolist())
        splits += [split] * len(numbers)
    tracks = None if VALIDATION in files else _infer_tracks(labels, splits)
    return Pool(images, names, labels, splits, tracks)


def _infer_tracks(labels: list[str], splits: list[int]) -> list[str] | None:
    """Infer tracks if train.p is still in GTSRB's order, as the one without valid.p is."""
    training = np.array(labels)[np.array(splits) != TEST]
    runs = np.split(training, np.flatnonzero(training[1:] != training[:-1]) + 1)
    whole_tracks = all(-len(run) % _FRAMES_PER_TRACK <= 1 for run in runs)  # one track has 29
    if len(runs) != len(set(training)) or not whole_tracks:
        return None
    tracks = [
        f"{label}/{(index + -len(run) % _FRAMES_PER_TRACK) // _FRAMES_PER_TRACK + 1}"
        for run in runs
        for index, label in enumerate(run)
    ]
    return tracks + [f"test {index}" for index in range(len(labels) - len(tracks))]


def _open_file(file: File) -> Any:
    if file.member or not 0 < file.get_size() <= MAX_MEMBER_BYTES:
        return io.BytesIO(file.read(MAX_MEMBER_BYTES))
    with Path(file.path).open("rb") as handle:
        return _MappedFile(handle.fileno(), 0, access=mmap.ACCESS_READ)


def _read_pickle(file: File) -> tuple[np.ndarray, np.ndarray]:
    content = _open_file(file)
    try:
        stored = _ArrayUnpickler(content).load()
        features, labels = stored["features"].to_array(), stored["labels"]
        labels = (
            np.array([*map(operator.index, labels)]) if type(labels) is list else labels.to_array()
        )
    except Exception as error:  # a corrupt pickle can raise any exception
        raise UserError(
            f"{file} is not a valid pickle of the arrays 'features' and 'labels' "
            f"({type(error).__name__}: {str(error)[:100]}). Download it again."
        ) from error
    has_valid_shape = (
        features.ndim == 4 and features.shape[3] in (1, 3) and min(features.shape[1:3]) > 4
    )
    if features.dtype != np.uint8 or not has_valid_shape or not len(features):
        raise UserError(
            f"{file}: 'features' must be uint8 [N, height, width, 3], not {features.dtype} "
            f"{list(features.shape)}. Use the images as they were before preprocessing."
        )
    if labels.shape != features.shape[:1] or labels.dtype.kind == "f" or labels.min() < 0:
        raise UserError(f"{file}: 'labels' must be {len(features):,} whole numbers from 0 up.")
    return features, labels
