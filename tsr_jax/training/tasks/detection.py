"""Proposing boxes, as a task for the trainer."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.backends import optimize_pixelwise
from tsr_jax.config import Config, ModelConfig
from tsr_jax.core import augment, steps
from tsr_jax.core.preprocess import to_float
from tsr_jax.core.randomness import make_example_keys
from tsr_jax.core.steps import Batch, TrainState
from tsr_jax.core.tiles import RECEPTIVE_FIELD, STRIDE
from tsr_jax.data import load_dataset
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.data.readers.gtsdb import is_gtsdb, read_scenes
from tsr_jax.data.scene_splits import split_scenes
from tsr_jax.data.scenes import Scene
from tsr_jax.drawing.patches import PATCH_SIZE
from tsr_jax.errors import UserError
from tsr_jax.inference.proposals import MIN_LOGIT, select_proposals
from tsr_jax.inference.pyramid_search import search_tiles
from tsr_jax.io import images
from tsr_jax.metrics.average_precision import FrameBoxes, compute_average_precision
from tsr_jax.models.builtin import apply_proposer, create_proposer
from tsr_jax.models.proposer import compute_patch_loss
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files
from tsr_jax.training.task import Evaluator, Task, get_program_settings
from tsr_jax.training.tasks.streets import load_patch_pool

THRESHOLD = 0.6  # of a sign's confidence, which the classifier shares in
BOX_SCALE = 1.06  # people draw a box a little larger than the sign, and our pasted boxes are exact
TRAIN_FRAMES_SCORED = 50
_WARPS = ("flip", "rescale", "skew", "rotate", "shift")


def create_task(config: Config) -> Detection:
    if not _matches_tile_geometry(config.model):
        raise UserError(
            "--conv_widths, --conv_sizes and --conv_strides must have one length, and give a "
            f"receptive field of {RECEPTIVE_FIELD} pixels at a stride of {STRIDE}. "
            "Start from --flagfile=detector."
        )
    return Detection(config, *load_sources(config))


def load_sources(config: Config) -> tuple[Sequence[Scene], Dataset | None]:
    """The scenes of --scenes_dir with GTSRB from --data_dir, or the scenes of --data_dir alone."""
    if not config.training.min_epoch_size:
        raise UserError("A detector requires --min_epoch_size, the number of patches per epoch.")
    if warps := [name for name in _WARPS if config.to_dict()[name]]:
        raise UserError(f"A detector poses its signs as it pastes them. Leave out --{warps[0]}.")
    if is_gtsdb(config.data.data_dir):
        return read_scenes(config.data.data_dir), None
    if not is_gtsdb(config.augment.scenes_dir):
        raise UserError(
            "A detector learns from road scenes. Give --scenes_dir=, GTSDB's directory with gt.txt "
            "or its zip, and GTSRB as --data_dir=."
        )
    signs = load_dataset(config.data)
    if not signs.classes.is_gtsrb:
        raise UserError("A detector masks signs by their class's shape: --data_dir must be GTSRB.")
    return read_scenes(config.augment.scenes_dir), signs


def _matches_tile_geometry(shape: ModelConfig) -> bool:
    if not len(shape.conv_widths) == len(shape.conv_sizes) == len(shape.conv_strides):
        return False
    *steps, stride = np.cumprod((1, *shape.conv_strides))
    return (1 + (np.array(shape.conv_sizes) - 1) @ steps, stride) == (RECEPTIVE_FIELD, STRIDE)


@dataclass(frozen=True)
class DetectionObjective:
    """The objective: labels are each patch's boxes."""

    config: Config
    compute_loss: Callable[[Array, Array], tuple[Array, Array]] = compute_patch_loss
    per_device = True

    def init(self, key: Array) -> Variables:
        return dict(
            create_proposer(self.config.model).init(
                key, jnp.zeros((1, PATCH_SIZE, PATCH_SIZE, 3), jnp.uint8)
            )
        )

    def apply(self, variables: Variables, images: Array, train: bool, **options: Any) -> Any:
        return apply_proposer(self.config.model, variables, images, train, **options)

    def train_step(
        self, state: TrainState, batch: Batch, key: Array, axis_name: str | None
    ) -> tuple[TrainState, dict[str, Array]]:
        keys = make_example_keys(key, len(batch["images"]))
        perturb = optimize_pixelwise(
            functools.partial(augment.apply_photometric, config=self.config.augment)
        )
        pixels = perturb(to_float(batch["images"]), keys)
        return steps.train_step(
            state,
            batch | {"images": pixels},
            key,
            loss=lambda cells, boxes: jax.vmap(self.compute_loss)(cells, boxes)[0],
            correct=lambda cells, boxes: jax.vmap(self.compute_loss)(cells, boxes)[1],
            axis_name=axis_name,
        )

    def eval_step(self, state: TrainState, batch: Batch) -> dict[str, Array]:
        variables = {"params": state.params, "batch_stats": state.batch_stats}
        return {"outputs": self.apply(variables, batch["images"], train=False)}


