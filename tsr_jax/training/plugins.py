"""The user's network, loss, transform, optimizer, schedule and train step, and calls to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tsr_jax.config import CODE_SETTINGS, Config, TrainingConfig
from tsr_jax.core import optimizers
from tsr_jax.core.steps import Batch, TrainState
from tsr_jax.errors import UserError, format_suggestion
from tsr_jax.models.builtin import BUILTIN_NETWORKS
from tsr_jax.models.user_code import UserCode, import_code

STEP_METRICS = ("loss", "accuracy", "count")  # that every train step returns
_CLASSIFIER_SETTINGS = ("network", "loss", "transform", "train_step")
_BUILTIN_NAMES = {
    "network": tuple(BUILTIN_NETWORKS),
    "optimizer": tuple(sorted(["muon", *optimizers.ALIASES])),
    "schedule": optimizers.SCHEDULES,
}


@dataclass(frozen=True)
class Plugins:
    """None selects the built-in implementation."""

    network: UserCode | None = None
    loss: UserCode | None = None
    transform: UserCode | None = None
    optimizer: UserCode | None = None
    schedule: UserCode | None = None
    train_step: UserCode | None = None
    # What the trial of `train_step` showed.
    extra_metrics: tuple[str, ...] = ()  # scalars that it returns beyond STEP_METRICS
    step_keeps_images: bool = False  # the network only ever gets batch["images"] itself

    needs_native: bool = False  # it differentiates in a way that the CPU kernels do not support
    step_has_convolutions: bool = False  # that stay XLA's own

    @property
    def given(self) -> dict[str, UserCode]:
        return {flag: code for flag in CODE_SETTINGS if (code := getattr(self, flag))}

    @property
    def has_own_learning_rate(self) -> bool:
        """True if the optimizer is a finished transformation, which no schedule reaches."""
        optimizer = self.optimizer and self.optimizer.value
        return isinstance(optimizer, optax.GradientTransformation)

    def create_schedule(self, config: TrainingConfig, total_steps: int) -> optax.Schedule:
        factory = self._get_schedule_factory()
        return optimizers.create_schedule(config, config.learning_rate, total_steps, factory)

    def create_optimizer(
        self, config: TrainingConfig, total_steps: int
    ) -> optax.GradientTransformation:
        optimizer: Any = self.optimizer and self.optimizer.value
        return optimizers.create_optimizer(
            config, total_steps, optimizer, self._get_schedule_factory()
        )

    def _get_schedule_factory(self) -> Callable[[float, int], optax.Schedule] | None:
        schedule: Any = self.schedule and self.schedule.value
        is_optax = getattr(schedule, "__module__", "").startswith("optax.")
        if is_optax and "<locals>" in schedule.__qualname__:  # a schedule, and not its factory
            return lambda *_: schedule
        return schedule


def import_plugins(config: Config, **objects: Any) -> tuple[Config, Plugins]:
    """Import the code that `config` names. `objects` override it, and the result names them."""
    imported: dict[str, Any] = {}
    for flag in CODE_SETTINGS:
        given = config.to_dict()[flag] if objects.get(flag) is None else objects[flag]
        if not isinstance(given, str):
            imported[flag] = import_code(flag, given)
            given = imported[flag].name
        elif given not in (names := _BUILTIN_NAMES.get(flag, ("",))):
            if ":" not in given and flag in ("optimizer", "schedule"):
                raise UserError(
                    f"--{flag}={given} is not FILE.py:NAME or one of {', '.join(names)}."
                    f"{format_suggestion(given, names)}"
                )
            imported[flag] = import_code(flag, given)
        config = config.replace(**{flag: given})
    unsupported = [flag for flag in _CLASSIFIER_SETTINGS if flag in imported]
    unsupported += ["network_args"] if config.model.network_args else []
    if unsupported and not config.model.is_classifier:
        raise UserError(
            f"--{unsupported[0]} is for classifiers, not for --task={config.model.task}."
        )
    return config, Plugins(**imported)


def apply_loss(code: UserCode, logits: Array, targets: Array) -> Array:
    with code.attribute_errors():
        result = code.value(logits, targets)
    code.require_shape("a loss for each image", result, logits.shape[:1])
    return result


def apply_transform(
    code: UserCode, key: Array, images: Array, targets: Array
) -> tuple[Array, Array]:
    with code.attribute_errors():
        result = code.value(key, images, targets)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("it must return a pair, (images, targets)")
    code.require_shape("images", result[0], images.shape)
    code.require_shape("targets", result[1], targets.shape)
    return result[0], result[1]


def apply_train_step(
    code: UserCode, state: TrainState, batch: Batch, key: Array, **options: Any
) -> tuple[TrainState, dict[str, Array]]:
    """Call the user's step, and check that its results are those of `steps.train_step`."""
    with code.attribute_errors():
        match code.value(state, batch, key, **options):
            case (TrainState() as new_state, {**returned}):
                metrics = {str(name): jnp.asarray(value) for name, value in returned.items()}
            case _:
                raise TypeError("it must return a pair, (state, metrics), with metrics as a dict")
    if missing := [name for name in STEP_METRICS if name not in metrics]:
        raise code.create_error(f"Its metrics must include {', '.join(missing)}.")
    for name, value in metrics.items():
        code.require_shape(f'metrics["{name}"]', value, ())
    for name in ("params", "batch_stats", "opt_state"):
        require_same_tree(code, f"state.{name}", getattr(new_state, name), getattr(state, name))
    return new_state, metrics


def require_same_tree(code: UserCode, name: str, actual: Any, expected: Any) -> None:
    """Raise an error in `code` unless the trees have one structure, shapes and dtypes."""
    structure: object = jax.tree.structure(actual)
    if structure != jax.tree.structure(expected):
        raise code.create_error(f"It must return {name} with an unchanged tree structure.")
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, leaf), original in pairs:
        description = name + jax.tree_util.keystr(path)
        actual_type, expected_type = jax.typeof(leaf), jax.typeof(original)
        code.require_shape(description, actual_type, expected_type.shape)
        if actual_type.dtype != expected_type.dtype:
            raise code.create_error(
                f"It changes the dtype of {description} to {actual_type.dtype}."
            )
