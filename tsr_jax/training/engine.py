"""A run's compiled functions: initialize, train for a chunk of steps, average and evaluate."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from tsr_jax.backends import uses_cpu_kernels
from tsr_jax.core import batch_axis, freezing, optimizers
from tsr_jax.core.steps import Batch, TrainState
from tsr_jax.errors import UserError
from tsr_jax.models.trained import Variables
from tsr_jax.runtime.compilation import CompiledFunction
from tsr_jax.runtime.devices import Devices, to_host
from tsr_jax.training.evaluator import DeviceEvaluator, get_device_batch_size
from tsr_jax.training.plugins import STEP_METRICS, Plugins
from tsr_jax.training.task import Objective, Task

MAX_PARAMETERS = 200_000_000


class State(NamedTuple):
    """The arrays of a run. `stored_state` maps the fields to a checkpoint's keys."""

    step: Any
    variables: Variables
    optimizer: optax.OptState
    ema: optax.EmaState | None = None  # of the variables, with --ema_decay


@dataclass(frozen=True)
class Method:
    """All that the compiled functions depend on. It pickles, so that they can be cached."""

    objective: Objective
    plugins: Plugins
    total_steps: int

    @property
    def metric_names(self) -> tuple[str, ...]:
        rate = () if self.plugins.has_own_learning_rate else ("learning_rate",)
        names = *STEP_METRICS, "gradient_norm", *rate, *self.plugins.extra_metrics
        return tuple(dict.fromkeys(names))

    def create_optimizer(self) -> optax.GradientTransformation:
        tx = self.plugins.create_optimizer(self.objective.config.training, self.total_steps)
        return optimizers.store_keys_as_arrays(tx)


class Engine:
    def __init__(self, task: Task, plugins: Plugins, devices: Devices) -> None:
        training = task.create_model({}).config.training
        self.task, self.devices = task, devices
        # Runs of any seed, and of any length at a constant learning rate, share executables.
        self.seed = np.int32(training.seed)
        epoch_steps = math.ceil(task.size / training.batch_size)
        total_steps = 1 if training.schedule == "constant" else training.epochs * epoch_steps
        self.method = method = Method(task.objective, plugins, total_steps)
        self.resident_examples: Batch | None = None
        self._initialize = CompiledFunction(_build_initializer, method, fast_compile=True)
        self._train = CompiledFunction(build_trainer, method, devices.parallel, uses_cpu_kernels())
        self._average = CompiledFunction(_build_averager, method, fast_compile=True)
        self._evaluate = CompiledFunction(build_evaluator, task.objective, devices.parallel)

    def create_initial_state(self, load_pretrained: Callable[[Variables], Variables]) -> State:
        """Return a new run's state, on the host."""
        state = to_host(self._initialize(self.seed))
        variables = load_pretrained(self.task.initialize_variables(state.variables))
        if self.method.plugins.optimizer:  # its state may hold a copy of the parameters
            optimizer = jax.jit(self.method.create_optimizer().init)(variables["params"])
            state = state._replace(optimizer=to_host(optimizer))
        return state._replace(variables=variables)

    def upload_examples(self) -> None:
        """Put all examples on every device, after which chunks have "rows" instead."""
        rows = np.arange(self.task.row_count or 0)
        self.resident_examples = self.devices.replicate(self.task.get_examples(rows))

    def train(self, state: State, batches: Batch, count: int) -> tuple[State, Array]:
        """Dispatch the first `count` steps of a chunk without waiting. `state` is donated.

        Returns the new state, and `method.metric_names` for each step, as [steps, metrics].
        """
        constants = self.seed, np.int32(count), self.resident_examples
        return self._train(state, self.devices.shard(batches), constants)

    def fetch_model_variables(self, state: State) -> Variables:
        """Copy to the host the variables to store: with --ema_decay, the averaged ones."""
        variables = to_host(state.variables)
        return to_host(self._average(to_host(state.ema), variables)) if state.ema else variables

    def precompile_evaluation(self, variables: Variables, images: np.ndarray) -> None:
        """Compile for the shape of `images`, on the core that compiling `train` leaves idle."""
        rows = np.zeros((len(self.devices.local), get_device_batch_size(images)), np.int32)
        batch = self.devices.shard({"images": images[rows], "labels": rows})
        self._evaluate.precompile(jax.tree.map(_describe_array, variables), batch, None)

    def create_evaluator(
        self, variables: Variables, between_batches: Callable[[], None]
    ) -> DeviceEvaluator:
        """`variables` are on the devices."""
        step = functools.partial(self._evaluate, variables)
        return DeviceEvaluator(step, self.devices, between_batches)


def _build_initializer(method: Method) -> Callable[[Array], State]:
    def initialize(seed: Array) -> State:
        variables = {"batch_stats": {}, **method.objective.init(jax.random.key(seed))}
        _check_size(variables)  # during tracing, so before any allocation
        decay = method.objective.config.training.ema_decay
        ema = optax.ema(decay).init(variables) if decay else None
        optimizer = method.create_optimizer().init(variables["params"])
        return State(jnp.zeros((), jnp.int32), variables, optimizer, ema)

    return initialize


