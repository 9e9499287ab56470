"""Converts the trainer's arrays to the named tree that a checkpoint holds, and back."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.errors import UserError
from tsr_jax.models.migration import migrate_variables
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.training.engine import State

type Arrays = tuple[State, Variables | None]  # with the best variables so far, for --keep=best

_KEYS = ("step", "variables", "optimizer", "ema")  # stored, for the fields of `State` in order


def to_tree(state: State, model_variables: Variables) -> dict[str, Any]:
    """The latest variables are omitted if they equal those of the checkpoint's model."""
    structure: object = jax.tree.structure(state.variables)
    is_aligned = structure == jax.tree.structure(model_variables)
    if is_aligned and jax.tree.all(jax.tree.map(np.array_equal, state.variables, model_variables)):
        state = state._replace(variables={})
    # Orbax cannot store an empty array.
    return unflatten_dict({path: leaf for path, leaf in _flatten_state(state) if leaf.size})


def restore_arrays(template: Arrays, tree: Any, model: TrainedModel, workdir: Path) -> Arrays:
    """Return the arrays of a checkpoint of any format, in the structure of `template`."""
    leaves, structure = jax.tree.flatten(template)
    if isinstance(tree, dict):
        tree = tree if model.network_fingerprint else migrate_variables(tree)
        stored = flatten_dict({"variables": model.variables, **tree})
        arrays = [stored.get(path) if x.size else x for path, x in _flatten_state(template[0])]
        arrays += jax.tree.leaves(model.variables) if template[1] else []
    else:
        arrays = _unpack_arrays(tree.tobytes(), leaves)
    if [getattr(array, "shape", None) for array in arrays] != [leaf.shape for leaf in leaves]:
        raise UserError(
            f"The network or optimizer in {workdir} has other shapes than the one that this code "
            "builds. Restore the code, or give another --workdir."
        )
    return jax.tree.unflatten(structure, arrays)


def _flatten_state(state: State) -> list[tuple[tuple[str, ...], np.ndarray]]:
    return [
        ((key, *(jax.tree_util.keystr((part,), simple=True) for part in path)), leaf)
        for key, tree in zip(_KEYS, state, strict=True)
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def _unpack_arrays(packed: bytes, leaves: list[np.ndarray]) -> list[Any]:
    """Format 1 concatenates the bytes of all leaves."""
    ends = np.cumsum([leaf.nbytes for leaf in leaves])
    if ends[-1] != len(packed):
        return []
    return [
        np.frombuffer(packed, leaf.dtype, leaf.size, end - leaf.nbytes).reshape(leaf.shape)
        for leaf, end in zip(leaves, ends, strict=True)
    ]
