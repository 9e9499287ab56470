"""An unpadded convolution of CHWN activations, and its gradients, as matrix products."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsr_jax.backends.cpu.fusion import materialize, matmul, transpose_blocked

TILE_COLUMNS = 32  # XLA's matrix kernels are half as fast on other widths


class Patches(NamedTuple):
    """The patches that a kernel of `size` reads from `shape`, for `height` x `width` outputs."""

    shape: tuple[int, ...]
    size: int
    stride: int
    height: int
    width: int

    def extract(self, x: Array) -> Array:
        """im2col: [kernel entry, output pixel and example]. One gather copies whole rows."""
        (channels, *sides, batch), size, stride, height, width = self
        rows, columns = np.divmod(np.arange(size * size, dtype=np.int32), size)
        lengths: tuple[int, ...]
        if stride == 1:
            x, lengths = x.reshape(channels, sides[0], -1), (height, width * batch)
            starts = [rows, columns * batch]
        else:
            x = jnp.pad(x, [(0, 0), *((0, -side % stride) for side in sides), (0, 0)])
            x = x.reshape(channels, x.shape[1] // stride, stride, -1, stride, batch)
            lengths = (height, 1, width, 1, batch)
            starts = [*np.divmod(rows, stride), *np.divmod(columns, stride)]
        axes = tuple(range(1, x.ndim + 1))
        patches = lax.gather(
            x,
            np.stack(starts, axis=1),
            lax.GatherDimensionNumbers(axes, (), axes[: len(starts)]),
            (channels, *lengths),
            mode="promise_in_bounds",
        )
        return materialize(patches).reshape(size * size * channels, -1)

    def accumulate(self, patches: Array) -> Array:
        """col2im: the transpose of `extract`."""
        (channels, *_, batch), size, stride, height, _ = self
        if stride > 1 or size > 3:
            primal = jax.ShapeDtypeStruct(self.shape, patches.dtype)
            return materialize(jax.linear_transpose(self.extract, primal)(patches)[0])
        # For so few offsets, one sum takes half the time of a scatter-add.
        patches, last = patches.reshape(size, size, channels, height, -1, batch), size - 1
        shifted = (
            jnp.pad(patches[i, j], ((0, 0), (i, last - i), (j, last - j), (0, 0)))
            for i, j in np.ndindex(size, size)
        )
        return materialize(reduce(jnp.add, shifted))


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Array, matrix: Array, patches: Patches, dtype: Any) -> Array:
    """Convolve float32 `x` with a kernel as `matrix` [entries, out], both rounded to `dtype`."""
    return _convolve_forward(x, matrix, patches, dtype)[0]


def _convolve_forward(
    x: Array, matrix: Array, patches: Patches, dtype: Any
) -> tuple[Array, tuple[Array, Array]]:
    columns, matrix = patches.extract(materialize(x.astype(dtype))), matrix.astype(dtype)
    y = matmul(transpose_blocked(matrix), columns)
    return y.reshape(len(y), patches.height, patches.width, -1), (columns, matrix)


def _convolve_backward(
    patches: Patches, dtype: Any, residuals: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    columns, matrix = residuals
    dy = materialize(dy.astype(dtype).reshape(len(dy), -1))  # rows long enough to vectorize
    dx = patches.accumulate(matmul(matrix, dy))
    # XLA repacks the right operand, which in float32 costs more than an odd width does.
    if len(columns) < len(dy) if dtype == jnp.float32 else len(dy) % TILE_COLUMNS:
        return dx, matmul(dy, columns, transposed=True).T
    return dx, matmul(columns, dy, transposed=True)


convolve.defvjp(_convolve_forward, _convolve_backward)
