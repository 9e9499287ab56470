"""Boxes as the labelling tools write them: each export must give the same scenes."""

import json

import numpy as np
import pytest
from box_files import (
    JPEG,
    STOP,
    STOP_LINE,
    YIELD,
    YIELD_LINE,
    encode_photo,
    list_signs,
    load_files,
    make_coco,
    make_voc,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import make_zip, write_files
from PIL import Image, ImageOps

from tsr_jax.data.scene_loading import is_scenes, load_scenes
from tsr_jax.data.scene_splits import hold_out_runs
from tsr_jax.data.scenes import Scene
from tsr_jax.errors import UserError

# One training photo with a stop sign, and one validation photo with the other.
EXPORTS = {
    "ultralytics": {
        "data.yaml": "path: /content/signs\ntrain: images/a\nval: [images/b]\ntest:\n"
        "names:\n  0: stop\n  1: no\n",
        **{"images/a/1.jpg": JPEG, "labels/a/1.txt": STOP_LINE},
        **{"images/b/1.jpg": JPEG, "labels/b/1.txt": YIELD_LINE},
    },
    "roboflow yolo with polygons": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "nc: 2\nnames: ['stop', 'no']",
        "README.roboflow.txt": "2 images",
        "train/images/1.rf.a.jpg": JPEG,
        "train/labels/1.rf.a.txt": "0 0.1 0.1 0.3 0.2 0.2 0.3",
        **{"valid/images/2.rf.b.jpg": JPEG, "valid/labels/2.rf.b.txt": YIELD_LINE},
    },
    "roboflow darknet": {
        **{"train/_darknet.labels": "stop\nno", "train/1.jpg": JPEG, "train/1.txt": STOP_LINE},
        **{"valid/_darknet.labels": "no", "valid/1.jpg": JPEG, "valid/1.txt": "0" + YIELD_LINE[1:]},
    },
    "cvat yolo": {
        **{"obj.names": "stop\nno\n", "train.txt": "data/a/1.jpg\n", "valid.txt": "data/b/1.jpg"},
        **{"a/1.jpg": JPEG, "a/1.txt": STOP_LINE, "b/1.jpg": JPEG, "b/1.txt": YIELD_LINE},
    },
    "yolo from windows": {
        "classes.txt": "\ufeffstop \r\nno\r\n\r\n",
        **{
            "Train/A.JPG": JPEG,
            "Train/a.txt": "\r\n0;0,2;0,2;0,2;0,2;\r\n;;;;\r\n0\t0,2\t0,2\t0,2\t0,2\r\n"
            + STOP_LINE,
        },
        **{"Val/B.jpeg": JPEG, "Val/B.TXT": YIELD_LINE.encode("utf-16")},
    },
    "coco 2017": {
        "annotations/instances_train2017.json": make_coco({"1.jpg": [STOP], "absent.jpg": [STOP]}),
        "annotations/instances_val2017.json": make_coco({"1.jpg": [YIELD]}),
        **{"train2017/1.jpg": JPEG, "val2017/1.jpg": JPEG},
    },
    "roboflow coco": {
        **{"train/_annotations.coco.json": make_coco({"1.jpg": [STOP]}), "train/1.jpg": JPEG},
        **{"valid/_annotations.coco.json": make_coco({"1.jpg": [YIELD]}), "valid/1.jpg": JPEG},
    },
    "label studio coco": {
        "result.json": make_coco({"C:\\media\\train\\1.jpg": [STOP], "/upload/3/2.jpg": [YIELD]}),
        **{"images/train/1.jpg": JPEG, "images/val/2.jpg": JPEG},
    },
    "voc devkit": {
        **{"ImageSets/Main/train.txt": "1\n", "ImageSets/Main/val.txt": "2\n"},
        "Annotations/1.xml": make_voc(STOP, inside="<part><name>pole</name><bndbox/></part>"),
        **{"Annotations/2.xml": make_voc(YIELD, size=(0, 0)), "SegmentationClass/1.png": JPEG},
        **{"JPEGImages/1.jpg": JPEG, "JPEGImages/2.jpg": JPEG},
    },
    "labelimg, then resized and renamed": {
        **{
            "train/1.jpg": JPEG,
            "train/1.xml": make_voc(("stop", [40, 20, 120, 60]), size=(400, 200)),
        },
        **{"val/2.jpg": JPEG, "val/other.xml": make_voc(YIELD, filename="2.jpg")},
    },
    "two formats that agree": {
        **{"train/1.jpg": JPEG, "train/1.xml": make_voc(STOP), "train/1.txt": STOP_LINE},
        **{"val/2.jpg": JPEG, "val/2.xml": make_voc(YIELD), "classes.txt": "stop\nno"},
    },
}


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize("tool", EXPORTS)
def test_every_export_gives_the_same_scenes(tmp_path, tool, as_zip):
    scenes = load_files(
        tmp_path, {"export.zip": make_zip(EXPORTS[tool])} if as_zip else EXPORTS[tool]
    )
    assert list_signs(scenes, "train") == [[STOP]] and list_signs(scenes, "validation") == [[YIELD]]
    assert sorted(scenes.classes.names) == ["no", "stop"]
    assert all(scene.path.read_bytes() == JPEG for scene in scenes.scenes)


