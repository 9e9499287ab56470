"""Every setting of a run. Each field is one flag of the same name; no JAX and no absl here."""

import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from tsr_jax.errors import UserError

# Each may name the user's own code.
CODE_SETTINGS = ("network", "loss", "transform", "optimizer", "schedule", "train_step")
PATH_SETTINGS = (*CODE_SETTINGS, "init_from")


def define_setting(
    default: Any,
    doc: str,
    *,
    within: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
    affects_result: bool = True,
) -> Any:
    """A field with its help text and limits. A run resumes only if all that affect it are equal."""
    metadata = {"doc": doc, "within": within, "choices": choices, "affects_result": affects_result}
    return field(default=default, metadata=metadata)


def define_probability(doc: str, default: float = 0.0) -> Any:
    return define_setting(default, doc, within=(0, 1))


@dataclass(frozen=True)
class Section:
    """A group of settings that checks its limits on construction."""

    def __post_init__(self) -> None:
        for spec in dataclasses.fields(self):
            value = getattr(self, spec.name)
            choices, within = spec.metadata["choices"], spec.metadata["within"]
            if choices and value not in choices:
                raise UserError(f"--{spec.name}={value} is not one of {', '.join(choices)}.")
            for number in value if isinstance(value, tuple) else (value,):
                if within and not within[0] <= number <= within[1]:
                    low, high = within
                    raise UserError(f"--{spec.name}={number} must be from {low:,} to {high:,}.")


@dataclass(frozen=True)
class DataConfig(Section):
    data_dir: str = define_setting(
        "", "Directory of images in any supported layout; only read.", affects_result=False
    )
    dataset: str = define_setting(
        "gtsrb",
        "Without --data_dir: gtsrb (downloads), drawn, or a tensorflow-datasets name.",
        affects_result=False,
    )
    mirror: str = define_setting(
        "", "URL of a directory with the official GTSRB zips.", affects_result=False
    )
    drawn_if_offline: bool = define_setting(
        False, "Train on drawn signs if the download is impossible.", affects_result=False
    )
    class_names: str = define_setting(
        "", "A CSV of label and name, or 'gtsrb' for GTSRB's classes.", affects_result=False
    )
    image_size: int = define_setting(
        32, "Images are resized to this many pixels a side.", within=(16, 256)
    )
    split: str = define_setting(
        "track",
        "How validation is held out where the data has none. 'random' leaks; it is for study.",
        choices=("track", "random"),
    )
    fold: int = define_setting(
        0, "Which tenth of the tracks to hold out, from the last.", within=(0, 9)
    )


@dataclass(frozen=True)
class InputConfig(Section):
    color: str = define_setting(
        "gray", "The channels that the network sees.", choices=("gray", "rgb")
    )
    scaling: str = define_setting(
        "standard",
        "unit: [0, 1]. symmetric: [-1, 1]. standard: mean 0 and variance 1 in each image. "
        "dataset: the same over the training set. local: local contrast.",
        choices=("unit", "symmetric", "standard", "dataset", "local"),
    )


