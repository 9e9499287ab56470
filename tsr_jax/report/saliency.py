"""Occlusion saliency: the image regions that a prediction depends on."""

from collections.abc import Callable

import numpy as np

from tsr_jax.core.decision import DecisionRule

GRID_SIZE = 15  # occlusion centers along each side


def compute_saliency(
    compute_logits: Callable[[np.ndarray], np.ndarray],
    decision_rule: DecisionRule,
    image: np.ndarray,
) -> np.ndarray:
    """Return the drop in the predicted class's logit margin when each region is occluded.

    `image` is uint8 [size, size, 3], and the result [GRID_SIZE, GRID_SIZE]. Unlike a gradient, it
    holds for large perturbations, and it needs only the forward pass.
    """
    pixels = (np.arange(len(image)) + 0.5) / len(image)
    centers = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    gaussians = np.exp(-((np.subtract.outer(centers, pixels) / 0.11) ** 2))
    masks = np.einsum("ih,jw->ijhw", gaussians, gaussians).reshape(-1, *image.shape[:2], 1)
    occluded = image + masks * (image.mean(axis=(0, 1)) - image)
    batch = np.concatenate([image[None], np.rint(occluded).astype(np.uint8)])
    logits = compute_logits(batch)
    prediction = decision_rule.decide(logits[:1]).nearest[0]
    margins = logits[:, prediction] - np.logaddexp.reduce(
        np.delete(logits, prediction, axis=1), axis=1
    )
    return (margins[0] - margins[1:]).reshape(GRID_SIZE, GRID_SIZE)
