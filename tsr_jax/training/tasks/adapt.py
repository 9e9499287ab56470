"""Adapts a recipe to its data, and to the base model that it fine-tunes."""

from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.network import find_head_path
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import pretrained

# Settings that only suit GTSRB, and their values on other data.
GTSRB_ONLY = {"flip": 0.0, "drawn_share": 0.0, "unknown_share": 0.0, "zoom": 1.0}
# A fine-tuned model inherits the architecture and the input of its base model, except these.
OWN_MODEL_SETTINGS = ("dropout", "bfloat16", "float32", "magnify")


def adapt_to_data(config: Config, classes: Classes) -> tuple[Config, tuple[str, ...]]:
    """Return the settings to train with, and a notice of those that changed."""
    settings = config.to_dict()
    if config.model.network != "zoomnet":
        settings["zoom"] = GTSRB_ONLY["zoom"]  # unused, so it needs no notice
    changes = {name: value for name, value in GTSRB_ONLY.items() if settings[name] != value}
    if classes.is_gtsrb or not changes:
        return config, ()
    flags = " ".join(f"--{name}={value:g}" for name, value in changes.items())
    return config.replace(**changes), (f"The data is not GTSRB, so this run uses {flags}.",)


def has_base_model(config: Config) -> bool:
    """True if --init_from is a run or a model file, and not bare weights."""
    return bool(config.training.init_from) and not pretrained.is_weights(config.training.init_from)


def adapt_to_base_model(config: Config, base: Config | None) -> Config:
    """`base` is the configuration of the base model, or of the resumed checkpoint."""
    if base is None or not has_base_model(config):
        return config
    if base.model.task != "classify":
        raise UserError(f"--init_from={config.training.init_from} is not a classifier.")
    if (size := base.data.image_size) != config.data.image_size:
        raise UserError(f"--init_from={config.training.init_from} needs --image_size={size}.")
    inherited = {k: v for k, v in vars(base.model).items() if k not in OWN_MODEL_SETTINGS}
    inherited["network_args"] = base.model.network_kwargs | config.model.network_kwargs
    return config.replace(**inherited, **vars(base.input))


def replace_head(base_model: TrainedModel, fresh: Variables) -> Variables:
    """Return the base model's variables, except the layer whose size depends on the classes."""
    head, base = find_head_path(base_model)[:-1], flatten_dict(base_model.variables)
    variables = flatten_dict(fresh, keep_empty_nodes=True)
    for path in sorted(base.keys() & variables.keys()):
        if path[:-1] == head:
            continue
        if base[path].shape != variables[path].shape:
            raise UserError(
                f"{'/'.join(path)} has shape {list(variables[path].shape)}, but "
                f"{list(base[path].shape)} in --init_from. Check --network_args."
            )
        variables[path] = base[path]
    return unflatten_dict(variables)
