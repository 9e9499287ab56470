"""Checkpoints on disk; docs/architecture.md describes them. The only module that imports Orbax.

A checkpoint is written under a temporary name, flushed, and renamed: the write is atomic.
A checksum finds later damage, and the reader then falls back to the checkpoint before.
"""

import contextlib
import errno
import json
import logging
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import remove_atomically, write_atomically
from tsr_jax.io.temporary_files import create_scratch_directory
from tsr_jax.models.trained import TrainedModel
from tsr_jax.storage import model_format, runs

DIRECTORY = "checkpoints"
MANIFEST = "manifest.json"
SPARE_BYTES = 1 << 16  # for Orbax's own files
_NOT_DAMAGE = (errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger("tsr_jax")


@dataclass(frozen=True)
class Checkpoint:
    model: TrainedModel  # all that prediction needs
    state: Any  # the trainer's arrays as nested dicts; in format 1, packed into one of bytes
    record: dict[str, Any]  # how far the run has come
    directory: Path | None = None  # where it was read from


def read_model(workdir: str | Path) -> TrainedModel:
    """The model of a run directory's newest intact checkpoint."""
    checkpoint = read_checkpoint(Path(workdir).expanduser())
    if checkpoint is None:
        cause = "holds no checkpoint" if Path(workdir).exists() else "does not exist"
        raise UserError(f"{workdir} {cause}. Give the --workdir of a training run.")
    if checkpoint.record["metrics"] is None:
        log.warning(
            "%s has not finished training (%d whole epochs), so its confidence is not calibrated.",
            workdir,
            len(checkpoint.record["history"]),
        )
    return checkpoint.model


def read_checkpoint(workdir: Path) -> Checkpoint | None:
    """The newest intact checkpoint, or None if the run has none yet."""
    damaged: list[Path] = []
    # Listed anew after each failure, since a live run deletes what it has replaced.
    while candidates := [
        directory for directory in _list_checkpoints(workdir) if directory not in damaged
    ]:
        directory = candidates[-1]
        try:
            checkpoint = _read_directory(directory)
        except UserError:
            raise
        except Exception as error:  # Orbax and TensorStore have no one type for a rejected file
            if not directory.exists() and not directory.is_symlink():
                continue
            if isinstance(error, OSError) and error.errno in _NOT_DAMAGE:
                raise UserError(f"Cannot read {directory}: {error}.") from error
            log.debug("Cannot read %s", directory, exc_info=True)
            damaged.append(directory)
            continue
        if damaged:
            names = " and ".join(map(str, damaged))
            log.warning("Checkpoint %s is damaged; using %s.", names, directory)
        return checkpoint
    if damaged:
        raise UserError(
            f"Every checkpoint is damaged: {', '.join(map(str, damaged))}. "
            "Restore the directory from a copy, or train again in another --workdir."
        )
    return None


def write_checkpoint(workdir: Path, checkpoint: Checkpoint, keep: Path | None) -> Path:
    """Add a checkpoint, then delete every other one but `keep`."""
    earlier = _list_checkpoints(workdir)
    directory = workdir / DIRECTORY / f"{int(earlier[-1].name) + 1 if earlier else 1:06d}"
    arrays = model_format.collect_arrays(checkpoint.model) | {"state": checkpoint.state}
    manifest = model_format.describe_model(checkpoint.model) | {"record": checkpoint.record}
    manifest["checksum"] = _compute_checksum(manifest, arrays)
    with write_atomically(directory) as partial, runs.explain_write_errors(workdir):
        partial.mkdir()
        _write_arrays(partial / "arrays", arrays)
        (partial / MANIFEST).write_bytes(json.dumps(manifest, indent=1).encode())
    for old in earlier:
        if old != keep:
            with contextlib.suppress(OSError):  # Windows refuses while it is read; next time, then
                remove_atomically(old)
    return directory


def _list_checkpoints(workdir: Path) -> list[Path]:
    numbered = (path for path in (workdir / DIRECTORY).glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))


def _read_directory(directory: Path) -> Checkpoint:
    manifest = json.loads((directory / MANIFEST).read_bytes())
    model_format.require_known_format(manifest, directory)
    arrays = _read_arrays(directory / "arrays")
    if manifest.pop("checksum") != _compute_checksum(manifest, arrays):
        raise ValueError("The checksum differs.")
    model = model_format.rebuild_model(manifest, arrays, directory)
    return Checkpoint(model, arrays["state"], manifest["record"], directory)


def _read_arrays(directory: Path) -> dict[str, Any]:
    checkpointer = _create_checkpointer()
    if "gs:/" not in str(directory.resolve()):  # Orbax would take such a path for a cloud bucket
        return checkpointer.restore(directory.resolve())
    with create_scratch_directory() as scratch:
        return checkpointer.restore(_copy_files(directory, scratch / "arrays"))


def _write_arrays(directory: Path, arrays: dict[str, Any]) -> None:
    """Use a temporary directory: under a path like `run[1]`, Orbax omits its index."""
    with create_scratch_directory() as scratch:
        reservation, written = scratch / "reservation", scratch / "arrays"
        # On a full disk TensorStore's threads print tracebacks, so detect it here first.
        reservation.write_bytes(
            bytes(SPARE_BYTES + sum(leaf.nbytes for leaf in jax.tree.leaves(arrays)))
        )
        reservation.unlink()
        _create_checkpointer().save(written, arrays)
        _copy_files(written, directory)


def _copy_files(source: Path, target: Path) -> Path:
    """Unlike `copytree`, this keeps the cause of a failure and copies no permissions."""
    for file in sorted(source.rglob("*")):
        if file.is_file():
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return target


def _create_checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow, so the trainer leaves it to its saving thread

    # Arrays are replicated on every host, so each process acts alone and waits for no other.
    process_index = jax.process_index() if jax.distributed.is_initialized() else 0
    options = ocp.options.MultiprocessingOptions(
        primary_host=process_index, active_processes={process_index}
    )
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _compute_checksum(manifest: dict[str, Any], arrays: dict[str, Any]) -> int:
    leaves = jax.tree.leaves_with_path(arrays)
    layout = [([key.key for key in path], leaf.shape, leaf.dtype.name) for path, leaf in leaves]
    checksum = zlib.crc32(json.dumps([manifest, layout], sort_keys=True).encode())
    for _, leaf in leaves:
        checksum = zlib.crc32(leaf.tobytes(), checksum)
    return checksum