def build_trainer(method: Method, parallel: str, is_cpu: bool) -> Any:
    """Return the function behind `Engine.train`."""

    def train(state: State, batches: Batch, constants: tuple[Any, ...]) -> tuple[State, Array]:
        seed, count, resident_examples = constants
        length = len(batches["weights"])

        def advance(index: Any, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, metrics = carry
            batch = jax.tree.map(lambda leaf: leaf[index], batches)
            if resident_examples:
                rows = batch.pop("rows")
                batch |= {name: table[rows] for name, table in resident_examples.items()}
            new_state, row = _take_step(method, state, batch, seed)
            if not is_cpu:
                new_state = optax.tree.where(index < count, new_state, state)
            return new_state, metrics.at[index].set(row)

        carry = state, jnp.zeros((length, len(method.metric_names)))
        if length == 1:
            return advance(0, carry)
        # With a variable trip count, a GPU would wait for the host at each iteration.
        return lax.fori_loop(0, count if is_cpu else length, advance, carry)

    # A user's step sees the whole batch, so that its result does not depend on the device count.
    per_device = method.objective.per_device and not method.plugins.train_step
    return _parallelize(train, parallel, per_device, example_axis=1, donate=True)


def build_evaluator(objective: Objective, parallel: str) -> Any:
    def evaluate(variables: Variables, batch: Batch, _: None) -> dict[str, Array]:
        state = TrainState(
            step=0, apply_fn=objective.apply, tx=optax.identity(), opt_state=(), **variables
        )
        return jax.tree.map(batch_axis.gather, objective.eval_step(state, batch))

    return _parallelize(evaluate, parallel, objective.per_device, example_axis=0, donate=False)


def _take_step(method: Method, state: State, batch: Batch, seed: Array) -> tuple[State, Array]:
    objective, training = method.objective, method.objective.config.training
    # The optimizer measures the gradient, so that a user's step need not report it.
    monitor = optax.GradientTransformation(optax.tree.norm, lambda g, *_: (g, optax.tree.norm(g)))
    train_state = TrainState(
        step=state.step,
        apply_fn=freezing.freeze_apply(objective.apply, training.freeze),
        tx=optax.chain(monitor, method.create_optimizer()),
        opt_state=(jnp.zeros(()), state.optimizer),
        **state.variables,
    )
    # Any two words are a key; (0, seed) is that of the initial weights.
    words = jnp.stack([state.step + 1, seed]).astype(jnp.uint32)
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    updated, metrics = objective.train_step(train_state, batch, key, batch_axis.get_name())
    variables = {"params": updated.params, "batch_stats": updated.batch_stats}
    variables = freezing.restore_frozen(variables, state.variables, training.freeze)
    ema = state.ema and optax.ema(training.ema_decay).update(variables, state.ema)[1]
    gradient_norm, optimizer = updated.opt_state
    rate = method.plugins.create_schedule(training, method.total_steps)(state.step)
    metrics = {"learning_rate": rate, "gradient_norm": gradient_norm, **metrics}
    row = jnp.stack([jnp.float32(metrics[name]) for name in method.metric_names])
    return State(state.step + 1, variables, optimizer, ema), row


def _build_averager(method: Method) -> Callable[..., Variables]:
    def average(ema: optax.EmaState, latest: Variables) -> Variables:
        training = method.objective.config.training
        variables = optax.tree.bias_correction(ema.ema, training.ema_decay, ema.count)
        return freezing.restore_frozen(variables, latest, training.freeze)

    return average


def _parallelize(
    function: Any, parallel: str, per_device: bool, *, example_axis: int, donate: bool
) -> Any:
    """Map `function` over the devices, or let the compiler partition it over the whole batch.

    The latter gives one device's result, however a layer mixes examples or draws random numbers.
    """
    devices = Devices(parallel, batch_axis.AXIS)
    if per_device or parallel == "pmap":
        return devices.parallelize(function, donate=donate)

    def merge_shards(shards: Array) -> Array:
        return lax.collapse(jnp.moveaxis(shards, 0, example_axis), example_axis, example_axis + 2)

    def call_on_whole_batch(replicated: Any, sharded: Batch, constants: Any) -> Any:
        with jax.sharding.use_abstract_mesh(devices.mesh.abstract_mesh):
            return function(replicated, jax.tree.map(merge_shards, sharded), constants)

    sharding = jax.NamedSharding(devices.mesh, jax.P())
    donated = (0,) if donate else ()
    return jax.jit(call_on_whole_batch, out_shardings=sharding, donate_argnums=donated)


def _describe_array(array: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)


def _check_size(variables: Variables) -> None:
    if (count := optax.tree.size(variables["params"])) > MAX_PARAMETERS:
        raise UserError(
            f"This network has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Use smaller --conv_widths, --dense_widths or --image_size."
        )
