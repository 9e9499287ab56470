"""Any classifier, built-in or the user's, as pure functions from images to logits and features."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.errors import InvalidRngError
from jax import Array

from tsr_jax import backends
from tsr_jax.config import Config
from tsr_jax.core.preprocess import preprocess, to_float
from tsr_jax.core.warp import WarpedImages, apply_warps
from tsr_jax.errors import UserError
from tsr_jax.models import data_parallel, heads
from tsr_jax.models.builtin import BuiltinClassifier, trains_in_bfloat16
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.models.user_code import TRIAL_BATCH, TRIAL_CLASSES, UserCode, load_code


@dataclass(frozen=True)
class Network:
    """Preprocessing and a Linen module, with Flax's `init` and `apply`.

    Images are [batch, size, size, 3], as uint8 or as floats in [0, 1].
    """

    config: Config
    outputs: int
    user_network: UserCode | None = None
    native: bool = False  # bypass `backends`, for forward-mode differentiation and for export

    @classmethod
    def from_model(cls, model: TrainedModel, native: bool = False) -> Self:
        return cls(model.config, model.output_count, model.user_network, native)

    @property
    def is_shardable(self) -> bool:
        """Whether `shard_map` over the batch is known to give the result of one device."""
        return self.user_network is None

    @property
    def is_loopable(self) -> bool:
        """Whether it is known to be fast in a loop. On a CPU, XLA's convolution is not."""
        is_rewritten = self.user_network is None and not self.native and backends.uses_cpu_kernels()
        return is_rewritten or jax.default_backend() != "cpu"

    def init(self, key: Array) -> Variables:
        x = WarpedImages(preprocess(_make_blank_images(self.config, 1), self.config.input))
        created = nn.unbox(self._call("init", {"params": key, "dropout": key}, x, False))
        variables = {name: dict(created.get(name, {})) for name in ("params", "batch_stats")}
        if self.config.input.scaling == "dataset":
            variables["batch_stats"]["input"] = jnp.ones(2)
        return variables

    def apply(
        self,
        variables: Variables,
        images: Array | WarpedImages,
        train: bool = False,
        **options: Any,
    ) -> Any:
        """Return logits [batch, outputs]. `options` are Flax's, such as `rngs` and `mutable`."""
        pixels, warps = images if isinstance(images, WarpedImages) else WarpedImages(images)
        inputs = WarpedImages(self.preprocess(variables, pixels), warps)
        call: Callable[..., Any] = self._call
        if not self.native:
            call = backends.optimize_training(call, train and trains_in_bfloat16(self.config.model))
        result = call("apply", variables, inputs, train, **options)
        if self.user_network is not None:
            logits = result[0] if options.get("mutable") else result
            self.user_network.require_shape("logits", logits, (pixels.shape[0], self.outputs))
        return result

    def preprocess(self, variables: Variables, images: Array) -> Array:
        uses_statistics = self.config.input.scaling == "dataset"
        statistics = variables["batch_stats"]["input"] if uses_statistics else None

        def prepare(images: Array, statistics: Array | None) -> Array:
            return preprocess(to_float(images), self.config.input, statistics)

        return (prepare if self.native else backends.optimize_pixelwise(prepare))(
            images, statistics
        )

    def _call(
        self, method: str, first: Any, inputs: WarpedImages, train: bool, **options: Any
    ) -> Any:
        """Call the module's "init" with rngs as `first`, or its "apply" with variables."""
        with data_parallel.synchronize_batch_norm():
            if self.user_network is None:
                builtin = BuiltinClassifier(self.config.model, self.outputs)
                return getattr(builtin, method)(
                    first, inputs.images, train, inputs.warps, **options
                )
            with self.user_network.attribute_errors():
                arguments = self.config.model.network_kwargs
                module = self.user_network.create_module(self.outputs, **arguments)
                call = functools.partial(getattr(module, method), first, apply_warps(inputs))
                is_named = "train" in inspect.signature(module.__call__).parameters
                call = (
                    functools.partial(call, train=train)
                    if is_named
                    else functools.partial(call, train)
                )
                try:
                    return call(**options)
                except InvalidRngError:
                    # Flax falls back on "params" for any stream. Adding it only on demand keeps
                    # the traced program, and so the stored fingerprint, of all other networks.
                    rngs = {"params": jax.random.key(0), **(options.get("rngs") or {})}
                    return call(**options | {"rngs": rngs})


def forward(
    model: TrainedModel, images: Array, variables: Variables | None = None
) -> tuple[Array, Array]:
    """Return logits [batch, outputs] and the head's input [batch, width], in plain JAX."""
    variables = model.variables if variables is None else variables
    return heads.apply_with_features(
        Network.from_model(model, native=True).apply, variables, images
    )


def find_head_path(model: TrainedModel) -> tuple[str, ...]:
    """Return the path of the head's kernel in the variables."""
    if model.user_network is None:
        return "params", "body", "head", "kernel"
    network = Network.from_model(model, native=True)
    if path := heads.find_kernel(
        network.apply, model.variables, _make_blank_images(model.config, 1)
    ):
        return path
    raise UserError(
        f"--network={model.config.model.network} has no head to replace. End it with "
        "nn.Dense(self.num_classes)."
    )


def load_network(given: Any, config: Config) -> UserCode:
    """Load the user's network from "FILE.py:Name" or a class, and trace it on blank images."""

    def trace_network(code: UserCode) -> Any:
        """Stored fingerprints are digests of this trace, so it must not change."""
        network, key = Network(config, TRIAL_CLASSES, code, native=True), jax.random.key(0)
        variables, images = network.init(key), _make_blank_images(config, TRIAL_BATCH)
        trained = network.apply(
            variables, images, True, rngs={"dropout": key}, mutable="batch_stats"
        )
        return trained, network.apply(variables, images)

    return load_code("network", given, trace_network)


def _make_blank_images(config: Config, count: int) -> Array:
    return jnp.zeros((count, config.data.image_size, config.data.image_size, 3))
