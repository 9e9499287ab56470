"""Image classification, as a task for the trainer."""

import dataclasses
import zlib
from typing import Any

import numpy as np

from tsr_jax.config import Config
from tsr_jax.core.preprocess import LUMA
from tsr_jax.core.steps import Batch
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.errors import UserError
from tsr_jax.inference.few_shot.open_set import add_open_set_rejection
from tsr_jax.inference.predictions import CachedScores
from tsr_jax.metrics import calibration, classification
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.signs.catalogue import get_catalogue_classes
from tsr_jax.signs.classes import GTSRB
from tsr_jax.storage import trained_on
from tsr_jax.training.plugins import Plugins
from tsr_jax.training.task import Evaluator, Task, compute_accuracy_and_loss, get_program_settings
from tsr_jax.training.tasks import adapt, catalogue_images, synthetic_data
from tsr_jax.training.tasks.classification_objective import ClassificationObjective
from tsr_jax.training.tasks.mixture import make_mixture

MAX_LOGITS = 8_000_000  # held at once to calibrate; a larger validation set is sampled


class Classification(Task):
    """`config` is already adapted to `base_model`, which a resumed run does not need."""

    validates_examples = True

    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        base_model: TrainedModel | None = None,
        plugins: Plugins | None = None,
        inherited: np.ndarray = trained_on.EMPTY,
    ) -> None:
        if len(np.unique(dataset.train.labels)) < 2:
            raise UserError(
                f"{config.data.data_dir or dataset.name} has training images of fewer than two "
                "classes. Give --data_dir the directory that holds one directory for each class."
            )
        config, notices = adapt.adapt_to_data(config, dataset.classes)
        if config.augment.drawings_dir:
            dataset = dataclasses.replace(dataset, classes=get_catalogue_classes())
        self.config, self.dataset, self.base_model = config, dataset, base_model
        self.name, self.fingerprint = dataset.name, dataset.fingerprint
        self.notices = (*dataset.notices, *notices)
        self.class_count = len(dataset.class_names)
        self.objective = ClassificationObjective(
            get_program_settings(config), self.class_count, plugins or Plugins()
        )
        noisy = synthetic_data.create_noisy_copies(config, dataset.train)
        drawn = synthetic_data.draw_synthetic_images(config)
        if drawn is not None:  # other backgrounds are other data
            self.fingerprint += f"+{zlib.crc32(drawn.images.data):08x}"
        self.mixture = make_mixture(config, dataset.train, noisy, drawn)
        self._has_unknown = self.objective.network.outputs > self.class_count
        self.size, self.row_count = self.mixture.size, len(self.mixture.sample_weights)
        self.supports_multi_step, self.inherited = self.objective.is_loopable, inherited
        self.scored: CachedScores | None = None  # once it is finished

    def describe_training_data(self) -> trained_on.TrainedOn:
        return trained_on.summarize_dataset(self.dataset, self.inherited)

    def initialize_variables(self, fresh: Variables) -> Variables:
        if self.base_model is not None:
            base, shared = self.base_model, slice(len(GTSRB))
            is_catalogue = base.classes.meanings[shared] == self.dataset.classes.meanings[shared]
            if (
                self.config.augment.drawings_dir
                and is_catalogue
                and base.config.augment.unknown_share
            ):
                return catalogue_images.extend_head(self.base_model, fresh)
            return adapt.replace_head(self.base_model, fresh)
        if self.config.input.scaling == "dataset":
            pixels = _sample_evenly(self.dataset.train, 4096).images / np.float32(255)
            pixels = pixels @ np.array(LUMA, "f") if self.config.input.color == "gray" else pixels
            fresh["batch_stats"]["input"] = np.array([pixels.mean(), pixels.std() + 1e-6], "f")
        return fresh

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        training = self.config.training
        return self.mixture.sample_indices(training.seed, epoch, shuffle=training.shuffle)

    def get_examples(self, rows: np.ndarray) -> Batch:
        return self.mixture.load_examples(rows)

    def validate(self, evaluator: Evaluator) -> dict[str, float]:
        split = self.dataset.validation
        if split is None:
            return {}
        return compute_accuracy_and_loss(evaluator, split)

    def create_model(self, variables: Variables) -> TrainedModel:
        network = self.objective.plugins.network
        return TrainedModel(
            self.config,
            self.dataset.classes,
            variables,
            threshold=calibration.DEFAULT_THRESHOLD if self._has_unknown else 0.0,
            network_fingerprint=network.fingerprint if network else None,
            user_network=network,
        )

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        """Calibrates on the validation set, and scores every split."""
        splits = self.dataset.splits
        splits["train"] = _sample_evenly(splits["train"], self.config.training.train_sample)
        model = self.create_model(variables)
        if self.config.training.calibrate and "validation" in splits:
            sample = _sample_evenly(splits["validation"], MAX_LOGITS // model.output_count)
            model = self._calibrate(model, sample, evaluator)
        training = self.config.training
        # The catalogue's images teach "unknown" better than a guard, which sees only real ones.
        if (
            training.calibrate
            and adapt.has_base_model(self.config)
            and not self.config.augment.drawings_dir
        ):
            model = add_open_set_rejection(model, self.dataset.train, self.dataset.validation)
        scores = {}
        for name, split in splits.items():
            scores[name], logits = self._score(evaluator, split, model)
        if len(splits) > 1 and not model.prototypes:
            self.scored = CachedScores(evaluator, logits)
        return model, {
            **scores,
            "leak": self.dataset.leak,
            "temperature": model.temperature,
            "threshold": model.threshold,
        }

    def _calibrate(self, model: TrainedModel, real: Split, evaluator: Evaluator) -> TrainedModel:
        held_out, labels = [(evaluator(real.images), calibration.REJECTION_RATE_REAL)], real.labels
        drawn = (
            synthetic_data.draw_synthetic_images(self.config, held_out=True)
            if self._has_unknown
            else None
        )
        if drawn is not None and len(signs := drawn.take(drawn.labels < self.class_count)):
            held_out.append((evaluator(signs.images), calibration.REJECTION_RATE_DRAWN))
            labels = np.concatenate([labels, signs.labels])
        all_logits = np.concatenate([part for part, _ in held_out])
        temperature = calibration.fit_temperature(all_logits[:, : self.class_count], labels)
        model = dataclasses.replace(model, temperature=temperature)
        if not self._has_unknown:
            return model
        threshold = min(
            calibration.fit_threshold(part, self.class_count, temperature, rejection_rate)
            for part, rejection_rate in held_out
        )
        return dataclasses.replace(model, threshold=threshold)

    def _score(
        self, evaluator: Evaluator, split: Split, model: TrainedModel
    ) -> tuple[dict[str, Any], np.ndarray | None]:
        """A batch at a time, since all logits at once would grow with images times classes."""
        rows, all_outputs, offset = [], [], 0
        for batch in evaluator.iterate_batches(split.images, split.labels):
            log_probabilities = calibration.log_softmax(
                batch["outputs"][:, : self.class_count] / model.temperature
            )
            labels, offset = (
                split.labels[offset : offset + len(log_probabilities)],
                offset + len(log_probabilities),
            )
            rows.append(
                (
                    log_probabilities.max(axis=1),
                    batch["correct"],
                    log_probabilities[np.arange(len(log_probabilities)), labels],
                )
            )
            if len(split) * model.output_count <= MAX_LOGITS:
                all_outputs.append(batch["outputs"])
        top_log_probabilities, is_correct, label_log_probabilities = map(
            np.concatenate, zip(*rows, strict=True)
        )
        scores = classification.summarize_predictions(
            np.exp(top_log_probabilities), is_correct, split.tracks
        ) | {"loss": float(-label_log_probabilities.mean())}
        return scores, np.concatenate(all_outputs) if all_outputs else None


def _sample_evenly(split: Split, count: int) -> Split:
    """Evenly spaced images; all of them for a count of 0."""
    if not 0 < count < len(split):
        return split
    return split.take(np.arange(count) * len(split) // count)
