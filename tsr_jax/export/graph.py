"""Builds an ONNX graph from a jaxpr, one primitive at a time. `rules` knows the primitives."""

import ast
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from tsr_jax.core.constant_folding import NUMPY_RULES
from tsr_jax.errors import UserError

# Primitives that only wrap another jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}

_MAX_FOLDED_SIZE = 2**16  # elements; a larger constant made from a small one is left to the runtime


class Unsupported(Exception):
    """A rule met a form of its primitive that it cannot translate."""


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype
    literal: np.ndarray | None = None  # the value itself, for a constant

    def describe(self) -> onnx.ValueInfoProto:
        shape = [size if isinstance(size, int) else str(size) for size in self.shape]
        return helper.make_tensor_value_info(self.name, to_onnx_type(self.dtype), shape)


def to_onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _find_live_equations(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on. An unused random key, say, has no ONNX type."""
    live, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if live.intersection(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def _is_constant(equation: Any, inputs: list[Value]) -> bool:
    shapes = [out.aval.shape for out in equation.outvars]
    return (
        all(value.literal is not None for value in inputs)
        and not any(map(jax.export.is_symbolic_dim, jax.tree.leaves((shapes, equation.params))))
        and sum(map(math.prod, shapes))
        <= max(_MAX_FOLDED_SIZE, sum(math.prod(value.shape) for value in inputs))
    )


class Graph:
    """A rule takes the graph, its inputs and the primitive's parameters, and returns names."""

    def __init__(self, rules: Mapping[str, Callable[..., Any]], batched_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.shapes: dict[str, onnx.ValueInfoProto] = {}  # lets a runtime cancel transposes
        self._rules = rules
        self._constant_names: dict[object, str] = {}
        self._names = (f"v{number}" for number in itertools.count())
        self._batch = self.emit("Shape", batched_input, end=1)

    def emit(self, kind: str, *inputs: Value | str, output: str = "", **attributes: Any) -> str:
        output = output or next(self._names)
        names = [value.name if isinstance(value, Value) else value for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def add_constant(self, value: Any, dtype: Any = np.int64) -> Value:
        """Equal constants are stored once, as the weights of each pyramid level are."""
        array = np.asarray(value, dtype)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constant_names:
            self._constant_names[key] = next(self._names)
            self.constants.append(numpy_helper.from_array(array, self._constant_names[key]))
        return Value(self._constant_names[key], array.shape, array.dtype, array)

    def emit_shape(self, sizes: Iterable[Any]) -> str:
        """An int64 vector of sizes, any of which may depend on the batch."""
        sizes = list(sizes)
        if all(isinstance(size, int | np.integer) for size in sizes):
            return self.add_constant(sizes).name
        formulas = [ast.parse(str(size), mode="eval").body for size in sizes]
        return self.emit("Concat", *map(self._emit_size, formulas), axis=0)

    def reshape(self, x: Value | str, shape: Iterable[Any]) -> str:
        return self.emit("Reshape", x, self.emit_shape(shape), allowzero=1)

    def transpose(self, x: Value | str, order: Iterable[int]) -> Value | str:
        order = [int(axis) for axis in order]
        return x if order == sorted(order) else self.emit("Transpose", x, perm=order)

    def translate(self, program: Any, inputs: Sequence[Value]) -> list[Value]:
        """Append the nodes of a jaxpr, open or closed, and return its outputs."""
        jaxpr = getattr(program, "jaxpr", program)
        constants = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
        values = dict(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> Value:
            dtype = atom.aval.dtype
            if isinstance(atom, core.Literal):
                return self.add_constant(atom.val, dtype)
            if atom not in values:
                values[atom] = self.add_constant(constants[atom], dtype)
            return values[atom]

        for equation in _find_live_equations(jaxpr):
            results = self._apply(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, inputs: list[Value]) -> list[Value]:
        primitive = equation.primitive.name
        if primitive in _CALLS:
            return self.translate(equation.params[_CALLS[primitive]], inputs)
        if _is_constant(equation, inputs):
            return self._evaluate(equation, inputs)
        try:
            if primitive not in self._rules:
                raise Unsupported("at all")
            names = self._rules[primitive](self, *inputs, **equation.params)
        except Unsupported as form:
            raise UserError(
                f"The network uses JAX's `{primitive}`, which the ONNX export cannot write {form}. "
                "Export to a .stablehlo file instead, or add a rule to tsr_jax/export/rules.py."
            ) from None
        results = []
        for name, out in zip(
            names if isinstance(names, list) else [names], equation.outvars, strict=True
        ):
            if isinstance(name, str):
                name = Value(name, out.aval.shape, out.aval.dtype)
                self.shapes[name.name] = name.describe()
            results.append(name)
        return results

    def _evaluate(self, equation: Any, inputs: list[Value]) -> list[Value]:
        """Fold an equation of constants, whether or not it has an ONNX rule."""
        arrays = [value.literal for value in inputs]
        if rule := NUMPY_RULES.get(equation.primitive.name):
            results = [rule(*arrays, **equation.params)]
        else:
            results = jax.tree.leaves(equation.primitive.bind(*arrays, **equation.params))
        return [
            self.add_constant(result, out.aval.dtype)
            for result, out in zip(results, equation.outvars, strict=True)
        ]

    def _emit_size(self, formula: ast.expr) -> str:
        match formula:
            case ast.Name():
                return self._batch
            case ast.Constant(value):
                return self.add_constant([value]).name
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit("Neg", self._emit_size(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self.emit(
                    _ARITHMETIC[type(operator)], self._emit_size(left), self._emit_size(right)
                )
        raise Unsupported(f"with a size of {ast.unparse(formula)}")
