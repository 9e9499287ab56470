"""A classifier's objective: the augmentation and the user's code around the two steps."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from tsr_jax.backends import choose_microbatch_size, optimize_pixelwise, optimize_training
from tsr_jax.config import Config
from tsr_jax.core import augment, batch_axis, steps
from tsr_jax.core.preprocess import to_float
from tsr_jax.core.randomness import Keys, make_example_keys
from tsr_jax.core.steps import Batch, TrainState
from tsr_jax.core.warp import apply_warps
from tsr_jax.models.network import Network
from tsr_jax.models.trained import Variables, count_outputs
from tsr_jax.training import sharding
from tsr_jax.training.plugins import Plugins, apply_loss, apply_train_step, apply_transform


@dataclass(frozen=True)
class ClassificationObjective:
    config: Config
    class_count: int
    plugins: Plugins

    @property
    def network(self) -> Network:
        output_count = count_outputs(self.config, self.class_count)
        return Network(self.config, output_count, self.plugins.network, self.plugins.needs_native)

    @property
    def per_device(self) -> bool:
        return self.network.is_shardable

    @property
    def is_loopable(self) -> bool:
        """A user's step may hold convolutions of its own, which a CPU runs slowly in a loop."""
        is_slow = self.plugins.step_has_convolutions and jax.default_backend() == "cpu"
        return self.network.is_loopable and not is_slow

    def init(self, key: Array) -> Variables:
        return self.network.init(key)

    def apply(self, variables: Variables, images: Any, train: bool = False, **options: Any) -> Any:
        if self.per_device:
            return sharding.apply_sharded(self.network.apply, variables, images, train, **options)
        if (axis_name := batch_axis.get_name()) and options.get("rngs") is not None:
            # Under pmap, every device would otherwise draw the same dropout mask.
            fold = functools.partial(jax.random.fold_in, data=lax.axis_index(axis_name))
            options["rngs"] = jax.tree.map(fold, options["rngs"])
        return self.network.apply(variables, images, train, **options)

    def train_step(
        self, state: TrainState, batch: Batch, key: Array, axis_name: str | None
    ) -> tuple[TrainState, dict[str, Array]]:
        plugins, weights = self.plugins, batch["weights"]
        keys = make_example_keys(key, len(weights))
        inputs, labels = sharding.map_examples(
            optimize_pixelwise(self._augment), keys, batch["images"], batch["labels"]
        )
        targets = jax.nn.one_hot(labels, self.network.outputs)
        targets = optax.smooth_labels(targets, self.config.training.label_smoothing)
        if plugins.transform:
            key, transform_key = jax.random.split(key)
            transform = functools.partial(apply_transform, plugins.transform, transform_key)
            images = sharding.map_examples(optimize_training(apply_warps), inputs)
            inputs, targets = _transform_unpadded(transform, images, targets, weights)
        loss: Any = optax.softmax_cross_entropy
        if plugins.loss:
            loss = functools.partial(apply_loss, plugins.loss)
        batch = {"images": inputs, "labels": targets, "weights": weights}
        if not plugins.train_step:
            is_separable = self.config.model.network == "lenet" and self.is_loopable
            size = choose_microbatch_size(self.config.training.batch_size) if is_separable else None
            return steps.train_step(
                state, batch, key, loss=loss, axis_name=axis_name, microbatch_size=size
            )
        if not plugins.transform:
            batch["images"] = sharding.map_examples(optimize_training(apply_warps), inputs)
            if plugins.step_keeps_images:  # so the network can still resample only once
                state = state.replace(apply_fn=_substitute(state.apply_fn, batch["images"], inputs))
        options = {"loss": loss, "axis_name": axis_name}
        return apply_train_step(plugins.train_step, state, batch, key, **options)

    def eval_step(self, state: TrainState, batch: Batch) -> dict[str, Array]:
        """Score the real classes only, and by cross-entropy, so that all runs are comparable."""

        def restrict(metric: steps.PerExampleMetric) -> steps.PerExampleMetric:
            return lambda *arrays: metric(*(array[:, : self.class_count] for array in arrays))

        loss, correct = map(restrict, (optax.softmax_cross_entropy, steps.is_top1_correct))
        return steps.eval_step(state, batch, loss=loss, correct=correct)

    def _augment(self, keys: Keys, images: Array, labels: Array) -> tuple[Any, Array]:
        if probability := self.config.augment.flip:
            images, labels = augment.flip_horizontally(images, labels, keys, probability)
        return augment.augment(keys, to_float(images), self.config.augment), labels


def _substitute(apply: Any, images: Array, replacement: Any) -> Any:
    """Return `apply` with `replacement` as its input wherever it is given `images`."""
    return lambda variables, x, *args, **kwargs: apply(
        variables, replacement if x is images else x, *args, **kwargs
    )


def _transform_unpadded(
    transform: Any, images: Array, targets: Array, weights: Array
) -> list[Array]:
    """`transform` gets the batch of all devices, with real examples repeated as its padding."""
    is_real = batch_axis.gather(weights) > 0  # padding comes last
    rows = jnp.arange(len(is_real)) % is_real.sum()
    transformed = transform(batch_axis.gather(images)[rows], batch_axis.gather(targets)[rows])
    local = batch_axis.get_example_indices(len(weights))
    return [
        jax.vmap(jnp.where)(weights > 0, new[local], old)
        for new, old in zip(transformed, (images, targets), strict=True)
    ]
