"""Gives every host the primary host's checkpoint, and the record from which a run continues."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax import serialization

from tsr_jax.config import Config
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime import hosts
from tsr_jax.storage import model_format, trained_on
from tsr_jax.training import record as records
from tsr_jax.training.record import RunRecord
from tsr_jax.training.run_directory import RunDirectory
from tsr_jax.training.setup import Setup
from tsr_jax.training.task import Task


@dataclass(frozen=True)
class ResumePoint:
    record: RunRecord
    model: TrainedModel  # its config is adapted to the data and to the base model
    state: Any


def broadcast_checkpoint(directory: RunDirectory | None) -> ResumePoint | None:
    """Return the primary host's checkpoint on every host."""
    message = b""
    if directory and (checkpoint := directory.checkpoint):
        metadata = json.dumps([checkpoint.record, model_format.describe_model(checkpoint.model)])
        arrays = model_format.collect_arrays(checkpoint.model)
        message = serialization.msgpack_serialize([metadata, arrays, checkpoint.state])
    if not (message := hosts.broadcast(message)):
        return None
    metadata, arrays, state = serialization.msgpack_restore(message)
    record, description = json.loads(metadata)
    model = model_format.rebuild_model(description, arrays, Path())
    return ResumePoint(RunRecord.from_dict(record), model, state)


def broadcast_inherited_digests(config: Config, resumed: ResumePoint | None) -> np.ndarray:
    """Return the digests of the images that the base model was trained on."""
    message = b""
    if hosts.is_primary():
        workdir, init_from = Path(config.run.workdir), config.training.init_from
        message = trained_on.read_inherited_digests(workdir, init_from, bool(resumed)).tobytes()
    return np.frombuffer(hosts.broadcast(message), np.uint64)


def create_record(setup: Setup, task: Task, resumed: ResumePoint | None) -> RunRecord:
    """Return a new record, or that of `resumed` if the code and the data are unchanged."""
    config, classes = setup.config, task.create_model({}).classes
    data = {
        records.EXAMPLES_KEY: task.fingerprint,
        records.CLASSES_KEY: [classes.is_gtsrb, *classes.names],
    }
    if resumed:
        records.require_same_code(resumed.record, setup.plugins, Path(config.run.workdir))
        return records.resume_record(resumed.record, config, data, Path(config.run.workdir))
    fingerprints = {flag: code.fingerprint.to_dict() for flag, code in setup.plugins.given.items()}
    base = setup.base_model or setup.weights
    base_digest = records.compute_base_digest(base) if base else ""
    return RunRecord(config.to_dict(), data, fingerprints, base_digest)


def require_same_on_all_hosts(record: RunRecord, setup: Setup) -> None:
    message = hosts.broadcast(json.dumps(record.to_dict()).encode())
    primary, workdir = RunRecord.from_dict(json.loads(message)), Path(setup.config.run.workdir)
    with hosts.synchronize_errors():
        records.require_same_settings(primary, setup.config, workdir)
        records.require_same_code(primary, setup.plugins, workdir)
        records.resume_record(primary, setup.config, record.data, workdir)
