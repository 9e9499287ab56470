"""The function that both formats contain: images to probabilities, with constant weights."""

from collections.abc import Callable

import jax
import numpy as np

from tsr_jax.core.detections import NO_CLASS
from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.forward import make_forward


def make_classifier_function(classifier: Classifier) -> Callable[[jax.Array], dict[str, jax.Array]]:
    forward = make_forward(classifier.model)

    def classify(images: jax.Array) -> dict[str, jax.Array]:
        try:
            decision = classifier.decide(forward(images))
        except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
            raise UserError(
                f"The network cannot take a symbolic batch size: {str(error).splitlines()[0]}\n"
                "In its code use x.shape[0] and not len(x), and do not branch or loop on it."
            ) from error
        return {"probabilities": decision.probabilities, "known": decision.class_ids != NO_CLASS}

    return classify


def make_input_spec(classifier: Classifier) -> jax.ShapeDtypeStruct:
    size = classifier.input_size
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"N, {size}, {size}, 3"), np.uint8)
