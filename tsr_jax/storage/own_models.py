"""Saves a network that was trained outside the trainer as a model file."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from flax import linen as nn

from tsr_jax.config import Config
from tsr_jax.errors import UserError, format_items
from tsr_jax.models.network import Network, load_network
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files, pretrained

_COLLECTIONS = ("params", "batch_stats")


def save_model(
    path: str | os.PathLike[str],
    network: Any,
    variables: Any,
    classes: Classes | Sequence[str],
    **settings: Any,
) -> Path:
    """Write a model file that every command loads, given the same network again.

    Args:
        path: The .npz file to write.
        network: A Linen module with the field `num_classes`, its class, or "FILE.py:Name".
        variables: Flax variables, or an unreplicated `TrainState`.
        classes: A data set's `classes`, or the class names in the order of the logits.
        settings: `image_size`, `color`, `scaling` or `network_args`. By default the network takes
            32x32 RGB images in [0, 1].
    """
    classes = classes if isinstance(classes, Classes) else Classes.from_names(tuple(classes))
    config = Config().replace(color="rgb", scaling="unit")
    if isinstance(network, nn.Module):
        if hasattr(network, "axis_name"):  # a mapped axis exists only during training
            network = network.clone(axis_name=None)
        config = config.replace(network_args=_extract_network_args(network))
    config = config.replace(**settings)
    code = load_network(network, config)
    config = config.replace(network=code.name)
    if not isinstance(variables, Mapping):
        variables = {name: getattr(variables, name, None) for name in _COLLECTIONS}
    weights = pretrained.flatten_weights({name: variables.get(name) for name in _COLLECTIONS})
    shapes = jax.eval_shape(Network(config, len(classes), code).init, jax.random.key(0))
    match = pretrained.match_weights(weights, shapes)
    if match.skipped or match.new:
        raise UserError(
            f"The variables do not fit {code.name} with {len(classes)} classes and "
            f"image_size={config.data.image_size}. Unexpected: {format_items(match.skipped, 5)}. "
            f"Missing: {format_items(match.new, 5)}."
        )
    variables = pretrained.load_weights(weights, shapes, match)
    model = TrainedModel(config, classes, variables, network_fingerprint=code.fingerprint)
    model_files.write_model_file(model, path := Path(path).expanduser(), compact=False)
    return path


def _extract_network_args(module: nn.Module) -> dict[str, Any]:
    """Return the fields that differ from their defaults and that JSON represents."""
    arguments = {}
    for field in dataclasses.fields(module):
        if field.name not in ("num_classes", "parent", "name") and field.init:
            value = getattr(module, field.name)
            try:
                if json.dumps(value) != json.dumps(field.default, default=repr):
                    arguments[field.name] = value
            except TypeError:  # such as a function; loading then needs the instance
                continue
    return arguments
