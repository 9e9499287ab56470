"""A jaxpr interpreter that runs a network's convolutions with CPU kernels.

Activations stay in the kernels' layout between convolutions. A convolution is deferred until its
result is needed, so that the bias, BatchNorm, ReLU and max-pooling after it can be fused with it.
An equation without a rule runs unchanged on arrays in their logical order.
"""

import collections
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from tsr_jax.backends.cpu import layout_rules
from tsr_jax.backends.cpu.layout import ConvolutionSpec, Permuted, to_order
from tsr_jax.core import warp
from tsr_jax.core.constant_folding import NUMPY_RULES

_ACTIVATIONS = {"relu": jax.nn.relu, "relu6": jax.nn.relu6}
_NHWC_HWIO = ((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
_POOL_2X2 = {
    "window_dimensions": (1, 2, 2, 1),
    "window_strides": (1, 2, 2, 1),
    "padding": ((0, 0),) * 4,
    "base_dilation": (1,) * 4,
    "window_dilation": (1,) * 4,
}


@dataclass(frozen=True)
class _Deferred:
    """`activation(convolve(source, kernel) * scale + shift)`. Each step is optional."""

    source: Any
    kernel: Any = None
    spec: ConvolutionSpec | None = None
    scale: Any = None  # [channels]
    shift: Any = None  # [channels]
    activation: Callable[..., Any] | None = None

    def multiply(self, vector: Any) -> _Deferred:
        """Scale the channels. Constant factors, as of BatchNorm in inference, join the kernel."""
        shift = None if self.shift is None else self.shift * vector
        if self.spec and not self.spec.pool and _is_constant(self.kernel) and _is_constant(vector):
            return replace(self, kernel=np.asarray(self.kernel) * np.asarray(vector), shift=shift)
        return replace(
            self, scale=vector if self.scale is None else self.scale * vector, shift=shift
        )


def rewrite[**P, R](function: Callable[P, R], kernels: ModuleType, dtype: Any) -> Callable[P, R]:
    """Return `function`, evaluated with `kernels`.

    Args:
        function: Any traceable function that returns a pytree of arrays.
        kernels: `training_kernels` or `inference_kernels`.
        dtype: Of the operands of convolutions.
    """

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        traced, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        interpreter = _Interpreter(kernels, dtype)
        outputs = [to_order(interpreter.force(x)) for x in interpreter.evaluate(traced, ())]
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, outputs))

    return run


