"""Usage: tsr teach [--checkpoint=START] [--alone] --output=FILE.npz DIR

Makes a model that knows your signs, from one image of each or a few, with no training. Each file
of DIR is a class, named by its stem, and so is each directory. Give SVG, PDF or images.

Example: tsr teach --output=mine.npz drawings && tsr detect --checkpoint=mine.npz road.jpg
"""

from dataclasses import dataclass, fields

import tsr_jax
from tsr_jax.cli import options
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import UserError


@dataclass(frozen=True)
class Options(Section):
    checkpoint: str = define_setting("", "The base model. Without it, the bundled one.")
    network: str = options.define_network_flag()
    alone: bool = define_setting(
        False, "Keep only your classes, and predict unknown for the base model's."
    )
    output: str = define_setting("", "The file to write: NAME.npz.")


FLAGS = fields(Options)


def run(flags: list[str], arguments: list[str]) -> int:
    settings = options.read_options(Options, flags)
    if (
        len(arguments) != 1 or not arguments[0]
    ):  # an unset variable must not mean the working directory
        raise UserError("Name one directory of images: tsr teach --output=mine.npz DIR")
    if not settings.output:
        raise UserError("Name the file to write: --output=mine.npz.")
    classifier = tsr_jax.teach(
        arguments[0],
        settings.output,
        checkpoint=settings.checkpoint or None,
        alone=settings.alone,
        network=settings.network,
    )
    print(
        f"Wrote {settings.output}, with {len(classifier.class_names):,} classes. "
        f"Use it with --checkpoint={settings.output}."
    )
    return 0
