"""GTSDB's road scenes: numbered frames and gt.txt, loose or in the official zip."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from tsr_jax.data.file_tree import File, FileTree, list_files
from tsr_jax.data.readers.box_labels import materialize_file
from tsr_jax.data.scenes import Scene
from tsr_jax.errors import UserError, format_items
from tsr_jax.io.file_discovery import has_image_suffix
from tsr_jax.io.images import MAX_PIXELS
from tsr_jax.io.tables import IMAGE_COLUMNS, MAX_TABLE_BYTES, parse_table
from tsr_jax.signs.gtsrb import GTSRB_NAMES

_EDGES = ("left", "top", "right", "bottom")
_COLUMNS = {**IMAGE_COLUMNS, **{edge: (edge,) for edge in _EDGES}}


def is_gtsdb(directory: str | Path) -> bool:
    root = Path(directory).expanduser()
    return bool(directory) and root.exists() and bool(find_ground_truth_files(list_files(root)))


def find_ground_truth_files(tree: FileTree) -> list[File]:
    return [file for file in tree.files if file.name.rpartition("/")[2].lower() == "gt.txt"]


def read_scenes(directory: str | Path) -> list[Scene]:
    """Return every frame next to gt.txt in order, including those without signs."""
    root = Path(directory).expanduser()
    tree = list_files(root) if directory and root.exists() else FileTree(root)
    if not (truths := find_ground_truth_files(tree)):
        raise UserError(f"--data_dir={directory} has no gt.txt. Give GTSDB's directory or its zip.")
    truth = max(
        truths, key=lambda file: len(file.read(MAX_TABLE_BYTES))
    )  # prefer the file with all 900 frames
    signs = _read_signs(truth)
    parent = truth.name[: -len("gt.txt")]
    frames: dict[int, File] = {}
    for file in tree.files:
        # The numbered directories beside the official frames hold crops, named like the frames.
        frame = re.fullmatch(r"(?:\D[^/]*/)?(\d{1,9})\.\w+", file.name.removeprefix(parent))
        if frame and file.name.startswith(parent) and has_image_suffix(file.name):
            other = frames.setdefault(int(frame.group(1)), file)
            if other.name.rpartition("/")[0] != file.name.rpartition("/")[0]:
                raise UserError(
                    f"{format_items([str(other), str(file)])} have one number. Keep one."
                )
    if not frames:
        raise UserError(f"There are no frames such as 00000.ppm beside {truth}.")
    scenes = []
    for number, file in sorted(frames.items()):
        table = np.array(list(signs[number]), np.float32).reshape(-1, 5)
        scenes.append(
            Scene(materialize_file(file), number, table[:, :4], table[:, 4].astype(np.int32))
        )
    return scenes


def _read_signs(truth: File) -> dict[int, dict[tuple[float, ...], None]]:
    """Return each frame's signs as dict keys, which drops the line that GTSDB repeats."""
    signs: dict[int, dict[tuple[float, ...], None]] = defaultdict(dict)
    content, columns = truth.read(MAX_TABLE_BYTES), ("path", *_EDGES, "label")
    for row in parse_table(content, str(truth), _COLUMNS, columns, headerless=True):
        frame = re.search(r"(\d{1,9})(?:\.\w+)?$", row.cells["path"])
        left, top, right, bottom, label = map(row.parse_number, columns[1:])
        if not frame:
            raise row.make_error(f"{row.cells['path']} is not a frame's name, such as 00000.ppm.")
        if label not in range(len(GTSRB_NAMES)):
            raise row.make_error(f"the class must be from 0 to 42, not {row.cells['label']}.")
        if not all(1 < side < MAX_PIXELS for side in (right - left, bottom - top)):
            raise row.make_error(
                "the box is empty or huge. Give left, top, right and bottom in pixels."
            )
        signs[int(frame.group(1))][left, top, right, bottom, label] = None
    return signs
