"""Winograd's transforms, which give a convolution in a half to a fifth of the multiplications.

Input and kernel are evaluated at a few points, multiplied there, and interpolated. The transformed
axes come first, so that each transform is one matrix product.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.backends.cpu.fusion import materialize, matmul

MAX_POINTS = 9  # with more, float32 loses significant digits

type MatrixPair = Sequence[np.ndarray]  # for the rows and for the columns


class Transforms(NamedTuple):
    kernel: np.ndarray  # [points, size]
    input: np.ndarray  # [points * tiles, length]
    output: np.ndarray  # [output length, points * tiles]


@functools.cache
def make_transforms(length: int, size: int, padding: tuple[int, int] = (0, 0)) -> Transforms:
    """Build the Toom-Cook matrices for a kernel of `size` along an axis of `length`.

    The points are evenly spread directions, which round less than the usual 0, 1, 2 and 1/2.
    """
    output_length = length + sum(padding) - size + 1
    tile_count = -(-output_length // (MAX_POINTS + 1 - size))
    tile_length = -(-output_length // tile_count)
    point_count = tile_length + size - 1
    angles = np.linspace(0, np.pi, point_count, endpoint=False)

    def make_vandermonde(terms: int) -> np.ndarray:
        return np.vander(np.sin(angles), terms, True) * np.vander(np.cos(angles), terms)

    covered = tile_count * tile_length
    inputs = np.zeros((point_count, tile_count, covered + size - 1), np.float32)
    outputs = np.zeros((covered, point_count, tile_count), np.float32)
    for tile, start in enumerate(range(0, covered, tile_length)):
        inputs[:, tile, start : start + point_count] = np.linalg.inv(
            make_vandermonde(point_count)
        ).T
        outputs[start : start + tile_length, :, tile] = make_vandermonde(tile_length).T
    return Transforms(
        make_vandermonde(size).astype(np.float32),
        inputs[..., padding[0] : padding[0] + length].reshape(-1, length),
        outputs[:output_length].reshape(output_length, -1),
    )


def apply_transform(pair: MatrixPair, x: Array) -> Array:
    """Multiply the first two axes of `x` by the two matrices."""
    (rows, columns), (height, width, *rest) = pair, x.shape
    x = matmul(jnp.asarray(rows), x.reshape(height, -1)).reshape(len(rows), width, -1)
    x = materialize(jnp.broadcast_to(columns, (len(rows), *columns.shape)) @ x)
    return x.reshape(len(rows), len(columns), *rest)
