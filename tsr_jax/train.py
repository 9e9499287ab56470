"""Trains or resumes any task, and writes a run directory."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from tsr_jax.backends.cpu import tuning
from tsr_jax.config import Config
from tsr_jax.core.batch_axis import AXIS
from tsr_jax.errors import UserError
from tsr_jax.models.builtin import BUILTIN_NETWORKS
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime import hosts
from tsr_jax.runtime.devices import Devices, check_batch_size
from tsr_jax.runtime.threads import ThreadPool
from tsr_jax.storage import trained_on
from tsr_jax.training import environment, resuming, stored_state, tasks, trials
from tsr_jax.training import record as records
from tsr_jax.training.callbacks import Callback, CallbackQueue, check_callbacks, open_tensorboard
from tsr_jax.training.engine import Engine
from tsr_jax.training.loop import Loop
from tsr_jax.training.plugins import Plugins
from tsr_jax.training.progress import Progress
from tsr_jax.training.record import RunRecord
from tsr_jax.training.resuming import ResumePoint
from tsr_jax.training.run_directory import RunDirectory, open_run_directory
from tsr_jax.training.setup import Setup, create_setup
from tsr_jax.training.signals import defer_signals
from tsr_jax.training.task import Task

log = logging.getLogger("tsr_jax")


def train(
    config: Config,
    *,
    network: Any = None,
    network_args: dict[str, Any] | None = None,
    loss: Any = None,
    transform: Any = None,
    optimizer: Any = None,
    schedule: Any = None,
    train_step: Any = None,
    init_from: Any = None,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Train to the end, from the last checkpoint in --workdir if any, and return --workdir.

    On Ctrl-C or SIGTERM this saves, then raises `KeyboardInterrupt` or `SystemExit`.

    Args:
        config: The settings. The other arguments override those of their names.
        network: A Linen module class or instance, with the field `num_classes`.
        network_args: Keywords for its constructor, as JSON values.
        loss: From (logits, targets) to a loss for each example.
        transform: From (key, images, targets) to (images, targets).
        optimizer: From a schedule to an optax transformation, or the transformation itself.
        schedule: From (learning_rate, total_steps) to an optax schedule, or the schedule itself.
        train_step: Replaces `tsr_jax.core.steps.train_step`.
        init_from: A path, or variables whose names match the network's.
        callbacks: Each is called with a dict of metrics after every step and every epoch.
    """
    objects = {"network": network, "loss": loss, "transform": transform, "train_step": train_step}
    objects |= {"optimizer": optimizer, "schedule": schedule, "network_args": network_args}
    return train_and_score(config, callbacks=callbacks, init_from=init_from, **objects)[0]


def train_and_score(
    config: Config, callbacks: Sequence[Callback] = (), **objects: Any
) -> tuple[Path, Any]:
    """As `train`, but also return `Task.scored` if the run finished here, on a single host."""
    check_callbacks(callbacks)
    devices = start_devices(config)
    with contextlib.ExitStack() as stack:
        stack.enter_context(hosts.translate_connection_errors())
        with hosts.synchronize_errors():
            setup = create_setup(config, **objects)
        may_resume = hosts.reduce_any(setup.may_resume_fine_tuning())
        with hosts.synchronize_errors():
            setup = setup if may_resume else setup.verify()  # before any data is read
            data = tasks.load_data(config)
            config = _resolve_paths(setup.config, tasks.get_data_name(config, data))
            workdir = Path(config.run.workdir)
            directory = _open_on_primary(stack, workdir)
        resumed = resuming.broadcast_checkpoint(directory)
        inherited = resuming.broadcast_inherited_digests(config, resumed)
        with hosts.synchronize_errors():
            if resumed:
                records.require_same_settings(resumed.record, config, workdir)
            setup = dataclasses.replace(setup, config=config)
            setup = setup.verify(resumed.model.config if resumed else None)
            task = tasks.create_task(setup, data, resumed, inherited)
            if not config.model.is_classifier and (setup.plugins.given or config.training.freeze):
                shapes = jax.eval_shape(task.objective.init, jax.random.key(0))
                setup = Setup(config, trials.verify_optimizer(config, setup.plugins, shapes))
            record = resuming.create_record(setup, task, resumed)
        resuming.require_same_on_all_hosts(record, setup)
        if record.metrics is None:
            with hosts.synchronize_errors():
                if directory and (training_data := task.describe_training_data()):
                    trained_on.write_record(workdir, training_data)
            resumed_model = resumed.model if resumed else None
            task.prepare(resumed_model, lambda stage: _train_stage(stage, devices, record))
            _run_loop(setup, task, devices, directory, record, resumed, callbacks)
        elif directory:
            _report_finished(task, directory, record)
    return workdir, None if config.run.coordinator else task.scored


