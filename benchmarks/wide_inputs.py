"""What wide.py reads: small drawn images, and the bundled classifier with another head.

Run in a process of its own, whose memory would otherwise count in every command's peak.
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tsr_jax.drawing import draw_face, draw_signs
from tsr_jax.io.video_writer import open_video_writer
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files

FRAME = 160, 96
FRAMES_PER_SIGN = 30
KINDS = 43  # of drawn signs; a class beyond these looks like one of them


def write_model(path: Path, classes: int) -> None:
    """The added classes take their time and memory, but never win."""
    base = model_files.read_model()
    columns = [*(np.arange(classes) % KINDS), *range(len(base.classes), base.output_count)]
    body = base.variables["params"]["body"]
    body["head"] = {name: array[..., columns] for name, array in body["head"].items()}
    body["head"]["bias"][KINDS:classes] -= 20
    named = Classes.from_names(tuple(f"sign {number:04}" for number in range(classes)))
    model_files.write_model_file(dataclasses.replace(base, classes=named), path)


def write_crops(directory: Path, count: int, classes: int) -> None:
    """32x32, in class directories."""
    labels = np.arange(count) % classes
    images = np.resize(draw_signs(labels[:1290] % KINDS, 32, seed=0), (count, 32, 32, 3))
    rng = np.random.default_rng(0)
    for index, (label, pixels) in enumerate(zip(labels, images, strict=True)):
        (directory / f"sign {label:04}").mkdir(parents=True, exist_ok=True)
        grainy = np.clip(pixels + rng.integers(-6, 7, pixels.shape), 0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(directory / f"sign {label:04}/{index}.png", compress_level=1)


def write_photos(directory: Path, count: int, classes: int) -> None:
    """With YOLO labels."""
    directory.mkdir()
    (directory / "classes.txt").write_text("".join(f"sign {n:04}\n" for n in range(classes)))
    for index, (frame, box) in enumerate(_render_drive(count, frames_per_sign=1)):
        frame.save(directory / f"{index}.jpg")
        (directory / f"{index}.txt").write_text(" ".join(map(str, (index % classes, *box))))


def write_video(path: Path, count: int) -> None:
    with open_video_writer(path) as add:
        for index, (frame, _) in enumerate(_render_drive(count, FRAMES_PER_SIGN)):
            add(np.asarray(frame), index / 30, 30)


def _render_drive(
    count: int, frames_per_sign: int
) -> Iterator[tuple[Image.Image, tuple[float, ...]]]:
    """Frames in which one sign after another comes closer, and its box as YOLO gives it."""
    rng = np.random.default_rng(0)
    faces = [draw_face(label, rng, 96) for label in range(KINDS)]
    for index in range(count):
        sign, step = divmod(index, frames_per_sign)
        if step == 0:
            shades = rng.integers(70, 190, (4, 6, 1)) + rng.integers(-15, 15, (4, 6, 3))
            ground = Image.fromarray(shades.astype(np.uint8)).resize(FRAME)
            side, left, top = rng.integers((26, 20, 20), (40, 60, 40)).tolist()
        size, x, y = side + step // 2, left + step, top - step // 2
        face, frame = faces[sign % KINDS].resize((size, size)), ground.copy()
        frame.paste(face, (x, y), face)
        box = np.array([x + size / 2, y + size / 2, size, size]) / (FRAME * 2)
        yield frame, tuple(box.round(4).tolist())


if __name__ == "__main__":
    kind, *numbers = Path(sys.argv[1]).stem.split("-")  # such as crops-1000-43
    writers = {
        writer.__name__: writer for writer in (write_model, write_crops, write_photos, write_video)
    }
    writers[f"write_{kind}"](Path(sys.argv[1]), *map(int, numbers))
