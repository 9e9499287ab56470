"""Locates the font that every installation has."""

from importlib.util import find_spec
from pathlib import Path


def get_dejavu_path(style: str = "") -> Path:
    """Return the path of matplotlib's DejaVu Sans, in a `style` such as "-Bold"."""
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    return Path(matplotlib.origin).parent / f"mpl-data/fonts/ttf/DejaVuSans{style}.ttf"