def start_devices(config: Config) -> Devices:
    tuning.configure_allocator(large=config.model.network not in BUILTIN_NETWORKS)
    if config.run.cpu_devices or not config.run.coordinator:
        tuning.configure_cpu_devices(config.training.batch_size, config.run.cpu_devices)
    hosts.initialize(config.run)
    devices = Devices(config.run.parallel, AXIS)
    check_batch_size(config.training.batch_size, devices.count)
    return devices


def _resolve_paths(config: Config, data_name: str) -> Config:
    """Make --data_dir absolute, so that a report finds it from any directory."""
    default = f"runs/{config.run.recipe}-{data_name}-seed{config.training.seed}"
    data_dir = config.data.data_dir and str(Path(config.data.data_dir).expanduser().absolute())
    workdir = Path(config.run.workdir or default).expanduser()
    if data_dir and workdir.resolve() == Path(data_dir).resolve():
        raise UserError(f"--workdir={workdir} is the same as --data_dir. Give another --workdir.")
    return config.replace(workdir=str(workdir), data_dir=data_dir)


def _open_on_primary(stack: contextlib.ExitStack, workdir: Path) -> RunDirectory | None:
    return stack.enter_context(open_run_directory(workdir)) if hosts.is_primary() else None


def _train_stage(task: Task, devices: Devices, outer_record: RunRecord) -> TrainedModel:
    """Train or resume a run nested in another, and add its time to `outer_record`."""
    setup = Setup(task.create_model({}).config, Plugins())
    workdir = Path(setup.config.run.workdir)
    with contextlib.ExitStack() as stack:
        with hosts.synchronize_errors():
            directory = _open_on_primary(stack, workdir)
        resumed = resuming.broadcast_checkpoint(directory)
        with hosts.synchronize_errors():
            if resumed:
                records.require_same_settings(resumed.record, setup.config, workdir)
            record = resuming.create_record(setup, task, resumed)
        if resumed and record.metrics is not None:
            model = task.create_model(resumed.model.variables)
        else:
            model = _run_loop(setup, task, devices, directory, record, resumed, ())
    outer_record.seconds += record.seconds
    return model


def _run_loop(
    setup: Setup,
    task: Task,
    devices: Devices,
    directory: RunDirectory | None,
    record: RunRecord,
    resumed: ResumePoint | None,
    callbacks: Sequence[Callback],
) -> TrainedModel:
    config, engine = setup.config, Engine(task, setup.plugins, devices)
    workdir, training = Path(config.run.workdir), config.training
    with contextlib.ExitStack() as stack:
        with hosts.synchronize_errors():
            if directory:
                _begin_run(task, devices, directory, record)
                directory.copy_code(setup.plugins)
                if config.run.tensorboard:
                    tensorboard = open_tensorboard(workdir, record.history, record.step)
                    callbacks = [*callbacks, stack.enter_context(tensorboard)]
        state = engine.create_initial_state((lambda v: v) if resumed else setup.load_weights)
        arrays = (state, state.variables if training.keep == "best" else None)
        if resumed:
            arrays = stored_state.restore_arrays(arrays, resumed.state, resumed.model, workdir)
        example_count = len(record.history) * task.size + int(record.epoch_sums[2])
        progress = Progress(training.epochs, task.size, example_count, enabled=bool(directory))
        stack.callback(progress.close)
        if directory:
            directory.listeners.append(progress.log_epoch)
        queue = CallbackQueue(callbacks if directory else (), stack.enter_context(ThreadPool(1)))
        with defer_signals() as stop:
            model = Loop(config, engine, directory, progress, queue, stop, record, arrays).run()
        queue.wait()
        return model


def _begin_run(task: Task, devices: Devices, directory: RunDirectory, record: RunRecord) -> None:
    previous, current = record.environment, environment.describe_environment(task.fingerprint)
    record.environment = environment.merge_history(previous, current, record.step)
    directory.begin(record.to_dict())
    for notice in task.notices:
        log.warning(notice)
    log.info(
        "Training in %s: %s examples an epoch, on %d %s device(s).",
        *(directory.path, f"{task.size:,}", devices.count, devices.mesh.devices[0].device_kind),
    )
    if record.step:
        log.info("Resuming from step %d, with %d epochs done.", record.step, len(record.history))
        if changes := environment.list_changes(previous, current):
            log.warning(
                "It was trained so far with %s, so it is no longer bit for bit the same as an "
                "uninterrupted run. environment.json records both.",
                ", ".join(changes),
            )


def _report_finished(task: Task, directory: RunDirectory, record: RunRecord) -> None:
    log.info("%s is already finished, after %d epochs.", directory.path, len(record.history))
    current = environment.describe_environment(task.fingerprint)
    if changes := environment.list_changes(record.environment, current):
        log.warning(
            "Its weights and metrics were made by %s. For this code's, give another --workdir.",
            ", ".join(changes),
        )
    directory.write_settings(record.to_dict())
    directory.write_results(record.to_dict())
