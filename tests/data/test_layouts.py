import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import (
    FRAMES,
    OFFICIAL,
    encode_image,
    join_notices,
    list_contents,
    load_directory,
    make_pixels,
    make_zip,
    write_files,
)
from PIL import Image

from tsr_jax.data import decoding, file_tree
from tsr_jax.data.readers.gtsdb import is_gtsdb, read_scenes
from tsr_jax.errors import UserError
from tsr_jax.io.resizing import read_resized

EXPECTED = {
    "train": {200: 2, 201: 2, 1000: 10, 1001: 10},
    "validation": {210: 2, 211: 2, 1010: 10, 1011: 10},
    "test": {1: 10, 2: 2},
}
ZIPS = {name: make_zip(members) for name, members in OFFICIAL.items()}
UNPACKED = {name: content for members in OFFICIAL.values() for name, content in members.items()}
KAGGLE_ROWS = [(f"Train/{c}/{c:05}_{t:05}_{f:05}.png", c, n) for c, t, f, n in FRAMES]
KAGGLE = {
    **{path: number for path, _, number in KAGGLE_ROWS},
    **{path.lower(): number for path, _, number in KAGGLE_ROWS},
    "Train.csv": "Roi.X1,ClassId,Path\n" + "".join(f"5,{c},{p}\n" for p, c, _ in KAGGLE_ROWS),
    "Test.csv": "Roi.X1,ClassId,Path\n5,10,Test/0.png\n5,2,Test/1.png\n",
    "Meta.csv": "Path,ClassId\nMeta/2.png,2\n",
    **{"Test/0.png": 1, "Test/1.png": 2, "Test/GT-final_test.csv": "", "Meta/2.png": 7},
}


def make_pickle(numbers, protocol=3):
    features, labels = np.stack([make_pixels(n) for n in numbers]), np.uint8(list(numbers.values()))
    return pickle.dumps({"features": features, "labels": labels}, protocol)


def group_by_split(template, **directories):
    return {
        template.format(directories.get(split, split), label, number): number
        for split, labels in EXPECTED.items()
        for number, label in labels.items()
    }


