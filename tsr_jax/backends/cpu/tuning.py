"""Process-wide settings that make training on a CPU faster."""

import ctypes
import os
import platform

import jax
from jax.experimental.topologies import TopologyDescription

MIN_DEVICE_BATCH = 16  # examples per device; below this the all-reduce outweighs the work
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -2, -3, -8  # from glibc's malloc.h


def configure_cpu_devices(batch_size: int, requested_count: int = 0) -> None:
    """Expose the cores to JAX as `requested_count` devices or, with 0, as many as suit the batch.

    XLA spreads small convolutions poorly over threads, so a core is best given its own examples.
    A count that the user configured is kept, as is that of an initialized JAX.
    """
    is_configured = jax.config.values["jax_num_cpu_devices"] >= 0 or (
        "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    )
    if is_configured and not requested_count:
        return
    try:
        jax.config.update(
            "jax_num_cpu_devices",
            requested_count or choose_device_count(batch_size, os.process_cpu_count() or 1),
        )
    except RuntimeError:
        return  # JAX has started, as in a notebook, and its devices are fixed


def choose_device_count(batch_size: int, cores: int) -> int:
    max_count = max(1, min(cores, batch_size // MIN_DEVICE_BATCH))
    return max(count for count in range(1, max_count + 1) if batch_size % count == 0)


def has_native_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions, which double the speed of a matmul."""
    return b"+avx512bf16" in TopologyDescription(jax.devices()).serialize()


def configure_allocator(*, large: bool = False) -> None:
    """Stop glibc from returning each step's buffers to the kernel, which must then zero them.

    A thread's own heap holds 64 MB. For `large` buffers all threads must share one heap.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the maximum that glibc accepts before 2.35
        mallopt(M_MMAP_THRESHOLD, (1024 if large else 64) << 20)
        mallopt(M_TRIM_THRESHOLD, (1024 if large else 256) << 20)
        mallopt(M_TOP_PAD, 64 << 20)  # or an empty heap is unmapped
        if large:
            mallopt(M_ARENA_MAX, 1)
