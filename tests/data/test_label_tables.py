"""Tables of labels as people keep them: each gives the right images, or a message."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import join_notices, list_contents, load_directory, make_pixels, write_files
from PIL import Image

from tsr_jax.errors import UserError

IMAGES = {f"{'ab'[n % 2]}/{n}.png": n for n in range(1, 7)}
ROWS = [f"{path},{path[0]}" for path in IMAGES]
LABELS = {number: path[0] for path, number in IMAGES.items()}


def make_table(rows=ROWS, header="path,label"):
    return "\n".join([header, *rows])


def list_labels(dataset):
    return {
        number: name for split in list_contents(dataset).values() for number, name in split.items()
    }


def make_scene():
    """Image 1, with image 2 from (40, 8) to (72, 40)."""
    image, file = Image.fromarray(make_pixels(1, 96)), io.BytesIO()
    image.paste(Image.fromarray(make_pixels(2)), (40, 8))
    image.save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("bbox_x1,bbox_y1,bbox_x2,bbox_y2", "40,8,72,40"),
        ("bbox_x,bbox_y,bbox_width,bbox_height", "40,8,32,32"),
        ("x,y,w,h", "40,8,32,32"),
        ("x0,y0,x1,y1", "40,8,72,40"),
        ("Y min,X min,Y max,X max", "8,40,40,72"),
        ("width,height,xmin,ymin,xmax,ymax", "96,96,40,8,72,40"),
        ("width,height,box_x,box_y,box_w,box_h", "96,96,40,8,32,32"),
        ("x_center,y_center,width,height", "56,24,32,32"),
        ("Left (px),Top (px),Width (px),Height (px)", "40,8,32,32"),
        ("roi_x1,roi_y1,roi_x2,roi_y2", "40,8,72,40"),
        ("Top left X,Top left Y,Bottom right X,Bottom right Y", "40,8,72,40"),
    ],
)
def test_a_box_crops_under_any_usual_headings(tmp_path, header, cells):
    files = {"s.png": make_scene(), "t.csv": f"path,label,{header}\ns.png,a,{cells}"}
    np.testing.assert_array_equal(
        load_directory(write_files(tmp_path, files)).train.images, [make_pixels(2)]
    )


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("bbox", '"[40, 8, 32, 32]"'),
        ("Rahmen", "40 8 72 40"),
        ("region_shape_attributes", '"{""x"":40,""y"":8,""width"":32,""height"":32}"'),
        ("links,oben,rechts,unten", "40,8,72,40"),
        ("gauche,haut,largeur,hauteur", "40,8,32,32"),
        ("x,y,Breite,Höhe", "40,8,32,32"),
        ("xmin,ymin,xmax", "40,8,72"),
        ("xmin,ymin,xmax,ymax", "0.4,0.1,0.7,0.4"),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "40,8,72,9,72,40,40,41"),
    ],
)
def test_columns_that_may_be_a_box_are_never_ignored(tmp_path, header, cells):
    files = {"s.png": make_scene(), "t.csv": f"path,label,{header}\ns.png,a,{cells}"}
    with pytest.raises(UserError, match=r"t\.csv, line \d.*left, top, right and bottom"):
        load_directory(write_files(tmp_path, files))


def test_other_columns_of_numbers_are_no_box(tmp_path):
    rows = [f"{row},{n},32,32,48.1,11.5,2024-01-02 10:11:12" for n, row in enumerate(ROWS)]
    text = make_table(rows, "path,label,id,width,height,latitude,longitude,taken")
    assert list_labels(load_directory(write_files(tmp_path, IMAGES | {"t.csv": text}))) == LABELS


@pytest.mark.parametrize(
    ("name", "backup"),
    [
        ("labels.csv", "labels_old.csv"),
        ("labels.csv", "labels (1).csv"),
        ("labels.csv", "Kopie von labels.csv"),
        ("labels.csv", "2024-03-01.tsv"),
        ("train.csv", "train - Copy.csv"),
        ("train.csv", "labels.csv"),
    ],
)
def test_two_versions_of_a_table_are_rejected(tmp_path, name, backup):
    with pytest.raises(UserError, match="Choose one") as refusal:
        load_directory(
            write_files(tmp_path, IMAGES | {name: make_table(ROWS[1:]), backup: make_table()})
        )
    assert name in str(refusal.value) and backup in str(refusal.value)


@pytest.mark.parametrize(
    "tables",
    [
        {"labels.csv": make_table(), "labels (1).csv": make_table()},
        {"monday.csv": make_table(ROWS[:3]), "tuesday.csv": make_table(ROWS[3:])},
        {
            "train.csv": make_table(ROWS[:4]),
            "test.csv": make_table(ROWS[4:]),
            "all.csv": make_table(),
        },
        {
            "labels.csv": make_table(),
            "notizen.csv": "Tag;Notiz\nMontag;Straße naß".encode("cp1252"),
        },
        {"notes.csv": bytes(range(256)), "README.txt": "Our signs", "costs.xlsx": b"PK"},
        {"videos.csv": "file,category\ndrive.mp4,night", "empty.csv": ""},
    ],
)
def test_tables_that_agree_or_are_unrelated_count_each_image_once(tmp_path, tables):
    dataset = load_directory(write_files(tmp_path, IMAGES | tables))
    assert list_labels(dataset) == LABELS
    assert sum(map(len, dataset.splits.values())) == len(IMAGES)


def test_excels_unicode_text_is_a_table_and_a_workbook_is_named(tmp_path):
    flat = {"1.png": 1, "2.png": 2, "labels.xlsx": b"PK"}
    with pytest.raises(UserError, match=r"labels\.xlsx is a workbook"):
        load_directory(write_files(tmp_path, flat))
    text = "Path\tLabel\r\n1.png\tHalt\r\n2.png\tVorfahrtstraße\r\n".encode("utf-16")
    assert list_labels(load_directory(write_files(tmp_path, {"labels.txt": text}))) == {
        1: "Halt",
        2: "Vorfahrtstraße",
    }


@pytest.mark.parametrize("spellings", [("Tuesday", "tuesday"), ("day 7", "Day_07 "), ("7", "7.0")])
def test_spellings_of_a_group_stay_on_one_side(tmp_path, spellings):
    groups = ["0", "0", *np.repeat(spellings, 2)]
    rows = [f"{row},{group}" for row, group in zip(ROWS, groups, strict=True)]
    results = list_contents(
        load_directory(
            write_files(tmp_path, IMAGES | {"t.csv": make_table(rows, "path,label,group")})
        )
    )
    assert sorted(map(sorted, results.values())) == [[1, 2], [3, 4, 5, 6]]


@pytest.mark.parametrize("pair", [("5", "5.000"), ("5", "05"), ("no entry", "no_entry")])
@pytest.mark.parametrize("parents", [[""], ["train/", "test/"]])
def test_two_directories_are_two_classes(tmp_path, pair, parents):
    directories = [parent + name for parent in parents for name in pair]
    dataset = load_directory(
        write_files(tmp_path, {f"{f}/x.png": n for n, f in enumerate(directories)})
    )
    assert list_labels(dataset) == dict(enumerate(pair * len(parents)))


@pytest.mark.parametrize(
    "names",
    [
        "id;label;name\n1;2;Yield\n2;1;Stop",
        "Name,Folder,Id\nYield,2,1\nStop,1,2",
        "1,Stop\n2,Yield",
    ],
)
def test_class_names_go_by_the_label(tmp_path, names):
    write_files(tmp_path, {"data/1/x.png": 1, "data/2/x.png": 2, "names.csv": names})
    dataset = load_directory(tmp_path / "data", class_names=str(tmp_path / "names.csv"))
    assert list_labels(dataset) == {1: "Stop", 2: "Yield"}


def test_a_row_of_sums_is_no_class(tmp_path):
    with pytest.raises(UserError, match="line 8: Total is no file"):
        load_directory(write_files(tmp_path, IMAGES | {"t.csv": make_table([*ROWS, "Total,6"])}))


def test_an_image_that_a_table_lacks_is_named(tmp_path):
    assert "b/1.png" in join_notices(
        load_directory(write_files(tmp_path, IMAGES | {"t.csv": make_table(ROWS[1:])}))
    )


CELLS = st.sampled_from([*IMAGES, "a", "b", "", "0", "7", "20", "1e999", "-3", "val", '"', "\0"])
HEADINGS = st.sampled_from(["x", "y", "w", "h", "x2", "y2", "bbox", "group", "split", "label", ""])
FOLDERS = st.sampled_from(["train", "Train", "test", "val", "images", "a", "b", "5", "05", "runs"])


def try_loading(root):
    try:
        dataset = load_directory(root)
    except UserError:
        return
    assert dataset.splits
    numbers = [number for split in list_contents(dataset).values() for number in split]
    assert all(split.labels.max() < len(dataset.classes) for split in dataset.splits.values())
    return numbers


@settings(max_examples=60)
@given(
    st.lists(HEADINGS, max_size=5, unique=True), st.lists(st.lists(CELLS, max_size=5), max_size=4)
)
def test_any_table_gives_data_or_a_message(tmp_path_factory, headings, rows):
    rows = [",".join([row, *cells]) for row, cells in zip(ROWS, rows, strict=False)]
    text = make_table(rows, ",".join(["path", "label", *headings]))
    try_loading(write_files(tmp_path_factory.mktemp("table"), IMAGES | {"t.csv": text}))


@settings(max_examples=60)
@given(st.lists(st.lists(FOLDERS, max_size=3), max_size=6))
def test_in_any_tree_an_image_is_used_once_or_named(tmp_path_factory, places):
    files = {"/".join([*index, f"p{n}.png"]): n for n, index in enumerate(places)}
    root = write_files(tmp_path_factory.mktemp("tree"), files)
    if used := try_loading(root):
        assert len(used) == len(set(used))
        assert all(
            n in used or f"p{n}.png" in join_notices(load_directory(root)) for n in files.values()
        )