PICKLES = {
    "train.p": make_pickle(EXPECTED["train"], 2),
    "valid.p": make_pickle(EXPECTED["validation"], 4),
    "test.p": make_pickle(EXPECTED["test"], 5),
}
LAYOUTS = {
    "official zips": ZIPS,
    "official unpacked": UNPACKED,
    "official both": ZIPS | UNPACKED,
    "official half unpacked": ZIPS | OFFICIAL["GTSRB_Final_Test_Images.zip"],
    "torchvision": {
        "gtsrb/" + name.replace("Final_Training/Images", "Training"): content
        for name, content in (UNPACKED | {"GTSRB-Training_fixed.zip": "unread"}).items()
    },
    "kaggle": KAGGLE,
    "kaggle zip": {"archive.zip": make_zip(KAGGLE)},
    "kaggle without Train.csv": {k: v for k, v in KAGGLE.items() if k != "Train.csv"},
    "udacity": PICKLES,
    "udacity zip": {"traffic-signs-data.zip": make_zip(PICKLES)},
    "split directories": group_by_split("{}/{}/{}.png", validation="val"),
    "wrapped split directories": group_by_split("set/{}/images/{:03}/{}.JPG", train="Training"),
    "a zip a split": {
        f"{split}.zip": make_zip({f"{label}/{n}.png": n for n, label in labels.items()})
        for split, labels in EXPECTED.items()
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_data(tmp_path, layout):
    before = sorted(write_files(tmp_path, LAYOUTS[layout]).rglob("*"))
    results = list_contents(load_directory(tmp_path))
    assert {s: {n: int(c) for n, c in results[s].items()} for s in results} == EXPECTED
    assert sum(map(len, load_directory(tmp_path).splits.values())) == 10
    assert sorted(tmp_path.rglob("*")) == before


def test_without_test_labels_there_is_no_test_metric(tmp_path):
    dataset = load_directory(
        write_files(tmp_path, {k: v for k, v in ZIPS.items() if "GT.zip" not in k})
    )
    assert dataset.test is None
    assert "no test accuracy" in join_notices(
        dataset
    ) and "GTSRB_Final_Test_GT.zip" in join_notices(dataset)


def test_classes_may_be_named_like_splits_and_have_subdirectories(tmp_path):
    dataset = load_directory(
        write_files(tmp_path, {"train/1.png": 1, "tram/night/2.png": 2, "cover.png": 3})
    )
    assert list_contents(dataset) == {"train": {1: "train", 2: "tram"}}
    assert "cover.png" in join_notices(dataset)


def test_results_kept_beside_the_data_are_not_taken_for_data(tmp_path):
    results = {"out.csv": "path,class_id,confidence\na/1.png,7,0.5\n", "runs/x/metrics.json": "{}"}
    dataset = load_directory(
        write_files(tmp_path, {"a/1.png": 1, "b/2.png": 2, "train_log.pkl": ""} | results)
    )
    assert dataset.class_names == ("a", "b")


def test_a_split_with_one_class_keeps_its_name(tmp_path):
    tree = {"train/a/1.png": 1, "train/b/2.png": 2, "val/b/day/3.png": 3, "test/4.png": 4}
    assert list_contents(load_directory(write_files(tmp_path, tree))) == {
        "train": {1: "a", 2: "b"},
        "validation": {3: "b"},
    }


def test_a_table_with_boxes_groups_and_windows_paths(tmp_path):
    Image.fromarray(np.hstack([make_pixels(1), make_pixels(2)])).save(tmp_path / "scene.png")
    table = (
        "\ufeffFile;Label;xmin;ymin;xmax;ymax;Group\r\n"
        "scene.png;Stop;0;0;32;32;drive 2\r\nscene.png;yield;32,0;0;64;32;drive 2\r\n;;\r\n"
        "C:\\Users\\me\\IMG\\3.png;stop.;;;;;drive 10\r\nimg\\4.PNG;yield;;;;;drive 10\r\n"
    )
    dataset = load_directory(
        write_files(tmp_path, {"img/3.png": 3, "img/4.png": 4, "labels.csv": table})
    )
    assert list_contents(dataset) == {
        "train": {1: "Stop", 2: "yield"},
        "validation": {3: "Stop", 4: "yield"},
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,kind\n1.png,a\n", "needs a header"),
        ("path,label\n", "adds no images"),
        ("path,label,x,y,w,h\n1.png,a,0,0,,9\n", "line 2: the box has no width"),
        ("path,label,x1,y1,x2,y2\n1.png,a,0.1,0.1,0.9,0.9\n", "line 2: .*in pixels"),
        ("path,label,split\n1.png,a,later\n", "line 2: the split"),
        ("path,label\n1.png,a\n1.png,b\n", "line 3: .*already labelled"),
        ("path,label\ngone.png,a\n", "None of the 1 images .*gone.png"),
    ],
)
def test_an_invalid_table_is_rejected(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        load_directory(write_files(tmp_path, {"1.png": 1, "labels.csv": table}))


def test_workers_and_prediction_give_the_same_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_BYTES_PER_WORKER", 1)
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{side}.jpg" for side in (20, 57, 1100)]
    for path in paths:
        Image.fromarray(rng.integers(0, 256, (int(path.stem), 1200, 3), np.uint8)).save(path)
    jobs = [
        (file_tree.File(path.name, str(path)), None) for path in [*paths, tmp_path / "gone.png"]
    ]
    out = np.zeros((4, 32, 32, 3), np.uint8)
    assert list(decoding.decode_images(jobs, out)) == [3]
    assert np.array_equal(out[:3], [read_resized(path, 32) for path in paths])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a valid zip"),
        (make_zip({"a/1.png": 1})[:-30], "not a valid zip"),
        (make_zip({"../a/1.png": 1}), "leaves its directory"),
        (make_zip({"/tmp/a/1.png": 1}), "leaves its directory"),
        (make_zip({"a/1.png": bytes(2**22)}), "would expand"),
        (make_zip({"Stra_e/1.png": 1}).replace(b"Stra_e", b"Stra\xe1e"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_bad_zips_are_rejected(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(file_tree, "_MIN_EXPANSION_LIMIT", 2**20)
    with pytest.raises(UserError, match=rf"bad\.zip .*{message}"):
        load_directory(write_files(tmp_path, {"bad.zip": content}))


def test_a_zip_made_on_a_mac_and_downloaded_twice(tmp_path):
    content = make_zip({"Stra__e/1.png": 1, "b/2.png": 2}).replace(b"Stra__e", "Straße".encode())
    dataset = load_directory(
        write_files(tmp_path, {"signs.zip": content, "signs (1).zip": content})
    )
    assert list_contents(dataset) == {"train": {1: "Straße", 2: "b"}}


def test_a_zip_that_is_not_read_is_named(tmp_path):
    with pytest.raises(UserError, match=r"not read: signs\.zip"):
        load_directory(
            write_files(tmp_path, {"signs.zip": make_zip({"a/1.png": 1}), "preview.png": 2})
        )


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("Labels of high confidence\npath,label\na/1.png,x\nb/2.png,y\n", ("x", "y")),
        ("Monday\nPath,Label,Confidence\na/1.png,x,1\nb/2.png,y,1\n", ("a", "b")),
        ("Datei;Klasse\na/1.png;a\nb/2.png;b\n", ("a", "b")),
        ("Datei;Klasse\na\\1.png;x\nb\\2.png;y\n", None),
        ("a/1.png,x\nb/2.png,y\n", None),
    ],
)
def test_directories_never_overrule_a_table_of_labels(tmp_path, table, labels):
    write_files(tmp_path, {"a/1.png": 1, "b/2.png": 2, "labels.csv": table})
    if labels:
        assert load_directory(tmp_path).class_names == labels
    else:
        with pytest.raises(UserError, match=r"labels\.csv needs a header"):
            load_directory(tmp_path)


def add_test_labels(root, table):
    return load_directory(
        write_files(
            root, ZIPS | {"GTSRB_Final_Test_GT.zip": make_zip({"GT-final_test.csv": table})}
        )
    )


def test_official_test_labels_may_have_directories(tmp_path):
    table = "Filename;ClassId\n.\\Images\\00000.ppm;10\nImages/00001.ppm;2\n"
    assert list_contents(add_test_labels(tmp_path, table))["test"] == {1: "00010", 2: "00002"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "needs a header"),
        ("Filename;ClassId\n00000.ppm;1", "has no row for 00001"),
        ("Filename;ClassId\n00000.ppm;n/a", "line 2: the class must be a number"),
        ("Filename;ClassId\n00000.ppm;2\n00000.ppm;10", "line 3: 00000 is already labelled 2"),
    ],
)
def test_invalid_official_test_labels_are_rejected(tmp_path, table, message):
    with pytest.raises(UserError, match=rf"GT-final_test\.csv,? {message}"):
        add_test_labels(tmp_path, table)


def test_a_pickles_labels_are_not_rounded(tmp_path):
    write_files(
        tmp_path, {"train.p": pickle.dumps({"features": make_pixels(1)[None], "labels": [0.7]})}
    )
    with pytest.raises(UserError, match=r"train\.p .*integer"):
        load_directory(tmp_path)


def test_a_scenes_box_with_thousands_points_is_rejected(tmp_path):
    write_files(tmp_path, {"00000.ppm": 1, "gt.txt": "00000.ppm;1.092;335;1.131;390;13"})
    with pytest.raises(UserError, match=r"gt\.txt, line 1: .*in pixels"):
        read_scenes(tmp_path)


def test_a_pickle_cannot_run_code(tmp_path):
    write_files(tmp_path, {"train.p": f"cos\nmkdir\n(V{tmp_path}/ran\ntR."})
    with pytest.raises(UserError, match=r"train\.p .*asks to run os\.mkdir"):
        load_directory(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_lone_pickle_in_gtsrb_order_is_split_by_track(tmp_path):
    dataset = load_directory(
        write_files(tmp_path, {"train.p": make_pickle({n: n // 60 for n in range(119)})})
    )
    assert list(list_contents(dataset)["validation"]) == [*range(30, 60), *range(89, 119)]


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["train.p", "a.zip"]), st.integers(-150, 150), st.integers(0, 255))
def test_corruption_gives_data_or_a_message(tmp_path_factory, name, at, byte):
    whole = (
        make_pickle({1: 0, 2: 1}) if name == "train.p" else make_zip({"a/1.png": 1, "b/2.png": 2})
    )
    content = bytearray(whole)
    content[at] = byte
    root = write_files(tmp_path_factory.mktemp("damaged"), {name: bytes(content)})
    try:
        assert load_directory(root).train.images.shape[1:] == (32, 32, 3)
    except UserError as error:
        assert str(root) in str(error)


@pytest.mark.parametrize("as_zip", [False, True])
def test_gtsdb_as_downloaded(tmp_path, as_zip):
    truth = "00001.ppm;1;2;20;22;11\n00001.ppm;1;2;20;22;11\n00001.ppm;5;5;9;9;40\n"
    tree = {"00000.ppm": encode_image(5, "PPM"), "00001.ppm": 6, "11/00001.ppm": 7, "gt.txt": truth}
    tree = {f"FullIJCNN2013/{name}": content for name, content in tree.items()}
    write_files(tmp_path, {"FullIJCNN2013.zip": make_zip(tree)} if as_zip else tree)
    empty, scene = read_scenes(tmp_path)
    assert is_gtsdb(tmp_path) and not is_gtsdb("")
    assert (empty.number, empty.boxes.shape) == (0, (0, 4))
    assert scene.boxes.tolist() == [[1, 2, 20, 22], [5, 5, 9, 9]]
    assert scene.labels.tolist() == [11, 40]
    assert np.array_equal(read_resized(scene.path, 32), make_pixels(6))
    with pytest.raises(UserError, match="road scenes"):
        load_directory(tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_large_pickle_is_read_whole_or_rejected(tmp_path, protocol):
    labels = {number: number % 2 for number in range(400)}
    content = make_pickle(labels, protocol)
    results = list_contents(load_directory(write_files(tmp_path, {"test.p": content})))
    assert results == {"test": {number: str(label) for number, label in labels.items()}}
    with pytest.raises(UserError, match="not a valid pickle"):
        load_directory(write_files(tmp_path / "cut", {"test.p": content[:-50_000]}))
