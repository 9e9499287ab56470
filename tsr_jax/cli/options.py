"""Flags and argument checks that several commands share."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tsr_jax
from tsr_jax import recipes
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import UserError

if TYPE_CHECKING:
    from tsr_jax.inference.detector import Detector


def define_checkpoint_flag() -> Any:
    return define_setting("", "A run directory or a model file. Without it, the bundled model.")


def define_network_flag() -> Any:
    return define_setting("", "FILE.py:Name, if the run was trained with a network of your own.")


def define_signs_flag() -> Any:
    return define_setting(
        "", "The signs to expect: gtsrb, a country such as DE, or a file. Any other is unknown."
    )


def define_format_flag() -> Any:
    return define_setting("table", "How results are printed.", choices=("table", "csv", "jsonl"))


def read_options[Options: Section](options_class: type[Options], flags: list[str]) -> Options:
    values = recipes.read_values(flags, fields(options_class))
    for name, value in values.items():
        # An unset variable in --checkpoint=$RUN must not choose the bundled model.
        if value == "":
            raise UserError(f"--{name} is empty. Give it a value, or leave it out.")
    return options_class(**values)


def load_detector(settings: Any) -> Detector:
    """For options that have --checkpoint, --classifier, --signs and --network."""
    return tsr_jax.load_detector(
        settings.checkpoint or None,
        settings.classifier or None,
        signs=settings.signs or None,
        network=settings.network,
    )


def reject_positional_arguments(command: str, arguments: list[str], remedy: str) -> None:
    if arguments:
        raise UserError(f"{command} takes only flags, but got '{arguments[0]}'. {remedy}")


def reject_positional_model(checkpoint: str, arguments: list[str]) -> None:
    """In `tsr detect runs/mine photos`, the bundled model must not silently replace the run."""
    first = Path(*arguments[:1])
    is_run = (first / "checkpoints").is_dir() and (first / "config.json").is_file()
    if arguments and not checkpoint and (is_run or first.suffix.lower() == ".npz"):
        raise UserError(f"{arguments[0]} is a model. Give it as --checkpoint={arguments[0]}.")


def reject_empty_data_dir(flags: list[str]) -> None:
    if "--data_dir=" in flags:  # an unset variable must not start a download
        raise UserError("--data_dir is empty. Give it a directory, or leave it out.")


def find_input_images(command: str, arguments: list[str]) -> Iterator[Path]:
    """The image files that `arguments` name. There must be at least one."""
    if not (arguments and all(arguments)):  # an unset variable must not mean the working directory
        raise UserError(f"Name the images or their directory: tsr {command} FILE_OR_DIR...")

    from tsr_jax.io.file_discovery import find_images

    paths = find_images(arguments)
    if (first := next(paths, None)) is None:
        raise UserError(f"There are no images in {', '.join(arguments)}. Check the path.")
    return chain([first], paths)
