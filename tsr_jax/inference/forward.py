"""A trained classifier as pure functions, which prediction, `apply` and export all run."""

from collections.abc import Callable

import jax
from flax.errors import FlaxError
from jax import Array

from tsr_jax.errors import UserError
from tsr_jax.models import network
from tsr_jax.models.trained import TrainedModel, Variables

# A GPU's default of TensorFloat-32 would move probabilities by more than an export's tolerance.
PRECISION = "highest"


def compute_network_outputs(
    model: TrainedModel, images: Array, variables: Variables | None = None
) -> tuple[Array, Array]:
    """Return the head's logits and input, for [batch, size, size, 3] as uint8 or in [0, 1]."""
    try:
        with jax.default_matmul_precision(PRECISION):
            return network.forward(model, images, variables)
    except FlaxError as error:
        raise UserError(
            f"The checkpoint's weights do not fit --network={model.config.model.network} as "
            "this code builds it. Restore the code that trained it, or train again."
        ) from error


def make_forward(model: TrainedModel) -> Callable[..., Array]:
    """Build a function from images, and optionally other variables, to the model's logits."""

    def forward(images: Array, variables: Variables | None = None) -> Array:
        with jax.default_matmul_precision(PRECISION):
            outputs = [*compute_network_outputs(model, images, variables)]
            if model.reference:
                outputs += compute_network_outputs(model.reference, images)
            return model.apply_prototypes(*outputs)

    return forward
