"""Learning-rate schedules and optimizers, composed from optax."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tsr_jax.config import TrainingConfig
from tsr_jax.core import freezing

type ScheduleFactory = Callable[[float, int], optax.Schedule]  # (learning_rate, total_steps)
type OptimizerFactory = Callable[[optax.Schedule], optax.GradientTransformation]

SCHEDULES = ("constant", "linear", "cosine")
ALIASES = {
    name: alias
    for name, alias in vars(optax).items()
    if inspect.isfunction(alias) and alias.__module__ == optax.adam.__module__
}
LINEAR_WARMUP_FRACTION = 0.03  # of total_steps, without --warmup_steps
MUON_MOMENTUM = 0.85
# Three steep iterations train as well as the usual five, which take a tenth of the time of `fast`.
NEWTON_SCHULZ = ((4.08, -6.9, 2.93), (3.95, -6.3, 2.64), (3.3, -4.2, 1.6))


def create_schedule(
    config: TrainingConfig, peak: float, total_steps: int, factory: ScheduleFactory | None = None
) -> optax.Schedule:
    """Return --schedule, or the user's `factory`, with --warmup_steps, for learning rate `peak`."""
    warmup = config.warmup_steps
    if factory:
        schedule = factory(peak, total_steps)
        if not callable(schedule):
            raise TypeError("it must return an optax schedule, a function of the step")
        if not warmup:
            return schedule
        ramp = optax.linear_schedule(0, 1, warmup)
        return lambda step: ramp(step) * schedule(step)
    if config.schedule == "linear" and not warmup:
        rise = optax.linear_schedule(0, peak, max(LINEAR_WARMUP_FRACTION * total_steps, 1))
        fall = optax.linear_schedule(peak, 0, total_steps)
        return lambda step: jnp.minimum(rise(step + 1), fall(step))
    decay_steps = max(total_steps - warmup, 1)
    schedule = {
        "constant": optax.constant_schedule(peak),
        "linear": optax.linear_schedule(peak, 0, decay_steps),
        "cosine": optax.cosine_decay_schedule(peak, decay_steps),
    }[config.schedule]
    if not warmup:
        return schedule
    return optax.join_schedules([optax.linear_schedule(0, peak, warmup), schedule], [warmup])


def create_optimizer(
    config: TrainingConfig,
    total_steps: int,
    optimizer: OptimizerFactory | optax.GradientTransformation | None = None,
    schedule: ScheduleFactory | None = None,
) -> optax.GradientTransformation:
    """Return --optimizer with the configured schedule, weight decay, clipping and freezing.

    Args:
        config: The run's training settings.
        total_steps: The length of the schedule.
        optimizer: Replaces --optimizer. A transformation keeps its own learning rate and decay.
        schedule: Replaces --schedule.
    """

    def create_descent(peak: float) -> list[optax.GradientTransformation]:
        # Checkpoints of a constant learning rate hold no step count.
        is_constant = config.schedule == "constant" and not config.warmup_steps
        rate = peak if is_constant else create_schedule(config, peak, total_steps, schedule)
        decay = optax.add_decayed_weights(config.weight_decay, _mask_kernels)
        return [*([decay] if config.weight_decay else []), optax.scale_by_learning_rate(rate)]

    if isinstance(optimizer, optax.GradientTransformation):
        tx = optimizer
    elif optimizer or config.optimizer not in ("adam", "muon"):
        rate = create_schedule(config, config.learning_rate, total_steps, schedule)
        tx = _add_decay(optimizer(rate), rate, config) if optimizer else _create_alias(rate, config)
    else:
        adam = optax.scale_by_adam(b2=config.adam_b2)
        tx = optax.chain(adam, *create_descent(config.learning_rate))
        if config.optimizer == "muon":
            momentum = optax.trace(MUON_MOMENTUM, nesterov=True)
            descent = create_descent(config.muon_learning_rate)
            muon = optax.chain(momentum, optax.stateless_with_tree_map(orthogonalize), *descent)
            tx = optax.partition({"adam": tx, "muon": muon}, _label_muon_kernels)
    if config.clip_norm:
        tx = optax.chain(optax.clip_by_global_norm(config.clip_norm), tx)
    return freezing.skip_frozen(tx, config.freeze) if config.freeze else tx


def orthogonalize(update: Any, _params: Any = None) -> Any:
    """Apply optax's Muon to a kernel as a matrix [inputs, outputs].

    The momentum stays in `optax.trace`, whose state the checkpoints hold.
    """
    muon = optax.contrib.scale_by_muon(NEWTON_SCHULZ, len(NEWTON_SCHULZ), beta=0, nesterov=False)
    matrix = update.reshape(-1, update.shape[-1])
    return muon.update(matrix, muon.init(matrix))[0].reshape(update.shape)


def store_keys_as_arrays(tx: optax.GradientTransformation) -> optax.GradientTransformation:
    """Return `tx` with any PRNG keys in its state as plain arrays, which checkpoints can hold."""

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> Any:
        state = jax.tree.map(_wrap_key, state, jax.eval_shape(tx.init, updates))
        updates, state = optax.with_extra_args_support(tx).update(updates, state, params, **extra)
        return updates, jax.tree.map(_unwrap_key, state)

    return optax.GradientTransformationExtraArgs(
        lambda params: jax.tree.map(_unwrap_key, tx.init(params)), update
    )


def _unwrap_key(leaf: Any) -> Any:
    is_key = jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


def _wrap_key(leaf: Any, template: Any) -> Any:
    is_key = jax.dtypes.issubdtype(template.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(leaf, dtype=template.dtype) if is_key else leaf


def _create_alias(rate: optax.Schedule, config: TrainingConfig) -> optax.GradientTransformation:
    alias = ALIASES[config.optimizer]
    options = {
        "weight_decay": config.weight_decay,
        "mask": _mask_kernels,
        "weight_decay_mask": _mask_kernels,
        "linesearch": None,  # L-BFGS would need the loss function
        "key": 0,  # of noisy_sgd
        **({"b2": config.adam_b2} if "adam" in config.optimizer else {}),
    }
    accepted = inspect.signature(alias).parameters
    options = {name: value for name, value in options.items() if name in accepted}
    # Some aliases take only a scalar learning rate.
    tx = optax.inject_hyperparams(lambda learning_rate: alias(learning_rate, **options))(rate)
    return tx if "weight_decay" in options else _add_decay(tx, rate, config)


def _add_decay(tx: Any, rate: optax.Schedule, config: TrainingConfig) -> Any:
    """Add decoupled weight decay to updates that the learning rate has already scaled."""
    if not isinstance(tx, optax.GradientTransformation):
        raise TypeError(f"it must return an optax.GradientTransformation, not {type(tx).__name__}")
    decay = optax.add_decayed_weights(lambda step: -config.weight_decay * rate(step), _mask_kernels)
    return optax.chain(tx, decay) if config.weight_decay else tx


def _mask_kernels(params: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


def _label_muon_kernels(params: Any) -> Any:
    """A first layer has at most three input channels, and trains better under Adam."""
    return jax.tree.map(lambda p: "muon" if p.ndim == 4 and p.shape[2] > 3 else "adam", params)
