"""The run directory during training: locked, and written by a background thread."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import filelock

from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_bytes
from tsr_jax.io.temporary_files import remove_path
from tsr_jax.models.user_code import UserFile
from tsr_jax.runtime.threads import ThreadPool
from tsr_jax.storage import checkpoints, runs
from tsr_jax.storage.checkpoints import Checkpoint
from tsr_jax.training.plugins import Plugins

Listener = Callable[[dict[str, Any]], None]


class RunDirectory:
    """An epoch is reported only after its checkpoint is durable."""

    def __init__(self, path: Path, writer: ThreadPool, write_error: OSError | None) -> None:
        self.path, self._writer, self._write_error = path, writer, write_error
        self.checkpoint = checkpoints.read_checkpoint(path)
        if self.checkpoint is None:
            _refuse_foreign_files(path)
        self.newest = self.checkpoint.directory if self.checkpoint else None
        self._reported_epochs = len(self.checkpoint.record["history"]) if self.checkpoint else 0
        self._saving: Future[None] | None = None
        self.listeners: list[Listener] = []  # called with each epoch, once it is saved

    def begin(self, record: dict[str, Any]) -> None:
        with runs.explain_write_errors(self.path):
            if self._write_error:
                raise self._write_error
        self.write_settings(record)

    def copy_code(self, plugins: Plugins) -> None:
        for flag, code in plugins.given.items():
            if isinstance(code.origin, UserFile):
                write_bytes(
                    self.path / runs.CODE / f"{flag}-{code.origin.path.name}", code.origin.source
                )

    def write_settings(self, record: dict[str, Any]) -> None:
        runs.write_json(self.path / runs.CONFIG, record["settings"])
        runs.write_json(self.path / runs.ENVIRONMENT, record["environment"])

    def save(self, checkpoint: Checkpoint) -> None:
        """Save asynchronously. A failure is raised by the next `save`, `check` or `wait`."""
        self.wait()
        self._saving = self._writer.submit(self._save, checkpoint)

    def check(self) -> None:
        if self._saving is not None and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def write_results(self, record: dict[str, Any]) -> None:
        """Write history.json and metrics.json from a checkpoint's record."""
        runs.write_json(self.path / runs.HISTORY, record["history"])
        if record["metrics"] is not None:
            runs.write_json(self.path / runs.METRICS, record["metrics"])
        else:
            with runs.explain_write_errors(self.path):
                for outdated in (runs.METRICS, runs.REPORT):  # of a run that is now continued
                    (self.path / outdated).unlink(missing_ok=True)

    def _save(self, checkpoint: Checkpoint) -> None:
        self.newest = checkpoints.write_checkpoint(self.path, checkpoint, keep=self.newest)
        self.write_results(checkpoint.record)
        for row in checkpoint.record["history"][self._reported_epochs :]:
            self._reported_epochs += 1
            for listener in self.listeners:
                listener(row)


@contextlib.contextmanager
def open_run_directory(path: Path) -> Iterator[RunDirectory]:
    lock = filelock.FileLock(path / ".lock", blocking=False)  # the system frees it after a kill
    write_error, is_new = None, not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {path}. Wait for it, or give another --workdir."
        ) from None
    except OSError as error:
        write_error = error  # harmless if the run is finished
    try:
        with ThreadPool(1) as writer:
            yield RunDirectory(path, writer, write_error)
    finally:
        if is_new and not write_error and {file.name for file in path.iterdir()} <= {".lock"}:
            remove_path(path)  # the run was refused before it began
        lock.release()


def _refuse_foreign_files(path: Path) -> None:
    """With no checkpoint, only the settings of a run that saved nothing may be replaced."""
    existing = [
        name for name in (runs.HISTORY, runs.METRICS, runs.REPORT) if os.path.lexists(path / name)
    ]
    if not _has_run_config(path):
        existing += [
            name for name in (runs.CONFIG, runs.ENVIRONMENT) if os.path.lexists(path / name)
        ]
    if existing:
        raise UserError(
            f"{path} has no checkpoint to resume, and training would overwrite its "
            f"{', '.join(existing)}. Give another --workdir."
        )


def _has_run_config(path: Path) -> bool:
    try:
        return {"recipe", "checkpoint_seconds"} <= set(
            json.loads((path / runs.CONFIG).read_bytes())
        )
    except OSError, ValueError, TypeError:
        return False
