"""Writes GTSRB's training images with every third track as validation, and no test set.

    python experiments/hold_out_third.py GTSRB THIRD

The usual 147 validation signs are too few to tell close settings apart; this has 438.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset


def main(data_dir: str, output: str) -> None:
    dataset = load_dataset(DataConfig(data_dir=data_dir))
    train, validation = dataset.train, dataset.validation
    if train.tracks is None:
        sys.exit(f"{data_dir} does not name its tracks. Give the official or Kaggle layout.")
    images = np.concatenate([train.images, validation.images])
    labels = np.concatenate([train.labels, validation.labels])
    tracks = np.concatenate([train.tracks, validation.tracks + train.tracks.max() + 1])
    held_out = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        ranks = np.unique(tracks[labels == label], return_inverse=True)[1]
        held_out[labels == label] = ranks % 3 == 1
    Path(output).mkdir(parents=True)
    for name, rows in {"train": ~held_out, "valid": held_out}.items():
        content = {"features": images[rows], "labels": labels[rows]}
        Path(output, f"{name}.p").write_bytes(pickle.dumps(content))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
