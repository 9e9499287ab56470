"""Pretrained weights, from a safetensors file or a tree, matched to a network's by name."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import linen as nn

from tsr_jax.errors import UserError, format_items
from tsr_jax.models.trained import Variables

type Weights = dict[str, np.ndarray]  # by path, such as "params/Conv_0/kernel" or "Conv_0.kernel"

OBJECT_PREFIX = "object:"  # of --init_from, when a tree was given in Python


class Match(NamedTuple):
    sources: dict[str, str]  # from a variable's path to the name of its tensor
    skipped: list[str]  # tensors without a variable of their name and shape
    new: list[str]  # variables without a tensor

    def require_any(self, init_from: str) -> None:
        if not self.sources:
            raise UserError(
                f"--init_from={init_from} has no tensor with the name and shape of a variable of "
                f"the network. It has {format_items(self.skipped, 6) or 'none'}; the network has "
                f"{format_items(self.new, 6)}. Kernels are [height, width, in, out] or [in, out]."
            )

    def format_summary(self) -> str:
        """Names every tensor that was not loaded, and only the first few that were."""
        groups = (
            ("Loaded", list(self.sources), 12),
            ("Skipped", self.skipped, len(self.skipped)),
            ("Left new", self.new, len(self.new)),
        )
        return "\n".join(
            f"  {title} {len(names)}: {format_items(names, limit) or 'none'}"
            for title, names, limit in groups
        )


def is_weights(init_from: str) -> bool:
    """True for bare weights, as opposed to a run or a model file."""
    return init_from.lower().endswith(".safetensors") or init_from.startswith(OBJECT_PREFIX)


def read_weights(path: str) -> Weights:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(Path(path).expanduser())
    except (OSError, SafetensorError, TypeError, AttributeError) as error:
        raise UserError(f"Cannot read --init_from={path} as safetensors: {error}.") from error


def flatten_weights(tree: Mapping[str, Any]) -> Weights:
    """From Flax variables, their "params" alone, or a flat mapping."""
    leaves = jax.tree.leaves_with_path(nn.unbox(tree))
    return {_format_path(path): np.asarray(leaf) for path, leaf in leaves}


def compute_digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode() + weights[name].tobytes())
    return digest.hexdigest()


def match_weights(weights: Weights, variables: Variables) -> Match:
    """Pair tensors with `variables` of the same path and shape.

    A tensor's name may omit the collection, and may separate modules with "." or "/".
    """
    names = {name.replace(".", "/"): name for name in weights}
    sources, new, reasons = {}, [], {}
    for key_path, leaf in jax.tree.leaves_with_path(variables):
        path = _format_path(key_path)
        normalized = path.replace(".", "/")
        name = names.get(normalized) or names.get(normalized.partition("/")[2])
        if name and weights[name].shape == leaf.shape:
            sources[path] = name
            continue
        new.append(path)
        if name:
            reasons[name] = f" (shape {list(weights[name].shape)}, not {list(leaf.shape)})"
    unused = sorted(weights.keys() - sources.values())
    return Match(sources, [name + reasons.get(name, "") for name in unused], new)


def load_weights(weights: Weights, variables: Variables, match: Match) -> Variables:
    """Return `variables` with the matched ones replaced, in their own dtype."""

    def load(path: Any, leaf: np.ndarray) -> np.ndarray:
        name = match.sources.get(_format_path(path))
        if name and not np.isfinite(weights[name].astype(np.float32)).all():
            raise UserError(f"The tensor {name} holds NaN or infinite values.")
        return weights[name].astype(leaf.dtype) if name else leaf

    return jax.tree.map_with_path(load, variables)


def _format_path(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
