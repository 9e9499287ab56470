"""What a checkpoint holds besides arrays, and whether a command may resume it."""

import copy
import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import jax

from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.fingerprint import Fingerprint
from tsr_jax.models.trained import TrainedModel
from tsr_jax.storage import model_files, pretrained, runs
from tsr_jax.training.plugins import Plugins

EXAMPLES_KEY, CLASSES_KEY = "pictures or labels", "class names"  # stored in `RunRecord.data`
_DATA_DESCRIPTIONS = {EXAMPLES_KEY: "images or labels", CLASSES_KEY: "class names"}
_KEYS = {  # stored key: field
    "settings": "settings",
    "data": "data",
    "code": "fingerprints",
    "start": "base_digest",
    "environment": "environment",
    "step": "step",
    "sums": "epoch_sums",
    "seconds": "seconds",
    "history": "history",
    "metrics": "metrics",
}


@dataclass
class RunRecord:
    """A run's progress, as JSON values."""

    settings: dict[str, Any]  # as requested; the model's are adapted to the data
    data: dict[str, Any]  # identifies the data set
    fingerprints: dict[str, Any] = field(default_factory=dict)  # of the user's code, by flag
    base_digest: str = ""  # of --init_from
    environment: dict[str, Any] = field(default_factory=dict)
    step: int = 0
    epoch_sums: list[float] = field(default_factory=lambda: [0.0] * 3)  # loss, correct, count
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    metrics: dict[str, Any] | None = None  # set when the run finishes

    def to_dict(self) -> dict[str, Any]:
        """Return a snapshot. The rows of the history never change, so they are shared."""
        return {key: copy.copy(getattr(self, name)) for key, name in _KEYS.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: stored[key] for key, name in _KEYS.items() if key in stored})

    def find_best_epoch(self) -> int:
        """Return the first epoch with the highest validation accuracy, or else the last."""
        best = max(self.history, key=lambda row: row.get("validation_accuracy", row["epoch"]))
        return int(best["epoch"])

    def is_trained(self) -> bool:
        target = self.settings["stop_at_accuracy"]
        reached = self.history and 0 < target <= self.history[-1].get("validation_accuracy", 0)
        return bool(reached) or len(self.history) >= self.settings["epochs"]


def require_same_settings(record: RunRecord, config: Config, workdir: Path) -> None:
    stored, current = runs.parse_stored_config(record.settings, workdir).to_dict(), config.to_dict()
    is_extensible = config.training.schedule == "constant"
    if is_extensible and config.training.epochs > len(record.history):
        current["epochs"] = stored["epochs"]
    for flag in record.fingerprints:  # a file may move; `require_same_code` compares its content
        if stored[flag].endswith(f":{current[flag].rpartition(':')[2]}"):
            current[flag] = stored[flag]
    if stored["init_from"] != current["init_from"] and _is_base_model(record, current["init_from"]):
        current["init_from"] = stored["init_from"]
    differences = [
        f"--{spec.name}={_format_value(stored[spec.name])} (now {_format_value(value)})"
        for spec, value in config.iterate_settings()
        if spec.metadata["affects_result"] and current[spec.name] != stored[spec.name]
    ]
    if differences:
        is_fixed = not is_extensible and stored["epochs"] != config.training.epochs
        reason = " Its schedule spans the run, so its length is fixed." if is_fixed else ""
        raise UserError(
            f"{workdir} holds a run with other settings: {', '.join(differences)}.{reason} "
            "Repeat its settings, or give another --workdir."
        )


def require_same_code(record: RunRecord, plugins: Plugins, workdir: Path) -> None:
    for flag in record.fingerprints.keys() | plugins.given.keys():
        if (code := plugins.given.get(flag)) and flag in record.fingerprints:
            stored, current = Fingerprint.from_dict(record.fingerprints[flag]), code.fingerprint
            if stored.matches_file(current) and stored.matches_trace(current):
                continue
        raise UserError(
            f"The code of --{flag}={record.settings.get(flag)} has changed since the run in "
            f"{workdir} began. Restore it (the run keeps a copy of each file in {runs.CODE}/), or "
            "give another --workdir."
        )


def resume_record(
    record: RunRecord, config: Config, data: dict[str, Any], workdir: Path
) -> RunRecord:
    """Return the record to continue from. Raise if `data` is not that of the same run."""
    stored = runs.parse_stored_config(record.settings, workdir).to_dict()
    if changed := [_DATA_DESCRIPTIONS[key] for key in data if record.data[key] != data[key]]:
        source = stored["data_dir"] or f"--dataset={stored['dataset']}"
        raise UserError(
            f"{workdir} holds a run on other data ({source}, as it was then), which differs in "
            f"its {' and '.join(changed)}. Give that data, or another --workdir."
        )
    resumed = dataclasses.replace(record, settings=config.to_dict())
    if not resumed.is_trained():
        resumed.metrics = None
    elif resumed.metrics is not None:
        resumed.settings = record.settings  # the run is finished, so nothing is rewritten
    return resumed


def compute_base_digest(base: TrainedModel | pretrained.Weights) -> str:
    """Identify the weights of --init_from, so that a run resumes after they were moved."""
    if isinstance(base, dict):
        return pretrained.compute_digest(base)
    leaves = jax.tree.leaves(base.variables)
    return hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves)).hexdigest()


def _is_base_model(record: RunRecord, init_from: str) -> bool:
    if not (init_from and record.base_digest):
        return False
    if init_from.startswith(pretrained.OBJECT_PREFIX):
        return record.base_digest.startswith(init_from.removeprefix(pretrained.OBJECT_PREFIX))
    if pretrained.is_weights(init_from):
        return compute_base_digest(pretrained.read_weights(init_from)) == record.base_digest
    return compute_base_digest(model_files.read_stored_model(init_from)) == record.base_digest


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return ",".join(map(str, value)) if isinstance(value, tuple) else json.dumps(value)
