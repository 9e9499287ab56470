"""Converts the built-in networks' stored variables to the names that Flax's layers use."""

from typing import Any


def migrate_variables(tree: Any) -> Any:
    """Rename `norm/variance` of formats 1 and 2 to `norm/var`, in any nested dict. Idempotent."""
    if not isinstance(tree, dict):
        return tree
    if tree.keys() == {"mean", "variance"}:
        return {"mean": tree["mean"], "var": tree["variance"]}
    return {name: migrate_variables(value) for name, value in tree.items()}
