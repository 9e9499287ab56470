"""The drawings of 141 countries, which their repository holds inline in TypeScript files."""

import hashlib
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

import resvg_py
from gathering import sources
from PIL import Image

from tsr_jax.errors import UserError
from tsr_jax.io.drawings import make_template

SIDE = 96  # pixels on a template's longer side
_SVG_FIELD = re.compile(r'^    svg: (".*"),$', re.MULTILINE)


def read_svgs(directory: Path) -> dict[str, str]:
    """Every inline SVG under `directory`, by the first ten hex digits of its SHA-1."""
    svgs = (
        json.loads(literal)
        for path in directory.glob("*/src/signs.generated.ts")
        for literal in _SVG_FIELD.findall(path.read_text(encoding="utf-8"))
    )
    return {hashlib.sha1(svg.encode()).hexdigest()[:10]: svg for svg in svgs}


def render_worldwide_drawings(copies: Path) -> Iterator[tuple[str, str, Image.Image]]:
    """Yields (meaning, file stem, template) for each row of worldwide.csv."""
    directory = sources.get_local_copy(sources.WORLDWIDE, copies)
    svgs = read_svgs(directory)
    for row in sources.read_table("worldwide.csv"):
        stem = f"{row['country']}-{row['digest']}"
        if row["digest"] not in svgs:
            commit = sources.WORLDWIDE.commit
            raise UserError(f"{directory} lacks {stem}. Copy it from commit {commit}.")
        png = resvg_py.svg_to_bytes(
            svg_string=svgs[row["digest"]], width=SIDE, height=SIDE, dpi=96, skip_system_fonts=True
        )
        yield row["meaning"], stem, make_template(Image.open(io.BytesIO(png)).convert("RGBA"), SIDE)
