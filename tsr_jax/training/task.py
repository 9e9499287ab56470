"""The interface between the trainer and a learning problem."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from jax import Array

from tsr_jax.config import Config
from tsr_jax.core.steps import Batch, TrainState
from tsr_jax.data.dataset import Split
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.storage.trained_on import TrainedOn


class Evaluator(Protocol):
    """Runs a task's `eval_step` with the current weights, on any number of images."""

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Return the network's outputs."""

    def iterate_batches(
        self, images: np.ndarray, labels: np.ndarray
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield all results of `eval_step`, one batch at a time."""


class Objective(Protocol):
    """The pure part of a task. It pickles and holds no data, so its executables can be cached."""

    @property
    def config(self) -> Config:
        """As `get_program_settings` returns it."""

    @property
    def per_device(self) -> bool:
        """True if the steps may run under `shard_map`. Otherwise the compiler partitions them."""

    def init(self, key: Array) -> Variables: ...

    def apply(self, variables: Variables, images: Any, train: bool, **options: Any) -> Any:
        """As Flax's `apply`; it becomes the state's `apply_fn`."""

    def train_step(
        self, state: TrainState, batch: Batch, key: Array, axis_name: str | None
    ) -> tuple[TrainState, dict[str, Array]]:
        """Augment, then call `steps.train_step`. `key` is this step's, equal on every device."""

    def eval_step(self, state: TrainState, batch: Batch) -> dict[str, Array]:
        """Return "outputs" and any other arrays, with the batch on the first axis."""


class Task(Protocol):
    """The data and the evaluation of a problem. Subclass it to inherit the defaults."""

    name: str
    fingerprint: str  # of the data
    size: int  # examples per epoch
    objective: Any  # an `Objective`
    notices: tuple[str, ...] = ()
    row_count: int | None = None  # if rows index a fixed table, which a device can then hold
    validates_examples: bool = False  # validation images are shaped like training examples
    supports_multi_step: bool = True  # the train step is fast inside a compiled loop
    scored: Any = None  # results of `finish` that a report can reuse

    def describe_training_data(self) -> TrainedOn | None:
        """Return the images that must never be scored as held out."""
        return None

    def prepare(self, resumed: TrainedModel | None, train: Callable[[Task], TrainedModel]) -> None:
        """Run earlier stages with `train`, unless the checkpoint's model holds their result."""
        return None

    def initialize_variables(self, fresh: Variables) -> Variables:
        """Return a new run's variables, given the objective's random ones. On the host."""
        return fresh

    def get_epoch_order(self, epoch: int) -> np.ndarray:
        """Return the `size` rows of an epoch."""

    def get_examples(self, rows: np.ndarray) -> Batch:
        """Return "images", "labels" and any other arrays, on the host."""

    def validate(self, evaluator: Evaluator) -> dict[str, float]: ...

    def create_model(self, variables: Variables) -> TrainedModel: ...

    def finish(
        self, evaluator: Evaluator, variables: Variables
    ) -> tuple[TrainedModel, dict[str, Any]]:
        """Return the model to store, and its metrics."""


def compute_accuracy_and_loss(evaluator: Evaluator, split: Split) -> dict[str, float]:
    batches = evaluator.iterate_batches(split.images, split.labels)
    sums = [np.sum([batch["correct"], batch["loss"]], axis=1, dtype=float) for batch in batches]
    accuracy, loss = (np.sum(sums, axis=0) / len(split)).tolist()
    return {"accuracy": accuracy, "loss": loss}


def get_program_settings(config: Config) -> Config:
    """Reset the settings that no compiled function depends on, so that more runs share one."""
    return config.keep_result_settings().replace(seed=0, epochs=1, init_from="")