@dataclass(frozen=True)
class ModelConfig(Section):
    task: str = define_setting(
        "classify",
        "classify learns crops, detect proposes signs, and boxes does both from photos with boxes. "
        "The others train parts of the bundled models.",
        choices=(
            *("classify", "detect", "boxes", "verify", "find_boards"),
            *("read_text", "find_lines", "find_plates"),
        ),
    )
    network: str = define_setting(
        "lenet", "lenet, zoomnet, or a Flax module of yours as FILE.py:Name."
    )
    network_args: str = define_setting("", "Keywords for the network's constructor, as JSON.")
    conv_widths: tuple[int, ...] = define_setting(
        (6, 16), "Channels of each convolution.", within=(1, 2048)
    )
    conv_sizes: tuple[int, ...] = define_setting(
        (4, 3, 2, 3, 3), "detect: pixels a side of each convolution.", within=(1, 16)
    )
    conv_strides: tuple[int, ...] = define_setting(
        (4, 1, 2, 1, 1), "detect: stride of each convolution.", within=(1, 8)
    )
    magnify: int = define_setting(
        0,
        "detect, boxes: 2 searches images at twice their size, for tiny signs, in four "
        "times as long. With 0, boxes does so if its data has many of those.",
        within=(0, 2),
    )
    dense_widths: tuple[int, ...] = define_setting(
        (120, 84), "lenet: sizes of the dense layers.", within=(1, 8192)
    )
    dropout: float = define_setting(0.5, "Fraction of dense activations dropped.", within=(0, 0.99))
    initializer: str = define_setting(
        "lecun",
        "lenet: first weights. normal is a truncated normal of deviation 0.1.",
        choices=("lecun", "he", "glorot", "normal"),
    )
    pool_after: int = define_setting(
        2, "zoomnet: the convolution that pools, from 1.", within=(0, 16)
    )
    view_size: int = define_setting(24, "zoomnet: pixels a side after the zoom.", within=(8, 256))
    zoom: float = define_setting(
        0.7, "zoomnet: central fraction of a GTSRB image kept.", within=(0.3, 1.5)
    )
    zoom_widths: tuple[int, ...] = define_setting(
        (), "zoomnet: channels of the learned zoom; none turns it off.", within=(1, 512)
    )
    bfloat16: bool = define_setting(False, "Train our convolutions in bfloat16, on any processor.")
    float32: bool = define_setting(
        False, "Train in float32, even on a CPU that is faster in bfloat16."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "network_args", _normalize_network_args(self.network_args))

    @property
    def is_classifier(self) -> bool:
        return self.task in ("classify", "boxes")

    @property
    def network_kwargs(self) -> dict[str, Any]:
        """--network_args, with tuples for lists, so that a module is hashable."""
        return _convert_lists(json.loads(self.network_args or "{}"))


def _normalize_network_args(value: Any) -> str:
    """Return canonical JSON from text or a dict, so that equal arguments compare equal."""
    try:
        arguments = json.loads(value or "{}") if isinstance(value, str) else value
        if not isinstance(arguments, dict):
            raise TypeError(f"it is a {type(arguments).__name__}")
        text = json.dumps(arguments, sort_keys=True)
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(
            f"--network_args={str(value)[:80]} must be a JSON object, such as "
            f"'{{\"depth\": 4}}' in a shell: {error}."
        ) from None
    if "num_classes" in arguments:
        raise UserError("--network_args must not hold num_classes, which the data determines.")
    return text if arguments else ""


def _convert_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_lists(item) for key, item in value.items()}
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class AugmentConfig(Section):
    noisy_copies: int = define_setting(
        0, "Noisy copies of random images to append.", within=(0, 10**6)
    )
    copy_noise: str = define_setting(
        "gaussian", "The noise of those copies.", choices=("gaussian", "salt_pepper")
    )
    balance: float = define_probability(
        "0 draws classes by size, 1 equally, 0.5 by the root of their size."
    )
    flip: float = define_probability(
        "Probability of a mirror flip, for GTSRB signs that have a mirror image."
    )
    rescale: float = define_setting(0.0, "Largest change of log scale.", within=(0, 1))
    skew: float = define_setting(0.0, "Largest change of aspect, and shear.", within=(0, 1))
    rotate: float = define_setting(0.0, "Largest rotation, in radians.", within=(0, 3.2))
    shift: float = define_setting(
        0.0, "Largest shift, as a fraction of the width.", within=(0, 0.5)
    )
    light: float = define_setting(
        0.0, "Strength of gamma, colour cast and saturation.", within=(0, 3)
    )
    shadow: float = define_probability("Probability of a shadow's edge across the image.")
    glare: float = define_probability("Probability of over-exposure.")
    blur: float = define_probability("Probability of blur.")
    smear: float = define_probability("Probability of sideways motion blur.")
    grayscale: float = define_probability("Probability of losing all colour.")
    noise: float = define_probability("Probability of sensor noise.")
    occlusion: float = define_probability("Probability of each of two stickers.")
    drawn_share: float = define_setting(
        0.0, "Fraction of drawn signs in an epoch.", within=(0, 0.7)
    )
    transform: str = define_setting(
        "", "FILE.py:name, from (key, images, targets) to (images, targets)."
    )
    unknown_share: float = define_setting(
        0.0, "Fraction of drawn other signs and non-signs, which teach 'unknown'.", within=(0, 0.45)
    )
    drawn_pictures: int = define_setting(20_000, "How many images to draw.", within=(100, 10**7))
    scenes_dir: str = define_setting(
        "", "GTSDB's frames, as backgrounds of drawn images.", affects_result=False
    )
    fonts_dir: str = define_setting(
        "", "Directory of fonts for rendered text.", affects_result=False
    )
    backgrounds_dir: str = define_setting(
        "", "Directory of photos, as backgrounds of rendered signs.", affects_result=False
    )
    drawings_dir: str = define_setting(
        "",
        "What experiments/gather.py wrote; with it, a model learns every sign of the catalogue.",
        affects_result=False,
    )


