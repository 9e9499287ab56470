"""Shared fixtures. No test touches the user's cache or data."""

import os

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TSR_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("TSR_DATA_DIR", None)


@pytest.fixture(scope="session")
def drawn(private_cache):
    """The data set of --dataset=drawn: 3,440 / 430 / 430 images."""
    return load_dataset(DataConfig(dataset="drawn"))


@pytest.fixture(scope="session")
def small_data_dir(tmp_path_factory):
    """Drawn signs in the directories 0 to 42, 172 / 43 / 43, for --class_names=gtsrb."""
    from tsr_jax.drawing import draw_signs

    root = tmp_path_factory.mktemp("data") / "signs"
    for seed, (split, count) in enumerate({"train": 4, "valid": 1, "test": 1}.items()):
        labels = np.repeat(np.arange(43), count)
        for row, image in enumerate(draw_signs(labels, 32, seed)):
            directory = root / split / str(labels[row])
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / f"{row}.png")
    return root
