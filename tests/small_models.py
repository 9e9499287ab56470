"""Small classifiers with random weights, whose answers still depend on the image."""

import functools

import jax
import numpy as np

from tsr_jax.config import Config
from tsr_jax.models.network import Network
from tsr_jax.models.trained import TrainedModel, count_outputs
from tsr_jax.signs.classes import Classes

NAMES = ("stop", "Vorfahrt gewähren", 'a "quoted", name', "40", "parking")


def create_random_model(config, names=NAMES, **calibration):
    rng = np.random.default_rng(0)
    network = Network(config, count_outputs(config, len(names)))
    shapes = jax.eval_shape(network.init, jax.random.key(0))

    def fill(leaf):
        if leaf.ndim == 1:
            return rng.uniform(0.2, 0.6, leaf.shape).astype(np.float32)
        return rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape).astype(np.float32)

    variables = {key: shapes[key] for key in ("params", "batch_stats") if shapes[key]}
    return TrainedModel(
        config, Classes.from_names(names), jax.tree.map(fill, variables), **calibration
    )


@functools.cache
def create_small_model():
    config = Config().replace(color="rgb", conv_widths=(4,), dense_widths=(8,))
    return create_random_model(config, temperature=0.7, threshold=0.4)


def create_block_images(count, size=32, seed=0):
    coarse = np.random.default_rng(seed).integers(
        0, 256, (count, size // 4, size // 4, 3), np.uint8
    )
    return coarse.repeat(4, axis=1).repeat(4, axis=2)
