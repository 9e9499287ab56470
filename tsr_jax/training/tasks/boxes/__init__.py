"""The `boxes` recipe: from labelled road photos, one model that detects and classifies signs.

A proposer is fine-tuned first, as a run of its own. The classifier then learns the user's classes,
and to reject that proposer's false positives. The stored model holds both.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tsr_jax.config import Config
from tsr_jax.core import boxes
from tsr_jax.core.detections import Detections
from tsr_jax.core.steps import Batch
from tsr_jax.data import scene_loading
from tsr_jax.data.dataset import Split
from tsr_jax.data.scenes import Scene, SceneSet
from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.detector import Detector
from tsr_jax.inference.few_shot.open_set import add_open_set_rejection
from tsr_jax.inference.proposal_generator import ProposalGenerator
from tsr_jax.inference.scene_detection import SceneDetections, detect_scenes
from tsr_jax.metrics import calibration, detection
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.storage.model_files import DETECTOR, read_model_file
from tsr_jax.storage.trained_on import TrainedOn
from tsr_jax.training.plugins import Plugins
from tsr_jax.training.task import Evaluator, Task, compute_accuracy_and_loss, get_program_settings
from tsr_jax.training.tasks import adapt
from tsr_jax.training.tasks.boxes.crops import extract_labelled_crops, sample_crops
from tsr_jax.training.tasks.boxes.proposer_task import ProposerFineTuning
from tsr_jax.training.tasks.classification_objective import ClassificationObjective
from tsr_jax.training.tasks.mixture import Mixture, make_mixture

MIN_SAMPLES_PER_SIGN = 3  # per epoch; for a large set that exceeds --min_epoch_size
THRESHOLD_RANGE = (0.4, 0.8)  # clips the fitted threshold, which few scenes determine poorly
MAX_REJECTION_RATE = 0.03  # of held-out signs; low, since the head also learns unlabelled signs
TINY_SIGN_SIZE = 16  # pixels
MAX_TINY_FRACTION = 0.05  # with more tiny signs than this, images are magnified
_DRAWN_ONLY = ("flip", "drawn_share", "noisy_copies", "drawings_dir")


class Boxes(Task):
    """A resumed run needs no `base_model`."""

    validates_examples = True

    def __init__(
        self,
        config: Config,
        data: SceneSet,
        base_model: TrainedModel | None,
        plugins: Plugins,
        inherited: np.ndarray,
    ) -> None:
        if unused := [name for name in _DRAWN_ONLY if config.to_dict()[name]]:
            raise UserError(f"--{unused[0]} is not for photos with boxes. Leave it out.")
        if not (signs := sum(len(scene.boxes) for scene in data.splits["train"])):
            raise UserError(f"{config.data.data_dir} has no box in its training photos.")
        self.config, self.data, self.base_model = config, data, base_model
        self.name, self.notices = data.name, tuple(data.notices)
        self.digests = {scene: scene_loading.compute_image_digest(scene) for scene in data.scenes}
        self.fingerprint = scene_loading.compute_fingerprint(data, self.digests)
        self.size = max(config.training.min_epoch_size, MIN_SAMPLES_PER_SIGN * signs)
        self.objective = ClassificationObjective(
            get_program_settings(config), len(data.classes), plugins
        )
        self.supports_multi_step = self.objective.is_loopable
        training_digests = np.unique(
            np.array([self.digests[s] for s in data.splits["train"]], np.uint64)
        )
        self._trained_on = TrainedOn(training_digests, (), inherited)
        self.trained = set(self._trained_on.digests.tolist())  # never scored
        self.scored: SceneDetections = {}
        base_proposer = (
            base_model.proposer if base_model and base_model.proposer else read_model_file(DETECTOR)
        )
        magnify = config.model.magnify or _choose_magnification(data.splits["train"])
        self.proposer = dataclasses.replace(
            base_proposer, config=base_proposer.config.replace(magnify=magnify)
        )
        if config.training.proposer_patches:  # the verifier would reject newly learned signs
            self.proposer = dataclasses.replace(self.proposer, verifier=None, board_finder=None)
        if magnify > 1 and not config.model.magnify:
            self.notices += (
                "Many signs are tiny, so this run searches at twice the size, in four times as "
                "long. --magnify=1 turns that off.",
            )

    def describe_training_data(self) -> TrainedOn:
        return self._trained_on

    def prepare(self, resumed: TrainedModel | None, train: Callable[[Task], TrainedModel]) -> None:
        """Fine-tune the proposer, whose false positives the classifier then learns to reject."""
        if resumed and resumed.proposer:
            self.proposer = resumed.proposer
        elif self.config.training.proposer_patches:
            stage = ProposerFineTuning(self.config, self.data, self.fingerprint, self.proposer)
            self.proposer = train(stage)
        self.row_count = len(self._mixture.sample_weights)

    @functools.cached_property
    def _mixture(self) -> Mixture:
        config, scenes = self.config, self.data.splits["train"]
        size, seed = config.data.image_size, config.training.seed
        crops = sample_crops(
            scenes, len(self.data.classes), ProposalGenerator(self.proposer), size, seed
        )
        others = crops.others if config.augment.unknown_share and len(crops.others) else None
        mixture = make_mixture(config, crops.signs, None, others)
        weights = mixture.sample_weights * self.size / mixture.sample_weights.sum()
        return dataclasses.replace(mixture, sample_weights=weights)

    @functools.cached_property
    def _validation(self) -> Split | None:
        return extract_labelled_crops(
            self._get_held_out_scenes("validation"), self.config.data.image_size
        )

    def _get_held_out_scenes(self, split: str) -> list[Scene]:
        return [s for s in self.data.splits[split] if self.digests[s] not in self.trained]

    def initialize_variables(self, fresh: Variables) -> Variables:
        return adapt.replace_head(self.base_model, fresh) if self.base_model else fresh

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        training = self.config.training
        return self._mixture.sample_indices(training.seed, epoch, shuffle=training.shuffle)

    def get_examples(self, rows: np.ndarray) -> Batch:
        return self._mixture.load_examples(rows)

    def validate(self, evaluator: Evaluator) -> dict[str, float]:
        """Score the classifier on the ground-truth boxes."""
        if (split := self._validation) is None:
            return {}
        return compute_accuracy_and_loss(evaluator, split)

    def create_model(self, variables: Variables) -> TrainedModel:
        network = self.objective.plugins.network
        proposer = dataclasses.replace(self.proposer, threshold=calibration.DEFAULT_THRESHOLD)
        return TrainedModel(
            self.config,
            self.data.classes,
            variables,
            threshold=calibration.DEFAULT_THRESHOLD,
            network_fingerprint=network.fingerprint if network else None,
            user_network=network,
            proposer=proposer,
        )

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        """Fits the temperature and the threshold on validation, and scores the whole detector."""
        model = self.create_model(variables)
        if self.config.training.calibrate and (crops := self._validation):
            logits = evaluator(crops.images)[:, : len(model.classes)]
            temperature = calibration.fit_temperature(logits, crops.labels)
            model = dataclasses.replace(model, temperature=temperature)
        model = add_open_set_rejection(
            model, self._mixture.real, self._validation, MAX_REJECTION_RATE
        )
        detector = Detector(self.proposer, Classifier(model))
        threshold, metrics = calibration.DEFAULT_THRESHOLD, {}
        for name in ("validation", "test"):
            scenes = self._get_held_out_scenes(name)
            if any(len(scene.boxes) for scene in scenes):
                truths, detections = (
                    [scene.truth for scene in scenes],
                    detect_scenes(detector, scenes),
                )
                self.scored |= dict(
                    zip((s.path.absolute() for s in scenes), detections, strict=True)
                )
                if name == "validation":
                    threshold = detection.find_best_threshold(truths, detections, THRESHOLD_RANGE)
                metrics[name] = self._compute_metrics(truths, detections, threshold)
        proposer = dataclasses.replace(detector.model, threshold=threshold)
        fitted = {"temperature": model.temperature, "threshold": threshold}
        return dataclasses.replace(model, proposer=proposer), metrics | fitted

    def _compute_metrics(
        self,
        truths: Sequence[detection.GroundTruth],
        detections: Sequence[Detections],
        threshold: float,
    ) -> dict[str, Any]:
        """A sweep compares runs by "accuracy", which here is mAP50."""
        scores = detection.score_boxes(truths, detections, self.data.classes.names, threshold)
        summary = {"accuracy": scores.map50, "loss": 1 - scores.map50, "count": scores.signs}
        return summary | dataclasses.asdict(scores)


def _choose_magnification(scenes: Sequence[Scene]) -> int:
    sizes = boxes.compute_sizes(np.concatenate([scene.boxes for scene in scenes])).max(axis=1)
    return 2 if np.mean(sizes < TINY_SIGN_SIZE) > MAX_TINY_FRACTION else 1
