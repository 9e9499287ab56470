"""The training loop: dispatches chunks of steps, validates after each epoch, and checkpoints."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator

import jax
import numpy as np
import optax

from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.runtime.devices import to_host
from tsr_jax.storage.checkpoints import Checkpoint
from tsr_jax.training.callbacks import CallbackQueue, Metrics, format_epoch_metrics
from tsr_jax.training.chunks import iterate_chunks, plan_chunks
from tsr_jax.training.engine import Engine
from tsr_jax.training.progress import Progress
from tsr_jax.training.record import RunRecord
from tsr_jax.training.run_directory import RunDirectory
from tsr_jax.training.signals import Stopped, StopRequest
from tsr_jax.training.stored_state import Arrays, to_tree
from tsr_jax.training.task import Evaluator

log = logging.getLogger("tsr_jax")

EPOCH_END_FRACTION = 0.2  # of --checkpoint_seconds, after which the end of an epoch is saved


class Loop:
    """`directory` is None on all hosts but the primary. `best` is None unless --keep=best."""

    def __init__(
        self,
        config: Config,
        engine: Engine,
        directory: RunDirectory | None,
        progress: Progress,
        callbacks: CallbackQueue,
        stop: StopRequest,
        record: RunRecord,
        arrays: Arrays,
    ) -> None:
        self.config, self.task, self.engine, self.directory = config, engine.task, engine, directory
        self.progress, self.callbacks, self.stop, self.record = progress, callbacks, stop, record
        state, self.best = arrays
        self.parameter_count = optax.tree.size(state.variables["params"])
        self.plan = plan_chunks(self.task, config.training.batch_size, self.parameter_count)
        self.state = engine.devices.replicate(state)
        self.pending: deque[tuple[jax.Array, int]] = deque()  # each chunk's metrics and step count
        self.evaluator: Evaluator | None = None  # of the last epoch that ended in this process
        self.save_time = time.monotonic()
        self.start_time = self.save_time - record.seconds
        self.saved_epochs = self.initial_epochs = len(record.history)

    def run(self) -> TrainedModel:
        try:
            self._train()
            return self._finish()
        except Stopped:
            self._save()
            self._wait()
            if self.directory:
                log.info("Stopped and saved at step %d. Run again to resume.", self.record.step)
            raise self.stop.to_exception() from None

    def _train(self) -> None:
        record, period = self.record, self.config.run.checkpoint_seconds
        chunks = iterate_chunks(self.task, self.plan, self.engine.devices, record.step)
        dispatched, prefetched = record.step, None
        if self.task.validates_examples:
            images = self.task.get_examples(np.arange(1))["images"]
            self.engine.precompile_evaluation(self.state.variables, images)
        if self.plan.is_resident:
            self.engine.upload_examples()
        while not record.is_trained():
            self.stop.check()
            if dispatched < (len(record.history) + 1) * self.plan.epoch_steps:
                batches, count = prefetched or next(chunks)
                self.state, metrics = self.engine.train(self.state, batches, count)
                self.stop.deferred = True
                self.pending.append((metrics, count))
                dispatched += count
                is_last = dispatched == self.config.training.epochs * self.plan.epoch_steps
                prefetched = None if is_last else next(chunks)  # while the devices work
                self._collect_metrics(max_pending=1)
                is_mid_epoch = dispatched % self.plan.epoch_steps > 0
                is_due = is_mid_epoch and time.monotonic() > self.save_time + period
            else:
                self._end_epoch()
                is_due = (
                    self.saved_epochs == self.initial_epochs  # so that a full disk shows early
                    or time.monotonic() > self.save_time + period * EPOCH_END_FRACTION
                    or record.is_trained()
                )
            if is_due:
                self._save()
            elif self.directory:
                self.directory.check()

    def _collect_metrics(self, max_pending: int = 0) -> None:
        """Wait for all dispatched chunks but the last `max_pending`, and record their metrics."""
        record = self.record
        while len(self.pending) > max_pending:
            on_device, count = self.pending.popleft()
            metrics = np.asarray(on_device)[:count]
            loss, accuracy, examples = metrics.T[:3]
            if len(diverged := np.flatnonzero(~np.isfinite(loss))):
                raise self._create_divergence_error(record.step + int(diverged[0]) + 1)
            self.callbacks.submit(self._iterate_step_metrics(metrics, record.step + 1))
            record.step += count
            sums = np.stack([loss * examples, accuracy * examples, examples], 1).sum(0, float)
            record.epoch_sums = (record.epoch_sums + sums).tolist()
            self.progress.advance(len(record.history) + 1, int(sums[2]), sums[0] / sums[2])

    def _iterate_step_metrics(self, metrics: np.ndarray, first_step: int) -> Iterator[Metrics]:
        names = self.engine.method.metric_names
        for step, row in enumerate(metrics.tolist(), first_step):
            yield {"step": step} | dict(zip(names, row, strict=True))

    def _end_epoch(self) -> None:
        record, variables = self.record, self.state.variables
        if self.state.ema:
            variables = self.engine.devices.replicate(self.engine.fetch_model_variables(self.state))
        self.evaluator = self.engine.create_evaluator(variables, self.stop.check)
        scores = self.task.validate(self.evaluator)
        self._collect_metrics()
        if not all(map(math.isfinite, scores.values())):
            raise self._create_divergence_error(record.step)
        loss_sum, correct_count, count = record.epoch_sums
        row = {"epoch": len(record.history) + 1, "loss": loss_sum / count}
        row["accuracy"] = correct_count / count
        row |= {f"validation_{name}": scores[name] for name in scores if name != "count"}
        earlier_seconds = sum(earlier["seconds"] for earlier in record.history)
        row["seconds"] = round(time.monotonic() - self.start_time - earlier_seconds, 3)
        record.history.append(row)
        record.epoch_sums = [0.0] * 3
        if self.best is not None and record.find_best_epoch() == row["epoch"]:
            self.best = to_host(variables)
        self.callbacks.submit([format_epoch_metrics(row, record.step)])

    def _finish(self) -> TrainedModel:
        record, devices = self.record, self.engine.devices
        variables, evaluator = self._get_kept_variables(), self.evaluator
        if self.best or not evaluator:
            evaluator = self.engine.create_evaluator(devices.replicate(variables), self.stop.check)
        model, metrics = self.task.finish(evaluator, variables)
        record.metrics = {
            "dataset": self.task.name,
            "parameters": self.parameter_count,
            "devices": devices.count,
            "parallel": devices.parallel,
            "epochs": len(record.history),
            "kept_epoch": record.find_best_epoch() if self.best else len(record.history),
            "seconds": round(time.monotonic() - self.start_time, 3),
            "notices": list(self.task.notices),
            **metrics,
        }
        self._save(model)
        self._wait()
        return model

    def _get_kept_variables(self) -> Variables:
        if self.record.history and self.best:
            return self.best
        return self.engine.fetch_model_variables(self.state)

    def _save(self, model: TrainedModel | None = None) -> None:
        self._collect_metrics()
        state, record = to_host(self.state), self.record
        # A step's loss precedes its update. An optimizer's state may hold infinities by design.
        is_finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.variables))
        if not is_finite or any(np.isnan(leaf).any() for leaf in jax.tree.leaves(state.optimizer)):
            raise self._create_divergence_error(record.step)
        self.save_time, self.saved_epochs = time.monotonic(), len(record.history)
        record.seconds = self.save_time - self.start_time
        if self.directory:
            model = model or self.task.create_model(self._get_kept_variables())
            self.directory.save(
                Checkpoint(model, to_tree(state, model.variables), record.to_dict())
            )

    def _wait(self) -> None:
        if self.directory:
            self.directory.wait()

    def _create_divergence_error(self, step: int) -> UserError:
        self._wait()
        newest = self.directory and self.directory.newest
        kept = f"The last good checkpoint, {newest}, is kept. " if newest else ""
        return UserError(
            f"The loss or the weights became NaN or infinite at step {step} (epoch "
            f"{math.ceil(step / self.plan.epoch_steps)}). {kept}Try a lower --learning_rate."
        )
