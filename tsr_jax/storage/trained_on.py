"""Which images a run was trained on, so that none is ever scored as held out."""

import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.data import Dataset, Split, load_dataset
from tsr_jax.data.leakage.near_duplicates import find_resaved
from tsr_jax.data.leakage.similarity import compute_thumbnails
from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.storage import runs

FILE = "trained_on.npz"
EMPTY = np.empty(0, np.uint64)
_KEYS = {  # stored key: field
    "own": "training_digests",
    "labels": "labels",
    "inherited": "inherited",
    "glimpses": "thumbnails",
    "glimpse_classes": "thumbnail_classes",
}


@dataclass(frozen=True)
class TrainedOn:
    training_digests: np.ndarray  # of its training crops or scenes
    labels: tuple[str, ...]  # what the data called each class, before any --class_names
    inherited: np.ndarray = field(default_factory=EMPTY.copy)  # those of its base model
    # These identify re-encoded images. A public benchmark has none.
    thumbnails: np.ndarray = field(default_factory=EMPTY.copy)
    thumbnail_classes: np.ndarray = field(default_factory=EMPTY.copy)

    @property
    def digests(self) -> np.ndarray:
        return np.concatenate([self.training_digests, self.inherited])

    def includes(self, images: Split) -> np.ndarray:
        """For each of `images`, whose labels are the run's class ids."""
        resaved = find_resaved(images, self.thumbnails, self.thumbnail_classes)
        return resaved | np.isin(images.compute_digests(), self.digests)


def summarize_dataset(dataset: Dataset, inherited: np.ndarray = EMPTY) -> TrainedOn:
    train, origin = dataset.train, dataset.origin
    sampled = train.take(slice(0 if origin and origin.is_benchmark else None))
    labels = origin.labels if origin else ()
    return TrainedOn(
        train.compute_digests(),
        labels,
        inherited,
        compute_thumbnails(sampled.images),
        sampled.labels,
    )


def write_record(workdir: Path, record: TrainedOn) -> None:
    with write_atomically(workdir / FILE) as partial, partial.open("wb") as file:
        np.savez(file, **{key: getattr(record, name) for key, name in _KEYS.items()})


def read_record(workdir: Path) -> TrainedOn | None:
    """A run of release 0.1.0 has no such file. Its data tells the same, while it is unchanged."""
    try:
        with np.load(workdir / FILE) as stored:
            fields: dict[str, Any] = {
                name: stored[key] for key, name in _KEYS.items() if key in stored
            }
            fields["labels"] = tuple(stored["labels"].tolist())
            return TrainedOn(**fields)
    except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
        pass
    run = runs.read_run(workdir)
    dataset = load_run_dataset(run)
    return summarize_dataset(dataset) if dataset and is_own_data(run, dataset) else None


def read_inherited_digests(workdir: Path, init_from: str, resuming: bool) -> np.ndarray:
    """Return the base model's training digests. A resumed run holds its own copy."""
    base_run = Path(init_from).expanduser()
    if resuming and init_from and (workdir / FILE).is_file() and (record := read_record(workdir)):
        return record.inherited
    if not resuming and runs.is_run(init_from) and (record := read_record(base_run)):
        return record.digests
    return EMPTY


def load_run_dataset(run: runs.Run) -> Dataset | None:
    """What the run's data directory holds now, split as for the run; None if it cannot be read."""
    data = run.config.data
    if not data.data_dir or run.config.model.task != "classify":
        return None
    if data.class_names.casefold() != "gtsrb":
        data = replace(data, class_names="")
    try:
        return load_dataset(data).match_fingerprint(_get_fingerprint(run))
    except UserError:
        return None


def is_own_data(run: runs.Run, dataset: Dataset) -> bool:
    return dataset.match_fingerprint(_get_fingerprint(run)).fingerprint == _get_fingerprint(run)


def _get_fingerprint(run: runs.Run) -> str:
    # After the "+" comes a checksum of any drawn images that the recipe added.
    return str(run.environment.get("fingerprint", "")).partition("+")[0]
