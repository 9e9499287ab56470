"""The bundled detector on drawn scenes, and a detector's training from start to end."""

import dataclasses
import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw
from small_models import create_small_model

import tsr_jax
from tsr_jax.core import boxes
from tsr_jax.drawing import draw_face
from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.detector import Detector
from tsr_jax.inference.proposal_generator import compute_crop_regions, extract_crops
from tsr_jax.io.resizing import resize_image
from tsr_jax.main import main
from tsr_jax.recipes import load_recipe
from tsr_jax.runtime import compilation
from tsr_jax.storage import model_files, runs
from tsr_jax.train import train

STOP, YIELD, KEEP_RIGHT = 14, 13, 38
SIGNS = {STOP: (60, 50, 180, 170), YIELD: (300, 200, 348, 248), KEEP_RIGHT: (520, 90, 540, 110)}


@pytest.fixture(scope="module")
def detector():
    return tsr_jax.load_detector()


def draw_scene(signs, size=(640, 400)):
    image = Image.new("RGB", size, "#a9c4dd")
    image.paste("#6b7a5a", (0, size[1] * 3 // 4, *size))
    for label, (left, top, right, bottom) in signs.items():
        face = draw_face(label, np.random.default_rng(1), 256)
        face = face.crop(face.getbbox()).resize((right - left, bottom - top))
        image.paste(face, (left, top), face)
    return image


def compute_overlap(box, other):
    return boxes.compute_iou(np.array([box]), np.array([other])).item()


def assert_finds(actual, signs):
    assert sorted(sign.class_id for sign in actual) == sorted(signs)
    assert all(compute_overlap(sign.box, signs[sign.class_id]) > 0.6 for sign in actual)


def test_it_is_small():
    assert model_files.DETECTOR.stat().st_size <= 2_000_000


@pytest.mark.parametrize("side", [40, 70, 100, 120])
def test_a_zone_board_is_a_zone_and_its_disc_alone_a_limit(detector, side):
    disc = draw_face(1, np.random.default_rng(0), 140)
    board = Image.new("RGBA", (200, 200), "white")
    board.alpha_composite(disc, (30, 10))
    pen = ImageDraw.Draw(board)
    pen.rectangle((3, 3, 196, 196), outline="black", width=3)
    pen.text((100, 172), "ZONE", "black", anchor="mm", font_size=42, stroke_width=1)
    meanings = []
    for template in (board, disc):
        frame, sprite = Image.new("RGB", (320, 240), (90, 110, 90)), template.resize((side, side))
        frame.paste(sprite, (100, 60), sprite)
        meanings += [sign.meaning for sign in detector.detect(frame)[0]]
    assert meanings == ["regulatory--speed-limit-zone", "regulatory--maximum-speed-limit-30"]


@pytest.mark.parametrize("side", [16, 23, 33, 47, 70, 130, 250, 400])
def test_signs_from_16_pixels_to_the_whole_frame(detector, side):
    start = (400 - side) // 3
    signs = {STOP: (start, start, start + side, start + side)}
    assert_finds(detector.detect(draw_scene(signs, (400, 400)))[0], signs)


def test_images_without_signs_give_empty_lists_and_compile_nothing(detector, monkeypatch):
    detector.detect(draw_scene({}))
    monkeypatch.setattr(compilation.CompiledFunction, "_load_or_compile", None)
    sizes = [(1, 1), (5, 900), (900, 5), (333, 777)]
    assert detector.detect([Image.new("RGB", size, "white") for size in sizes]) == [[]] * 4


def test_boxes_are_in_the_image_as_a_viewer_shows_it(detector, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_scene(SIGNS).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert_finds(detector.detect(tmp_path / "turned.png")[0], SIGNS)


def test_a_directory_is_searched_as_by_predict(detector, tmp_path):
    draw_scene(SIGNS).save(tmp_path / "a.png")
    draw_scene({}).save(tmp_path / "b.png")
    assert [len(signs) for signs in detector.detect(tmp_path)] == [3, 0]


@pytest.mark.parametrize("scale", [1, 7])
def test_predict_finds_the_main_sign_of_a_loose_image(detector, tmp_path, scale):
    draw_scene(SIGNS).resize((640 * scale, 400 * scale)).save(tmp_path / "loose.jpg")
    (located,) = detector.classifier.predict(tmp_path / "loose.jpg")
    assert located.class_id == STOP
    assert compute_overlap(located.box, np.multiply(SIGNS[STOP], scale)) > 0.5
    (whole,) = detector.classifier.predict(tmp_path / "loose.jpg", locate=False)
    assert whole.box == (0, 0, 640 * scale, 400 * scale)


def test_the_command_saves_copies_and_goes_on_after_a_bad_file(tmp_path, capsys):
    (tmp_path / "bad.jpg").write_text("no picture")
    draw_scene(SIGNS).save(tmp_path / "road.jpg", quality=95)
    original = (tmp_path / "road.jpg").read_bytes()
    assert main(["detect", "--format=jsonl", f"--save_dir={tmp_path}", str(tmp_path)]) == 1
    bad, road = map(json.loads, capsys.readouterr().out.splitlines())
    assert set(bad) == {"path", "error"}
    assert {sign["class_id"] for sign in road["signs"]} == set(SIGNS)
    assert road["annotated"] == str(tmp_path / "road-2.jpg")
    assert (tmp_path / "road.jpg").read_bytes() == original


@pytest.fixture(scope="module")
def gtsdb(tmp_path_factory):
    directory, lines = tmp_path_factory.mktemp("gtsdb"), []
    for name in ("00000.ppm", "00500.ppm", "00600.ppm"):
        draw_scene(SIGNS).save(directory / name)
        lines += [";".join(map(str, [name, *box, label])) for label, box in SIGNS.items()]
    (directory / "gt.txt").write_text("\n".join(lines))
    return directory


def test_evaluate_scores_the_test_frames(gtsdb, capsys):
    assert main(["evaluate", f"--data_dir={gtsdb}", "--format=json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [result[name] for name in ("frames", "signs", "precision", "recall")] == [1, 3, 1, 1]


def test_evaluate_takes_a_classifier_too(gtsdb, capsys):
    assert main(["evaluate", f"--data_dir={gtsdb}", f"--checkpoint={model_files.CLASSIFIER}"]) == 0
    assert "100.0" in capsys.readouterr().out


def test_a_sign_whose_class_is_in_doubt_is_listed_as_unknown(detector):
    model = dataclasses.replace(create_small_model(), temperature=1e3, threshold=0)
    uncertain = Detector(detector.model, Classifier(model))
    assert uncertain.detect(draw_scene(SIGNS)) == [[]]
    assert [sign.class_id for sign in uncertain.detect(draw_scene(SIGNS), unknown=True)[0]] == [
        None
    ] * 3


def test_a_detector_trains_with_the_shared_trainer(gtsdb, tmp_path):
    small = {"conv_widths": (4,) * 5, "drawn_pictures": 100, "light": 0, "glare": 0}
    short = {"epochs": 2, "min_epoch_size": 128, "batch_size": 8, "optimizer": "adam"}
    train(load_recipe("detector", **small, **short, data_dir=str(gtsdb), workdir=str(tmp_path)))
    first, last = runs.read_run(tmp_path).history
    assert last["loss"] < first["loss"]
    assert tsr_jax.load_detector(tmp_path).detect(draw_scene({}), threshold=1) == [[]]
    with pytest.raises(UserError, match="is a detector, not a classifier"):
        tsr_jax.load(tmp_path)


@pytest.mark.parametrize(("side", "tolerance"), [(60, 0), (200, 0), (333, 1), (700, 1)])
def test_a_box_is_cut_as_a_file_cropped_to_it_is_read(side, tolerance):
    frame = Image.new("RGB", (900, 900), "gray")
    face = draw_face(STOP, np.random.default_rng(0)).resize((side, side))
    frame.paste(face, (100, 100), face)
    pixels, box = np.asarray(frame), np.array([[100, 100, 100 + side, 100 + side]], float)
    expected = resize_image(frame.crop(compute_crop_regions(pixels, box)[0].tolist()), 32)
    assert np.abs(extract_crops(pixels, box, 32)[0] - expected.astype(int)).mean() <= tolerance
