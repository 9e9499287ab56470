"""A small synthetic data set of GTSRB's 43 classes, for tests and demos."""

import numpy as np

from tsr_jax.data.pool import Pool
from tsr_jax.signs.gtsrb import GTSRB_NAMES

IMAGES_PER_CLASS = (80, 10, 10)  # in each split


def read_drawn(size: int) -> Pool:
    from tsr_jax.drawing import draw_signs

    classes = len(GTSRB_NAMES)
    splits = np.repeat(np.arange(len(IMAGES_PER_CLASS)), np.multiply(IMAGES_PER_CLASS, classes))
    labels = np.arange(len(splits)) % classes
    names = [f"drawing {row}" for row in range(len(labels))]
    return Pool(
        images=np.ascontiguousarray(draw_signs(labels, size, 0)),
        names=names,
        labels=[str(label) for label in labels],
        splits=splits.tolist(),
        tracks=names,
        is_gtsrb=True,
        notices=["These are DRAWN signs, not photographs: the metrics say nothing about GTSRB."],
    )
