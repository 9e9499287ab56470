"""The bundled text reader, on signs in a font that it was not trained on."""

import csv
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import tsr_jax
from tsr_jax.core.boxes import compute_iou
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.io.fonts import get_dejavu_path
from tsr_jax.main import main
from tsr_jax.storage.model_files import WEIGHTS

YIELD, SPEED_50, RED = 13, 2, "#c81420"
YIELD_BOX = (150, 40, 250, 128)


@pytest.fixture(scope="module")
def detector():
    return tsr_jax.load_detector(signs="DE")


def draw_text(draw, box, text, height):
    font = ImageFont.truetype(get_dejavu_path("-Bold"), height)
    size = min(height, 0.85 * height * (box[2] - box[0]) / font.getlength(text))
    centre = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    draw.text(centre, text, "black", font.font_variant(size=size), "mm")


def draw_limit(draw, box, text):
    side = box[2] - box[0]
    draw.ellipse(box, "white", RED, round(0.11 * side))
    draw_text(draw, np.add(box, np.array([1, 1, -1, -1]) * 0.11 * side), text, 0.5 * side)


def create_limit(text, has_arrows=False):
    image = Image.new("RGB", (120, 120), "#a9c4dd")
    draw_limit(draw := ImageDraw.Draw(image), (5, 5, 115, 115), text)
    for edge, tip in ((18, 36), (102, 84)) * has_arrows:
        draw.polygon([(46, edge), (74, edge), (60, tip)], "black")
    return image


def create_pole(*items):
    """A Yield sign above `items`: "50" is a speed limit, and any other text is a plate."""
    image, top, boxes = Image.new("RGB", (400, 400), "#7f9a7a"), 134, []
    draw = ImageDraw.Draw(image)
    draw.rectangle((196, 60, 204, 400), "gray")
    draw.polygon([(150, 40), (250, 40), (200, 128)], "white", RED, 11)
    for text in items:
        boxes.append((158, top, 242, top + 84) if text == "50" else (145, top, 255, top + 42))
        if text == "50":
            draw_limit(draw, boxes[-1], text)
        else:
            draw.rounded_rectangle(boxes[-1], 4, "white", "black", 2)
            draw_text(draw, boxes[-1], text, 26)
        top = boxes[-1][3] + 5
    return image, boxes


def test_the_weights_are_small():
    names = ("find_plates", "find_lines", "read_text")
    assert sum((WEIGHTS / f"{name}.npz").stat().st_size for name in names) <= 2_000_000


def test_predict_reads_values_and_writes_them_into_codes(detector):
    images = [create_limit("7,5t"), create_limit("30t"), create_limit("3.8m", has_arrows=True)]
    assert [(p.value, p.unit, p.code) for p in detector.classifier.predict(images)] == [
        (7.5, "t", "DE:262[7.5]"),
        (30, "t", "DE:262[30]"),
        (3.8, "m", "DE:265[3.8]"),
    ]


def test_an_iterator_may_overwrite_its_file_before_the_value_is_read(detector, tmp_path):
    def write_frames():
        for text in "12t", "16t":
            create_limit(text).save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    assert [p.value for p in detector.classifier.predict(write_frames())] == [12, 16]


def test_plates_are_attached_in_order_and_are_no_rows(detector):
    image, boxes = create_pole("100 m", "Anlieger frei")
    (sign,) = detector.detect(image, unknown=True)[0]
    assert sign.code == "DE:205,1004-30[100],1020-30"
    assert [(plate.value, plate.unit) for plate in sign.plates] == [(100, "m"), (None, None)]
    overlaps = compute_iou(np.array([plate.box for plate in sign.plates]), np.array(boxes))
    assert (overlaps.diagonal() > 0.7).all()


def test_the_next_sign_on_the_pole_keeps_its_own_plate(detector):
    signs = detector.detect(create_pole("50", "200 m")[0])[0]
    values = {sign.class_id: [plate.value for plate in sign.plates] for sign in signs}
    assert values == {YIELD: [], SPEED_50: [200]}


def test_a_detection_of_a_plate_is_marked_even_if_read_alone(detector):
    image, boxes = create_pole("100 m")
    detections = Detections.from_boxes([*boxes, YIELD_BOX], [NO_CLASS, YIELD], 0.9)
    (reading,) = detector.read(np.asarray(image), detections, [0])
    assert reading.is_plate


@pytest.mark.parametrize("bottom", [128, 140, 400])
def test_a_bare_pole_has_no_plate_wherever_the_image_ends(detector, bottom):
    pixels = np.asarray(create_pole()[0])[:bottom]
    (reading,) = detector.read(pixels, Detections.from_boxes([YIELD_BOX], YIELD))
    assert reading.plates == ()


def test_tables_and_annotated_images_show_plates(tmp_path, capsys):
    image, ((left, top, _, bottom),) = create_pole("100 m")
    image.save(path := tmp_path / "pole.png")
    assert main(["detect", "--format=csv", f"--save_dir={tmp_path / 'out'}", str(path)]) == 0
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (row["name"], row["value"], row["plates"]) == ("Yield", "", "100 m")
    edge = np.asarray(Image.open(row["annotated"]), int)[(top + bottom) // 2, left - 9 : left + 9]
    assert (edge[:, 2] - edge[:, 0]).max() > 60  # the blue outline
    assert main(["detect", str(path)]) == 0
    assert "+ 100 m" in capsys.readouterr().out
