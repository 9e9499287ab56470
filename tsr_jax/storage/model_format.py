"""A `TrainedModel` as JSON and arrays, for both checkpoints and model files."""

import dataclasses
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.models.fingerprint import Fingerprint
from tsr_jax.models.migration import migrate_variables
from tsr_jax.models.prototypes import Prototypes
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import runs

FORMAT = 3
# From each stored key to a field of `TrainedModel`, and of `Prototypes`.
NESTED_MODEL_KEYS = {
    "proposer": "proposer",
    "verifier": "verifier",
    "board_finder": "board_finder",
    "reference": "reference",
}
PROTOTYPE_KEYS = {
    "role": "role",
    "classes_before": "classes_before",
    "reach": "similarity_threshold",
    "centre": "centre",
    "projection": "projection",
    "means": "means",
    "class_ids": "class_ids",
    "chances": "probabilities",
    "scales": "scales",
}


def describe_model(model: TrainedModel) -> dict[str, Any]:
    """Return all but the arrays, as JSON values."""
    return {
        "format_version": FORMAT,
        "config": model.config.to_dict(),
        **model.classes.to_dict(),
        "temperature": float(model.temperature),
        "threshold": float(model.threshold),
        "network_fingerprint": model.network_fingerprint and model.network_fingerprint.to_dict(),
        "prototypes": [_select_fields(stage, str | Real) for stage in model.prototypes],
        **{key: describe_model(nested) for key, nested in _get_nested(model).items()},
    }


def collect_arrays(model: TrainedModel) -> dict[str, Any]:
    """Return the arrays, as nested dicts."""
    stages = {
        f"prototypes{index}": _select_fields(stage, np.ndarray)
        for index, stage in enumerate(model.prototypes)
    }
    nested = {key: collect_arrays(nested) for key, nested in _get_nested(model).items()}
    return {"variables": model.variables, **stages, **nested}


def rebuild_model(metadata: dict[str, Any], arrays: dict[str, Any], source: Path) -> TrainedModel:
    """Invert `describe_model` and `collect_arrays`, of this format or an older one."""
    fingerprint = metadata.get("network_fingerprint")
    stages = (
        stage | arrays[f"prototypes{index}"]
        for index, stage in enumerate(metadata.get("prototypes", ()))
    )
    nested: dict[str, Any] = {
        field: rebuild_model(metadata[key], arrays[key], source)
        for key, field in NESTED_MODEL_KEYS.items()
        if key in metadata
    }
    return TrainedModel(
        config=runs.parse_stored_config(metadata["config"], source),
        classes=Classes.from_dict(metadata),
        variables=arrays["variables"] if fingerprint else migrate_variables(arrays["variables"]),
        temperature=float(metadata["temperature"]),
        threshold=float(metadata["threshold"]),
        network_fingerprint=fingerprint and Fingerprint.from_dict(fingerprint),
        prototypes=tuple(
            Prototypes(**{PROTOTYPE_KEYS[key]: value for key, value in stage.items()})
            for stage in stages
        ),
        **nested,
    )


def strip_local_paths(model: TrainedModel) -> TrainedModel:
    """Return `model` without the settings that name local directories."""
    config = model.config.keep_result_settings().replace(recipe=model.config.run.recipe)
    nested: dict[str, Any] = {
        NESTED_MODEL_KEYS[key]: strip_local_paths(nested)
        for key, nested in _get_nested(model).items()
    }
    return dataclasses.replace(model, config=config, **nested)


def require_known_format(metadata: dict[str, Any], source: Path) -> None:
    if (version := metadata.get("format_version", 1)) > FORMAT:
        raise UserError(
            f"{source} has format {version}, which is newer than this release's format {FORMAT}. "
            "Upgrade tsr_jax."
        )


def _get_nested(model: TrainedModel) -> dict[str, TrainedModel]:
    models = {key: getattr(model, field) for key, field in NESTED_MODEL_KEYS.items()}
    return {key: nested for key, nested in models.items() if nested}


def _select_fields(stage: Prototypes, kind: Any) -> dict[str, Any]:
    fields = {key: getattr(stage, field) for key, field in PROTOTYPE_KEYS.items()}
    return {key: value for key, value in fields.items() if isinstance(value, kind)}
