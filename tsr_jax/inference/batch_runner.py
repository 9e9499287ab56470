"""Runs a network on batches of any length, with a few compiled batch sizes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tsr_jax import backends
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime import compilation
from tsr_jax.runtime.workers import count_usable_cores

CPU_BUCKETS = (1, 4, 32, 128)  # the last is used only while every core has a full one
ACCELERATOR_BUCKETS = (1, 32, 256)
CPU_MICROBATCH = 16  # the activations of more images would overflow a core's cache


class BatchRunner:
    """Gives (logits, features) for a classifier, and (cells,) for a `Proposer`.

    With `cpu_batch_size`, a CPU compiles only that size.
    """

    def __init__(self, model: TrainedModel, cpu_batch_size: int | None = None) -> None:
        compilation.refuse_forked_process()
        self._on_cpu = backends.uses_cpu_kernels()
        cpu_buckets = (cpu_batch_size,) if cpu_batch_size else CPU_BUCKETS
        self._buckets = cpu_buckets if self._on_cpu else ACCELERATOR_BUCKETS
        self.batch_size = self._buckets[-1]
        self._thread_count = count_usable_cores() if self._on_cpu else 1
        self._forward = compilation.CompiledFunction(
            build_forward, replace(model, proposer=None, reference=None)
        )

    def submit(self, images: np.ndarray) -> Callable[[], Any]:
        """Start on uint8 [n, height, width, 3]. Returns a function that waits for the outputs."""
        batches, count = self._split_batches(images), len(images)
        if self._thread_count == 1 or len(batches) == 1:
            outputs = [self._forward(batch) for batch in batches]
            return lambda: _concatenate(outputs, count)
        for batch in batches[0], batches[-1]:
            self._forward.precompile(batch)
        futures = [compilation.get_core_executor().submit(self._run, batch) for batch in batches]
        return lambda: _concatenate([future.result() for future in futures], count)

    def _run(self, batch: np.ndarray) -> Any:
        return jax.block_until_ready(self._forward(batch))

    def _split_batches(self, images: np.ndarray) -> list[np.ndarray]:
        """Return copies, since the caller may reuse its array. The last one is padded."""
        remainder = len(images) % (self.batch_size * self._thread_count)
        if self._on_cpu:
            half_full = (size for size in self._buckets[:-1] if size // 2 <= remainder)
            size = max(half_full, default=self.batch_size)
        else:
            size = min(size for size in self._buckets if size >= remainder)
        sizes = [self.batch_size] * ((len(images) - remainder) // self.batch_size)
        sizes = sizes + [size] * -(-remainder // size) or [size]
        padded = np.zeros((sum(sizes), *images.shape[1:]), np.uint8)
        padded[: len(images)] = images
        return np.split(padded, np.cumsum(sizes[:-1], dtype=int))


def build_forward(model: TrainedModel) -> Callable[[jax.Array], Any]:
    """Build the function that `BatchRunner` compiles."""
    from tsr_jax.inference.forward import PRECISION, compute_network_outputs  # imports Flax
    from tsr_jax.models.builtin import CLASSIFIER_TASKS, create_proposer

    @backends.optimize_inference
    def forward(images: jax.Array) -> Any:
        if model.config.model.task in CLASSIFIER_TASKS:
            return compute_network_outputs(model, images)
        return (create_proposer(model.config.model).apply(model.variables, images),)

    def run(images: jax.Array) -> Any:
        # A user's network may keep one of XLA's convolutions, which is slow in a loop on a CPU.
        is_loopable = backends.uses_cpu_kernels() and model.user_network is None
        with jax.default_matmul_precision(PRECISION):
            if len(images) <= CPU_MICROBATCH or not is_loopable:
                return forward(images)
            outputs = jax.lax.map(forward, images.reshape(-1, CPU_MICROBATCH, *images.shape[1:]))
        return tuple(jax.lax.collapse(output, 0, 2) for output in outputs)

    return run


def _concatenate(outputs: list[Any], count: int) -> tuple[np.ndarray, ...]:
    return tuple(np.concatenate(parts)[:count] for parts in zip(*outputs, strict=True))
