"""Makes Flax layers independent of how a batch is divided under `pmap` or `shard_map`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from tsr_jax.core import batch_axis
from tsr_jax.core.randomness import make_example_keys, sample_uniform


def synchronize_batch_norm() -> AbstractContextManager[None]:
    """Within this context, `nn.BatchNorm` averages its statistics over the batch axis."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if isinstance(module, nn.BatchNorm) and module.axis_name is None:
            object.__setattr__(module, "axis_name", batch_axis.get_name())
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)


def use_per_example_dropout(key: Array) -> AbstractContextManager[None]:
    """Within this context, `nn.Dropout` derives each mask from `key` and the example's index."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if not isinstance(module, nn.Dropout) or context.method_name != "__call__":
            return call(*args, **kwargs)
        (x,), stream = args, str(module.name).removesuffix("_dropout")
        noise = sample_uniform(make_example_keys(key, len(x)), stream, x.shape[1:])
        return jnp.where(jnp.moveaxis(noise, -1, 0) >= module.rate, x / (1 - module.rate), 0)

    return nn.intercept_methods(intercept)
