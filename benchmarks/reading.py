"""Measures the text reader: values, plates, RapidOCR on the same crops, and the cost in `detect`.

    python benchmarks/reading.py DATA [--rapidocr=PYTHON] [--quick]

DATA holds the directories tt100k (the test crops, one directory per class), italy, slovenia,
vietnam and gtsdb. plates.csv lists model-labelled signs of the middle three. PYTHON is an
interpreter that has RapidOCR.
"""

import argparse
import csv
import itertools
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import tsr_jax
from tsr_jax.core.boxes import compute_iou
from tsr_jax.core.text_decoding import fold_text, parse_value
from tsr_jax.inference.detector import Detector, load_pixels
from tsr_jax.inference.predictions import Sign
from tsr_jax.inference.sign_reading import read_value
from tsr_jax.storage.model_files import WEIGHTS

MIN_CROP_SIZE = 32
UNITS = {"ph": "m", "pw": "m", "pm": "t"}
type Value = tuple[float | None, str | None]


def list_crops(directory: Path, pattern: str) -> dict[Path, Value]:
    """The expected value and unit of each TT100K crop whose class prefix matches `pattern`."""
    crops: dict[Path, Value] = {}
    for path in sorted(directory.glob("*/*")):
        if match := re.fullmatch(rf"({pattern})([\d.]+)", path.parent.name):
            with Image.open(path) as image:
                if max(image.size) >= MIN_CROP_SIZE:
                    crops[path] = float(match[2]), UNITS.get(match[1])
    return crops


def print_rate(label: str, count: int, total: int) -> None:
    print(f"{label:58}{count:5} of {total:<5}{count / max(total, 1):7.1%}")


def print_values(label: str, actual: list[Value], expected: list[Value]) -> None:
    given = [pair for pair in zip(actual, expected, strict=True) if pair[0][0] is not None]
    correct_count = sum(value == truth for value, truth in given)
    print_rate(f"{label}: value and unit correct", correct_count, len(expected))
    print_rate(f"{label}: given values that are wrong", len(given) - correct_count, len(given))


def measure_values(detector: Detector, directory: Path, step: int) -> None:
    for label, pattern, stride in ("Limits", "ph|pw|pm", 1), ("Speeds", "pl", step):
        crops = dict(list(list_crops(directory, pattern).items())[::stride])
        predictions = detector.classifier.predict(list(crops))
        actual = [(p.value, p.unit if label == "Limits" else None) for p in predictions]
        print_values(label, actual, list(crops.values()))


def measure_peer(python: str, directory: Path, step: int) -> None:
    """RapidOCR's text goes through our parser. Times are CPU times per crop."""
    crops = dict(list(list_crops(directory, "ph|pw|pm").items())[::step])
    script = Path(__file__).with_name("peers") / "ocr.py"
    output = subprocess.run([python, script, *crops], capture_output=True, check=True).stdout
    for mode, result in json.loads(output.splitlines()[-1]).items():
        values = (next(filter(None, map(parse_value, lines)), None) for lines in result["texts"])
        print_values(f"RapidOCR, {mode}", [v or (None, None) for v in values], list(crops.values()))
        print(f"RapidOCR, {mode}: {1e3 * result['seconds'] / len(crops):.1f} ms per crop")
    images = [load_pixels(path) for path in crops]
    for _ in range(2):  # the first pass loads the programs
        start = time.process_time()
        for pixels in images:
            read_value(pixels, np.array([0.0, 0, *pixels.shape[1::-1]]))
    print(f"tsr_jax: {1e3 * (time.process_time() - start) / len(images):.2f} ms per crop")


def count_plates(row: dict[str, str], signs: list[Sign]) -> Counter[str]:
    """The outcome for one labelled sign among the `signs` that were detected in its image."""
    box = np.array([[float(row[edge]) for edge in ("left", "top", "right", "bottom")]])
    matches = [sign for sign in signs if compute_iou(box, np.array([sign.box])).item() >= 0.5]
    plates = matches[0].plates if matches else []
    if row["has_plate"] == "0":
        return Counter(bare=bool(matches), false_plate=bool(plates))
    counts = Counter(with_plate=1, attached=bool(plates))
    if row["value"]:
        values = [(plate.value, plate.unit) for plate in plates if plate.value is not None]
        is_correct = (float(row["value"]), row["unit"]) in values
        counts.update(distance=1, distance_given=bool(values), distance_correct=is_correct)
    if row["text"]:
        texts = [fold_text(plate.text) for plate in plates if plate.text]
        counts.update(text=1, text_correct=fold_text(row["text"]) in texts)
    return counts


def print_plates(counts: Counter[str]) -> None:
    given_count, correct_count = counts["distance_given"], counts["distance_correct"]
    print_rate("Distance plates attached and read correctly", correct_count, counts["distance"])
    print_rate("Given distances that are wrong", given_count - correct_count, given_count)
    print_rate("Signs with plates that are given one", counts["attached"], counts["with_plate"])
    print_rate("Plates of text read exactly", counts["text_correct"], counts["text"])
    print_rate("Detected signs without a plate that get one", counts["false_plate"], counts["bare"])


def measure_plates(detector: Detector, directory: Path, step: int) -> None:
    with Path(__file__).with_name("plates.csv").open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["set"], row["image"]))
    groups = itertools.groupby(rows, lambda row: directory / row["set"] / row["image"])
    counts: Counter[str] = Counter()
    for path, labels in itertools.islice(groups, 0, None, step):
        (signs,) = detector.detect(path, unknown=True)
        for row in labels:
            counts.update(count_plates(row, signs))
    print_plates(counts)


def measure_time(detector: Detector, directory: Path, step: int) -> None:
    """On GTSDB's test frames, already decoded."""
    frames = [load_pixels(path) for path in sorted(directory.glob("00[678]*"))[:: 3 * step]]
    for _ in range(2):  # the first pass loads the programs
        seconds = np.zeros((2, 2))
        for pixels in frames:
            start = np.array([time.perf_counter(), time.process_time()])
            detections = detector.find(pixels, unknown=True)
            middle = np.array([time.perf_counter(), time.process_time()])
            detector.read(pixels, detections)
            seconds += [middle - start, [time.perf_counter(), time.process_time()] - middle]
    for clock, (search, reading) in zip(
        ("Wall", "CPU"), 1e3 * seconds.T / len(frames), strict=True
    ):
        print(f"{clock} time per frame: {search:.1f} + {reading:.1f} ms, {reading / search:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rapidocr")
    parser.add_argument("--quick", action="store_true", help="use every eighth image")
    arguments = parser.parse_args()
    detector, step = tsr_jax.load_detector(), 8 if arguments.quick else 1
    measure_values(detector, arguments.data / "tt100k", step)
    measure_plates(detector, arguments.data, step)
    measure_time(detector, arguments.data / "gtsdb", step)
    if arguments.rapidocr:
        measure_peer(arguments.rapidocr, arguments.data / "tt100k", step)
    paths = [WEIGHTS / f"{name}.npz" for name in ("find_plates", "find_lines", "read_text")]
    print(f"Weights: {sum(path.stat().st_size for path in paths):,} bytes")


if __name__ == "__main__":
    main()
