"""What the headline script needs from JAX or from the data, done in a process of its own.

A driver that held either would compete with what it times, and would count in its peak memory.
"""

import json
import sys
from typing import Any

import numpy as np
import timing

from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset
from tsr_jax.signs.gtsrb import GTSRB_MIRRORS


def write_arrays(data_dir: str, arrays: str) -> dict[str, Any]:
    """Our own splits, for the peers."""
    dataset = load_dataset(DataConfig(data_dir=data_dir))
    parts = dataset.splits.items()
    np.savez(
        arrays,
        **{f"{name}_images": split.images for name, split in parts},
        **{f"{name}_labels": split.labels for name, split in parts},
    )
    mirrors = GTSRB_MIRRORS if dataset.classes.is_gtsrb else {}
    return {
        "classes": len(dataset.class_names),
        "mirrors": [mirrors.get(label, -1) for label in range(len(dataset.class_names))],
    }


def measure_inference(
    checkpoint: str, arrays: str, reference: str, seconds: float
) -> dict[str, float]:
    """Seconds a call by batch size. Leaves weights and logits for the peer to check itself by."""
    from flax.traverse_util import flatten_dict

    import tsr_jax

    classifier = tsr_jax.load(checkpoint)
    images = np.load(arrays)["validation_images"]
    images = np.resize(images[::17], (256, *images.shape[1:]))
    weights = flatten_dict(classifier.model.variables, sep="/")
    np.savez(reference, images=images, logits=classifier.compute_logits(images), **weights)
    return {
        str(n): timing.measure_median_seconds(
            lambda n=n: classifier.probabilities(images[:n]), seconds
        )
        for n in (1, 256)
    }


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (write_arrays, measure_inference)}
    print(json.dumps(jobs[sys.argv[1]](**json.loads(sys.argv[2]))))
