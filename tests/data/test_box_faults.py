"""Label sets that are easy to misread: each gives the right boxes, or an error with the cause."""

import io
import json
from urllib.parse import quote

import pytest
from box_files import (
    JPEG,
    STOP,
    STOP_LINE,
    YIELD,
    encode_photo,
    list_signs,
    load_files,
    make_coco,
    make_voc,
)
from layouts import write_files
from PIL import Image

from tsr_jax.core.detections import Detections
from tsr_jax.data.label_writers import LABEL_WRITERS
from tsr_jax.data.scene_loading import load_scenes
from tsr_jax.errors import UserError
from tsr_jax.metrics.detection import score_boxes


def make_yolo_files(*directories):
    return {
        path: content
        for name in directories
        for path, content in ((f"images/{name}/1.jpg", JPEG), (f"labels/{name}/1.txt", STOP_LINE))
    }


def list_splits(scenes):
    return {name: [x.path.parent.name for x in split] for name, split in scenes.splits.items()}


@pytest.mark.parametrize(
    "declaration",
    [
        {"data.yaml": "train: images/a\nval: images/b\ntest: null\ntrain_size: 1\nnames: [stop]"},
        {"data.yaml": "train: a.txt\nval: images/b\nnames: [stop]", "a.txt": "./images/a/1.jpg"},
        {"classes.txt": "stop", "train.txt": "images/a/1.jpg", "val.txt": "images/b/1.jpg"},
    ],
)
def test_unlisted_images_are_excluded_and_counted(tmp_path, declaration):
    scenes = load_files(tmp_path, make_yolo_files("a", "b", "holdout") | declaration)
    assert list_splits(scenes) == {"train": ["a"], "validation": ["b"], "test": []}
    assert "(1): images/holdout/1.jpg" in " ".join(scenes.notices)


@pytest.mark.parametrize(
    ("paths", "missing"),
    [
        ("train: images/a\nval: images/b_", "images/b_"),
        ("train: [images/a, images/c]\nval: images/b", "images/c"),
        ("train: images/a\nval: valid/images", "valid/images"),
        ("train: images/a\nval: other/images/a", "other/images/a"),
        ("train: images/a\nval: val.txt", "val.txt"),
        ("train: images/a\ntest: images/b_", "images/b_"),
    ],
)
def test_a_missing_split_path_is_an_error(tmp_path, paths, missing):
    write_files(tmp_path, make_yolo_files("a", "b") | {"data.yaml": f"{paths}\nnames: [stop]"})
    with pytest.raises(UserError, match=f"path {missing} is not in"):
        load_scenes(tmp_path)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"a.json": make_coco({"1.jpg": [("stop", [0.1, 0.1, 0.3, 0.3])]})}, "normalized"),
        ({"1.xml": make_voc(("stop", [0.1, 0.1, 0.3, 0.3]))}, "normalized"),
        ({"a.json": make_coco({"1.jpg": [STOP]}, bbox=[100, 50, 140, 90])}, "left, top, right"),
        ({"a.json": make_coco({"1.jpg": [STOP]}, bbox=STOP[1], area=800)}, "left, top, right"),
    ],
)
def test_boxes_in_another_convention_are_rejected(tmp_path, labels, message):
    with pytest.raises(UserError, match=message):
        load_files(tmp_path, labels | {"1.jpg": JPEG})


CVAT_ROTATION = "<attribute><name>rotation</name><value>90.0</value></attribute>"
ROTATED_BOX = "<robndbox><cx>40</cx><cy>20</cy><w>40</w><h>20</h><angle>1.5708</angle></robndbox>"


@pytest.mark.parametrize(
    "labels",
    [
        {"a.json": make_coco({"1.jpg": [STOP]}, attributes={"rotation": 90})},
        {"1.xml": make_voc(STOP, inside=f"<attributes>{CVAT_ROTATION}</attributes>")},
        {"1.xml": f"<annotation><object><name>stop</name>{ROTATED_BOX}</object></annotation>"},
    ],
)
def test_a_rotated_box_becomes_its_enclosing_box(tmp_path, labels):
    assert list_signs(load_files(tmp_path, labels | {"1.jpg": JPEG})) == [
        [("stop", [30, 0, 50, 40])]
    ]


