"""How JAX's primitives are written in ONNX: elementwise ones, reductions, and the whole table."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tsr_jax.export import layer_rules, shape_rules
from tsr_jax.export.graph import Graph, Unsupported, Value, to_onnx_type

_DIRECT = {
    "abs": "Abs", "add": "Add", "ceil": "Ceil", "cos": "Cos", "div": "Div", "eq": "Equal",
    "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual", "gt": "Greater",
    "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less", "min": "Min",
    "mul": "Mul", "neg": "Neg", "pow": "Pow", "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt",
    "sub": "Sub", "tan": "Tan", "tanh": "Tanh", "copy": "Identity", "stop_gradient": "Identity",
    "acos": "Acos", "asin": "Asin", "asinh": "Asinh", "atan": "Atan", "cosh": "Cosh",
    "sinh": "Sinh", "add_any": "Add", "name": "Identity", "sharding_constraint": "Identity",
}  # fmt: skip
_LOGICAL = {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}
_REDUCTIONS = {
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}

Rule = Callable[..., Any]


def _make_direct_rule(kind: str) -> Rule:
    return lambda g, *inputs, **_: g.emit(kind, *inputs)


def _make_logical_rule(kind: str) -> Rule:
    return lambda g, *inputs: g.emit(kind if inputs[0].dtype == bool else f"Bitwise{kind}", *inputs)


def _make_reduction_rule(kind: str) -> Rule:
    return lambda g, x, *, axes, **_: g.emit(
        kind, x, g.add_constant(axes), keepdims=0, noop_with_empty_axes=1
    )


def _make_arg_reduction_rule(kind: str) -> Rule:
    return lambda g, x, *, axes, index_dtype: g.emit(
        "Cast", g.emit(kind, x, axis=axes[0], keepdims=0), to=to_onnx_type(index_dtype)
    )


def _make_boolean_reduction_rule(kind: str) -> Rule:
    def rule(g: Graph, x: Value, **params: Any) -> str:
        if x.dtype != bool:
            raise Unsupported("for integers")
        reduced = _make_reduction_rule(kind)(
            g, g.emit("Cast", x, to=to_onnx_type("int32")), **params
        )
        return g.emit("Cast", reduced, to=to_onnx_type(bool))

    return rule


def _emit_maximum(g: Graph, x: Value, y: Value) -> str:
    is_relu = y.literal is not None and y.shape == () and y.literal == 0 and x.dtype.kind == "f"
    return g.emit("Relu", x) if is_relu else g.emit("Max", x, y)  # runtimes fuse Relu, not Max


def _convert(g: Graph, x: Value, *, new_dtype: Any, **_: Any) -> Value | str:
    if np.dtype(new_dtype).kind not in "biuf" or new_dtype == jnp.bfloat16:
        raise Unsupported(f"to {np.dtype(new_dtype)}")
    return x if x.dtype == new_dtype else g.emit("Cast", x, to=to_onnx_type(new_dtype))


def _emit_integer_pow(g: Graph, x: Value, *, y: int) -> str:
    return g.emit("Mul", x, x) if y == 2 else g.emit("Pow", x, g.add_constant(y, x.dtype))


def _select(g: Graph, which: Value, *cases: Value) -> str:
    if which.dtype != bool:
        raise Unsupported("with an integer selector")
    return g.emit("Where", which, cases[1], cases[0])


def _round(g: Graph, x: Value, *, rounding_method: lax.RoundingMethod) -> str:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return g.emit("Round", x)
    magnitude = g.emit("Floor", g.emit("Add", g.emit("Abs", x), g.add_constant(0.5, x.dtype)))
    return g.emit("Mul", g.emit("Sign", x), magnitude)


RULES: dict[str, Rule] = {
    **{name: _make_direct_rule(kind) for name, kind in _DIRECT.items()},
    **{name: _make_logical_rule(kind) for name, kind in _LOGICAL.items()},
    **{name: _make_reduction_rule(kind) for name, kind in _REDUCTIONS.items()},
    **shape_rules.RULES,
    **layer_rules.RULES,
    "argmax": _make_arg_reduction_rule("ArgMax"),
    "argmin": _make_arg_reduction_rule("ArgMin"),
    "clamp": lambda g, low, x, high: g.emit("Min", g.emit("Max", x, low), high),
    "convert_element_type": _convert,
    "cumsum": lambda g, x, *, axis, reverse: g.emit(
        "CumSum", x, g.add_constant(axis), reverse=reverse
    ),
    "erfc": lambda g, x, **_: g.emit("Sub", g.add_constant(1, x.dtype), g.emit("Erf", x)),
    "exp2": lambda g, x, **_: g.emit("Pow", g.add_constant(2, x.dtype), x),
    "expm1": lambda g, x, **_: g.emit("Sub", g.emit("Exp", x), g.add_constant(1, x.dtype)),
    "integer_pow": _emit_integer_pow,
    "is_finite": lambda g, x: g.emit("Not", g.emit("Or", g.emit("IsInf", x), g.emit("IsNaN", x))),
    "log1p": lambda g, x, **_: g.emit("Log", g.emit("Add", x, g.add_constant(1, x.dtype))),
    "max": _emit_maximum,
    "ne": lambda g, x, y: g.emit("Not", g.emit("Equal", x, y)),
    "optimization_barrier": lambda g, *inputs: list(inputs),
    "reduce_and": _make_boolean_reduction_rule("ReduceMin"),
    "reduce_or": _make_boolean_reduction_rule("ReduceMax"),
    "rem": lambda g, x, y: g.emit("Mod", x, y, fmod=1),
    "round": _round,
    "rsqrt": lambda g, x, **_: g.emit("Reciprocal", g.emit("Sqrt", x)),
    "select_n": _select,
    "square": lambda g, x, **_: g.emit("Mul", x, x),
}
