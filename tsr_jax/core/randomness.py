"""Random numbers from one key per example, so that no result depends on how a batch is divided.

`jax.random` runs Threefry as a loop on a CPU, which costs more than a small layer. The first key
comes from `jax.random`; here it is only expanded, by a hash of a few instructions.
"""

import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.core import batch_axis

type Keys = Array  # uint32 [batch, 2]


def make_example_keys(key: Array, count: int) -> Keys:
    """Derive keys for this device's `count` examples from their indices in the whole batch."""
    indices = batch_axis.get_example_indices(count).astype(jnp.uint32)
    return _mix(jax.random.key_data(key)[:2] + _mix(2 * indices[:, None] + np.uint32([1, 2])))


def sample_uniform(keys: Keys, stream: str, shape: tuple[int, ...] = ()) -> Array:
    """Sample [*shape, batch] in [0, 1), to unpack as `a, b = sample_uniform(keys, "name", (2,))`.

    Streams of different names are independent.
    """
    counter = np.arange(math.prod(shape), dtype=np.uint32).reshape(*shape, 1)
    return _expand_keys(keys, np.uint32(zlib.crc32(stream.encode())), _mix(counter))


def sample_symmetric(keys: Keys, stream: str, shape: tuple[int, ...] = ()) -> Array:
    """Sample [*shape, batch] in [-1, 1)."""
    return 2 * sample_uniform(keys, stream, shape) - 1


def sample_normal(keys: Keys, stream: str, shape: tuple[int, ...] = ()) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(sample_symmetric(keys, stream, shape) + 2.0**-24)


@jax.jit
def _expand_keys(keys: Keys, stream: Array, counter: Array) -> Array:
    first, second = keys.T
    return (_mix(_mix(first ^ stream) + counter ^ second) >> 8).astype(jnp.float32) * 2.0**-24


def _mix[Bits: (Array, np.ndarray)](bits: Bits) -> Bits:
    """MurmurHash3's finalizer: every input bit flips half of the output bits."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
