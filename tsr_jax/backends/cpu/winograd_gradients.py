"""A float32 convolution of CHWN activations, and its gradients, by Winograd's method in 2D."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.backends.cpu.fusion import materialize, matmul, transpose_blocked
from tsr_jax.backends.cpu.layout import Padding
from tsr_jax.backends.cpu.winograd import MAX_POINTS, MatrixPair, apply_transform, make_transforms

NOMINAL_BATCH = 32  # with the actual batch size, the device count would select the algorithm


def is_cheaper(shape: Sequence[int], kernel_shape: Sequence[int], padding: Padding) -> bool:
    """Return whether this needs fewer multiplications than im2col. Large images need more."""
    (channels, height, width, _), (size, _, _, features) = shape, kernel_shape
    if size >= MAX_POINTS:
        return False
    _, _, outputs = _make_pairs((height, width), size, padding)
    (rows, row_points), (columns, column_points) = (matrix.shape for matrix in outputs)
    products = row_points * column_points * channels * features * (1 + size**2 / NOMINAL_BATCH)
    input_cost = channels * row_points * width * (height + column_points)
    output_cost = features * rows * column_points * (row_points + columns)
    return products + input_cost + output_cost < rows * columns * size**2 * channels * features


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Array, kernel: Array, padding: Padding) -> Array:
    return _convolve_forward(x, kernel, padding)[0]


def _convolve_forward(
    x: Array, kernel: Array, padding: Padding
) -> tuple[Array, tuple[Array, Array]]:
    for_kernel, for_input, for_output = _make_pairs(x.shape[1:3], len(kernel), padding)
    x = apply_transform(for_input, transpose_blocked(x, 1, 2, 0, 3))
    y = materialize(_transform_kernel(for_kernel, transpose_blocked(kernel, 0, 1, 3, 2)) @ x)
    return transpose_blocked(apply_transform(for_output, y), 2, 0, 1, 3), (x, kernel)


def _convolve_backward(
    padding: Padding, residuals: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    """The kernel is transformed again, since XLA multiplies by a transposed one at half speed."""
    x, kernel = residuals
    sides = [dy.shape[1 + axis] + len(kernel) - 1 - sum(padding[axis]) for axis in (0, 1)]
    pairs = _make_pairs(sides, len(kernel), padding)
    for_dkernel, for_dx, for_dy = ([matrix.T for matrix in pair] for pair in pairs)
    dy = apply_transform(for_dy, transpose_blocked(dy, 1, 2, 0, 3))
    dx = apply_transform(for_dx, materialize(_transform_kernel(pairs[0], kernel) @ dy))
    dkernel = _transform_kernel(for_dkernel, jnp.einsum("pqib,pqob->pqio", x, dy))
    return transpose_blocked(dx, 2, 0, 1, 3), dkernel


convolve.defvjp(_convolve_forward, _convolve_backward)


def _make_pairs(sides: Sequence[int], size: int, padding: Padding) -> list[MatrixPair]:
    """The kernel, input and output transforms. The first is repeated so that tiles need no axis."""
    transforms = (make_transforms(sides[axis], size, padding[axis]) for axis in (0, 1))
    untiled = (
        t._replace(kernel=t.kernel.repeat(len(t.input) // len(t.kernel), 0)) for t in transforms
    )
    return list(zip(*untiled, strict=True))


def _transform_kernel(pair: MatrixPair, x: Array) -> Array:
    """`apply_transform` as one product, which is faster for axes as short as a kernel's."""
    both = jnp.asarray(np.kron(*pair))
    y = matmul(both, materialize(x).reshape(both.shape[1], -1))
    return y.reshape(*map(len, pair), *x.shape[2:])
