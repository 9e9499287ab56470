"""Divides a run into chunks, the steps of one dispatch, and gathers each chunk's input."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from tsr_jax.backends import uses_cpu_kernels
from tsr_jax.core.steps import Batch
from tsr_jax.runtime.devices import Devices
from tsr_jax.training.task import Task

# A chunk is long enough to amortize its dispatch, and short enough for a prompt Ctrl-C.
MAX_CHUNK_BYTES = 12 << 20
MAX_CHUNK_WORK = 3 * 10**8  # parameters times examples, on a CPU
ACCELERATOR_WORK_FACTOR = 300
MAX_CHUNK_STEPS = 512  # on an accelerator
MAX_RESIDENT_BYTES = 4 << 30
MAX_RESIDENT_FRACTION = 0.25  # of a device's memory


@dataclass(frozen=True)
class ChunkPlan:
    batch_size: int
    epoch_steps: int
    chunk_steps: int
    is_resident: bool  # the devices hold all examples, and a chunk has only their "rows"


def plan_chunks(task: Task, batch_size: int, parameter_count: int) -> ChunkPlan:
    example_bytes = sum(leaf.nbytes for leaf in task.get_examples(np.arange(1)).values())
    max_examples, is_resident = MAX_CHUNK_WORK // parameter_count, False
    if not uses_cpu_kernels():
        max_examples = min(max_examples * ACCELERATOR_WORK_FACTOR, MAX_CHUNK_STEPS * batch_size)
        is_resident = 0 < (task.row_count or 0) * example_bytes <= _get_resident_limit()
    if not is_resident:
        max_examples = min(max_examples, MAX_CHUNK_BYTES // example_bytes)
    max_steps = max(1, max_examples // batch_size) if task.supports_multi_step else 1
    epoch_steps = math.ceil(task.size / batch_size)
    chunk_steps = math.ceil(epoch_steps / math.ceil(epoch_steps / max_steps))
    return ChunkPlan(batch_size, epoch_steps, chunk_steps, is_resident)


def iterate_chunks(
    task: Task, plan: ChunkPlan, devices: Devices, step: int
) -> Iterator[tuple[Batch, int]]:
    """From `step` on, yield arrays [local device, step, example, ...] and their real step count."""
    first_epoch, start = divmod(step, plan.epoch_steps)
    shape = (plan.chunk_steps, devices.count, plan.batch_size // devices.count)
    offsets = np.arange(math.prod(shape)).reshape(shape).swapaxes(0, 1)[devices.local]
    for epoch in itertools.count(first_epoch):
        order = task.get_epoch_order(epoch)
        for first in range(start, plan.epoch_steps, plan.chunk_steps):
            indices = offsets + first * plan.batch_size
            # Padding repeats the epoch's first examples, so that BatchNorm sees real images.
            rows = order[indices.ravel() % len(order)]
            arrays = (
                {"rows": rows.astype(np.int32)} if plan.is_resident else task.get_examples(rows)
            )
            batches = {name: x.reshape(indices.shape + x.shape[1:]) for name, x in arrays.items()}
            batches["weights"] = (indices < len(order)).astype(np.float32)
            yield batches, min(plan.chunk_steps, plan.epoch_steps - first)
        start = 0


def _get_resident_limit() -> float:
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return min(MAX_RESIDENT_BYTES, MAX_RESIDENT_FRACTION * memory)
