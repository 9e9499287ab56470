"""Builds the built-in networks from a run's settings."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import linen as nn
from jax import Array

from tsr_jax import backends
from tsr_jax.config import ModelConfig
from tsr_jax.core.warp import WarpedImages, apply_warps
from tsr_jax.errors import UserError
from tsr_jax.models import data_parallel
from tsr_jax.models.lenet import LeNet
from tsr_jax.models.proposer import Proposer
from tsr_jax.models.zoomnet import ZoomNet

BUILTIN_NETWORKS: dict[str, type[LeNet | ZoomNet]] = {"lenet": LeNet, "zoomnet": ZoomNet}
CLASSIFIER_TASKS = ("classify", "boxes")  # the network of any other task is a `Proposer`
INITIALIZERS = {
    "lecun": nn.initializers.lecun_normal(),
    "he": nn.initializers.he_normal(),
    "glorot": nn.initializers.glorot_uniform(),
    "normal": nn.initializers.truncated_normal(0.1),
}


class BuiltinClassifier(nn.Module):
    """One of `BUILTIN_NETWORKS`, whose variables are stored under "body"."""

    config: ModelConfig
    num_classes: int

    @nn.compact
    def __call__(self, x: Array, train: bool, warps: Array | None = None) -> Array:
        body = _create_body(self.config, self.num_classes)
        with contextlib.ExitStack() as stack:
            stack.enter_context(nn.intercept_methods(_check_input_size))
            if train and body.dropout:
                stack.enter_context(data_parallel.use_per_example_dropout(self.make_rng("dropout")))
            if isinstance(body, ZoomNet):
                return body(x, train, warps)
            return body(apply_warps(WarpedImages(x, warps)), train)


def create_proposer(config: ModelConfig) -> Proposer:
    return Proposer(config.conv_widths, config.conv_sizes, config.conv_strides)


def apply_proposer(
    config: ModelConfig, variables: Any, images: Array, train: bool, **options: Any
) -> Any:
    """`Proposer.apply` for the trainer: optimized, with BatchNorm synchronized across devices."""
    apply = create_proposer(config).apply
    with data_parallel.synchronize_batch_norm():
        optimized = backends.optimize_training(apply, train and trains_in_bfloat16(config))
        return optimized(variables, images, train, **options)


def trains_in_bfloat16(config: ModelConfig) -> bool:
    """Decided by the device, unless a flag is set. LeNets and user networks default to float32."""
    if config.float32 or config.bfloat16:
        return not config.float32
    is_tolerant = config.network == "zoomnet" or config.task not in CLASSIFIER_TASKS
    return is_tolerant and backends.prefers_bfloat16()


def _create_body(config: ModelConfig, num_classes: int) -> LeNet | ZoomNet:
    if (network := BUILTIN_NETWORKS.get(config.network)) is None:
        raise UserError(
            f"--network={config.network} is not {', '.join(BUILTIN_NETWORKS)} or FILE.py:Name."
        )
    settings = vars(config) | {"kernel_init": INITIALIZERS[config.initializer]}
    arguments = {name: settings[name] for name in network.__dataclass_fields__ if name in settings}
    overrides = config.network_kwargs
    if unknown := sorted(overrides.keys() - arguments.keys()):
        raise UserError(
            f"--network_args has {', '.join(unknown)}, but --network={config.network} takes only "
            f"{', '.join(arguments)}."
        )
    keywords: dict = arguments | overrides
    return network(num_classes, **keywords, name="body")


def _check_input_size(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Flax would run a layer on an empty feature map, and train a constant classifier."""
    module = context.module
    if isinstance(module, nn.Conv | nn.BatchNorm | nn.Dense) and context.method_name == "__call__":
        min_side = np.max(module.kernel_size) if isinstance(module, nn.Conv) else 1
        if (side := args[0].shape[1]) < min_side:
            raise UserError(
                f"The feature map has shrunk to {side} pixels at {'/'.join(module.path)}. Use "
                "fewer --conv_widths or --zoom_widths, or a larger --image_size or --view_size."
            )
    return call(*args, **kwargs)