@dataclass(frozen=True)
class _Interpreter:
    kernels: ModuleType
    dtype: Any

    def evaluate(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        """Evaluate a closed jaxpr. Values are arrays, `Permuted` or `_Deferred`."""
        jaxpr, values = traced.jaxpr, dict[Any, Any]()
        atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
        use_counts = collections.Counter(atom for atom in atoms if isinstance(atom, core.Var))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        def write(variables: Sequence[Any], results: Sequence[Any]) -> None:
            for variable, value in zip(variables, results, strict=True):
                values[variable] = self.force(value) if use_counts[variable] > 1 else value

        write([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments])
        for equation in jaxpr.eqns:
            write(equation.outvars, self._apply(equation, [*map(read, equation.invars)]))
        return [*map(read, jaxpr.outvars)]

    def force(self, value: Any) -> Any:
        """Emit the operations of a `_Deferred`. Other values pass through."""
        if not isinstance(value, _Deferred):
            return value
        x = value.source
        if value.spec:
            x = Permuted(self.kernels.convolve(x, value.kernel, value.spec), self.kernels.ORDER)
        y, shape = x.data, x.permute([1] * (len(x.order) - 1) + [-1])
        if value.scale is not None:
            y *= value.scale.reshape(shape)
        if value.shift is not None:
            y += value.shift.reshape(shape)
        return Permuted(value.activation(y) if value.activation else y, x.order)

    def _apply(self, equation: Any, inputs: list[Any]) -> Sequence[Any]:
        primitive, params = equation.primitive, equation.params
        resampler: Any = warp.resample_bilinear  # whose declared type lacks the name
        if primitive.name == "jit" and params["name"] != resampler.__name__:
            return self.evaluate(params["jaxpr"], inputs)
        if all(x.aval.dtype == np.float32 for x in (*equation.invars, *equation.outvars)):
            if primitive.name in NUMPY_RULES and all(map(_is_constant, inputs)):
                folded = NUMPY_RULES[primitive.name](*map(np.asarray, inputs), **params)
                return [np.asarray(folded, np.float32)]
            if (fused := self._fuse(equation, inputs)) is not None:
                return [fused]
        inputs = [*map(self.force, inputs)]
        if (result := layout_rules.apply_rule(equation, inputs)) is not None:
            return [result]
        result = primitive.bind(*map(to_order, inputs), **primitive.get_bind_params(params))
        return result if primitive.multiple_results else [result]

    def _fuse(self, equation: Any, inputs: list[Any]) -> Any:
        """Return the result of a float32 equation that the kernels implement, or else None."""
        name, params = equation.primitive.name, equation.params
        if name == "jit" and params["jaxpr"].debug_info.func_filename == warp.__file__:
            images, warps = (to_order(self.force(x)) for x in inputs)
            size = equation.outvars[0].aval.shape[1]
            return Permuted(self.kernels.resample(images, warps, size), self.kernels.ORDER)
        if name == "conv_general_dilated" and _is_supported_convolution(equation):
            x, kernel = map(self.force, inputs)
            if self.kernels.accepts_kernel(kernel := to_order(kernel)):
                spec = ConvolutionSpec(
                    params["window_strides"][0], params["padding"], False, self.dtype
                )
                return _Deferred(x, kernel, spec)
        if not inputs or not isinstance(x := inputs[0], _Deferred | Permuted):
            return None
        if name == "reduce_window_max" and params == _POOL_2X2 and equation.outvars[0].aval.size:
            return self._pool(x)
        if isinstance(x, Permuted):
            x = _Deferred(x)
        if x.activation:
            return None
        if name == "custom_jvp_call" and (activation := _find_activation(params["call_jaxpr"])):
            return replace(x, activation=activation)
        if name in ("add", "sub", "mul") and _is_per_channel(equation):
            vector = to_order(self.force(inputs[1])).reshape(-1)
            if name == "mul":
                return x.multiply(vector)
            vector = vector if name == "add" else -vector
            return replace(x, shift=vector if x.shift is None else x.shift + vector)
        return None

    def _pool(self, x: _Deferred | Permuted) -> _Deferred | Permuted:
        """Max-pooling commutes with a shift and with a ReLU, but not with a negative scale."""
        if isinstance(x, _Deferred) and x.spec and not x.spec.pool and x.scale is None:
            return replace(x, spec=x.spec._replace(pool=True))
        pooled = self.kernels.max_pool(to_order(self.force(x), self.kernels.ORDER))
        return Permuted(pooled, self.kernels.ORDER)


def _is_supported_convolution(equation: Any) -> bool:
    """Return whether this is an undilated square NHWC convolution, either dense or depthwise."""
    params, (x, kernel) = equation.params, (atom.aval.shape for atom in equation.invars)
    group_count = params["feature_group_count"]
    return (
        tuple(params["dimension_numbers"]) == _NHWC_HWIO
        and kernel[0] == kernel[1]
        and len(set(params["window_strides"])) == 1
        and {*params["lhs_dilation"], *params["rhs_dilation"], params["batch_group_count"]} == {1}
        and (group_count == 1 or group_count == x[3] == kernel[3])
        and np.min(params["padding"]) >= 0
        and equation.outvars[0].aval.size > 0
    )


def _is_constant(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer | Permuted | _Deferred)


def _is_per_channel(equation: Any) -> bool:
    x, vector = (atom.aval.shape for atom in equation.invars)
    return bool(vector) and math.prod(vector) == vector[-1] == x[-1]


def _find_activation(jaxpr: Any) -> Callable[..., Any] | None:
    """A user's function of the same name may have another gradient, so compare the source file."""
    info = jaxpr.debug_info
    is_builtin = info.func_filename == inspect.unwrap(jax.nn.relu).__code__.co_filename
    return _ACTIVATIONS.get(info.func_name) if is_builtin else None
