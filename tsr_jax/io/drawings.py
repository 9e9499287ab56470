"""Converts a sign's drawing to a template: RGBA, cropped, and opaque within its outline."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import resvg_py
from PIL import Image

from tsr_jax.errors import UserError
from tsr_jax.io.fonts import get_dejavu_path
from tsr_jax.io.tables import decode_text

TEMPLATE_SIZE = 128  # pixels on the longer side
SVG_SUFFIXES = (".svg", ".svgz")
MAX_SVG_BYTES = 2**25
_FONT = "DejaVu Sans"
_MIN_WHITE_LEVEL = 235  # the darkest level that counts as a white page
_MIN_PAGE_FRACTION, _MAX_PAGE_SIZE = 0.5, 2048


def render_svg(path: Path, *, system_fonts: bool = False) -> Image.Image:
    """Render as RGBA, with the sign at least TEMPLATE_SIZE pixels even if small on its page."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            content = source.read(MAX_SVG_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from error
    if len(content) > MAX_SVG_BYTES:
        raise UserError(f"{path} is larger than {MAX_SVG_BYTES >> 20} MB, the limit for an SVG.")
    # Without a font resvg drops text in silence.
    text = decode_text(content, str(path))  # resvg reads only UTF-8 from a file
    has_text = "<text" in text or ":text" in text
    fonts = [get_dejavu_path(cut) for cut in ("", "-Bold") if has_text]

    def render(side: int) -> Image.Image:
        try:
            png = resvg_py.svg_to_bytes(
                svg_string=text.lstrip(),
                resources_dir=str(path.parent),
                width=side,
                height=side,
                dpi=96,
                skip_system_fonts=not (has_text and system_fonts),
                font_files=list(map(str, fonts)),
                font_family=_FONT,
                serif_family=_FONT,
                sans_serif_family=_FONT,
                cursive_family=_FONT,
                fantasy_family=_FONT,
                monospace_family=_FONT,
            )
        except ValueError as error:
            raise UserError(f"{path} is not an SVG that can be drawn: {error}") from error
        return Image.open(io.BytesIO(png)).convert("RGBA")

    page = render(2 * TEMPLATE_SIZE)
    left, top, right, bottom = (remove_background(page) or page).getbbox() or (0, 0, *page.size)
    fraction = max(right - left, bottom - top) / (2 * TEMPLATE_SIZE)
    return (
        render(min(round(2 * TEMPLATE_SIZE / fraction), _MAX_PAGE_SIZE))
        if fraction < _MIN_PAGE_FRACTION
        else page
    )


def count_pdf_pages(path: Path) -> int:
    with _open_pdf(path) as document:
        return len(document)


def render_pdf(path: Path) -> Image.Image:
    """Render the first page of a PDF as RGB, on white."""
    with _open_pdf(path) as document:
        scale = _MAX_PAGE_SIZE / max(document[0].get_size())
        return document[0].render(scale).to_pil().convert("RGB")


@contextlib.contextmanager
def _open_pdf(path: Path) -> Iterator[Any]:
    import pypdfium2  # slow to import

    try:
        with contextlib.closing(pypdfium2.PdfDocument(path)) as document:
            yield document
    except (pypdfium2.PdfiumError, OSError) as error:
        raise UserError(f"{path} is not a readable PDF: {error}") from error


def remove_background(image: Image.Image) -> Image.Image | None:
    """Return `image` with a transparent background, or None if that is not clear or white.

    None is thus returned for a photo, and for a drawing that fills its file.
    """
    pixels = np.array(image.convert("RGBA"))
    if (pixels[..., 3] < 128).any():
        return Image.fromarray(pixels)
    is_white = pixels[..., :3].min(axis=2) >= _MIN_WHITE_LEVEL
    corners = is_white[[0, 0, -1, -1], [0, -1, 0, -1]]
    rim = np.concatenate([is_white[0], is_white[-1], is_white[:, 0], is_white[:, -1]])
    if not (corners.all() and rim.mean() > 0.5):
        return None
    pixels[is_white, 3] = 0
    return Image.fromarray(pixels)


def make_template(image: Image.Image, side: int = TEMPLATE_SIZE) -> Image.Image:
    """Crop an RGBA image to the sign, fill what it encloses with white, and scale it to `side`."""
    image = image.crop(image.getchannel("A").point(lambda a: a > 64).getbbox())
    alpha = np.asarray(image.getchannel("A"))
    # Enclosed means that there is paint in all four directions, which leaves a crossbuck's
    # notches open and closes a ring with a gap in it.
    enclosed = np.minimum.reduce(
        [np.maximum.accumulate(alpha, axis) for axis in (0, 1)]
        + [np.flip(np.maximum.accumulate(np.flip(alpha, axis), axis), axis) for axis in (0, 1)]
    )
    template = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    template.putalpha(Image.fromarray(enclosed))
    scale = side / max(template.size)
    width, height = (max(1, round(length * scale)) for length in template.size)
    return template.resize((width, height), Image.Resampling.LANCZOS)
