"""Reads a sweep file into the settings of each of its runs."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsr_jax.config import Config
from tsr_jax.errors import UserError, format_suggestion
from tsr_jax.evaluate.adversarial import Attack, parse_attack
from tsr_jax.recipes import flagfiles, load_recipe

_KEYS: dict[str, tuple[Any, str]] = {
    "recipe": (str, 'recipe = "lenet"'),
    "seeds": (list, "seeds = [0, 1, 2]"),
    "test": (bool, "test = true"),
    "attack": (str, 'attack = "pgd"'),
    "epsilon": (str | float | int, 'epsilon = "8/255"'),
    "attack_steps": (int | None, "attack_steps = 20"),
    "flags": (dict, "[flags]"),
    "variations": (dict, "[variations]"),
}
_DEFAULTS = {"seeds": [0, 1, 2], "test": False, "attack": "", "epsilon": "", "flags": {}}


@dataclass(frozen=True)
class Sweep:
    workdir: Path
    variations: dict[str, list[Config]]  # a Config for each seed
    test: bool  # whether the table shows test accuracy
    attack: Attack | None  # scored on the test split if `test`, and else on validation


def read_sweep(name: str | Path, /, workdir: str | Path = "", **changes: Any) -> Sweep:
    """Checks every run's settings. A variation wins over `changes`, and those over [flags]."""
    path = flagfiles.find_file(name, ".toml")
    text = flagfiles.read_text(path)
    try:
        file = _validate_sweep(_DEFAULTS | tomllib.loads(text))
        attack = parse_attack(file["attack"], str(file["epsilon"]), file.get("attack_steps"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from None
    workdir = Path(workdir or f"runs/sweep-{path.stem}")
    variations = {}
    for title, overrides in file["variations"].items():
        settings = {"report": False} | file["flags"] | changes | overrides
        try:
            recipe = flagfiles.find_file(
                str(settings.pop("recipe", file["recipe"])), base_directory=path.parent
            )
            if fixed := settings.keys() & {"seed", "workdir"}:
                raise UserError(f"the sweep sets {min(fixed)} for each run. Remove it.")
            variations[title] = [
                load_recipe(
                    recipe, **settings, seed=seed, workdir=workdir / _format_run_name(title, seed)
                )
                for seed in file["seeds"]
            ]
        except UserError as error:
            raise UserError(f"{path}, variation '{title}': {error}") from None
    return Sweep(workdir, variations, file["test"], attack)


def _format_run_name(title: str, seed: int) -> str:
    return f"{_slugify(title)}-seed{seed}"


def _slugify(title: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", title.lower()).strip("._")[:80]


def _validate_sweep(file: dict[str, Any]) -> dict[str, Any]:
    for key in file.keys() - _KEYS.keys():
        hint = format_suggestion(key, _KEYS) or " Settings go under [flags]."
        raise UserError(f"there is no key '{key}'.{hint}")
    for key, (kind, example) in _KEYS.items():
        if not isinstance(file.get(key), kind) or (key != "flags" and file.get(key) in ([], {})):
            raise UserError(f"'{key}' is missing, empty or of the wrong kind. Write {example}.")
    if any(type(seed) is not int for seed in file["seeds"]):
        raise UserError("seeds are whole numbers. Write seeds = [0, 1, 2].")
    if len(set(file["seeds"])) < len(file["seeds"]):
        raise UserError("a seed is listed twice. Remove one.")
    titles: dict[str, str] = {}
    for title, overrides in file["variations"].items():
        if not isinstance(overrides, dict):
            raise UserError(f"variation '{title}' must be a table, such as {{ dropout = 0.2 }}.")
        if any(
            isinstance(value, dict) for name, value in overrides.items() if name != "network_args"
        ):
            raise UserError(f"variation '{title}' holds a table. Quote a title that has a dot.")
        if (other := titles.setdefault(_slugify(title), title)) != title:
            raise UserError(f"'{other}' and '{title}' would share a directory. Rename one.")
    return file
