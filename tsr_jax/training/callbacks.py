"""Passes a run's metrics to callbacks, among them TensorBoard's, on a background thread."""

import contextlib
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from tsr_jax.errors import UserError
from tsr_jax.models.user_code import UserCode
from tsr_jax.storage import runs

type Metrics = dict[str, Any]
type Callback = Callable[[Metrics], object]


class CallbackQueue:
    """Calls each callback in order on `executor`, so that a slow one never delays the device."""

    def __init__(self, callbacks: Sequence[Callback], executor: Executor) -> None:
        self._callbacks, self._executor = callbacks, executor
        self._pending: deque[Future[None]] = deque()

    def submit(self, rows: Iterable[Metrics]) -> None:
        """Queue `rows`, which may be lazy, and raise the error of any earlier call."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        if self._callbacks:
            self._pending.append(self._executor.submit(self._call, rows))

    def wait(self) -> None:
        while self._pending:
            self._pending.popleft().result()

    def _call(self, rows: Iterable[Metrics]) -> None:
        for row in rows:
            for callback in self._callbacks:
                callback(dict(row))


def check_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise UserError(f"callbacks={callbacks!r} must be a list of functions of one dict.")
    for callback in callbacks:
        try:
            inspect.signature(callback).bind({})
        except ValueError:  # a built-in function without a signature
            continue
        except TypeError as error:
            cause = f"It is called with one argument, a dict of metrics: {error}."
            raise UserCode("callbacks", callback).create_error(cause) from None


def format_epoch_metrics(row: Metrics, step: int) -> Metrics:
    """From a row of history.json, with names that differ from those of a step's metrics."""
    names = {"loss": "train_loss", "accuracy": "train_accuracy"}
    return {"step": step} | {names.get(name, name): value for name, value in row.items()}


@contextlib.contextmanager
def open_tensorboard(workdir: Path, history: list[Metrics], step: int) -> Iterator[Callback]:
    """Yield a callback. Epochs are rewritten from `history`, and steps after `step` are purged."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise UserError("--tensorboard needs: pip install 'tsr_jax[tensorboard]'") from None

    directory = workdir / "tensorboard"
    with runs.explain_write_errors(workdir):
        for old in directory.glob("events.out.tfevents.*"):
            old.unlink()
        epochs = SummaryWriter(str(directory), flush_secs=5)
        steps = SummaryWriter(
            str(directory / "steps"), purge_step=step + 1, flush_secs=5, filename_suffix=f".{step}"
        )

    def write(metrics: Metrics) -> None:
        for name in metrics.keys() - {"epoch", "step"}:
            if "epoch" in metrics:
                epochs.add_scalar(name.removeprefix("train_"), metrics[name], metrics["epoch"])
            else:
                steps.add_scalar(f"step/{name}", metrics[name], metrics["step"])

    with epochs, steps:
        for row in history:
            write(row)
        yield write
