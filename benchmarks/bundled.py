"""With --signs=gtsrb: how often a classifier is right on real crops, and how often it says unknown.

python benchmarks/bundled.py --web_dir=WEB --data_dir=GTSRB --scenes_dir=GTSDB --belgium_dir=TSC

Each directory is optional. WEB holds images and a labels.csv with the columns file, class_id (-1
for none of the 43), framing (tight or loose) and german (1 or 0).
"""

import argparse
import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tsr_jax
from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset
from tsr_jax.data.readers.gtsdb import read_scenes
from tsr_jax.data.scene_splits import split_scenes
from tsr_jax.drawing.backgrounds import sample_background_patches
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.predictions import Prediction
from tsr_jax.io.file_discovery import find_images
from tsr_jax.io.images import open_image
from tsr_jax.metrics.classification import compute_calibration_error

NONE = -1
WRITE_UP_IMAGE_COUNT = 18  # files 000 to 017 of the web set
# BelgiumTSC's classes with no counterpart among the 43; model-labelled, from their images.
BELGIAN_OTHERS = {1, 6, 9, 12, 14, 15, 18, 20, 23, 24, 26, 27, 29, 30, 33, *range(38, 61)}

Predict = Callable[[Any], list[Prediction]]
Row = tuple[str, str]


def format_share(hits: Sequence[bool] | np.ndarray) -> str:
    return f"{np.mean(hits):.2%} ({np.sum(hits)}/{len(hits)})" if len(hits) else "-"


def get_nearest_ids(predictions: list[Prediction]) -> np.ndarray:
    return np.array([prediction.top[0].class_id for prediction in predictions])


def get_unknown_mask(predictions: list[Prediction]) -> np.ndarray:
    return np.array([prediction.class_id is None for prediction in predictions])


def score_web_images(predict: Predict, directory: Path, misses: list[str]) -> Iterator[Row]:
    with (directory / "labels.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    predictions = predict([directory / row["file"] for row in rows])
    labels = np.array([int(row["class_id"]) for row in rows])
    tight = np.array([row["framing"] == "tight" for row in rows])
    german = np.array([row["german"] == "1" for row in rows])
    write_ups = np.array([row["file"] < f"{WRITE_UP_IMAGE_COUNT:03}" for row in rows])
    is_correct, is_rejected, sign = (
        get_nearest_ids(predictions) == labels,
        get_unknown_mask(predictions),
        labels != NONE,
    )
    answered_right = is_correct & ~is_rejected
    yield "Web, tight German: top-1", format_share(is_correct[sign & tight & german])
    yield (
        "Web, tight German: answered and right",
        format_share(answered_right[sign & tight & german]),
    )
    chosen = np.flatnonzero(sign & tight & german)
    gray = predict(open_image(directory / rows[n]["file"])[0].convert("L") for n in chosen)
    gray_right = (get_nearest_ids(gray) == labels[chosen]) & ~get_unknown_mask(gray)
    yield "Web, tight German, made gray: answered and right", format_share(gray_right)
    yield "Web, the write-ups' own: top-1", format_share(is_correct[write_ups])
    yield "Web, the write-ups' own: answered and right", format_share(answered_right[write_ups])
    yield "Web, other signs: unknown", format_share(is_rejected[~sign])
    yield "Web, loosely framed: top-1", format_share(is_correct[sign & ~tight])
    yield "Web, other countries' designs: top-1", format_share(is_correct[sign & ~german])
    yield "Web, other countries' designs: unknown", format_share(is_rejected[sign & ~german])
    for n in np.flatnonzero(np.where(sign, ~answered_right, ~is_rejected)):
        best, kind = predictions[n].top[0], rows[n]["framing"] + ("" if german[n] else " foreign")
        misses.append(
            f"{rows[n]['file']:9} {kind:14} is {labels[n]:2}; "
            f"{'unknown, nearest' if is_rejected[n] else 'answered':16} {best.class_id:2} "
            f"at {best.probability:.2f} in {predictions[n].box}"
        )


def score_gtsrb(predict: Predict, directory: Path) -> Iterator[Row]:
    test = load_dataset(DataConfig(data_dir=str(directory))).test
    if test is None:
        raise SystemExit(f"{directory} has no test split.")
    predictions = predict(test.images)
    hits = get_nearest_ids(predictions) == test.labels
    confidence = np.array([prediction.confidence for prediction in predictions])
    yield "GTSRB test: top-1", format_share(hits)
    yield "GTSRB test: unknown", format_share(get_unknown_mask(predictions))
    yield "GTSRB test: calibration error", f"{compute_calibration_error(confidence, hits):.2%}"


def score_backgrounds(predict: Predict, directory: Path) -> Iterator[Row]:
    scenes = split_scenes(read_scenes(directory))["test"]
    if not scenes:
        raise SystemExit(f"{directory} has no test frames.")
    rng = np.random.default_rng(0)
    # Large enough for locating to run, as it would on a user's image.
    crops = [
        crop
        for scene in scenes
        for crop in sample_background_patches(
            open_image(scene.path)[0], scene.boxes, 5, rng, size=128
        )
    ]
    yield (
        "GTSDB test frames, crops with no sign: unknown",
        format_share(get_unknown_mask(predict(crops))),
    )


def score_belgium(predict: Predict, directory: Path) -> Iterator[Row]:
    files = [file for file in find_images([directory]) if int(file.parent.name) in BELGIAN_OTHERS]
    yield "Belgian signs outside the 43: unknown", format_share(get_unknown_mask(predict(files)))


def score_sets(
    classifier: Classifier, locate: bool, flags: argparse.Namespace, misses: list[str]
) -> dict[str, str]:
    def predict(images: Any) -> list[Prediction]:
        return classifier.predict(images, top_k=1, locate=locate)

    rows = dict(score_web_images(predict, flags.web_dir, misses)) if flags.web_dir else {}
    parts = [
        (score_gtsrb, flags.data_dir),
        (score_backgrounds, flags.scenes_dir),
        (score_belgium, flags.belgium_dir),
    ]
    for part, directory in parts:
        rows.update(part(predict, directory) if directory else ())
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--checkpoint", help="a run directory or .npz; default: the bundled model")
    for name in ("web_dir", "data_dir", "scenes_dir", "belgium_dir"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--nolocate", action="store_true", help="skip the column with locating")
    flags = parser.parse_args()
    if not (flags.web_dir or flags.data_dir or flags.scenes_dir or flags.belgium_dir):
        parser.error("give at least one directory")
    classifier = tsr_jax.load(flags.checkpoint, signs="gtsrb")
    modes = {"--nolocate": False} | ({} if flags.nolocate else {"--locate": True})
    columns = []
    for title, locate in modes.items():
        misses: list[str] = []
        columns.append(score_sets(classifier, locate, flags, misses))
        if misses:
            print(f"Web images missed with {title}:", *misses, sep="\n  ", end="\n\n")
    print(f"{'':48}", *(f"{title:>22}" for title in modes))
    for name in columns[0]:
        print(f"{name:48}", *(f"{column[name]:>22}" for column in columns))


if __name__ == "__main__":
    main()
