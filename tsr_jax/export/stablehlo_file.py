"""The serialized `jax.export` file."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tsr_jax.export import classifier_function
from tsr_jax.export.labels import serialize_labels
from tsr_jax.inference.classifier import Classifier

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_TRACEBACK_LIMIT = "jax_traceback_in_locations_limit"


def serialize(classifier: Classifier) -> bytes:
    classify = classifier_function.make_classifier_function(classifier)
    # The format has no metadata, so the labels are additional outputs.
    lists = serialize_labels(classifier)
    metadata = {name: np.frombuffer(text.encode(), np.uint8) for name, text in lists.items()}
    function = jax.jit(lambda images: classify(images) | metadata)
    limit = jax.config.values[_TRACEBACK_LIMIT]
    jax.config.update(
        _TRACEBACK_LIMIT, 0
    )  # or the file would list paths on the machine that wrote it
    try:
        exported = jax.export.export(function, platforms=PLATFORMS)(
            classifier_function.make_input_spec(classifier)
        )
    finally:
        jax.config.update(_TRACEBACK_LIMIT, limit)
    return bytes(exported.serialize())


def make_runner(content: bytes) -> Callable[[np.ndarray], Any]:
    call = jax.jit(jax.export.deserialize(bytearray(content)).call)

    def run(images: np.ndarray) -> Any:
        outputs = call(images)
        return np.asarray(outputs["probabilities"]), np.asarray(outputs["known"])

    return run
