"""--freeze: holds constant the variables whose path, such as "Conv_0/kernel", matches a regex."""

import re
from collections.abc import Callable
from typing import Any

import jax
import optax
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jax import lax

from tsr_jax.errors import UserError, format_items

type KeyPath = tuple[str, ...]  # the collection, the modules and the variable's name


def find_frozen(variables: dict[str, Any], pattern: str) -> set[KeyPath]:
    """Return the matching variables, and the statistics of layers with only frozen parameters."""
    paths = set(flatten_dict(variables))
    frozen = {path for path in paths if _matches(path[1:], pattern)}
    trained = {path[1:-1] for path in paths - frozen if path[0] == "params"}
    layers = {path[1:-1] for path in frozen if path[0] == "params"} - trained
    return frozen | {path for path in paths if path[1:-1] in layers}


def check_pattern(variables: dict[str, Any], pattern: str) -> None:
    """Raise `UserError` if `pattern` freezes nothing, or every parameter."""
    params = {("params", *path) for path in flatten_dict(variables["params"])}
    frozen = find_frozen(variables, pattern)
    if not frozen or params <= frozen:
        names = sorted("/".join(path[1:]) for path in params)
        raise UserError(
            f"--freeze={pattern} matches {'every' if frozen else 'no'} parameter of the network. "
            f"It is searched for in these paths: {format_items(names, 40)}."
        )


def restore_frozen(new: dict[str, Any], old: dict[str, Any], pattern: str) -> dict[str, Any]:
    """Return the variables `new`, with the frozen ones taken from `old`."""
    if not pattern:
        return new
    frozen = find_frozen(old, pattern)
    return jax.tree.map_with_path(
        lambda path, a, b: b if _get_keys(path) in frozen else a, new, old
    )


def skip_frozen(tx: optax.GradientTransformation, pattern: str) -> optax.GradientTransformation:
    """Return `tx` with no update and no state for frozen parameters."""

    def label(path: Any, _: Any) -> str:
        return "frozen" if _matches(_get_keys(path), pattern) else "trained"

    transforms = {"trained": tx, "frozen": optax.set_to_zero()}
    return optax.partition(transforms, lambda params: jax.tree.map_with_path(label, params))


def freeze_apply(apply: Callable[..., Any], pattern: str) -> Callable[..., Any]:
    """Wrap `apply`: frozen variables get no gradient, and their BatchNorm runs as in inference."""

    def apply_frozen(variables: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        layers = {path[1:-1] for path in find_frozen(variables, pattern) if path[0] != "params"}

        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            module = context.module
            is_call = isinstance(module, nn.BatchNorm) and context.method_name == "__call__"
            if is_call and module.path in layers:
                object.__setattr__(module, "use_running_average", True)
                args, kwargs = args[:1], kwargs | {"use_running_average": None}
            return call(*args, **kwargs)

        detached = restore_frozen(variables, lax.stop_gradient(variables), pattern)
        with nn.intercept_methods(intercept):
            return apply(detached, *args, **kwargs)

    return apply_frozen if pattern else apply


def _matches(path: KeyPath, pattern: str) -> bool:
    return bool(re.search(pattern, "/".join(path)))


def _get_keys(path: Any) -> KeyPath:
    return tuple(key.key for key in path)