@pytest.mark.parametrize(
    "stem",
    [quote("straße 1"), quote(quote("straße 1")), "0a1b2c3d-straße_1", "straße-1_jpg.rf.0a1b"],
)
def test_labels_match_images_whose_names_an_upload_changed(tmp_path, stem):
    files = {"images/straße 1.jpg": JPEG, "images/2.jpg": JPEG}
    yolo_labels = {"classes.txt": "stop", f"labels/{stem}.txt": STOP_LINE, "labels/2.txt": ""}
    assert list_signs(load_files(tmp_path / "a", files | yolo_labels)) == [[], [STOP]]
    coco_labels = {"a.json": make_coco({f"{stem}.jpg": [STOP], "2.jpg": []})}
    assert list_signs(load_files(tmp_path / "b", files | coco_labels)) == [[], [STOP]]


def test_unknown_boxes_are_neither_a_class_nor_background(tmp_path):
    scenes = load_files(tmp_path, {"1.jpg": JPEG, "1.xml": make_voc(STOP, ("Unknown", YIELD[1]))})
    assert scenes.classes.names == ("stop",)
    detections = Detections.from_boxes([STOP[1], YIELD[1]], [0, 0])
    scores = score_boxes([scenes.scenes[0].truth], [detections], ["stop"], 0)
    assert (scores.signs, scores.precision, scores.recall) == (1, 1, 1)


@pytest.mark.parametrize(
    ("contributor", "box"), [("Label Studio", [20, 10, 60, 30]), ("", [20, 150, 60, 190])]
)
def test_upright_boxes_with_the_stored_size_are_not_rotated_again(tmp_path, contributor, box):
    content = json.loads(make_coco({"1.jpg": [("stop", box)]})) | {
        "info": {"contributor": contributor}
    }
    scenes = load_files(
        tmp_path, {"1.jpg": encode_photo(orientation=6), "a.json": json.dumps(content)}
    )
    assert list_signs(scenes) == [[("stop", box)]]


def test_a_rotated_tiff_has_upright_boxes(tmp_path):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(file, "TIFF", exif=exif)
    files = {"1.tif": file.getvalue(), "1.txt": STOP_LINE, "classes.txt": "stop"}
    assert list_signs(load_files(tmp_path, files)) == [[STOP]]


@pytest.mark.parametrize("label_format", LABEL_WRITERS)
@pytest.mark.parametrize("label_directory", ["", "images", "labels"])
@pytest.mark.parametrize(
    "existing",
    [
        {"labels/1.txt": STOP_LINE, "classes.txt": "stop"},
        {"Annotations/1.xml": make_voc(STOP)},
        {"annotations/instances.json": make_coco({"1.jpg": [STOP]})},
    ],
)
def test_prelabelling_keeps_labels_of_any_format(tmp_path, label_format, label_directory, existing):
    write_files(tmp_path, existing | {"images/1.jpg": JPEG, "images/2.jpg": JPEG})
    writer = LABEL_WRITERS[label_format](tmp_path / label_directory, tmp_path / "images", ["no"])
    detections = Detections.from_boxes([YIELD[1]], [0])
    for name in ("1.jpg", "2.jpg"):
        writer.add(tmp_path / "images" / name, (200, 100), detections, ["no"])
    writer.close()
    assert writer.skipped_count == 1
    assert list_signs(load_scenes(tmp_path)) == [[STOP], [YIELD]]


def test_prelabelling_a_subdirectory_finds_only_its_own_labels(tmp_path):
    write_files(tmp_path, make_yolo_files("a") | {"images/b/1.jpg": JPEG, "classes.txt": "stop"})
    for name, is_labelled in (("a", True), ("b", False)):
        directory = tmp_path / "images" / name
        writer = LABEL_WRITERS["voc"](directory, directory, [])
        path = writer.add(directory / "1.jpg", (200, 100), Detections.from_boxes([]), [])
        assert (path is None) == is_labelled
