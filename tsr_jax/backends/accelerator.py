"""The GPU and TPU path: XLA's own convolutions on NHWC arrays, in mixed precision."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

MIN_BFLOAT16_CAPABILITY = 8  # CUDA compute capability of Ampere


def has_bfloat16() -> bool:
    """Return whether the default device is an accelerator with bfloat16 matrix units."""
    device = jax.local_devices()[0]
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform == "tpu" or (major.isdecimal() and int(major) >= MIN_BFLOAT16_CAPABILITY)


def use_mixed_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run each `nn.Conv` without an explicit dtype in bfloat16. All other layers keep theirs."""
    from flax import linen as nn  # slow to import

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        is_convolution = isinstance(module, nn.Conv) and context.method_name == "__call__"
        if not is_convolution or module.dtype is not None:
            return call(*args, **kwargs)
        object.__setattr__(module, "dtype", jnp.bfloat16)
        try:
            return call(*args, **kwargs).astype(jnp.float32)
        finally:
            object.__setattr__(module, "dtype", None)

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with nn.intercept_methods(intercept):
            return function(*args, **kwargs)

    return run
