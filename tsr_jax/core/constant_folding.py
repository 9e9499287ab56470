"""NumPy versions of the primitives that networks apply to their weights.

Evaluating them in JAX would compile one program for each operation and shape.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

NUMPY_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, **_: x + y,
    "sub": lambda x, y, **_: x - y,
    "mul": lambda x, y, **_: x * y,
    "rsqrt": lambda x, **_: x**-0.5,
    "convert_element_type": lambda x, **_: x,  # the caller casts to the output dtype
    "reshape": lambda x, *, new_sizes, dimensions, **_: (
        x.transpose(dimensions) if dimensions else x
    ).reshape(new_sizes),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "broadcast_in_dim": lambda x, *, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, [a for a in range(len(shape)) if a not in broadcast_dimensions]), shape
    ),
}
