"""Selects how networks execute. This is the only module that chooses between the backends.

Each `optimize_*` function maps a pure JAX function to one with the same results up to rounding.
On a CPU it applies the kernels of `backends.cpu`; on a GPU or TPU it leaves the program to XLA.
`TSR_BACKEND=xla` selects the accelerator path on a CPU too.
"""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tsr_jax.backends import accelerator
from tsr_jax.backends.cpu import fusion, inference_kernels, interpreter, training_kernels, tuning
from tsr_jax.errors import UserError

BACKEND_VARIABLE = "TSR_BACKEND"


def uses_cpu_kernels() -> bool:
    """Return whether programs use `backends.cpu`, as opposed to XLA's own convolutions."""
    if (name := os.environ.get(BACKEND_VARIABLE) or "auto") not in ("auto", "xla"):
        raise UserError(f"{BACKEND_VARIABLE}={name} must be auto or xla.")
    return name == "auto" and jax.default_backend() == "cpu"


def prefers_bfloat16() -> bool:
    """Return whether the device multiplies bfloat16 faster than float32."""
    return tuning.has_native_bfloat16() if uses_cpu_kernels() else accelerator.has_bfloat16()


def choose_microbatch_size(batch_size: int) -> int | None:
    """Return the microbatch that makes training on this CPU independent of the device count.

    Otherwise rounding flips a few ReLU gates and pooling indices, and Adam amplifies the result.
    It is the share of one device at the default device count, where it thus costs nothing.
    """
    if not uses_cpu_kernels() or jax.process_count() > 1:
        return None
    return batch_size // tuning.choose_device_count(batch_size, max(os.process_cpu_count() or 1, 2))


def get_compiler_options(fast_compile: bool = False) -> dict[str, Any]:
    """Return `compiler_options` for `jax.jit`. `fast_compile` trades run time for compile time."""
    if not uses_cpu_kernels():
        return {}
    return fusion.COMPILER_OPTIONS | (fusion.FAST_COMPILE_OPTIONS if fast_compile else {})


def optimize_pixelwise[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Optimize augmentation or preprocessing. Arguments are pytrees of batch-first arrays."""
    return fusion.insert_barriers(function) if uses_cpu_kernels() else function


def optimize_training[**P, R](function: Callable[P, R], bfloat16: bool = False) -> Callable[P, R]:
    """Optimize a network on NHWC arrays for reverse-mode differentiation.

    Args:
        function: Returns a pytree of arrays. On a CPU the result does not support `jax.jvp`.
        bfloat16: Round the operands of convolutions to bfloat16.
    """
    if uses_cpu_kernels():
        return interpreter.rewrite(function, training_kernels, _get_dtype(bfloat16))
    return accelerator.use_mixed_precision(function) if bfloat16 else function


def optimize_inference[**P, R](function: Callable[P, R], bfloat16: bool = False) -> Callable[P, R]:
    """Optimize a network on NHWC arrays for its forward pass.

    Args:
        function: Closes over concrete weights, so that BatchNorm can be folded into the kernels.
        bfloat16: Round the operands of convolutions to bfloat16.
    """
    if uses_cpu_kernels():
        return interpreter.rewrite(function, inference_kernels, _get_dtype(bfloat16))
    return accelerator.use_mixed_precision(function) if bfloat16 else function


def _get_dtype(bfloat16: bool) -> Any:
    return jnp.bfloat16 if bfloat16 else jnp.float32
