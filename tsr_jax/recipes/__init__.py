"""From flags and flag files to a Config."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any

from tsr_jax.config import Config, DataConfig
from tsr_jax.recipes import flagfiles, flags

DEFAULT_RECIPE = "lenet"
SETTINGS = [spec for spec, _ in Config().iterate_settings()]


def load_recipe(recipe: str | Path, /, **changes: Any) -> Config:
    """The settings of a shipped recipe or a flag file: `load_recipe("fast", epochs=2)`."""
    # Refuses objects, which would otherwise be formatted as text.
    Config().replace(**{k: v for k, v in changes.items() if _is_object(v)})
    arguments = {"flagfile": recipe, **changes}
    return parse_config([flags.format_flag(name, value) for name, value in arguments.items()])


def parse_config(arguments: Sequence[str]) -> Config:
    if not _find_flag_files(arguments):
        arguments = [f"--flagfile={flagfiles.list_shipped_files()[DEFAULT_RECIPE]}", *arguments]
    named = {"recipe": _find_flag_files(arguments)[-1].stem}
    config = Config().replace(**named | read_values(arguments, SETTINGS))
    return config.replace(data_dir=resolve_data_dir(config.data))


def resolve_data_dir(data: DataConfig) -> str:
    """--data_dir, or else $TSR_DATA_DIR unless --dataset asks for something else."""
    if data.data_dir or data.dataset != DataConfig().dataset:
        return data.data_dir
    return os.environ.get("TSR_DATA_DIR", "")


def read_values(arguments: Sequence[str], specs: Iterable[Field[Any]]) -> dict[str, Any]:
    """Values by name. A command-line flag overrides every flag file, in any order."""
    from_files = [
        flag for path in _find_flag_files(arguments) for flag in flagfiles.read_flags(path)
    ]
    direct = [(flag, "") for flag in arguments if not flag.startswith("--flagfile=")]
    return flags.parse_flags(from_files + direct, specs)


def _is_object(value: Any) -> bool:
    """True for a function, a dict, or a named tuple such as an optax transformation."""
    return callable(value) or isinstance(value, dict) or hasattr(value, "_fields")


def _find_flag_files(arguments: Sequence[str]) -> list[Path]:
    names = [flag.partition("=")[2] for flag in arguments if flag.startswith("--flagfile=")]
    return [flagfiles.find_file(name) for name in names]
