"""The text of --help."""

import textwrap
from dataclasses import Field
from types import ModuleType
from typing import Any

from tsr_jax.recipes import flagfiles, flags

COMMANDS = {
    "train": "Train a recipe, and write a run directory with a report (the default).",
    "evaluate": "Score a model on a data set, class by class.",
    "predict": "Classify the sign in each image, and read its value.",
    "detect": "Detect every sign in images and videos, with its value and plates.",
    "survey": "List each sign of a drive once, with its position, from videos and photos.",
    "teach": "Make a model for your own signs, from one image of each.",
    "signs": "List the signs that the bundled model recognizes.",
    "report": "Build a run's HTML report, with your own images.",
    "export": "Write a model as ONNX or StableHLO.",
    "sweep": "Compare variations of a recipe over several seeds.",
}
_INDENT, _WIDTH = 26, 100


def format_overview() -> str:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    recipes = ", ".join(flagfiles.list_shipped_files())
    return f"{_USAGE}\n\nCommands:\n{commands}\n\nRecipes: {recipes}\n\n{_EXAMPLES}"


_USAGE = "Traffic-sign recognition in JAX.\n\nUsage: tsr [COMMAND] [FLAGS] [FILES]"
_EXAMPLES = """Examples:
  tsr predict sign.jpg
  tsr train --flagfile=fast --data_dir=my_signs

`tsr COMMAND --help` lists a command's flags, and `tsr --version` prints the version."""


def format_command_help(command: ModuleType, *, full: bool) -> str:
    """A command with many flags names the few for its short help in COMMON_FLAGS."""
    common = getattr(command, "COMMON_FLAGS", None)
    visible_flags = [spec for spec in command.FLAGS if full or not common or spec.name in common]
    lines = [str(command.__doc__), "Flags:", *map(_describe_flag, visible_flags)]
    if hidden_count := len(command.FLAGS) - len(visible_flags):
        lines.append(f"\n--helpfull lists {hidden_count} more.")
    return "\n".join(lines)


def _describe_flag(spec: Field[Any]) -> str:
    choices, text = spec.metadata["choices"], spec.metadata["doc"]
    flag = f"--[no]{spec.name}" if flags.get_item_type(spec) is bool else f"--{spec.name}"
    if choices:
        text += f" One of {', '.join(choices)}."
    if spec.default not in ("", None, ()):
        text += f" [{flags.format_flag(spec.name, spec.default).partition('=')[2]}]"
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=f"  {flag} ".ljust(_INDENT),
        subsequent_indent=" " * _INDENT,
        break_on_hyphens=False,
    )
