"""Decodes any supported image to upright RGB."""

import io
import os
import stat
import warnings
from typing import IO, Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from tsr_jax.errors import UserError
from tsr_jax.io.image_sources import ImageSource, convert_array

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 2**30
# An allowlist, because some of Pillow's other formats run an external program.
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
# By EXIF orientation. ImageOps.exif_transpose also rewrites the metadata, and fails on odd tags.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels. Scale it down first."
_BUFFER_BYTES = 2**16  # a small image in one read

# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit that applies.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
pi_heif.register_heif_opener()


def open_image(
    source: ImageSource, min_size: int | None = None, *, alpha: bool = False
) -> tuple[Image.Image, tuple[int, int]]:
    """Return the upright RGB image, and its full width and height.

    With `min_size`, a large JPEG or HEIC may be downscaled, to no less than that on either side.
    With `alpha`, an image that has transparency is returned as RGBA.
    """
    if isinstance(source, np.ndarray):
        source = convert_array(source)
    if isinstance(source, Image.Image):
        return decode_image(source, "The image", alpha=alpha)
    name = os.fspath(source)
    with _open_file(name) as file:
        return decode_image(file, name, min_size, alpha=alpha)


def is_image_file(path: str) -> bool:
    """Return whether the header is an image's, for files with no suffix or one such as .php."""
    try:
        with _open_file(path) as file, Image.open(file, formats=_FORMATS):
            return True
    except Exception as error:
        return _has_large_metadata(error)


def _open_file(name: str) -> IO[bytes]:
    try:
        status = os.stat(name)  # noqa: PTH116 - making a Path costs a tenth of a small image
        if not stat.S_ISREG(status.st_mode):  # a pipe would block for ever
            raise UserError(f"{name} is not a file. Give an image.")
        if status.st_size > MAX_FILE_BYTES:
            raise UserError(f"{name} is larger than 1 GB, the limit for an image.")
        return open(name, "rb", buffering=_BUFFER_BYTES)  # noqa: PTH123
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from error


def decode_image(
    source: IO[bytes] | Image.Image, name: str, min_size: int | None = None, *, alpha: bool = False
) -> tuple[Image.Image, tuple[int, int]]:
    """`open_image` for an open file or a PIL image. Errors refer to it as `name`."""
    try:
        image = source if isinstance(source, Image.Image) else _identify_image(source, name)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise UserError(f"{name} {_TOO_LARGE}")
        if not width * height:
            raise UserError(f"{name} has no pixels.")
        owns_image = image is not source  # drafting changes the image
        drafted = owns_image and min_size and image.draft(None, (min_size, min_size))
        image.load()
        orientation = _get_orientation(image)
        is_clear = alpha and image.has_transparency_data
        image = image.convert("RGBA") if is_clear else _convert_to_rgb(image, name)
        if orientation in _TRANSPOSITIONS:
            image = image.transpose(_TRANSPOSITIONS[orientation])
            image.info = {}  # or reopening would apply the orientation again
        if not drafted:
            return image, image.size
        return image, (height, width) if orientation in (5, 6, 7, 8) else (width, height)
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} {_TOO_LARGE}") from error
    except Exception as error:  # Pillow's decoders raise many exception types
        if _has_large_metadata(error) and not isinstance(source, Image.Image):
            return decode_image(_strip_png_metadata(source), name, min_size, alpha=alpha)
        raise UserError(f"{name} is damaged or cut short ({error}). Copy it again.") from error


def read_header(file: IO[bytes], name: str) -> tuple[tuple[int, int], int]:
    """Return the stored width and height, and the EXIF orientation, without decoding."""
    try:
        image = _identify_image(file, name)
    except UserError:
        raise
    except Exception:  # decoding handles it, or reports the cause
        file.seek(0)
        return decode_image(file, name)[1], 1
    orientation = _get_orientation(image)
    # Pillow reports the upright size of a TIFF, and the stored size of every other format.
    is_swapped = image.format == "TIFF" and orientation in (5, 6, 7, 8)
    size = image.size[::-1] if is_swapped else image.size
    return size, orientation if orientation in _TRANSPOSITIONS else 1


def _get_orientation(image: Image.Image) -> Any:
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's own would decode
    except Exception:  # a viewer shows an image whose metadata is damaged
        return None


def _identify_image(file: IO[bytes], name: str) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as error:
        file.seek(0)
        cause = f"is not an image ({', '.join(_FORMATS)})" if file.read(1) else "is empty"
        raise UserError(f"{name} {cause}.") from error


def _has_large_metadata(error: Exception) -> bool:
    return isinstance(error, ValueError) and "MAX_TEXT_" in str(error)


def _strip_png_metadata(png: IO[bytes]) -> io.BytesIO:
    """Drop text chunks, as Pillow rejects those that decompress to over 1 MB."""
    png.seek(0)
    parts = [png.read(8)]
    while len(head := png.read(8)) == 8:
        length = int.from_bytes(head[:4]) + 4  # with its checksum
        if head[4:] in _PNG_METADATA:
            png.seek(length, os.SEEK_CUR)
        else:
            parts += head, png.read(min(length, MAX_FILE_BYTES))
    return io.BytesIO(b"".join(parts))


def _convert_to_rgb(image: Image.Image, name: str) -> Image.Image:
    if image.mode[0] in "IF":
        image = _convert_to_uint8(image, name)
    if image.has_transparency_data:
        # On white, as a browser shows it: the colour under the transparency must not matter.
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _convert_to_uint8(image: Image.Image, name: str) -> Image.Image:
    """Scale 16-bit or float gray to 8 bits. Pillow's conversion would clip at 255."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65_535
    if not 0 <= values.min() <= values.max() <= white:
        raise UserError(f"{name} has values outside 0 to {white}. Save it with 8 or 16 bits.")
    if values.max() <= 255 < white:  # 8-bit values in a wide type, as Image.convert leaves them
        white = 255
    gray = (values * np.float32(255 / white) + np.float32(0.5)).astype(np.uint8)
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    return Image.fromarray(gray)
