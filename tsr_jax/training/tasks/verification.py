"""Verifying proposals, as a task for the trainer. It uses the proposer's patches and its loss."""

import functools
from typing import Any

import jax
import numpy as np
from PIL import Image

from tsr_jax.config import Config
from tsr_jax.core import boxes, tiles
from tsr_jax.core.steps import Batch
from tsr_jax.core.verification import WINDOW_SIZE
from tsr_jax.drawing import patches
from tsr_jax.inference.batch_runner import BatchRunner
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.storage import model_files
from tsr_jax.training.task import Evaluator
from tsr_jax.training.tasks.detection import Detection, drop_negatives, load_sources

SIGN_PART = 3  # a kind of candidate beside those of `patches`: a small window inside a large sign
KIND_SHARES = {
    patches.REAL_SIGN: 0.16,
    patches.PASTED_SIGN: 0.34,
    patches.FALSE_POSITIVE: 0.39,
    patches.DECOY: 0.08,
    SIGN_PART: 0.03,
}
JITTER_COUNT = 4096  # an example's index is that of its candidate times this, plus its jitter's
VALIDATION_COUNT = 2048
DIFFICULTY_LIMITS = (0.06, 0.4)  # the upper limit bounds the weight of illegible signs


def create_task(config: Config) -> Verification:
    return Verification(config, *load_sources(config))


class Verification(Detection):
    """An example is a jittered window around a box of a patch, with the patch's boxes as labels."""

    def get_base_variables(self, base: TrainedModel) -> Variables:
        return (base.verifier or base).variables

    @functools.cached_property
    def candidates(self) -> np.ndarray:
        """[n, 6]: shard, patch, kind, and the centre and size of the box."""
        parts = []
        for shard_index, shard in enumerate(self.pool):
            patch_indices, box_indices = np.nonzero(shard.labels[..., 4])
            labels = shard.labels[patch_indices, box_indices]
            centres, kinds = boxes.compute_centres(labels[:, :4]), labels[:, 4]
            sizes = tiles.compute_sign_size(boxes.compute_sizes(labels[:, :4]))
            is_large = sizes > 2 * tiles.SIGN_SIZES[1]
            kinds, sizes = np.where(is_large, SIGN_PART, kinds), np.where(is_large, 22, sizes)
            is_inside = np.abs(centres - patches.PATCH_SIZE / 2).max(-1) + 0.7 * sizes < 64
            columns = np.full(len(kinds), shard_index), patch_indices, kinds, centres, sizes
            parts.append(np.column_stack(columns)[is_inside & (sizes > 11) & (sizes < 44)])
        return np.concatenate(parts)

    @functools.cached_property
    def jitters(self) -> np.ndarray:
        """[JITTER_COUNT, 3]: offsets as shares of the size, and the logarithm of a scale."""
        rng = np.random.default_rng(0)
        spread = np.where(rng.random((JITTER_COUNT, 1)) < 0.35, 2.5, 1)
        spread[0] = 0  # for `difficulties`
        return rng.normal(0, (0.07, 0.07, 0.12), (JITTER_COUNT, 3)) * spread

    @functools.cached_property
    def difficulties(self) -> np.ndarray:
        """[n]: each candidate's sampling weight, which grows with the error of --init_from."""
        if not (source := self.config.training.init_from):
            return np.ones(len(self.candidates))
        base = model_files.read_model(source, model_files.DETECTOR)
        runner, count = BatchRunner(base.verifier or base), len(self.candidates)
        batches = np.split(np.arange(count) * JITTER_COUNT, range(4096, count, 4096))
        cells = [runner.submit(self.get_examples(each)["images"])()[0] for each in batches]
        scores = 1 / (1 + np.exp(-np.concatenate(cells).reshape(-1, 5)[:, 0]))
        is_sign = np.isin(self.candidates[:, 2], (patches.REAL_SIGN, patches.PASTED_SIGN))
        return np.abs(scores - is_sign).clip(*DIFFICULTY_LIMITS)

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self.config.training.seed, epoch])
        kinds, inverse = np.unique(self.candidates[:, 2], return_inverse=True)
        shares = np.array([KIND_SHARES[kind] for kind in kinds])
        weights = self.difficulties * (shares / np.bincount(inverse, self.difficulties))[inverse]
        chosen = rng.choice(len(weights), self.size, p=weights / weights.sum())
        return chosen * JITTER_COUNT + rng.integers(JITTER_COUNT, size=self.size)

    def get_examples(self, indices: np.ndarray) -> Batch:
        candidates = self.candidates[indices // JITTER_COUNT]
        jitters, sizes = self.jitters[indices % JITTER_COUNT], candidates[:, 5:]
        offsets = jitters[:, :2] * sizes * np.where(candidates[:, 2:3] == SIGN_PART, 6, 1)
        sides = sizes * np.exp(jitters[:, 2:]) * WINDOW_SIZE / tiles.ANCHOR_SIZE
        windows = boxes.make_boxes(candidates[:, 3:5] + offsets, sides).round()
        images, labels = [], []
        for (shard, patch), window in zip(candidates[:, :2].astype(int), windows, strict=True):
            image = Image.fromarray(self.pool[shard].images[patch]).crop(tuple(window.tolist()))
            images.append(image.resize((WINDOW_SIZE, WINDOW_SIZE), Image.Resampling.BILINEAR))
            labels.append(self.pool[shard].labels[patch])
        scaled = np.stack(labels)
        scaled[..., :4] -= np.tile(windows[:, None, :2], 2)
        scaled[..., :4] *= np.tile(WINDOW_SIZE / boxes.compute_sizes(windows)[:, None], 2)
        return {"images": np.array(images, np.uint8), "labels": drop_negatives(scaled)}

    def validate(self, evaluator: Evaluator) -> dict[str, float]:
        """On unaugmented windows of the pool, so it shows convergence and not generalization."""
        batch = self.get_examples(self.get_epoch_order(0)[:VALIDATION_COUNT])
        cells = jax.numpy.asarray(evaluator(batch["images"]))
        losses, hits = jax.vmap(self.objective.compute_loss)(cells, batch["labels"])
        return {"accuracy": float(np.mean(hits)), "loss": float(np.mean(losses))}

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        metrics = self.validate(evaluator) | {"count": min(self.size, VALIDATION_COUNT)}
        return self.create_model(variables), {"train": metrics}
