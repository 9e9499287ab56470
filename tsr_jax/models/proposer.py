"""The region proposal network and its loss. It finds signs of any class in one octave of sizes."""

import jax.numpy as jnp
import optax
from flax import linen as nn
from jax import Array

from tsr_jax.core.preprocess import to_float
from tsr_jax.core.tiles import ANCHOR_SIZE, RECEPTIVE_FIELD, SIGN_SIZES, STRIDE, compute_sign_size
from tsr_jax.models.layers import ConvBlock

BLACK_LEVEL = 0.04  # added before the logarithm, which would amplify the noise of dark pixels
PRIOR_LOGIT = -4.0  # few cells contain a sign, so this initial bias saves the first steps
BOX_WEIGHT = 1.5
NEGATIVE_WEIGHT = 3.0  # training patches contain far more signs than road scenes do


def to_log_intensity(images: Array) -> Array:
    """Convert uint8 or [0, 1] pixels to logs, where exposure is an offset that filters reject."""
    return jnp.log(to_float(images) + BLACK_LEVEL) + 1


class Proposer(nn.Module):
    """Maps images [batch, height, width, 3] to cells [batch, rows, columns, 5].

    `tiles.decode_boxes` describes a cell.
    """

    widths: tuple[int, ...]
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def __call__(self, images: Array, train: bool = False) -> Array:
        return self.predict_cells(to_log_intensity(images), train)

    @nn.compact
    def predict_cells(self, x: Array, train: bool = False) -> Array:
        """Run the layers on the result of `to_log_intensity`."""
        for index, layer in enumerate(zip(self.widths, self.sizes, self.strides, strict=True)):
            x = ConvBlock(*layer, name=f"Block_{index}")(x, train)
        # A matrix and not a 1x1 kernel, so that Muon leaves it to Adam like any other head.
        head = self.param("head", nn.initializers.zeros, (x.shape[-1], 5))
        bias = self.param("bias", lambda _: jnp.array([PRIOR_LOGIT, 0, 0, 0, 0]))
        return x @ head + bias


def compute_patch_loss(cells: Array, boxes: Array) -> tuple[Array, Array]:
    """Return one patch's loss, and whether every cell was classified correctly.

    The cell nearest a sign's center is positive. Its neighbors, and the cells of a sign slightly
    outside `SIGN_SIZES`, are ignored by the score loss but still regress the box.

    Args:
        cells: [rows, columns, 5].
        boxes: [n, 5]: corners, then 1 for a sign or 0 for an ignored region. Zeros are padding.
    """
    boxes, is_sign = boxes[:, :4], boxes[:, 4] > 0
    steps = RECEPTIVE_FIELD / 2 + STRIDE * jnp.arange(len(cells))
    centers = jnp.stack(jnp.meshgrid(steps, steps), -1)
    sides = jnp.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    offsets = (boxes[:, :2] + boxes[:, 2:]) / 2 - centers[:, :, None]  # [rows, columns, n, 2]
    distance, size = jnp.abs(offsets).max(-1), compute_sign_size(sides)

    def match_boxes(radius: Array | float, size_tolerance: float) -> Array:
        fits = (size >= SIGN_SIZES[0] / size_tolerance) & (size <= SIGN_SIZES[1] * size_tolerance)
        return fits & (distance <= radius)

    positive = (match_boxes(0.56 * STRIDE, 1) & is_sign).any(-1)
    negative = ~match_boxes(jnp.maximum(STRIDE, 0.3 * size), 1.4).any(-1)
    score_loss = optax.sigmoid_binary_cross_entropy(cells[..., 0], positive.astype(jnp.float32))
    errors = jnp.abs(cells[:, :, None, 1:3] - offsets / STRIDE).sum(-1)
    errors += 2 * jnp.abs(cells[:, :, None, 3:] - jnp.log(sides / ANCHOR_SIZE)).sum(-1)
    regressed = match_boxes(0.85 * STRIDE, 1.25) & is_sign  # about three cells for each sign
    box_loss = (errors * regressed).sum() / 3
    is_correct = ~jnp.where(cells[..., 0] > 0, negative, positive).any()
    weights = positive + NEGATIVE_WEIGHT * negative
    return (score_loss * weights).sum() + BOX_WEIGHT * box_loss, is_correct