def test_empty_and_missing_files_are_background_and_absent_images_are_counted(tmp_path):
    files = {f"a/{number}.jpg": JPEG for number in (1, 2, 3)} | {"previews/4.jpg": JPEG}
    files |= {"a/1.txt": "0 0.9 0.2 0.4 0.2\n0 0.5 0.5 0 0", "a/2.txt": "", "a/4.txt": STOP_LINE}
    scenes = load_files(tmp_path, files | {"classes.txt": "stop"})
    assert list_signs(scenes) == [[("stop", [140, 10, 200, 30])], [], []]
    notices = " ".join(scenes.notices)
    assert "absent (1): a/4.txt" in notices and "no sign (1): a/3.jpg" in notices


@pytest.mark.parametrize(
    "labels",
    [
        {"a.json": make_coco({"1.jpg": [STOP]}, iscrowd=1)},
        {"a.json": make_coco({"1.jpg": [STOP]}, ignore=True)},
        {"1.xml": make_voc(STOP, inside="<difficult>1</difficult>")},
    ],
)
def test_ignored_regions_are_no_signs(tmp_path, labels):
    (scene,) = load_files(tmp_path, labels | {"1.jpg": JPEG}).scenes
    assert not len(scene.boxes) and scene.ignored.boxes.tolist() == [STOP[1]]


def test_roboflows_parent_category_is_no_class(tmp_path):
    content = json.loads(make_coco({"1.jpg": [STOP]}))
    content["categories"] = [
        {"id": 0, "name": "signs", "supercategory": "none"},
        *(entry | {"supercategory": "signs"} for entry in content["categories"]),
    ]
    scenes = load_files(tmp_path, {"a.json": json.dumps(content), "1.jpg": JPEG})
    assert scenes.classes.names == ("stop", "no")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tool_that_ignored_exif_is_known_by_the_sizes_it_states(tmp_path, orientation):
    mask = Image.new("L", (200, 100))
    mask.paste(255, STOP[1])
    mask.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(mask)
    expected = [("stop", list(upright.getbbox()))]
    files = {"1.jpg": encode_photo(orientation=orientation), "2.jpg": encode_photo(orientation=6)}
    blind = load_files(tmp_path / "a", files | {"1.xml": make_voc(STOP), "2.xml": make_voc()})
    aware = load_files(tmp_path / "b", files | {"1.xml": make_voc(*expected, size=upright.size)})
    assert list_signs(blind)[0] == list_signs(aware)[0] == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"1.txt": STOP_LINE + "0 0.5 0.5 0.1"}, r"1.txt, line 2: .* 4 numbers"),
        ({"1.txt": "0 0.5 x 0.1 0.1"}, r"1.txt, line 1: 'x'"),
        ({"1.txt": "0 0.5 nan 0.1 0.1"}, r"1.txt, line 1: 'nan'"),
        ({"1.txt": "\n2 0.5 0.5 0.1 0.1"}, r"1.txt, line 2: class 2 is not among"),
        ({"1.txt": "0 1.5 0.5 0.1 0.1"}, r"1.txt, line 1: the box lies outside"),
        ({"1.txt": "0 0.5 0.5 -0.1 0.1"}, r"1.txt, line 1: the box has a negative"),
        ({"1.txt": "0 10 10 50 50"}, r"1.txt, line 1: .* not pixels"),
        ({"1.txt": STOP_LINE, "data.yaml": "names: [no, stop]"}, r"list other classes"),
        ({"1.txt": STOP_LINE, "1.xml": make_voc(YIELD)}, r"label 1.jpg differently"),
        (
            {"a.json": make_coco({"1.jpg": [STOP, ("x", STOP[1])]})},
            r"a.json, line 31.*category_id 5",
        ),
        ({"a.json": make_coco({"1.jpg": [("no", [300, 0, 320, 9])]})}, r"a.json, line 21.*outside"),
        ({"a.json": make_coco({"1.jpg": [STOP]})[:-30]}, r"a.json, line \d+: not valid JSON"),
        ({"a.json": make_coco({"1.jpg": [STOP]}, size=(99, 99))}, r"an image of 99x99"),
        ({"1.xml": make_voc(STOP, ("no", [1, 2, "", 4]))}, r"1.xml, line 6: ''"),
        ({"a.json": make_coco({"1.jpg": [STOP]}).replace("stop", " ")}, r"line 11.*name is empty"),
        ({"1.xml": make_voc(STOP)[:-3]}, r"1.xml, line 5: not valid XML"),
        ({"1.xml": make_voc(STOP), "labelmap.txt": "no:0,0,0::"}, r"1.xml, line 3: .* class stop"),
        ({"1.xml": '<!DOCTYPE a [<!ENTITY b "c">]>' + make_voc(STOP)}, r"entities"),
    ],
)
def test_a_bad_label_is_named_with_its_line(tmp_path, labels, message):
    write_files(tmp_path, {"1.jpg": JPEG, "classes.txt": "stop\nno"} | labels)
    with pytest.raises(UserError, match=message):
        load_scenes(tmp_path)


