"""An ONNX graph of several JAX functions, joined by operators whose results vary in length."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from onnx import helper

from tsr_jax.export.graph import Graph, Value
from tsr_jax.export.rules import RULES


class DynamicGraph(Graph):
    """JAX cannot trace a length that depends on values. It can take one as a symbolic size."""

    def __init__(self, source: Value) -> None:
        super().__init__(RULES, source.name)
        self._lengths: dict[str, str] = {}
        self._scope = jax.export.SymbolicScope()

    def call(self, function: Callable[..., Any], *inputs: Value) -> list[Value]:
        shapes = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)
        with jax.default_matmul_precision("highest"):
            return self.translate(jax.make_jaxpr(function)(*shapes), inputs)

    def declare_size(self, name: str) -> Any:
        """Return a symbolic size for the int64 vector `name`, whose one element is positive."""
        symbol = f"n{len(self._lengths)}"
        self._lengths[symbol] = name
        return jax.export.symbolic_shape(symbol, scope=self._scope)[0]

    def declare_indices(self, name: str) -> Value:
        """Give a symbolic length to an operator's int64 vector, which must never be empty."""
        return Value(name, (self.declare_size(self.emit("Shape", name)),), np.dtype(np.int64))

    def take(self, indices: Value, *arrays: Value) -> list[Value]:
        return [
            Value(self.emit("Gather", x, indices, axis=0), indices.shape + x.shape[1:], x.dtype)
            for x in arrays
        ]

    def find_nonzero(self, mask: Value) -> Value:
        """Return the indices at which the vector `mask` is true."""
        return self.declare_indices(self.reshape(self.emit("NonZero", mask), [-1]))

    def select_top_k(self, scores: Value, max_count: int) -> Value:
        """Return the indices of the highest scores, in order. The lower index wins a tie."""
        count = self.emit("Min", self.emit("Shape", scores), self.add_constant([max_count]))
        outputs = [next(self._names), next(self._names)]
        self.nodes.append(helper.make_node("TopK", [scores.name, count], outputs))
        return self.declare_indices(outputs[1])

    def loop(
        self,
        over: Value,
        body: Callable[..., tuple[Value | None, Sequence[Value]]],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """Emit a loop of `body(row, *carried)` over the rows of `over`.

        `body` returns whether to continue, or None, and the new `carried` then results to stack.
        """
        count = self.reshape(self.emit("Shape", over, end=1), [])
        row, condition = (Value(next(self._names), (), np.dtype(kind)) for kind in (np.int64, bool))
        carried_in = [Value(next(self._names), value.shape, value.dtype) for value in carried]
        outer = self.nodes, self.shapes
        self.nodes, self.shapes = [], {}
        new_condition, results = body(row, *carried_in)
        body_outputs = [
            Value(self.emit("Identity", x), x.shape, x.dtype)
            for x in (new_condition or condition, *results)
        ]
        inputs, outputs = (
            [x.describe() for x in xs] for xs in ((row, condition, *carried_in), body_outputs)
        )
        graph = helper.make_graph(self.nodes, f"loop_{row.name}", inputs, outputs)
        self.nodes, self.shapes = outer
        shapes = [
            x.shape if n < len(carried) else over.shape[:1] + x.shape for n, x in enumerate(results)
        ]
        loop_outputs = [
            Value(next(self._names), s, x.dtype) for s, x in zip(shapes, results, strict=True)
        ]
        names = [count, self.add_constant(True, bool).name, *(value.name for value in carried)]
        self.nodes.append(
            helper.make_node("Loop", names, [x.name for x in loop_outputs], body=graph)
        )
        return loop_outputs

    def _emit_size(self, formula: ast.expr) -> str:
        return (
            self._lengths[formula.id]
            if isinstance(formula, ast.Name)
            else super()._emit_size(formula)
        )
