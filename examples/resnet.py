"""A ResNet in plain Flax, with its own loss and mixup. Nothing here knows of tsr_jax.

tsr train --flagfile=fast --data_dir=GTSRB --network=examples/resnet.py:ResNet \
    --loss=examples/resnet.py:focal_loss --transform=examples/resnet.py:mixup
"""

from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn


class ResNet(nn.Module):
    num_classes: int
    widths: tuple[int, ...] = (32, 64)
    axis_name: str | None = None  # for a pmap of your own; the trainer needs none

    @nn.compact
    def __call__(self, x, train):
        conv = partial(nn.Conv, kernel_size=(3, 3), use_bias=False)
        norm = partial(nn.BatchNorm, not train, momentum=0.9, axis_name=self.axis_name)
        for width in self.widths:
            x = nn.relu(norm()(conv(width, strides=2)(x)))
            y = nn.relu(norm()(conv(width)(x)))
            x = nn.relu(x + norm()(conv(width)(y)))
        x = nn.Dropout(0.1, deterministic=not train)(x.mean(axis=(1, 2)))
        return nn.Dense(self.num_classes)(x)


def focal_loss(logits, targets):
    """Down-weight the images that are already classified confidently."""
    log_probabilities = jax.nn.log_softmax(logits)
    return -jnp.sum(targets * (1 - jnp.exp(log_probabilities)) ** 2 * log_probabilities, axis=-1)


def mixup(key, images, targets):
    """Blends each image, and its target, with the one before it."""
    weight = jax.random.uniform(key, maxval=0.3)
    return tuple((1 - weight) * x + weight * jnp.roll(x, 1, axis=0) for x in (images, targets))