@dataclass(frozen=True)
class TrainingConfig(Section):
    seed: int = define_setting(0, "Seed of every random choice.", within=(0, 2**31 - 1))
    epochs: int = define_setting(30, "Passes over the training set.", within=(1, 100_000))
    min_epoch_size: int = define_setting(
        0, "An epoch repeats a smaller training set up to this many images.", within=(0, 10**7)
    )
    batch_size: int = define_setting(128, "Images a step, over all devices.", within=(1, 65_536))
    shuffle: bool = define_setting(True, "Shuffle the training set every epoch.")
    optimizer: str = define_setting(
        "adam",
        "An optax alias such as sgd, adamw or lion; muon, for Muon on inner kernels and Adam on "
        "the rest; or FILE.py:name, from a schedule to an optax transformation.",
    )
    learning_rate: float = define_setting(0.001, "The peak learning rate.", within=(0, 10**6))
    muon_learning_rate: float = define_setting(
        0.06, "The peak learning rate of Muon.", within=(0, 10**6)
    )
    adam_b2: float = define_setting(0.999, "Decay of Adam's second moment.", within=(0, 0.99999))
    schedule: str = define_setting(
        "constant",
        "constant; linear or cosine, which decay to zero; or FILE.py:name, from (learning_rate, "
        "total_steps) to an optax schedule.",
    )
    warmup_steps: int = define_setting(
        0, "Steps of linear warm-up. With 0, linear takes 3% of the run.", within=(0, 10**9)
    )
    clip_norm: float = define_setting(
        0.0, "Largest global gradient norm; 0 never clips.", within=(0, 10**9)
    )
    ema_decay: float = define_setting(
        0.0, "Validate and store a moving average of the weights; 0 is off.", within=(0, 0.999999)
    )
    train_step: str = define_setting("", "FILE.py:name, replacing tsr_jax.core.steps.train_step.")
    freeze: str = define_setting(
        "", "Regular expression for the paths of parameters to hold constant."
    )
    weight_decay: float = define_setting(
        0.0, "Decoupled weight decay of the kernels.", within=(0, 100)
    )
    loss: str = define_setting("", "FILE.py:name, from (logits, targets) to a loss for each image.")
    label_smoothing: float = define_setting(
        0.0, "Probability moved off the label.", within=(0, 0.9)
    )
    stop_at_accuracy: float = define_probability(
        "Stop once validation accuracy reaches this; 0 never stops."
    )
    keep: str = define_setting(
        "last", "Whose weights to keep: the last epoch's, or the best on validation.",
        choices=("last", "best"),
    )  # fmt: skip
    init_from: str = define_setting(
        "", "Fine-tune from a run, a model file, a .safetensors file or 'bundled'."
    )
    proposer_patches: int = define_setting(
        128_000,
        "boxes: minimum patches shown to the proposer; 0 keeps it as is.",
        within=(0, 10**8),
    )
    proposer_learning_rate: float = define_setting(
        0.01, "boxes: its learning rate.", within=(0, 10**6)
    )
    calibrate: bool = define_setting(False, "Fit a temperature on the validation set.")
    train_sample: int = define_setting(
        0, "Score training accuracy on this many images; 0 scores all.", within=(0, 10**9)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.freeze)
        except (re.PatternError, OverflowError, RecursionError) as error:
            raise UserError(
                f"--freeze={self.freeze} is not a regular expression: {error}."
            ) from None


