"""Finding the board that a sign is printed on, as a task for the trainer.

The other networks box the disc of a zone sign, which alone is a plain limit. This one sees a sign
in a wider window, and outputs whether it is printed on a board, and the board's box.
"""

import functools
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tsr_jax.config import Config
from tsr_jax.core.steps import Batch
from tsr_jax.data.dataset import Split
from tsr_jax.drawing import patches
from tsr_jax.errors import UserError
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.training.task import get_program_settings
from tsr_jax.training.tasks import board_images, shards
from tsr_jax.training.tasks.detection import DetectionObjective, load_sources
from tsr_jax.training.tasks.verification import Verification

SHARD_COUNT, SHARD_SIZE = 2, 36_000


def create_task(config: Config) -> BoardFinding:
    if not config.augment.drawings_dir:
        raise UserError("--task=find_boards requires --drawings_dir.")
    task = BoardFinding(config, *load_sources(config))
    task.objective = DetectionObjective(get_program_settings(config), compute_board_loss)
    return task


def compute_board_loss(cells: Array, label: Array) -> tuple[Array, Array]:
    """The loss of one cell [1, 1, 5], and whether it is right. `label` is a cell, with 0 or 1."""
    cell, is_board = cells.reshape(5), label[0]
    box_loss = jnp.abs(cell[1:] - label[1:]) @ jnp.array([1.0, 1, 2, 2])
    score_loss = optax.sigmoid_binary_cross_entropy(cell[0], is_board)
    return score_loss + is_board * box_loss, (cell[0] > 0) == (is_board > 0)


class BoardFinding(Verification):
    """An example is a window around a sign, on a patch of the proposer's pool."""

    @functools.cached_property
    def windows(self) -> list[Split]:
        directory, seed = self.config.augment.drawings_dir, self.config.training.seed
        real = self.candidates[self.candidates[:, 2] == patches.REAL_SIGN]
        real = real[real[:, 0] == 0]
        backgrounds = self.pool[0].images[real[:, 1].astype(int)[:4000]]
        render = functools.partial(
            board_images.render_shard, directory, backgrounds, real[:4000, 3:], SHARD_SIZE, seed
        )
        cache_key = Path(board_images.__file__).read_bytes(), SHARD_SIZE, seed, self.fingerprint
        return shards.load_shards(
            render, SHARD_COUNT, (cache_key, shards.compute_fingerprint(directory, ()))
        )

    def get_base_variables(self, base: TrainedModel) -> Variables:
        return super().get_base_variables(base.board_finder or base)

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self.config.training.seed, epoch])
        return np.resize(rng.permutation(SHARD_COUNT * SHARD_SIZE), self.size)

    def get_examples(self, indices: np.ndarray) -> Batch:
        pairs = [(self.windows[index % SHARD_COUNT], index // SHARD_COUNT) for index in indices]
        return {
            "images": np.stack([shard.images[index] for shard, index in pairs]),
            "labels": np.stack([shard.labels[index] for shard, index in pairs]),
        }
