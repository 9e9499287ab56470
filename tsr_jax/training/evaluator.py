"""Runs the compiled evaluation step over any number of images, in batches of one shape."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import Array

from tsr_jax.backends import uses_cpu_kernels
from tsr_jax.core.steps import Batch
from tsr_jax.runtime.devices import Devices

CPU_BATCH_BYTES = 128 * 32 * 32 * 3  # of images, on each device
ACCELERATOR_BATCH_BYTES = 8 * CPU_BATCH_BYTES
MAX_CACHED_BYTES = 16 << 20  # of outputs


@dataclass(frozen=True)
class DeviceEvaluator:
    """The engine's `Evaluator`. It caches its first pass, which the final scoring repeats."""

    step: Callable[[Batch, None], dict[str, Array]]
    devices: Devices
    between_batches: Callable[[], None]
    _cache: dict[str, Any] = field(default_factory=dict)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        is_cached = self._cache.get("images") is images
        labels = self._cache["labels"] if is_cached else np.zeros(len(images), np.int32)
        return np.concatenate([batch["outputs"] for batch in self.iterate_batches(images, labels)])

    def iterate_batches(
        self, images: np.ndarray, labels: np.ndarray
    ) -> Iterator[dict[str, np.ndarray]]:
        if self._cache.get("images") is images and self._cache["labels"] is labels:
            yield from self._cache["batches"]
            return
        batches, size = [], 0
        for batch in self._compute_batches(images, labels):
            size += batch["outputs"].nbytes
            batches += [batch] if size <= MAX_CACHED_BYTES else []
            yield batch
        if not self._cache and size <= MAX_CACHED_BYTES:
            self._cache.update(images=images, labels=labels, batches=batches)

    def _compute_batches(
        self, images: np.ndarray, labels: np.ndarray
    ) -> Iterator[dict[str, np.ndarray]]:
        size = self.devices.count * get_device_batch_size(images)
        offsets = np.arange(size).reshape(self.devices.count, -1)[self.devices.local]
        pending: deque[tuple[dict[str, Array], int]] = deque()
        for first in range(0, len(images), size):
            self.between_batches()
            indices = np.minimum(offsets + first, len(images) - 1)  # padded to one shape
            batch = self.devices.shard({"images": images[indices], "labels": labels[indices]})
            pending.append((self.step(batch, None), len(images) - first))
            max_pending = 2 if first + size < len(images) else 0
            while len(pending) > max_pending:
                results, count = pending.popleft()
                yield {name: np.asarray(values)[:count] for name, values in results.items()}


def get_device_batch_size(images: np.ndarray) -> int:
    max_bytes = CPU_BATCH_BYTES if uses_cpu_kernels() else ACCELERATOR_BATCH_BYTES
    return max(1, max_bytes // images[0].nbytes)