class Detection(Task):
    """An example is a composed patch, shifted against the grid of cells. Its index says both."""

    name = "gtsdb"

    def __init__(self, config: Config, scenes: Sequence[Scene], signs: Dataset | None) -> None:
        self.config, self.splits, self.signs = config, split_scenes(scenes), signs
        if not self.splits["train"]:
            raise UserError("There are no training frames, which are those numbered 0 to 499.")
        self.size = config.training.min_epoch_size
        self.objective: DetectionObjective = DetectionObjective(get_program_settings(config))
        self.fingerprint = _compute_fingerprint(scenes, signs)
        self.notices: tuple[str, ...] = (
            "A detector's accuracy is the average precision of its boxes, whatever their class. "
            "`tsr evaluate` scores it with the classifier.",
        )
        if signs is None:
            self.notices += (
                "Only drawn signs are pasted in. To add GTSRB's, give it as --data_dir and the "
                "scenes as --scenes_dir.",
            )

    @functools.cached_property
    def pool(self) -> list[Split]:
        return load_patch_pool(self.config, self.splits["train"], self.signs)

    def initialize_variables(self, fresh: Variables) -> Variables:
        if not (source := self.config.training.init_from):
            return fresh
        base = self.get_base_variables(model_files.read_model(source, model_files.DETECTOR))
        if jax.tree.map(np.shape, base) != jax.tree.map(np.shape, fresh):
            raise UserError(f"--init_from={source} is not a network with these --conv_widths.")
        return base

    def get_base_variables(self, base: TrainedModel) -> Variables:
        """The variables of --init_from, as they were before `finish`."""
        return scale_boxes(base.variables, 1 / BOX_SCALE)

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        count = len(self.pool) * len(self.pool[0])
        rng = np.random.default_rng([self.config.training.seed, epoch])
        patches = np.resize(rng.permutation(count), self.size)
        return patches * STRIDE**2 + rng.integers(STRIDE**2, size=self.size)

    def get_examples(self, indices: np.ndarray) -> Batch:
        side, sizes = PATCH_SIZE - STRIDE, (len(self.pool), len(self.pool[0]), STRIDE, STRIDE)
        pixels, labels = [], []
        for shard, index, y, x in np.transpose(np.unravel_index(indices, sizes)).tolist():
            pixels.append(self.pool[shard].images[index, y : y + side, x : x + side])
            patch_boxes = self.pool[shard].labels[index]
            labels.append(drop_negatives(patch_boxes - np.float32((x, y, x, y, 0))))
        return {"images": np.stack(pixels), "labels": np.stack(labels)}

    def validate(self, evaluator: Evaluator) -> dict[str, float]:
        return _score_scenes(self.splits["validation"], evaluator)

    def create_model(self, variables: Variables) -> TrainedModel:
        return TrainedModel(
            self.config, Classes.from_names(("sign",)), variables, threshold=THRESHOLD
        )

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        splits = self.splits | {"train": self.splits["train"][:TRAIN_FRAMES_SCORED]}
        scores = {name: _score_scenes(scenes, evaluator) for name, scenes in splits.items()}
        metrics = {name: score for name, score in scores.items() if score}
        return self.create_model(scale_boxes(variables, BOX_SCALE)), metrics


def drop_negatives(labels: np.ndarray) -> np.ndarray:
    """Boxes [..., 5] with the negative kinds as padding, which the loss would otherwise ignore."""
    return labels * (labels[..., 4:] >= 0)


def scale_boxes(variables: Variables, factor: float) -> Variables:
    bias = variables["params"]["bias"] + np.log(np.float32([1, 1, 1, factor, factor]))
    return {**variables, "params": {**variables["params"], "bias": bias}}


def _score_scenes(scenes: Sequence[Scene], evaluator: Evaluator) -> dict[str, float]:
    """Empty for scenes without signs. The loss is what the average precision falls short of 1."""
    frames = []
    for scene in scenes:
        pixels = np.asarray(images.open_image(scene.path)[0])
        proposals = select_proposals(
            *search_tiles(pixels, evaluator, MIN_LOGIT), pixels.shape[1::-1]
        )
        frames.append(FrameBoxes(scene.boxes, proposals.boxes, proposals.confidences))
    if (precision := compute_average_precision(frames)) is None:
        return {}
    count = sum(len(scene.boxes) for scene in scenes)
    return {"accuracy": precision, "loss": 1 - precision, "count": count}


def _compute_fingerprint(scenes: Sequence[Scene], signs: Dataset | None) -> str:
    digest = hashlib.sha256(signs.fingerprint.encode() if signs else b"")
    for scene in scenes:
        digest.update(b"%d" % scene.number + scene.boxes.tobytes() + scene.path.read_bytes())
    return digest.hexdigest()
