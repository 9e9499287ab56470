"""The report's warnings and notes, and the command that repeats the run."""

import os
import re
import shlex
from pathlib import Path

from tsr_jax import recipes
from tsr_jax.recipes import flagfiles, flags
from tsr_jax.report.study import Study
from tsr_jax.storage.runs import Run

# The directories of an absolute path, of any system. They may hold spaces, but not ", " or ": ".
_DIRECTORIES = re.compile(
    r"""(?<![^\s=('"])(?:[A-Za-z]:|~|(?:\.\./)*\.\.)?[/\\](?!\s)(?:(?!, | [=~] |: ).)*[/\\]"""
)
_PATH_SETTINGS = re.compile(
    r".*_dir|class_names|init_from|network|loss|transform|signs|optimizer|schedule|train_step"
)


def collect_warnings(study: Study) -> list[str]:
    """Return the conditions under which the metrics mislead."""
    warnings = []
    if study.run and study.run.metrics["dataset"] == "drawn":
        warnings.append(
            "This run used DRAWN signs, not photographs. "
            "Its metrics say nothing about GTSRB or real roads."
        )
    if study.run and not study.is_own_data:
        warnings.append(
            "This is not the data that the run was trained on. The training curves are the "
            f"run's own; all else is about the data in {study.dataset.name}."
        )
    if list(study.dataset.splits) == ["train"]:
        warnings.append(
            "There are no validation or test images. Every metric is computed on "
            "training images, and overstates the accuracy on new ones."
        )
    return warnings


def collect_notes(study: Study) -> list[str]:
    """Return the data set's warnings, with paths relative to its directory."""
    notices = study.run.metrics["notices"] if study.run and study.is_own_data else None
    root = study.run.config.data.data_dir if study.run else ""
    text = "\0".join(study.dataset.notices if notices is None else notices)
    for directory in (str(Path(root).resolve()), root) if root else ():
        text = text.replace(directory + os.sep, "")
    return [strip_directories(note) for note in text.split("\0") if note]


def build_train_command(run: Run) -> list[str]:
    """Return shell arguments: a shipped recipe, and each setting in which the run differed from it.

    Paths are reduced to their last component.
    """
    config = run.config
    recipe = config.run.recipe if config.run.recipe in flagfiles.list_shipped_files() else ""
    base = recipes.load_recipe(
        flagfiles.list_shipped_files()[recipe or recipes.DEFAULT_RECIPE]
    ).to_dict()
    settings = config.to_dict()
    for name in (
        *vars(config.run).keys() - {"recipe", "parallel"},
        "data_dir",
        "dataset",
        "mirror",
        "seed",
    ):
        del settings[name]
    changed = {name: value for name, value in settings.items() if value != base[name]}
    source = {"data_dir": config.data.data_dir}
    if not config.data.data_dir:
        source = {"dataset": "drawn" if run.metrics["dataset"] == "drawn" else config.data.dataset}
    flagfile = {"flagfile": recipe} if recipe else {}
    last = {"seed": config.training.seed, "workdir": f"runs/{Path(config.run.workdir).name}-again"}
    overrides = flagfile | source | changed | last
    for name in filter(_PATH_SETTINGS.fullmatch, flagfile | source | changed):
        overrides[name] = re.sub(r".*[/\\](?=.)", "", str(overrides[name]))
    arguments = (
        shlex.quote(strip_directories(flags.format_flag(name, value)))
        for name, value in overrides.items()
    )
    return ["tsr", "train", *arguments]


def strip_directories(text: str) -> str:
    """Leaves only the last name of each absolute path, since the page may be published."""
    return _DIRECTORIES.sub("", text)