def test_a_label_file_chooses_among_conflicting_labels(tmp_path):
    files = {"annotations/a.json": make_coco({"1.jpg": [STOP]}), "images/1.jpg": JPEG}
    files |= {"annotations/b.json": make_coco({"1.jpg": [YIELD]}), "labels/1.txt": STOP_LINE}
    write_files(tmp_path, files | {"config/data.yaml": "path: ..\ntrain: images\nnames: [stop]"})
    assert list_signs(load_scenes(tmp_path / "annotations/b.json")) == [[YIELD]]
    assert list_signs(load_scenes(tmp_path / "config/data.yaml")) == [[STOP]]


def test_validation_on_the_training_images_is_not_used(tmp_path):
    files = {f"images/{n}.jpg": JPEG for n in range(20)} | {
        f"labels/{n}.txt": "" for n in range(20)
    }
    scenes = load_files(
        tmp_path, files | {"data.yaml": "train: images\nval: images\nnames: [stop]"}
    )
    assert [scene.path.stem for scene in scenes.splits["validation"]] == ["18", "19"]
    assert len(scenes.splits["train"]) == 18


def test_runs_are_held_out_whole_and_leave_every_class_most_of_its_boxes(tmp_path):
    labels = [[1] if number == 999 else [0] for number in range(1000)]
    scenes = [
        Scene(tmp_path / f"{number}.jpg", number, np.zeros((1, 4)), np.array(label))
        for number, label in enumerate(labels)
    ]
    kept, held = hold_out_runs(scenes)
    numbers = [scene.number for scene in held]
    assert len(held) == 100 and len(kept) == 900 and 999 not in numbers
    assert np.count_nonzero(np.diff(numbers) > 1) == 3


def test_crops_with_notes_beside_them_are_no_scenes(tmp_path):
    write_files(
        tmp_path, {"stop/1.jpg": JPEG, "stop/1.txt": "a stop sign", "a.json": '{"images": 1}'}
    )
    assert not is_scenes(tmp_path)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["ultralytics", "roboflow coco", "voc devkit"]), st.data())
def test_a_corrupt_label_is_read_or_rejected(tmp_path_factory, tool, data):
    files = dict(EXPORTS[tool])
    name = data.draw(st.sampled_from([name for name in files if isinstance(files[name], str)]))
    start = data.draw(st.integers(0, len(files[name])))
    junk = data.draw(st.sampled_from([*'-e9"<>[]{}:,\n\0é', "", "1e999", "null", "[[]]", "²"]))
    files[name] = files[name][:start] + junk + files[name][start + data.draw(st.integers(0, 6)) :]
    write_files(root := tmp_path_factory.mktemp("damaged"), files)
    try:
        scenes = load_scenes(root).scenes
    except UserError as error:
        assert str(root) in str(error)
    else:
        assert all(((s.boxes >= 0) & (s.boxes <= [200, 100] * 2)).all() for s in scenes)
