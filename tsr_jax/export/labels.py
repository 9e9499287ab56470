"""The labels of an export: in its metadata, and as a JSON file beside it."""

import contextlib
import json
from pathlib import Path
from typing import Any

from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.readings import SignReading
from tsr_jax.io.atomic_write import write_bytes

PRODUCER = "tsr_jax"


def list_labels(classifier: Classifier) -> dict[str, Any]:
    """Return lists indexed by class id. A value is the class's own, as of a speed limit."""
    signs = [classifier.describe(index, SignReading()) for index in range(len(classifier.classes))]
    return {
        "class_names": classifier.class_names,
        "meanings": classifier.classes.meanings,
        "codes": classifier.codes,
        "values": [sign.value for sign in signs],
        "units": [sign.unit for sign in signs],
    }


def serialize_labels(classifier: Classifier) -> dict[str, str]:
    """Return each of `list_labels` as JSON text."""
    return {name: json.dumps(values) for name, values in list_labels(classifier).items()}


def resolve_labels_path(output: Path) -> Path:
    """Return the labels file of `output`. Raises if some other file has that name."""
    path = output.with_suffix(".json")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if not path.exists() or json.loads(path.read_bytes())["producer"] == PRODUCER:
            return path
    raise UserError(
        f"--output={output} would overwrite {path} with its labels, and that file is not from an "
        "export. Move it, or choose another name."
    )


def write_export(output: Path, content: bytes, classifier: Classifier, **settings: Any) -> None:
    """Write the model's `content` to `output`, and the labels and `settings` beside it."""
    path, record = (
        resolve_labels_path(output),
        {"producer": PRODUCER, **settings, **list_labels(classifier)},
    )
    write_bytes(output, content)
    write_bytes(path, json.dumps(record, ensure_ascii=False, indent=1).encode())
