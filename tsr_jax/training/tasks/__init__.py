"""The problems that the trainer solves, by --task."""

import importlib
from typing import TYPE_CHECKING

import numpy as np

from tsr_jax.config import Config
from tsr_jax.data import Dataset, load_dataset
from tsr_jax.data.leakage import exclude_trained
from tsr_jax.data.scene_loading import load_scenes
from tsr_jax.data.scenes import SceneSet
from tsr_jax.training.record import EXAMPLES_KEY
from tsr_jax.training.task import Task
from tsr_jax.training.tasks import adapt
from tsr_jax.training.tasks.classification import Classification

if TYPE_CHECKING:
    from tsr_jax.training.resuming import ResumePoint
    from tsr_jax.training.setup import Setup

# Tasks that read or draw their own data: the module with `create_task(config)`, and the data's
# name in the default --workdir. They are imported on demand.
STANDALONE_TASKS = {
    "detect": ("detection", "gtsdb"),
    "verify": ("verification", "gtsdb"),
    "find_boards": ("boards", "gtsdb"),
    "read_text": ("text", "drawn"),
    "find_lines": ("text", "drawn"),
    "find_plates": ("text", "drawn"),
}


def load_data(config: Config) -> Dataset | SceneSet | None:
    """Return None for a standalone task."""
    if config.model.task == "boxes":
        return load_scenes(config.data.data_dir)
    return load_dataset(config.data) if config.model.is_classifier else None


def get_data_name(config: Config, data: Dataset | SceneSet | None) -> str:
    return STANDALONE_TASKS[config.model.task][1] if data is None else data.name


def create_task(
    setup: Setup,
    data: Dataset | SceneSet | None,
    resumed: ResumePoint | None,
    inherited: np.ndarray,
) -> Task:
    """`inherited` are the digests of the base model's training images, which are not held out."""
    config, base_model = setup.config, setup.base_model
    if data is None:
        module = importlib.import_module(f"{__name__}.{STANDALONE_TASKS[config.model.task][0]}")
        return module.create_task(config)
    model = resumed.model if resumed else base_model
    config = adapt.adapt_to_base_model(config, model.config if model else None)
    if isinstance(data, SceneSet):
        from tsr_jax.training.tasks.boxes import Boxes  # imports the whole detector

        return Boxes(config.replace(task="classify"), data, base_model, setup.plugins, inherited)
    if resumed:
        data = data.match_fingerprint(resumed.record.data[EXAMPLES_KEY])
    data = exclude_trained(data, inherited)
    return Classification(config, data, base_model, setup.plugins, inherited)
