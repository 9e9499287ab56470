"""Traces the user's code on placeholder inputs, to fingerprint it and to report errors early."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tsr_jax.backends import uses_cpu_kernels
from tsr_jax.config import Config
from tsr_jax.core import batch_axis, freezing, steps
from tsr_jax.core.steps import TrainState
from tsr_jax.errors import UserError
from tsr_jax.models.network import Network, load_network
from tsr_jax.models.trained import Variables
from tsr_jax.models.user_code import TRIAL_BATCH, TRIAL_CLASSES, UserCode
from tsr_jax.storage import pretrained
from tsr_jax.training.plugins import (
    STEP_METRICS,
    Plugins,
    apply_loss,
    apply_train_step,
    apply_transform,
    require_same_tree,
)

TRIAL_TOTAL_STEPS = 10_000


def verify_classifier(
    config: Config, plugins: Plugins, weights: pretrained.Weights | None
) -> Plugins:
    """Return `plugins` with fingerprints. Also check --freeze, --network_args and `weights`."""
    traced: dict[str, Any] = {}
    if plugins.network:
        traced["network"] = load_network(plugins.network.origin, config)
    if plugins.loss:
        traced["loss"] = plugins.loss.trace(_try_loss)
    if plugins.transform:
        traced["transform"] = plugins.transform.trace(functools.partial(_try_transform, config))
    plugins, training = dataclasses.replace(plugins, **traced), config.training
    if not (plugins.given or training.freeze or config.model.network_args or weights is not None):
        return plugins
    network = Network(config, TRIAL_CLASSES, plugins.network, native=True)
    try:
        shapes = jax.eval_shape(network.init, jax.random.key(0))
    except TypeError as error:  # a built-in network; a user's errors are attributed already
        raise UserError(f"--network_args={config.model.network_args}: {error}.") from error
    if weights is not None:
        pretrained.match_weights(weights, shapes).require_any(training.init_from)
    plugins = verify_optimizer(config, plugins, shapes)
    if plugins.train_step:
        return _verify_train_step(plugins.train_step, plugins, network, shapes)
    if code := plugins.network:  # checks the gradient, and the shapes of sown losses
        with code.attribute_errors():
            state, batch = _create_step_inputs(plugins, network, shapes, TRIAL_BATCH)
            jax.eval_shape(steps.train_step, state, batch, jax.random.key(0))
    return plugins


def verify_optimizer(config: Config, plugins: Plugins, shapes: Variables) -> Plugins:
    """Trace the user's schedule and optimizer, and check --freeze, for variables of `shapes`."""
    training = config.training
    if training.freeze:
        freezing.check_pattern(shapes, training.freeze)

    def try_schedule(code: UserCode) -> Any:
        with code.attribute_errors():
            schedule = plugins.create_schedule(training, TRIAL_TOTAL_STEPS)
            rate = jnp.asarray(schedule(jnp.arange(2).sum()))  # a traced step, as in training
        code.require_shape("a schedule with values", rate, ())
        return rate

    def try_optimizer(code: UserCode) -> Any:
        params = jax.tree.map(jnp.zeros_like, shapes["params"])
        with code.attribute_errors():
            optimizer = plugins.create_optimizer(training, TRIAL_TOTAL_STEPS)
            state = optimizer.init(params)
            update = optax.with_extra_args_support(optimizer).update
            updates, state = update(params, state, params, value=jnp.ones(()))
            new_params = optax.apply_updates(params, updates)
        require_same_tree(code, "updates", new_params, params)
        return new_params, state

    return dataclasses.replace(
        plugins,
        schedule=plugins.schedule and plugins.schedule.trace(try_schedule),
        optimizer=plugins.optimizer and plugins.optimizer.trace(try_optimizer),
    )


def _verify_train_step(
    code: UserCode, plugins: Plugins, network: Network, shapes: Variables
) -> Plugins:
    config = network.config
    inputs = _create_step_inputs(plugins, network, shapes, config.training.batch_size)
    metric_names: set[str] = set()
    is_same_images: list[bool] = []

    def call_step(
        state: TrainState,
        batch: steps.Batch,
        axis_name: str | None = None,
        network: Network = network,
    ) -> Any:
        images = batch["images"]

        def apply(variables: Variables, x: Any, train: bool = False, **options: Any) -> Any:
            is_same_images.append(x is images)
            return network.apply(variables, x, train, **options)

        options = {"loss": optax.softmax_cross_entropy, "axis_name": axis_name}
        state, metrics = apply_train_step(
            code, state.replace(apply_fn=apply), batch, jax.random.key(0), **options
        )
        metric_names.update(metrics)
        return state.params, state.opt_state, {name: metrics[name] for name in STEP_METRICS}

    traced = code.trace(lambda _: call_step(*jax.tree.map(jnp.zeros_like, inputs)))
    if config.run.parallel == "pmap":
        # `vmap` refuses out_axes=None for a result that differs along the axis.
        step = functools.partial(call_step, axis_name=batch_axis.AXIS)
        mapped = jax.vmap(step, (None, 0), None, batch_axis.AXIS)
        shards = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), inputs[1])
        try:
            jax.eval_shape(mapped, inputs[0], shards)
        except UserError:
            raise
        except ValueError as error:
            raise code.create_error(
                "Under --parallel=pmap its results differ between devices. Pass axis_name on to "
                "steps.train_step, or reduce the gradients and metrics over it."
            ) from error
    needs_native = has_convolutions = False
    if uses_cpu_kernels():
        step = functools.partial(call_step, network=dataclasses.replace(network, native=False))
        try:
            program = str(jax.make_jaxpr(step)(*inputs))
            has_convolutions = "conv_general_dilated" in program
            needs_native = "custom_lin" in program  # forward mode of a custom VJP cannot be lowered
        except UserError:
            needs_native = True
    return dataclasses.replace(
        plugins,
        needs_native=needs_native,
        step_has_convolutions=has_convolutions,
        train_step=traced,
        extra_metrics=tuple(sorted(metric_names - set(STEP_METRICS))),
        step_keeps_images=all(is_same_images),
    )


def _create_step_inputs(
    plugins: Plugins, network: Network, shapes: Variables, batch_size: int
) -> tuple[TrainState, steps.Batch]:
    """Return a state and a batch of `jax.ShapeDtypeStruct`s."""
    size = network.config.data.image_size
    optimizer = plugins.create_optimizer(network.config.training, TRIAL_TOTAL_STEPS)

    def create(variables: Variables) -> tuple[TrainState, steps.Batch]:
        return TrainState.create(apply_fn=network.apply, tx=optimizer, **variables), {
            "images": jnp.zeros((batch_size, size, size, 3)),
            "labels": jnp.zeros((batch_size, TRIAL_CLASSES)),
            "weights": jnp.ones(batch_size),
        }

    return jax.eval_shape(create, shapes)


def _try_loss(code: UserCode) -> Any:
    zeros = jnp.zeros((TRIAL_BATCH, TRIAL_CLASSES))
    with code.attribute_errors():
        return jax.value_and_grad(lambda logits: apply_loss(code, logits, zeros + 1).sum())(zeros)


def _try_transform(config: Config, code: UserCode) -> Any:
    images = jnp.zeros((TRIAL_BATCH, config.data.image_size, config.data.image_size, 3))
    return apply_transform(code, jax.random.key(0), images, jnp.zeros((TRIAL_BATCH, TRIAL_CLASSES)))
