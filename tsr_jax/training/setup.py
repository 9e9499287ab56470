"""What a run needs besides data: the user's verified code, and the weights of --init_from."""

import glob
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.storage import model_files, pretrained, runs
from tsr_jax.training import trials
from tsr_jax.training.plugins import Plugins, import_plugins
from tsr_jax.training.tasks import adapt

log = logging.getLogger("tsr_jax")


@dataclass(frozen=True)
class Setup:
    config: Config  # as requested, with the names of any objects
    plugins: Plugins
    base_model: TrainedModel | None = None  # of --init_from, if that is a run or a model file
    weights: pretrained.Weights | None = None  # or else its tensors
    is_verified: bool = False

    def verify(self, resumed: Config | None = None) -> Setup:
        """Read --init_from, and try the user's code on the network that will be trained.

        `resumed` is a checkpoint's configuration. It replaces the base model, which may be gone.
        """
        config, base_model, weights = self.config, None, self.weights
        if self.is_verified or not config.model.is_classifier:
            return self
        if config.training.init_from and not resumed and weights is None:
            if pretrained.is_weights(config.training.init_from):
                weights = pretrained.read_weights(config.training.init_from)
            else:
                network = self.plugins.network and self.plugins.network.origin
                base_model = model_files.read_model(config.training.init_from, network=network)
        config = adapt.adapt_to_base_model(config, base_model.config if base_model else resumed)
        plugins = trials.verify_classifier(config, self.plugins, weights)
        return Setup(self.config, plugins, base_model, weights, is_verified=True)

    def may_resume_fine_tuning(self) -> bool:
        """True if `verify` must wait for the checkpoint, since --init_from need not exist."""
        config = self.config
        default = f"{glob.escape(config.run.recipe)}-*-seed{config.training.seed}"
        workdirs = [Path(config.run.workdir)] if config.run.workdir else Path("runs").glob(default)
        return bool(config.training.init_from) and any(map(runs.is_run, workdirs))

    def load_weights(self, variables: Variables) -> Variables:
        """Return `variables` with the matching tensors of --init_from, and log the matches."""
        if self.weights is None:
            return variables
        init_from = self.config.training.init_from
        match = pretrained.match_weights(self.weights, variables)
        match.require_any(init_from)
        level = logging.WARNING if match.skipped or match.new else logging.INFO
        log.log(level, "From --init_from=%s:\n%s", init_from, match.format_summary())
        return pretrained.load_weights(self.weights, variables, match)


def create_setup(
    config: Config, *, init_from: Any = None, network_args: Any = None, **objects: Any
) -> Setup:
    """Import the user's code. The arguments are those of `train`, and override `config`."""
    weights = None
    if isinstance(init_from, Mapping):
        weights = pretrained.flatten_weights(init_from)
        init_from = pretrained.OBJECT_PREFIX + pretrained.compute_digest(weights)[:16]
    if isinstance(init_from, str | Path):
        config = config.replace(init_from=str(init_from))
    elif init_from is not None:
        raise UserError(f"init_from must be a path or variables, not {type(init_from).__name__}.")
    if network_args is not None:
        config = config.replace(network_args=network_args)
    config, plugins = import_plugins(config, **objects)
    training = config.training
    has_schedule = training.schedule != "constant" or training.warmup_steps
    if plugins.has_own_learning_rate and (has_schedule or training.weight_decay):
        log.warning(
            "--optimizer=%s is a finished transformation, so --schedule, --warmup_steps and "
            "--weight_decay do not apply. To use them, give a function of learning_rate.",
            training.optimizer,
        )
    return Setup(config, plugins, weights=weights)
