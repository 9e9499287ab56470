"""What the model in the package promises, on images that the project draws itself."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw

import tsr_jax
from tsr_jax.drawing import NO_SIGN, OTHER, draw_face, draw_signs
from tsr_jax.signs.catalogue import load_catalogue
from tsr_jax.signs.gtsrb import GTSRB_NAMES
from tsr_jax.storage import model_files

TURN_RIGHT = 33  # turned or mirrored, it is another sign
STOP = 14


@pytest.fixture(scope="module")
def classifier():
    return tsr_jax.load()


@pytest.fixture(scope="module")
def german():
    return tsr_jax.load(signs="gtsrb")


def composite_on_white(template):
    return Image.alpha_composite(Image.new("RGBA", template.size, "white"), template).convert("RGB")


def predict_classes(classifier, images):
    return [prediction.class_id for prediction in classifier.predict(images)]


def test_it_is_small_and_knows_the_catalogue(classifier):
    assert sum(path.stat().st_size for path in model_files.WEIGHTS.glob("*.npz")) <= 5_000_000
    assert classifier.classes.meanings == tuple(entry.meaning for entry in load_catalogue())
    assert (classifier.classes.names[:43], classifier.input_size) == (GTSRB_NAMES, 32)
    assert classifier.locate


def test_with_gtsrbs_signs_there_are_43_probabilities(german):
    assert german.class_names == GTSRB_NAMES
    assert german.probabilities(np.zeros((1, 32, 32, 3), np.uint8)).shape == (1, 43)


def test_it_names_each_clean_sign(german):
    templates = [draw_face(label, np.random.default_rng(label)) for label in range(43)]
    assert predict_classes(german, templates) == list(range(43))


def draw_lettered_sign(text):
    """A speed limit or, for "P", the parking sign, in a font that the model never saw."""
    image = Image.new("RGB", (200, 200), "white")
    pen, parking = ImageDraw.Draw(image), text == "P"
    if parking:
        pen.rounded_rectangle((8, 8, 192, 192), 16, "#0a50a0")
    else:
        pen.ellipse((8, 8, 192, 192), "white", "#d01020", width=23)
    size, ink = {1: 170, 2: 92, 3: 68}[len(text)], "white" if parking else "black"
    pen.text((100, 100), text, ink, anchor="mm", font_size=size, stroke_width=3)
    return image


def test_signs_outside_the_43_are_named_or_else_unknown(classifier, german):
    limits = ("50", "120", "40", "110")
    images = [draw_lettered_sign(text) for text in (*limits, "P")]
    meanings = [*(f"regulatory--maximum-speed-limit-{n}" for n in limits), "information--parking"]
    assert [answer.meaning for answer in classifier.predict(images)] == meanings
    assert predict_classes(german, images) == [2, 8, None, None, None]


@pytest.mark.parametrize(
    "limit",
    [
        *range(10, 130, 10),
        pytest.param(130, marks=pytest.mark.xfail(strict=True, reason="unknown: see model card")),
    ],
)
def test_a_limit_in_a_heavy_typeface_is_named(classifier, limit):
    meaning = classifier.predict(draw_lettered_sign(str(limit)))[0].meaning
    assert meaning == f"regulatory--maximum-speed-limit-{limit}"


def test_a_one_way_rectangle_is_not_ahead_only(classifier):
    images = [Image.new("RGB", (200, 200), "#c8d0c0") for _ in range(2)]
    ImageDraw.Draw(images[0]).rectangle((35, 18, 165, 182), "#0a50a0")
    ImageDraw.Draw(images[1]).ellipse((18, 18, 182, 182), "#0a50a0")
    arrow = [(100, 34), (135, 90), (111, 90), (111, 166), (89, 166), (89, 90), (65, 90)]
    for image in images:
        ImageDraw.Draw(image).polygon(arrow, "white")
    meanings = [answer.meaning for answer in classifier.predict(images)]
    assert meanings == ["regulatory--one-way-straight", "regulatory--go-straight"]


def test_blank_pictures_and_noise_are_unknown(classifier):
    blank = [
        Image.new("RGB", (90, 60), color) for color in ("white", "black", "gray", "red", "blue")
    ]
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    assert set(predict_classes(classifier, [*blank, Image.new("RGBA", (90, 60)), noise])) == {None}


@pytest.mark.parametrize("label", [OTHER, NO_SIGN])
def test_most_drawn_pictures_of_no_known_sign_are_unknown(german, label):
    images = draw_signs(np.full(64, label), 32, seed=2027)
    assert predict_classes(german, images).count(None) >= 0.85 * len(images)


def test_the_same_sign_gets_the_same_answer_however_it_is_saved(classifier, tmp_path):
    template = draw_face(TURN_RIGHT, np.random.default_rng(0))
    image = composite_on_white(template)
    suffixes = ("jpg", "png", "ppm", "bmp", "webp", "tiff", "gif", "avif")
    for suffix in suffixes:
        image.save(tmp_path / f"plain.{suffix}")
    for color in ("black", "lime"):
        hidden = Image.new("RGB", template.size, color)
        hidden.paste(template, mask=template.getchannel("A").point(lambda alpha: 255 * (alpha > 0)))
        hidden.putalpha(template.getchannel("A"))
        hidden.save(tmp_path / f"over {color}.png")
    template.quantize().save(tmp_path / "palette.png")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    image.save(tmp_path / "Straßen SCHILD é.JPG", "PNG")
    image.resize((2400, 2000)).save(tmp_path / "large.jpg")
    deep = np.asarray(image).astype(">u2") * 257
    header = b"P6 %d %d 65535\n" % image.size
    (tmp_path / "deep.ppm").write_bytes(header + deep.astype(">u2").tobytes())
    for orientation, turn in {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 6: "ROTATE_90"}.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image.transpose(Image.Transpose[turn]).save(tmp_path / f"{turn}.jpg", exif=exif)

    files = sorted(tmp_path.iterdir())
    actual = dict(
        zip((file.name for file in files), predict_classes(classifier, files), strict=True)
    )
    assert actual == dict.fromkeys(actual, TURN_RIGHT)


def test_gray_pictures_are_read_at_either_depth(classifier, tmp_path):
    gray = composite_on_white(draw_face(STOP, np.random.default_rng(0))).convert("L")
    gray.save(tmp_path / "8.png")
    Image.fromarray(np.asarray(gray).astype(np.uint16) * 257).save(tmp_path / "16.png")
    assert (
        predict_classes(classifier, [tmp_path / "8.png", tmp_path / "16.png", np.asarray(gray)])
        == [STOP] * 3
    )


def test_a_later_command_imports_no_training_library(tmp_path):
    Image.new("RGB", (32, 32)).save(path := tmp_path / "sign.png")
    command = [sys.executable, "-X", "importtime", "-m", "tsr_jax.main", "predict", path]
    for _ in range(2):  # the first fills the cache
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "jax" in modules and not modules & {"flax", "optax", "orbax"}
