import io
import os
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageOps

from tsr_jax.errors import UserError
from tsr_jax.io import images
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.io.file_discovery import find_images
from tsr_jax.io.image_sources import list_image_sources
from tsr_jax.io.resizing import compute_draft_size, read_resized, resize_image


def draw_sign(width=96, height=64):
    """Differs under every flip and turn."""
    image = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((0, 0, width // 2, height // 2), fill=(200, 30, 30))
    draw.rectangle((width // 2, height * 3 // 4, width, height), fill=(20, 60, 180))
    return image


def compute_difference(image, other):
    return np.abs(read_resized(image, 32).astype(int) - read_resized(other, 32))


def encode_image(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


KINDS = ["JPEG", "PNG", "PPM", "BMP", "WEBP", "TIFF", "GIF", "AVIF"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_the_same_pixels_under_any_name(tmp_path, kind):
    path = tmp_path / "Straßen schild É.PNG"
    draw_sign().save(path, kind)
    assert compute_difference(path, draw_sign()).mean() < 2


@pytest.mark.parametrize(("mode", "kind"), [("P", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")])
def test_colour_modes(tmp_path, mode, kind):
    draw_sign().convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / "a", kind)
    assert compute_difference(tmp_path / "a", draw_sign()).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_gray_is_scaled_not_clipped(tmp_path, kind):
    gray = draw_sign().convert("L")
    Image.fromarray(np.asarray(gray).astype(np.uint16) * 257).save(tmp_path / "a", kind)
    assert compute_difference(tmp_path / "a", gray).max() == 0


@pytest.mark.parametrize("hidden", [(0, 0, 0), (0, 255, 0)])
def test_the_colour_under_transparency_does_not_matter(tmp_path, hidden):
    pixels = np.array(draw_sign().convert("RGBA"))
    pixels[(pixels == 255).all(axis=-1)] = (*hidden, 0)
    Image.fromarray(pixels).save(tmp_path / "a.gif")
    assert compute_difference(pixels, draw_sign()).max() == 0
    assert compute_difference(tmp_path / "a.gif", draw_sign()).max() == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_rotation_is_applied_once(tmp_path, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_sign().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a", kind, exif=exif)
    assert compute_difference(tmp_path / "a", draw_sign()).mean() < 2
    assert images.open_image(tmp_path / "a", min_size=16)[1] == (96, 64)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_pillows_and_reopening_changes_nothing(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.open(io.BytesIO(encode_image(draw_sign(), "PNG", exif=exif)))
    upright, _ = images.open_image(stored)
    assert np.array_equal(upright, ImageOps.exif_transpose(stored))
    assert np.array_equal(upright, images.open_image(upright)[0])


def test_corrupt_metadata_does_not_hide_the_image(tmp_path):
    draw_sign().save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert compute_difference(tmp_path / "a.png", draw_sign()).max() == 0


def test_a_large_jpeg_decoded_small_gives_nearly_the_same_pixels(tmp_path):
    draw_sign(2200, 2100).save(tmp_path / "a.jpg")
    image, size = images.open_image(tmp_path / "a.jpg", compute_draft_size(32))
    assert (image.size, size) == ((550, 525), (2200, 2100))
    with Image.open(tmp_path / "a.jpg") as whole:
        assert compute_difference(tmp_path / "a.jpg", whole).max() <= 2
        assert whole.size == (2200, 2100)  # the caller's image is not shrunk


def test_a_box_gives_the_pixels_of_the_crop():
    crop = draw_sign().crop((10, 5, 60, 50)).resize((32, 32), Image.Resampling.BILINEAR)
    assert np.array_equal(resize_image(draw_sign(), 32, (10, 5, 60, 50)), crop)


def make_png_with_size(side):
    content = encode_image(draw_sign(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode_image(draw_sign(), "JPEG")[:-200], "cut short"),
        (make_png_with_size(11_000), "120 megapixels"),
        (make_png_with_size(60_000), "120 megapixels"),
    ],
    ids=range(6),
)
def test_bad_files_are_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UserError, match=rf"bad\.jpg .*{cause}"):
        images.open_image(tmp_path / "bad.jpg")


def test_a_pipe_is_rejected_instead_of_awaited(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(UserError, match="not a file"):
        images.open_image(tmp_path / "a.png")


SAMPLES = [encode_image(draw_sign(24, 16), kind) for kind in KINDS]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.sampled_from(SAMPLES), st.integers(0, 300), st.binary(min_size=1, max_size=2))
def test_corruption_gives_an_image_or_a_message(content, at, noise):
    try:
        image, _ = images.decode_image(
            io.BytesIO(content[:at] + noise + content[at + len(noise) :]), "x"
        )
    except UserError as error:
        assert str(error).startswith("x ")
    else:
        assert image.mode == "RGB"


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((9, 9, 3), "f4"), ((9, 9, 3), "i8"), ((3, 9, 9), "u1"), ((3, 9, 3), "u1"), ((9,), "u1")],
)
def test_ambiguous_arrays_are_rejected(shape, dtype):
    with pytest.raises(UserError, match="ambiguous"):
        images.open_image(np.zeros(shape, dtype))


def test_one_image_a_list_and_a_batch():
    one = np.asarray(draw_sign())
    provided = ["a.png", draw_sign(), one, one[..., 0], [one, "a.png"], np.stack([one] * 3), []]
    assert [len(list_image_sources(images)) for images in provided] == [1, 1, 1, 1, 2, 3, 0]
    with pytest.raises(UserError, match="not NoneType"):
        list_image_sources(None)


def test_a_directory_is_searched_in_order_past_system_files_and_loops(tmp_path):
    for name in [
        "b.PNG",
        "a/z.jpg",
        "a/no_suffix",
        ".hidden/c.png",
        "._b.PNG",
        "__MACOSX/b.png",
        "~$b.png",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        draw_sign().save(tmp_path / name, "PNG")
    (tmp_path / "notes.txt").write_text("P1 is no image")
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "a/above").symlink_to(tmp_path.parent)
    (tmp_path / "self").symlink_to(tmp_path / "self")
    results = [path.relative_to(tmp_path).as_posix() for path in find_images([tmp_path])]
    assert results == ["a/no_suffix", "a/z.jpg", "b.PNG"]


def test_a_user_without_a_home_gets_a_temporary_cache(monkeypatch):
    monkeypatch.setenv("TSR_CACHE_DIR", "~no-such-user/cache")
    assert get_cache_dir().parent == Path(tempfile.gettempdir()) and get_cache_dir().is_dir()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(UserError, match="No space"), write_atomically(tmp_path / "a") as new:
        new.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_header_agrees_with_the_decoded_size(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_image(draw_sign(), kind, exif=exif)
    assert images.read_header(io.BytesIO(content), "x") == ((96, 64), orientation)


def test_skipped_files_are_named_and_counted(tmp_path, caplog):
    for name in ("a.jpg", "a.txt", "clip.mp4", "raw.dng"):
        (tmp_path / name).touch()
    assert list(find_images([tmp_path])) == [tmp_path / "a.jpg"]
    (message,) = caplog.messages
    assert "(2)" in message and "clip.mp4" in message and "raw.dng" in message


def test_heic_is_read_upright():
    image, size = images.open_image(Path(__file__).with_name("rotated.heic"))
    assert size == draw_sign().size
    assert np.abs(np.asarray(image, int) - np.asarray(draw_sign())).mean() < 12


@pytest.mark.parametrize("kind", [b"zTXt", b"iTXt", b"iCCP"])
@pytest.mark.parametrize("at", [33, -12])  # before and after the pixels
def test_a_png_may_have_large_compressed_metadata(tmp_path, kind, at):
    draw_sign().save(tmp_path / "a", "PNG")
    png = (tmp_path / "a").read_bytes()
    body = kind + (b"k\0\1\0\0\0" if kind == b"iTXt" else b"k\0\0") + zlib.compress(b"x" * 2**21)
    chunk = (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    (tmp_path / "a").write_bytes(png[:at] + chunk + png[at:])
    assert np.array_equal(images.open_image(tmp_path / "a")[0], draw_sign())
    assert list(find_images([tmp_path])) == [tmp_path / "a"]
