"""What `detect` saves: copies, crops and labels. The search itself is replaced by two signs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from tsr_jax.data.scene_loading import load_scenes
from tsr_jax.errors import UserError
from tsr_jax.inference.annotation import annotate, find_font
from tsr_jax.inference.detection_writer import DetectionWriter
from tsr_jax.io.file_discovery import find_images
from tsr_jax.main import main

NAMES = ("Straße <&>", "../a/b", "unused")
SIGNS = [
    SimpleNamespace(box=(20, 10, 60, 30), class_id=0, name=NAMES[0], confidence=0.9),
    SimpleNamespace(box=(0, 50, 41, 91), class_id=1, name=NAMES[1], confidence=0.8),
]


@pytest.fixture
def photos(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "private camera"
    for name in ("a/1.jpg", "b/1.jpg", "b/2.5.jpg"):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (100, 200), "gray").save(path, exif=exif, comment="private note")
    return tmp_path / "photos"


def write_detections(photos, signs=SIGNS, names=NAMES, **directories):
    directories = {key: str(value) for key, value in directories.items()}
    with DetectionWriter([str(photos)], names, **directories) as writer:
        return [writer.write(path, signs) for path in list(find_images([photos]))]


def read_labels(directory):
    scenes = load_scenes(directory)
    return {
        "/".join(draw_scene.path.parts[-2:]): [
            (scenes.classes.names[label], tuple(box.round()))
            for label, box in zip(draw_scene.labels, draw_scene.boxes, strict=True)
        ]
        for draw_scene in scenes.scenes
    }


@pytest.mark.parametrize("labels_name", ["photos", "labels"])
@pytest.mark.parametrize("label_format", ["yolo", "coco", "voc"])
def test_labels_read_back_and_are_only_ever_added_to(photos, label_format, labels_name):
    directories = {"labels_dir": photos.parent / labels_name, "label_format": label_format}
    write_detections(photos, **directories)
    expected = {
        key: [(s.name, s.box) for s in SIGNS] for key in ["a/1.jpg", "b/1.jpg", "b/2.5.jpg"]
    }
    assert read_labels(photos.parent) == expected

    Image.new("RGB", (200, 100)).save(photos / "b/3.png")
    other = SimpleNamespace(box=(1, 2, 30, 40), class_id=0, name="other", confidence=1)
    kept = write_detections(photos, [other], ["other"], **directories)
    assert [bool(item.labels) for item in kept] == [False, False, False, True]
    assert read_labels(photos.parent) == expected | {"b/3.png": [("other", other.box)]}
    written = b"".join(p.read_bytes() for p in photos.parent.rglob("*.*") if p.suffix != ".jpg")
    assert str(photos).encode() not in written


def test_two_commands_at_once_share_one_list_of_yolo_classes(photos):
    first, second = (
        DetectionWriter([str(photos)], NAMES, labels_dir=str(photos)) for _ in range(2)
    )
    first.write(photos / "a/1.jpg", SIGNS[:1])
    second.write(photos / "b/1.jpg", SIGNS[1:])
    labels = read_labels(photos)
    assert [labels[name][0][0] for name in ("a/1.jpg", "b/1.jpg")] == list(NAMES[:2])


def test_pycocotools_reads_our_file(photos):
    labels = COCO(write_detections(photos, labels_dir=photos, label_format="coco")[0].labels)
    assert [item["bbox"] for item in labels.imgToAnns[1]] == [[20, 10, 40, 20], [0, 50, 41, 41]]
    assert labels.imgs[1] == {"id": 1, "file_name": "a/1.jpg", "width": 200, "height": 100}


def test_yolo_numbers_follow_the_users_data_yaml(photos):
    (photos.parent / "data.yaml").write_text("names: [x, ../a/b]")
    first = write_detections(photos, SIGNS[1:], labels_dir=photos.parent / "labels")[0]
    assert first.labels.read_text().startswith("1 0.102500 0.705000 0.205000 0.410000")


def test_labels_that_would_be_misread_are_refused(photos):
    Image.new("RGB", (200, 100)).save(photos / "a/1.png")
    with pytest.raises(UserError, match="would share the label file"):
        write_detections(photos, labels_dir=photos)
    (photos / "classes.txt").unlink()
    (photos / "a/1.png").unlink()
    with pytest.raises(UserError, match="for their class ids"):
        write_detections(photos, labels_dir=photos)


@pytest.mark.parametrize("marked", ["marked", "a"])
def test_outputs_among_the_photos_are_never_photos_and_hold_no_metadata(photos, marked):
    for _ in range(3):
        kept = write_detections(photos, save_dir=photos / marked, crops_dir=photos / "crops")
        assert len(kept) == 3
    assert len(list(find_images([photos / "crops"]))) == 4  # the twins' crops are the same
    assert [crop.parent.name for crop in kept[0].crops] == ["Straße _&_", "_._a_b"]
    assert Image.open(kept[0].annotated).size == (200, 100)
    assert all(b"private" not in p.read_bytes() for p in (kept[0].annotated, *kept[0].crops))


def test_names_in_other_scripts_are_drawn_with_their_own_letters():
    def render_label(name):
        sign = SimpleNamespace(**vars(SIGNS[0]) | {"name": name})
        return np.asarray(annotate(Image.new("RGB", (300, 100)), [sign]))

    assert find_font("Vorfahrt gewähren, Straße, Уступите", 12)
    assert not np.array_equal(render_label("ä"), render_label("ö"))
    assert np.array_equal(render_label("\U0010fffd"), render_label("class 0"))


def test_an_image_that_cannot_be_saved_does_not_stop_the_rest(photos, tmp_path, capsys):
    Image.new("RGB", (66_000, 8)).save(photos / "a/0.png")
    flags = ["--format=jsonl", f"--save_dir={tmp_path / 'out'}", "--signs=gtsrb"]
    assert main(["detect", *flags, str(photos / "a")]) == 1
    wide, plain = map(json.loads, capsys.readouterr().out.splitlines())
    assert "cannot be saved" in wide["error"]
    assert [str(path) for path in (tmp_path / "out").glob("*.jpg")] == [plain["annotated"]]
