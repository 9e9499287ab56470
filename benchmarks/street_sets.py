"""Readers for the labelled street photos of streets.py. docs/model-card.md names their sources."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from PIL import Image

from tsr_jax.core import boxes

LAST_ITALIAN_PHOTO = 1066
ZONE = "regulatory--speed-limit-zone"
# Model-labelled from the classes' names. Photos with any other class are left out.
INDONESIAN_MEANINGS = {
    "bus_stop": "information--bus-stop information--tram-bus-stop",
    "do_not_enter": "regulatory--no-entry",
    "do_not_stop": "regulatory--no-stopping",
    "do_not_turn_l": "regulatory--no-left-turn",
    "do_not_turn_r": "regulatory--no-right-turn",
    "do_not_u_turn": "regulatory--no-u-turn",
    "enter_left_lane": "regulatory--keep-left",
    "left_right_lane": "regulatory--pass-on-either-side",
    "no_parking": "regulatory--no-parking",
    "parking": "information--parking",
    "ped_crossing": "warning--pedestrians-crossing",
    "ped_zebra_cross": "warning--pedestrians-crossing information--pedestrians-crossing",
    "stop": "regulatory--stop",
    "t_intersection_l": "warning--junction-with-a-side-road-perpendicular-left",
    "u_turn": "regulatory--u-turn",
    "warning": "warning--other-danger",
}


class Sample(NamedTuple):
    path: Path
    boxes: np.ndarray = np.zeros((0, 4))
    meanings: tuple[list[str], ...] = ()  # each box's correct meanings; empty without a class
    transform: Callable[[Image.Image], Image.Image] = lambda image: image


def _read_yolo(path: Path, label_path: Path, meanings: dict[int, list[str]]) -> Sample:
    rows = np.array(label_path.read_text().split(), float).reshape(-1, 5)
    size = Image.open(path).size
    sign_boxes = boxes.make_boxes(rows[:, 1:3] * size, rows[:, 3:] * size)
    return Sample(path, sign_boxes, tuple(meanings[int(label)] for label in rows[:, 0]))


def _read_meanings(table: Path) -> dict[int, list[str]]:
    with table.open(encoding="utf-8") as file:
        return {int(next(iter(r.values()))): r["meanings"].split() for r in csv.DictReader(file)}


def read_italy(directory: Path, meanings_directory: Path) -> Iterator[Sample]:
    meanings = _read_meanings(meanings_directory / "italy.csv")
    for labels in sorted(directory.glob("data/*.txt")):
        if int(labels.stem) <= LAST_ITALIAN_PHOTO and (path := labels.with_suffix(".jpg")).exists():
            yield _read_yolo(path, labels, meanings)


def read_vietnam(directory: Path, meanings_directory: Path) -> Iterator[Sample]:
    """Every eighth video frame."""
    meanings = _read_meanings(meanings_directory / "vietnam.csv")
    for path in sorted(directory.glob("images/*/*.jpg"))[::8]:
        yield _read_yolo(path, directory / f"labels/{path.parent.name}/{path.stem}.txt", meanings)


def read_belgium(directory: Path, _: Path) -> Iterator[Sample]:
    for path in sorted(directory.glob("*.jpg")):
        words = (directory / f"gt/gt.{path.stem}.txt").read_text().split()
        rows = np.reshape(words, (-1, 5))[:, [1, 0, 3, 2]].astype(float)
        yield Sample(path, rows, ([],) * len(rows))


def read_france(directory: Path, _: Path) -> Iterator[Sample]:
    for path in sorted(directory.glob("data/*/images/*.jpg")):
        lines = (path.parent.parent / f"labels/{path.stem}.csv").read_text().split()
        rows = [line.split(",")[:4] for line in lines if not line.split(",")[4].startswith("f")]
        yield Sample(path, np.array(rows, float).reshape(-1, 4), ([],) * len(rows))


def read_indonesia(directory: Path, _: Path) -> Iterator[Sample]:
    """The validation split of Roboflow 100's road signs, without its traffic lights."""
    names = yaml.safe_load((directory / "data.yaml").read_text())["names"]
    meanings = {
        index: INDONESIAN_MEANINGS.get(name, "").split() for index, name in enumerate(names)
    }
    for path in sorted(directory.glob("valid/images/*.jpg")):
        sample = _read_yolo(path, directory / f"valid/labels/{path.stem}.txt", meanings)
        if all(sample.meanings):
            yield sample


def read_roads(directory: Path, _: Path) -> Iterator[Sample]:
    """RDD2022's photos, which show few signs and label none."""
    return map(Sample, sorted(directory.glob("t*/img/*.jpg")))


def read_shops(directory: Path, _: Path) -> Iterator[Sample]:
    """Every third of the photos that experiments/mine.py holds out."""
    paths = sorted(path for path in directory.glob("*.jpg") if int(path.stem) // 100 % 8 == 0)
    return map(Sample, paths[::3])


def paste_zones(scenes_directory: Path, drawings_directory: Path) -> Iterator[Sample]:
    """An official zone board of 32 to 128 pixels on each of GTSDB's validation frames."""
    rng = np.random.default_rng(0)
    paths = sorted(drawings_directory.glob(f"faces/{ZONE}/*.png"))
    paths = [path for path in paths if not path.name.startswith("drawn-")]
    for path in sorted(scenes_directory.glob("005??.*")):
        board = Image.open(paths[rng.integers(len(paths))]).convert("RGBA")
        size = np.round(np.array(board.size) * 32 * 4 ** rng.random() / max(board.size))
        board = board.resize(size.astype(int).tolist(), Image.Resampling.LANCZOS)
        origin = tuple(rng.integers((50, 100), (1150, 450)).tolist())

        def paste(image: Image.Image, board=board, origin=origin) -> Image.Image:
            image.paste(board, origin, board)
            return image

        yield Sample(path, np.array([[*origin, *(origin + size)]]), ([ZONE],), paste)


def simulate_dusk(image: Image.Image) -> Image.Image:
    """A quarter of the light, noise of 2 levels, and JPEG quality 70."""
    pixels = np.asarray(image)
    noise = 2 * np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    dim = Image.fromarray((pixels * np.float32(0.25) + noise + 0.5).clip(0, 255).astype(np.uint8))
    dim.save(encoded := io.BytesIO(), "JPEG", quality=70)
    return Image.open(encoded)
