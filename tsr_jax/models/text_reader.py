"""The text reader's networks: a detector of horizontal segments, and a line recognizer."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.config import ModelConfig
from tsr_jax.core.text_geometry import ALPHABET, LAYOUTS


class RowEncoder(nn.Module):
    """Maps images [N, H, W, C] to one feature vector for every four rows, [N, H / 4, 1, width]."""

    conv_widths: Sequence[int]
    sequence_widths: Sequence[int]

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def convolve(
            x: Array, width: int, size: tuple[int, int], strides: tuple[int, int]
        ) -> Array:
            x = nn.Conv(width, size, strides, use_bias=False)(x)
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.95)(x))

        first, second, *middle, last = self.conv_widths
        x = convolve(x, first, (4, 4), (2, 2))
        x = convolve(x, second, (3, 3), (2, 2))
        for width in middle:
            x = convolve(x, width, (3, 3), (1, 1))
        x = convolve(x, last, (3, 3), (1, 2))
        x = convolve(x.reshape(*x.shape[:2], 1, -1), self.sequence_widths[0], (1, 1), (1, 1))
        for width in self.sequence_widths[1:]:
            x = x + convolve(x, width, (3, 1), (1, 1))
        return x


class SegmentDetector(nn.Module):
    """Detects vertically stacked segments (plates or text lines) in RGB images [N, H, W, 3].

    Returns `[N, H / 4, 6]`, a logit and five coordinates for each row of cells, and
    `[N, global_outputs]`, which describe the whole image.
    """

    conv_widths: Sequence[int]
    sequence_widths: Sequence[int]
    global_outputs: int

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> tuple[Array, Array]:
        mean = images.mean(axis=(1, 2, 3), keepdims=True)
        x = (images - mean) / (images.std(axis=(1, 2, 3), keepdims=True) + 0.02)
        x = RowEncoder(self.conv_widths, self.sequence_widths)(x, train)[:, :, 0]
        rows = nn.Dense(6, kernel_init=nn.initializers.zeros)(x)
        if not self.global_outputs:
            return rows, rows[:, 0, :0]
        summary = nn.relu(nn.Dense(6)(x)).reshape(len(x), -1)
        summary = jnp.concatenate([summary, x.mean(axis=1)], axis=-1)
        return rows, nn.Dense(self.global_outputs, kernel_init=nn.initializers.zeros)(summary)


class LineRecognizer(nn.Module):
    """Maps standardized gray text lines [N, H, W] to CTC logits [N, W / 2, class_count]."""

    conv_widths: Sequence[int]
    sequence_widths: Sequence[int]
    class_count: int

    @nn.compact
    def __call__(self, lines: Array, train: bool = False) -> Array:
        columns = lines.swapaxes(1, 2)[..., None]
        x = RowEncoder(self.conv_widths, self.sequence_widths)(columns, train)
        return nn.Dense(2 * self.class_count)(x).reshape(len(x), -1, self.class_count)


def create_network(config: ModelConfig) -> nn.Module:
    """The network of `config.task`: read_text, find_lines or find_plates."""
    widths = config.conv_widths, config.dense_widths
    if config.task == "read_text":
        return LineRecognizer(*widths, len(ALPHABET))
    return SegmentDetector(*widths, len(LAYOUTS) + 4 if config.task == "find_lines" else 0)
