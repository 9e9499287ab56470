"""Usage: tsr evaluate [--checkpoint=WORKDIR] [--data_dir=DIR] [FLAGS]

Prints a classifier's accuracy on each split, and its precision and recall for each class. If
--data_dir holds photos with boxes (YOLO, COCO, Pascal VOC or GTSDB), it scores a detector instead.

Example: tsr evaluate --checkpoint=runs/lenet-gtsrb-seed0 --data_dir=GTSRB --corruptions
"""

import json
import logging
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING

import tsr_jax
from tsr_jax import recipes
from tsr_jax.cli import options
from tsr_jax.cli.output import format_percent, print_table
from tsr_jax.config import DataConfig, Section, define_setting
from tsr_jax.errors import UserError

if TYPE_CHECKING:
    from tsr_jax.evaluate import Evaluation


@dataclass(frozen=True)
class Options(Section):
    checkpoint: str = options.define_checkpoint_flag()
    network: str = options.define_network_flag()
    signs: str = options.define_signs_flag()
    data_dir: str = define_setting(
        "", "The data. Without it, $TSR_DATA_DIR, or else the run's own."
    )
    dataset: str = define_setting(
        "", "Or a named set: gtsrb, drawn, or one of tensorflow-datasets."
    )
    mirror: str = define_setting(
        "", "Where --dataset=gtsrb downloads from; see `tsr train --helpfull`."
    )
    class_names: str = define_setting("", "As for train. Without it, the run's own.")
    corruptions: bool = define_setting(
        False, "Also score under blur, noise, darkness, fog and more."
    )
    attack: str = define_setting("", "Also score under an L-infinity attack: fgsm or pgd.")
    epsilon: str = define_setting("", "Its largest change of a pixel in [0, 1]; by default 8/255.")
    attack_steps: int | None = define_setting(None, "The steps of pgd; by default 20.")
    save_dir: str = define_setting("", "For photos with boxes: save sheets of the errors here.")
    format: str = define_setting("table", "How results are printed.", choices=("table", "json"))


FLAGS = fields(Options)
_MAX_PRINTED_CLASSES = 100  # of more, only those with images are printed


def run(flags: list[str], arguments: list[str]) -> int:
    options.reject_positional_arguments(
        "evaluate", arguments, "Name a run with --checkpoint=, data with --data_dir=."
    )
    settings = options.read_options(Options, flags)

    from tsr_jax.data.scene_loading import is_scenes
    from tsr_jax.evaluate.adversarial import parse_attack
    from tsr_jax.storage import model_files

    attack = parse_attack(settings.attack, settings.epsilon, settings.attack_steps)
    data = _resolve_data_config(settings)
    if is_scenes(data.data_dir):
        if settings.corruptions or attack:
            flag = "attack" if attack else "corruptions"
            raise UserError(f"--{flag} is for classifiers, and --data_dir holds road scenes.")
        from tsr_jax.cli.scene_scores import print_scene_scores

        checkpoint, signs = settings.checkpoint or None, settings.signs or None
        detector = tsr_jax.load_detector(checkpoint, signs=signs, network=settings.network)
        print_scene_scores(detector, checkpoint, data.data_dir, settings.format, settings.save_dir)
        return 0
    if settings.save_dir:
        raise UserError("--save_dir is for photos with boxes. `tsr report` shows crops' errors.")
    model = model_files.read_model(settings.checkpoint, network=settings.network)

    from tsr_jax.evaluate import evaluate

    result = evaluate(model, data, settings.corruptions, settings.signs or None, attack)
    for notice in result.notices:
        logging.getLogger("tsr_jax").warning(notice)
    if settings.format == "json":
        print(json.dumps(asdict(result)))
    else:
        _print_evaluation(result)
    return 0


def _resolve_data_config(settings: Options) -> DataConfig:
    """The data that the flags name, with the run's own settings where they are silent."""
    from tsr_jax.storage import runs

    is_run = runs.is_run(settings.checkpoint)
    run_data = runs.read_run(settings.checkpoint).config.data if is_run else DataConfig()
    data_dir = settings.data_dir or (
        "" if settings.dataset else recipes.resolve_data_dir(DataConfig())
    )
    if data_dir or settings.dataset:
        dataset = settings.dataset or DataConfig().dataset
        run_data = replace(run_data, data_dir=data_dir, dataset=dataset, drawn_if_offline=False)
    return replace(
        run_data, class_names=settings.class_names, mirror=settings.mirror or run_data.mirror
    )


def _print_evaluation(result: Evaluation) -> None:
    print_table(
        [f"Class ({result.held_out})", "Images", "Precision", "Recall", "F1"],
        (
            [f"{row.class_id:3} {row.name}", f"{row.count:,}"]
            + [format_percent(score, 1) for score in (row.precision, row.recall, row.f1)]
            for row in result.classes
            if row.count or len(result.classes) <= _MAX_PRINTED_CLASSES
        ),
    )
    if result.robustness:
        print()
        print_table(
            ["Corruption", "Strength", "Accuracy", "In training"],
            (
                [
                    row.corruption,
                    f"{row.strength:g} {row.unit}" if row.level else "",
                    format_percent(row.accuracy),
                    "yes" if row.in_training else "no",
                ]
                for row in result.robustness
            ),
        )
    print()
    print_table(
        ["Split", "Images", "Accuracy", "95% interval", "Calibration error", "Unknown"],
        (
            [
                name,
                f"{split['count']:,}",
                format_percent(split["accuracy"]),
                " to ".join(map(format_percent, split["interval"])),
                format_percent(split["calibration_error"]),
                format_percent(split["unknown_share"]),
            ]
            for name, split in result.splits.items()
        ),
    )
    if attack := result.attack:
        name = "FGSM" if attack.method == "fgsm" else f"PGD-{attack.step_count}"
        print(
            f"\nAccuracy under {name} at epsilon {attack.epsilon * 255:.3g}/255: "
            f"{format_percent(attack.accuracy)} of {attack.count:,} {result.held_out} images "
            f"({format_percent(attack.clean_accuracy)} clean)."
        )
    if result.leak:
        print(result.leak)
