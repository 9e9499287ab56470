"""Arrays whose axes are stored in another order than the traced program assumes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

type Order = tuple[int, ...]
type Padding = tuple[tuple[int, int], ...]  # before and after, for height and width

CHWN, HNWC = (3, 1, 2, 0), (1, 0, 2, 3)  # as orders of NHWC's axes
POOL_OFFSETS = ((0, 0), (0, 1), (1, 0), (1, 1))


class ConvolutionSpec(NamedTuple):
    """The static parameters of a convolution with a square kernel."""

    stride: int
    padding: Padding
    pool: bool  # followed by 2x2 max-pooling
    dtype: Any  # of the operands; sums are float32


@dataclass(frozen=True)
class Permuted:
    """Axis `i` of `data` is axis `order[i]` of the logical array."""

    data: Array
    order: Order

    def locate_axes(self, axes: Sequence[int]) -> tuple[int, ...]:
        """Map logical axes to axes of `data`."""
        return tuple(self.order.index(axis) for axis in axes)

    def permute[T](self, per_axis: Sequence[T]) -> tuple[T, ...]:
        """Reorder one value for each logical axis into the order of `data`."""
        return tuple(per_axis[axis] for axis in self.order)


def to_order(value: Any, order: Order | None = None) -> Any:
    """Return the data of an array or a `Permuted` in `order`; by default, the logical order."""
    if not isinstance(value, Permuted):
        if order is None or not np.ndim(value):
            return value
        value = Permuted(value, tuple(range(len(order))))
    axes = value.locate_axes(order or range(len(value.order)))
    if axes == tuple(sorted(axes)):
        return value.data
    shape = [value.data.shape[axis] for axis in axes]
    is_vector = math.prod(shape) == max(shape)
    return value.data.reshape(shape) if is_vector else value.data.transpose(axes)


def shift_kernel(kernel: Any) -> Any:
    """[size, size, in, out] to [size + 1, size + 1, in, 4 * out], for a convolution of stride 2.

    Its output channels are the four pixels of each pooling window, so im2col copies a quarter
    as many patches.
    """
    xp: Any = np if isinstance(kernel, np.ndarray) else jnp
    shifted = [xp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i, j in POOL_OFFSETS]
    return xp.concatenate(shifted, axis=3)
