"""A trained model as one compact file, and the one way to find a model by its name."""

import dataclasses
import json
import logging
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.models.trained import TrainedModel
from tsr_jax.storage import model_format

type ModelSource = str | os.PathLike[str] | None

WEIGHTS = Path(__file__).parents[1] / "weights"
CLASSIFIER = WEIGHTS / "classifier.npz"
DETECTOR = WEIGHTS / "detector.npz"
MAX_BYTES = 2 * 2**30
_METADATA = "about.json"
_COLLECTIONS = ("params", "batch_stats")  # of the variables, which stand at the top of the file


def is_bundled(checkpoint: ModelSource) -> bool:
    return checkpoint in (None, "", "bundled")


def is_model_file(source: ModelSource) -> bool:
    """As opposed to a run directory. The bundled model is a file, and so is a missing .npz."""
    path = Path(source or "").expanduser()
    is_named_as_one = path.suffix.lower() == ".npz" and not path.is_dir()
    return is_bundled(source) or path.is_file() or is_named_as_one


def read_model(
    checkpoint: ModelSource = None, bundled: Path = CLASSIFIER, *, network: Any = None
) -> TrainedModel:
    """The model in a run directory or an .npz file; for None or "bundled", the package's own.

    One with the user's `network` needs it again, as "FILE.py:Name" or the class itself.
    """
    return attach_network(read_stored_model(checkpoint, bundled), network, checkpoint or "bundled")


def attach_network(model: TrainedModel, network: Any, source: ModelSource) -> TrainedModel:
    """Attach the user's network to its weights, if it still computes what was trained."""
    trained, name = model.network_fingerprint, model.config.model.network
    if trained is None:
        if network and network != name:
            raise UserError(f"The model '{source}' has no network of yours. Leave out --network.")
        return model
    if not network:
        raise UserError(
            f"{source} was trained with your own network, {name}, and no run imports a file by "
            "itself. Give --network=FILE.py:Name again, or network= in Python."
        )
    from tsr_jax.models.network import load_network  # Flax, which a stored program does not need

    code = load_network(network, model.config)
    if not code.fingerprint.matches_trace(trained):
        raise UserError(
            f"--network={code.name} has changed since {source} was trained with {name}, so the "
            "weights are not its own. Give the file as it was (a run keeps a copy in "
            "code/), or train again in another --workdir."
        )
    if (
        code.fingerprint.versions != trained.versions
        and code.fingerprint.file_digest != trained.file_digest
    ):
        logging.getLogger("tsr_jax").warning(
            "%s may differ from the network that %s was trained with.", code.name, source
        )
    return dataclasses.replace(model, user_network=code)


def read_stored_model(checkpoint: ModelSource, bundled: Path = CLASSIFIER) -> TrainedModel:
    """Only what is stored, so without the user's network."""
    if checkpoint is None or is_bundled(checkpoint):
        return read_model_file(bundled)
    path = Path(checkpoint).expanduser()
    if is_model_file(checkpoint):
        return read_model_file(path)
    from tsr_jax.storage import checkpoints  # Orbax takes longer to import than a prediction takes

    model = checkpoints.read_model(path)  # whose directory may have moved since
    return dataclasses.replace(model, config=model.config.replace(workdir=str(path.absolute())))


def write_model_file(model: TrainedModel, path: Path, *, compact: bool = True) -> None:
    """Save `model` without the settings that name local paths. `compact` makes kernels float16."""
    metadata = model_format.describe_model(model_format.strip_local_paths(model))
    tree = model_format.collect_arrays(model)
    tree |= tree.pop("variables")
    arrays: dict[str, Any] = {
        name: _compact_array(array) if compact else array for name, array in _flatten_tree(tree)
    }
    arrays[_METADATA] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def read_model_file(path: Path) -> TrainedModel:
    try:
        with zipfile.ZipFile(path) as archive:
            # NumPy reads as far as an array's header says, which can be short of its checksum.
            if sum(m.file_size for m in archive.infolist()) > MAX_BYTES or archive.testzip():
                raise ValueError("It is too large, or a checksum differs.")
        with np.load(path) as arrays:
            return _parse_model(dict(arrays), path)
    except UserError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check --checkpoint.") from error
    except Exception as error:  # zipfile and NumPy raise many kinds on damaged files
        raise UserError(
            f"{path} is damaged or is not a tsr_jax model. --checkpoint takes a run directory, "
            "or an .npz file written by `tsr teach` or `python -m tsr_jax.bundled`."
        ) from error


def _parse_model(arrays: dict[str, np.ndarray], path: Path) -> TrainedModel:
    metadata = json.loads(arrays.pop(_METADATA).tobytes())
    model_format.require_known_format(metadata, path)
    tree = _unflatten_tree(arrays)
    tree["variables"] = {name: tree.pop(name) for name in _COLLECTIONS if name in tree}
    return model_format.rebuild_model(metadata, tree, path)


def _compact_array(array: np.ndarray) -> np.ndarray:
    # Vectors are few, and a variance or an offset can need all of its precision.
    is_kernel = array.ndim > 1 and array.dtype == np.float32
    fits = np.all(np.abs(array) <= np.finfo(np.float16).max)
    return array.astype(np.float16) if is_kernel and fits else array


def _flatten_tree(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten_tree(value, f"{prefix}{name}/")
        else:
            yield prefix + name, np.asarray(value)


def _unflatten_tree(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = array.astype(np.float32) if array.dtype == np.float16 else array
    return tree
