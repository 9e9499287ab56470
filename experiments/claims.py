"""Tests what the two write-ups claim, and prints the tables of docs/training.md.

    python experiments/claims.py --data_dir=GTSRB --web_dir=IMAGES

It finishes the sweeps rgb, wrapped and gray, then analyses their runs. --data_dir should be the
official layout. --web_dir holds images and a labels.csv, with -1 for a sign of no known class.
"""

import argparse
import logging
import pickle
import statistics
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from jax.nn import softmax
from stock_photo import ALTERATIONS

import tsr_jax
from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.io.resizing import read_resized
from tsr_jax.io.tables import read_image_labels
from tsr_jax.metrics import calibration, classification
from tsr_jax.storage.runs import read_run
from tsr_jax.sweep.plan import read_sweep
from tsr_jax.sweep.runner import run_sweep
from tsr_jax.sweep.summary import format_cell, format_markdown_table

Runs = dict[str, list[str]]  # each variation's run directories
Metrics = dict[str, float]

load = cache(tsr_jax.load)


def write_wrapped(dataset: Dataset, directory: Path) -> Path:
    """A copy of the data after `x - 128` in uint8, where 0 becomes 128 and 127 becomes 255."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, split in zip(("train", "valid", "test"), dataset.splits.values(), strict=True):
        content = {"features": split.images - np.uint8(128), "labels": split.labels}
        (directory / f"{name}.p").write_bytes(pickle.dumps(content))
    return directory


def finish_sweep(name: str, data_dir: Path, workdir: Path) -> Runs:
    sweep = read_sweep(name, workdir=workdir / name, data_dir=data_dir, cpu_devices=1)
    run_sweep(sweep)
    return {title: [run.run.workdir for run in runs] for title, runs in sweep.variations.items()}


def read_web(directory: Path) -> Split:
    labels = read_image_labels(directory / "labels.csv")
    images = np.stack([read_resized(path, 32) for path in labels])
    return Split(images, np.array([int(label) for label in labels.values()]))


def print_table(title: str, runs: Runs, measure: Callable[[str], Metrics]) -> None:
    """A row for each variation, with the mean and spread over its seeds of each measure."""
    measured = {name: [measure(run) for run in seeds] for name, seeds in runs.items()}
    columns = list(next(iter(measured.values()))[0])
    rows = [
        [name, *(format_cell([seed[column] for seed in seeds], 2) for column in columns)]
        for name, seeds in measured.items()
    ]
    print(f"\n{title}\n\n{format_markdown_table(['Variation', *columns], rows)}")


def select_runs(runs: Runs, *titles: str) -> Runs:
    return {title: runs[title] for title in titles}


def compute_accuracy(run: str, split: Split) -> float:
    return 100 * np.mean(load(run).compute_logits(split.images).argmax(axis=1) == split.labels)


def read_final_scores(run: str) -> Metrics:
    scores = read_run(run).metrics
    splits = ("train", "validation", "test")
    return {"epochs": scores["epochs"]} | {name: 100 * scores[name]["accuracy"] for name in splits}


def read_validation_history(run: str, epochs: tuple[int, ...]) -> Metrics:
    history = read_run(run).history
    return {f"epoch {n}": 100 * history[n - 1]["validation_accuracy"] for n in epochs}


def measure_calibration(run: str, dataset: Dataset, foreign: Split, *, fitted: bool) -> Metrics:
    logits, held_out, test = load(run).compute_logits, dataset.validation, dataset.test
    temperature = 1.0
    if fitted:
        temperature = calibration.fit_temperature(logits(held_out.images), held_out.labels)
    on_test, on_foreign = (
        np.asarray(softmax(logits(s.images) / temperature)) for s in (test, foreign)
    )
    confidence, hits = on_test.max(axis=1), on_test.argmax(axis=1) == test.labels
    return {
        "temperature": temperature,
        "test": 100 * hits.mean(),
        "mean confidence": 100 * confidence.mean(),
        "calibration error": 100 * classification.compute_calibration_error(confidence, hits),
        "mistakes at 0.9 or more": 100 * np.mean(confidence[~hits] >= 0.9),
        "other signs at 0.9 or more": 100 * np.mean(on_foreign.max(axis=1) >= 0.9),
    }


def compute_recall_by_size(run: str, dataset: Dataset) -> Metrics:
    sizes, test = np.bincount(dataset.train.labels), dataset.test
    predictions = load(run).compute_logits(test.images).argmax(axis=1)
    recall = classification.compute_class_scores(test.labels, predictions, len(sizes)).recall
    ranked = 100 * recall[np.argsort(sizes, kind="stable")]
    return {
        "10 rarest": ranked[:10].mean(),
        "10 commonest": ranked[-10:].mean(),
        "rank correlation": statistics.correlation(
            sizes.tolist(), recall.tolist(), method="ranked"
        ),
    }


def score_alterations(run: str, test: Split) -> Metrics:
    return {
        name: compute_accuracy(run, Split(alter(test.images), test.labels))
        for name, alter in ALTERATIONS.items()
    }


def main(data_dir: Path, web_dir: Path, workdir: Path) -> None:
    dataset, web = load_dataset(DataConfig(data_dir=str(data_dir))), read_web(web_dir)
    signs, foreign = web.take(web.labels >= 0), web.take(web.labels < 0)
    rgb = finish_sweep("rgb", data_dir, workdir)
    rgb |= finish_sweep("wrapped", write_wrapped(dataset, workdir / "wrapped-data"), workdir)
    gray = finish_sweep("gray", data_dir, workdir)
    recipes = {"gray": gray["recipe"], "RGB": rgb["recipe"]}

    print_table("RGB LeNet: accuracy, % (claims 1 and 2)", rgb, read_final_scores)
    print_table(
        "RGB LeNet: validation accuracy, % (claim 3)",
        select_runs(rgb, "unit", "unshuffled"),
        lambda run: read_validation_history(run, (1, 2, 3)),
    )
    print_table("Gray LeNet: accuracy, % (the open questions)", gray, read_final_scores)
    print_table(
        "Gray LeNet: validation accuracy, % (claim 4)",
        select_runs(gray, "recipe"),
        lambda run: read_validation_history(run, (1, 2, 3, 4, 10, 30)),
    )
    print_table(
        f"Gray LeNet: accuracy on {len(signs)} web images, % (claim 5)",
        select_runs(gray, "recipe", "no noisy copies", "colour"),
        lambda run: {"web": compute_accuracy(run, signs)},
    )
    for fitted in (False, True):
        print_table(
            f"RGB LeNet: confidence, %, with{'' if fitted else 'out'} a temperature (claim 6)",
            select_runs(rgb, "unit", "weight decay"),
            lambda run, fitted=fitted: measure_calibration(run, dataset, foreign, fitted=fitted),
        )
    print_table(
        "Test recall, % (claim 7)", recipes, lambda run: compute_recall_by_size(run, dataset)
    )
    print_table(
        "Test accuracy, % (claim 8)", recipes, lambda run: score_alterations(run, dataset.test)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--web_dir", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/claims"))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tsr_jax").setLevel(logging.INFO)
    main(**vars(parser.parse_args()))