@dataclass(frozen=True)
class RunConfig(Section):
    recipe: str = define_setting("lenet", "Names the default --workdir.", affects_result=False)
    workdir: str = define_setting(
        "", "Run directory; default runs/RECIPE-DATA-seedN.", affects_result=False
    )
    report: bool = define_setting(True, "Write report.html after training.", affects_result=False)
    parallel: str = define_setting(
        "jit", "How a step is spread over devices.", choices=("jit", "pmap"), affects_result=False
    )
    cpu_devices: int = define_setting(
        0,
        "Devices to split a CPU into; 0 suits the cores and the batch.",
        within=(0, 256),
        affects_result=False,
    )
    checkpoint_seconds: float = define_setting(
        10.0,
        "Save at least this often, and at an epoch's end after a fifth of this time.",
        within=(0, 10**6),
        affects_result=False,
    )
    tensorboard: bool = define_setting(False, "Write TensorBoard logs.", affects_result=False)
    coordinator: str = define_setting(
        "",
        "For several hosts: HOST:PORT of process 0, or auto to let JAX detect Slurm or a TPU pod.",
        affects_result=False,
    )
    num_processes: int = define_setting(
        1, "Processes that meet at --coordinator.", within=(1, 4096), affects_result=False
    )
    process_id: int = define_setting(
        0, "This process's number, from 0.", within=(0, 4095), affects_result=False
    )


@dataclass(frozen=True)
class Config:
    data: DataConfig = DataConfig()
    input: InputConfig = InputConfig()
    model: ModelConfig = ModelConfig()
    augment: AugmentConfig = AugmentConfig()
    training: TrainingConfig = TrainingConfig()
    run: RunConfig = RunConfig()

    def iterate_settings(self) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
        """Each setting's field and value."""
        for section in vars(self).values():
            for spec in dataclasses.fields(section):
                yield spec, getattr(section, spec.name)

    def to_dict(self) -> dict[str, Any]:
        return {spec.name: value for spec, value in self.iterate_settings()}

    def keep_result_settings(self) -> Config:
        """Only the settings that affect the result, and so none that names a local directory."""
        settings = {
            s.name: value for s, value in self.iterate_settings() if s.metadata["affects_result"]
        }
        paths = {
            name: PureWindowsPath(settings[name]).name for name in PATH_SETTINGS
        }  # either slash
        return Config().replace(**settings | paths)

    def replace(self, **changes: Any) -> Config:
        """A copy with settings changed by their flag names: `config.replace(epochs=3)`."""
        if unknown := changes.keys() - self.to_dict().keys():
            raise UserError(f"There is no setting named {', '.join(sorted(unknown))}.")
        if objects := [
            name for name in CODE_SETTINGS if not isinstance(changes.get(name, ""), str)
        ]:
            raise UserError(
                f"A setting is text. Pass an object as train(config, {objects[0]}=...)."
            )
        changes = {k: tuple(v) if isinstance(v, list) else v for k, v in changes.items()}
        return Config(
            **{
                name: dataclasses.replace(
                    section, **{k: changes[k] for k in vars(section) if k in changes}
                )
                for name, section in vars(self).items()
            }
        )
