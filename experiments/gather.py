"""Gathers the bundled models' training data: sign templates by meaning, and street images.

    python experiments/gather.py --output=DIR [--copies=DIR_OF_LOCAL_COPIES]

Writes faces/MEANING/*.png, faces/other/*.png, streets and notes.csv there; see the model card.
"""

import argparse
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from random import Random

from gathering import sources
from gathering.geometric import draw_geometric_signs
from gathering.notes import write_notes
from gathering.numbered import draw_numbered_signs, draw_speed_limit_lookalikes
from gathering.pictograms import (
    Templates,
    draw_composed_signs,
    draw_reframed_signs,
    extract_pictograms,
)
from gathering.regional import draw_regional_signs
from gathering.worldwide import render_worldwide_drawings
from PIL import Image

from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.drawings import make_template, render_svg
from tsr_jax.io.temporary_files import create_scratch_directory


def draw_variants(templates: Templates) -> Iterator[tuple[str, Image.Image]]:
    """Yields (meaning, template) for designs and values that no drawing shows. Deterministic."""
    random = Random(0)
    extracted = extract_pictograms(templates)
    masks = {meaning: [mask for _, mask in pairs] for meaning, pairs in extracted.items()}
    for meaning, sketch in chain(
        draw_numbered_signs(random, masks),
        draw_geometric_signs(random),
        draw_reframed_signs(random, extracted),
        draw_composed_signs(random, masks),
        draw_speed_limit_lookalikes(random),
        draw_regional_signs(Random(1), masks),
    ):
        yield meaning, sketch.to_template()


def write_templates(copies: Path, directory: Path) -> None:
    """Renders every labelled drawing in `copies`, and our variants, to `directory`/MEANING."""

    def save_template(meaning: str, stem: str, template: Image.Image) -> None:
        (directory / meaning).mkdir(parents=True, exist_ok=True)
        template.save(directory / meaning / f"{stem}.png", compress_level=1)

    templates = defaultdict(list)
    for source in sources.DRAWINGS:
        print(f"Rendering the drawings of {source}", file=sys.stderr)
        for svg, meaning in sources.list_labelled_drawings(source, copies):
            templates[meaning].append(make_template(render_svg(svg)))
            save_template(meaning, f"{source}-{svg.stem}", templates[meaning][-1])
    print("Rendering the worldwide drawings", file=sys.stderr)
    for meaning, stem, template in render_worldwide_drawings(copies):
        save_template(meaning, stem, template)
    print("Drawing variants", file=sys.stderr)
    for index, (meaning, template) in enumerate(draw_variants(templates)):
        save_template(meaning, f"drawn-{index:04}", template)


def gather_data(output: Path, copies: Path | None) -> None:
    """Writes the data set to `output`. Clones the sources unless `copies` holds them."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"--output={output} is in use. Give a new or empty directory.")
    with create_scratch_directory() as clones:
        for source in (*sources.DRAWINGS.values(), sources.WORLDWIDE, sources.STREETS):
            if copies is None:
                sources.clone_source(source, clones)
            sources.get_local_copy(source, copies or clones)  # fails before the slow rendering
        streets = sources.get_local_copy(sources.STREETS, copies or clones)
        with write_atomically(output, durable=False) as partial:
            write_templates(copies or clones, partial / "faces")
            shutil.copytree(streets, partial / "streets")
            write_notes(partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, required=True, help="a new or empty directory")
    parser.add_argument(
        "--copies", type=Path, help="holds a copy of each repository; without it git clones them"
    )
    arguments = parser.parse_args()
    try:
        gather_data(arguments.output, arguments.copies)
    except (UserError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
