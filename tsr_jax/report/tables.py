"""The report's tables, as lists of rows with plain values. Each is also saved as a CSV file."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax import evaluate
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.data import Split
from tsr_jax.inference.predictions import UNKNOWN
from tsr_jax.io.atomic_write import write_bytes
from tsr_jax.io.csv_writer import create_csv_writer
from tsr_jax.metrics import classification
from tsr_jax.report.chart import SPLIT_COLORS
from tsr_jax.report.samples import Sample
from tsr_jax.report.study import Study

Table = list[dict[str, Any]]


def accuracy(study: Study) -> Table:
    """The run's own metrics, from metrics.json; for other data, those of its held-out split."""
    as_trained = study.is_own_data and len(study.classifier.expected_ids) == len(
        study.model.classes
    )
    scores = study.run.metrics if study.run and as_trained else {}
    scores = scores or {study.held_out: study.predictions.summarize()}
    return [
        {"split": name, "accuracy": scores[name]["accuracy"], "count": scores[name]["count"]}
        | dict(zip(("low", "high"), scores[name]["interval"], strict=True))
        for name in SPLIT_COLORS
        if scores.get(name)
    ]


def layers(study: Study) -> Table:
    return [
        {
            "layer": layer.name,
            "kind": layer.kind,
            "kernel": _format_shape(layer.kernel),
            "output": _format_shape(() if layer.output is None else layer.output.shape),
            "parameters": layer.parameter_count,
        }
        for layer in study.extract_activations(study.first_image).layers
    ]


def splits(study: Study) -> Table:
    return [
        {
            "split": name,
            "pictures": len(split),
            "tracks": _count_tracks(split),
            "classes": int((study.class_sizes[name] > 0).sum()),
        }
        for name, split in study.dataset.splits.items()
    ]


def history(study: Study) -> Table:
    return study.run.history if study.run else []


def classes(study: Study) -> Table:
    """Each class's scores on the held-out split, and its images in every split."""
    return [
        dataclasses.asdict(row)
        | {name: int(sizes[row.class_id]) for name, sizes in study.class_sizes.items()}
        for row in evaluate.build_class_rows(study.scores, study.names)
    ]


def confusions(study: Study) -> Table:
    """Every mistaken pair, most frequent first: the confusion matrix off its diagonal."""
    names = study.names
    return [
        {"class_id": i, "name": names[i], "answer_id": j, "answer": names[j], "count": count}
        for i, j, count in study.confusions
    ]


def reliability(study: Study) -> Table:
    bins = classification.compute_reliability(study.predictions.confidence, study.predictions.hits)
    columns = (values.tolist() for values in bins)
    return [
        dict(zip(("pictures", "confidence", "accuracy"), row, strict=True))
        for row in zip(*columns, strict=True)
    ]


def pictures(study: Study) -> Table:
    return [_build_sample_row(sample, study.names) for sample in study.samples]


def _build_sample_row(sample: Sample, names: tuple[str, ...]) -> dict[str, Any]:
    prediction, label = sample.prediction, sample.label
    row: dict[str, Any] = {
        "picture": sample.name,
        "class_id": prediction.class_id,
        "name": prediction.name,
        "label": None if label is None else UNKNOWN if label == NO_CLASS else names[label],
        "right": sample.is_correct,
    }
    for rank, candidate in enumerate(prediction.top, 1):
        row |= {f"name_{rank}": candidate.name, f"probability_{rank}": candidate.probability}
    return row


ALL = (accuracy, layers, splits, history, classes, confusions, reliability, pictures)


def write_csv(table: Table, path: Path) -> None:
    write_bytes(path, encode_csv(table))


def encode_csv(table: Table) -> bytes:
    writer = create_csv_writer(text := io.StringIO())
    writer.writerows([table[0], *([row.get(column) for column in table[0]] for row in table)])
    # With a byte-order mark, spreadsheets read names in any script.
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _count_tracks(split: Split) -> int | None:
    """Where the data names no tracks, each image is one of its own."""
    count = len(split) if split.tracks is None else len(np.unique(split.tracks))
    return count if count < len(split) else None


def _format_shape(shape: tuple[int, ...]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape))
