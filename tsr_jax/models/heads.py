"""Finds a network's head, its last dense layer, in the traced program.

So neither the layer's name matters, nor whether Linen or NNX made it.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend import core

from tsr_jax.models.trained import Variables

type Apply = Callable[[Variables, Array], Array]
type KernelPath = tuple[str, ...]


def apply_with_features(apply: Apply, variables: Variables, images: Array) -> tuple[Array, Array]:
    """Return the logits and the head's input; without a head, the logits twice."""
    traced = jax.make_jaxpr(apply)(variables, images)
    jaxpr = traced.jaxpr
    features, _ = _find_last_dense(jaxpr, variables)
    both = jaxpr.replace(outvars=[*jaxpr.outvars, features])
    logits, inputs = jax.core.eval_jaxpr(both, traced.consts, *jax.tree.leaves((variables, images)))
    return logits, inputs.reshape(logits.shape[0], -1)


def find_kernel(apply: Apply, variables: Variables, images: Array) -> KernelPath | None:
    return _find_last_dense(jax.make_jaxpr(apply)(variables, images).jaxpr, variables)[1]


def _find_last_dense(jaxpr: Any, variables: Variables) -> tuple[Any, KernelPath | None]:
    paths = [tuple(key.key for key in path) for path, _ in jax.tree.leaves_with_path(variables)]
    weights = dict(zip(jaxpr.invars, paths, strict=False))
    (logits,) = jaxpr.outvars
    head: tuple[Any, KernelPath | None] = logits, None
    for equation in jaxpr.eqns:
        last = equation.invars[-1] if equation.invars else None
        if not isinstance(last, core.Var) or last not in weights:
            continue
        if equation.primitive is core.primitives.convert_element_type_p:
            weights[equation.outvars[0]] = weights[last]
        is_dense = equation.primitive is core.primitives.dot_general_p
        if is_dense and equation.invars[1].aval.shape[1:] == logits.aval.shape[1:]:
            head = equation.invars[0], weights[last]
    return head
