"""The first stage of a `boxes` run: fine-tunes the proposer on the user's scenes."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.config import Config
from tsr_jax.core.steps import Batch
from tsr_jax.data.scenes import SceneSet
from tsr_jax.inference.proposal_generator import ProposalGenerator
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.training.task import Evaluator, Task, get_program_settings
from tsr_jax.training.tasks.boxes.patches import VARIANT_COUNT, AnnotatedPatches, extract_patches
from tsr_jax.training.tasks.detection import DetectionObjective

DIRECTORY = "proposer"  # in the run directory
EPOCHS = 4
SAMPLES_PER_PATCH = 8  # extracting a patch costs more than training on it
MIN_SAMPLES_PER_SIGN = 16  # for a large set that exceeds --proposer_patches
MAX_PATCHES = 24_000  # held at once: 560 MB
# Like `detector.flags`, with less augmentation, since the base model is pretrained.
RECIPE = {
    "light": 0.7,
    "glare": 0.1,
    "optimizer": "muon",
    "adam_b2": 0.99,
    "schedule": "linear",
    "weight_decay": 0.01,
}
ADAM_TO_MUON = 0.4  # the ratio of their learning rates


class ProposerFineTuning(Task):
    """A nested detector run. A row encodes a patch and its variant."""

    def __init__(
        self, outer: Config, data: SceneSet, fingerprint: str, base_model: TrainedModel
    ) -> None:
        self.name, self.fingerprint = data.name, fingerprint
        self._scenes, self._base_model = data.splits["train"], base_model
        signs, training = sum(len(scene.boxes) for scene in self._scenes), outer.training
        self.size = -(-max(training.proposer_patches, MIN_SAMPLES_PER_SIGN * signs) // EPOCHS)
        self.config = Config(outer.data, model=base_model.config.model, run=outer.run).replace(
            **RECIPE,
            learning_rate=ADAM_TO_MUON * training.proposer_learning_rate,
            muon_learning_rate=training.proposer_learning_rate,
            epochs=EPOCHS,
            min_epoch_size=self.size,
            seed=training.seed,
            batch_size=training.batch_size,
            init_from=training.init_from,
            bfloat16=outer.model.bfloat16,
            float32=outer.model.float32,
            workdir=str(Path(outer.run.workdir, DIRECTORY)),
        )
        self.objective = DetectionObjective(get_program_settings(self.config))

    @functools.cached_property
    def _patches(self) -> AnnotatedPatches:
        count, seed = (
            min(-(-self.size * EPOCHS // SAMPLES_PER_PATCH), MAX_PATCHES),
            self.config.training.seed,
        )
        return extract_patches(self._scenes, ProposalGenerator(self._base_model), count, seed)

    def initialize_variables(self, fresh: Variables) -> Variables:
        return self._base_model.variables

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self.config.training.seed, epoch])
        patches = np.resize(rng.permutation(len(self._patches.pixels)), self.size)
        return patches * VARIANT_COUNT + rng.integers(VARIANT_COUNT, size=self.size)

    def get_examples(self, rows: np.ndarray) -> Batch:
        return self._patches.get_variants(*np.divmod(rows, VARIANT_COUNT))

    def validate(self, evaluator: Evaluator) -> dict[str, float]:
        return {}

    def create_model(self, variables: Variables) -> TrainedModel:
        return dataclasses.replace(self._base_model, config=self.config, variables=variables)

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        return self.create_model(variables), {}
