import csv
import dataclasses
import json
import re
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from small_models import create_block_images, create_random_model, create_small_model

from tsr_jax import recipes
from tsr_jax.data import Dataset, Split
from tsr_jax.errors import UserError
from tsr_jax.inference.classifier import Classifier
from tsr_jax.report import build, build_report, figures, open_study, summary, tables
from tsr_jax.report.samples import NO_CLASS, read_samples
from tsr_jax.signs.classes import Classes
from tsr_jax.signs.gtsrb import GTSRB_NAMES
from tsr_jax.train import train, train_and_score

NAMES = (
    "<script>window.ran=1",
    "=1+1",
    "$\\bad{$ 止まれ with a name that is much longer than one line",
)
BROWSER_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A finished run in run/, its data in signs/, and the user's images in mine/."""
    root = tmp_path_factory.mktemp("report")
    for row, image in enumerate(create_block_images(60)):
        directory = root / "signs" / ("train" if row < 45 else "test") / NAMES[row % 3]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"picture{row}.png")
    (root / "mine").mkdir()
    for name, image in zip(("<b onclick=x>", "=2+2"), create_block_images(2, 200), strict=True):
        Image.fromarray(image[:120]).save(root / "mine" / f"{name}.jpg")
    (root / "mine" / "broken.png").write_text("not a picture")
    (root / "mine" / "labels.csv").write_text("file,class_id\n<b onclick=x>.jpg,1\n=2+2.jpg,-1\n")
    small = {"conv_widths": (4,), "dense_widths": (8,), "noisy_copies": 0, "batch_size": 16}
    paths = {"data_dir": root / "signs", "workdir": root / "run"}
    train(recipes.load_recipe("lenet", epochs=2, seed=3, **small, **paths))
    return root


@pytest.fixture(scope="module")
def page(root):
    return build_report(root / "run", [root / "mine"], root / "mine" / "labels.csv")


@pytest.fixture(scope="module")
def study(root):
    return open_study(root / "run")


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_files_agree_with_the_run_and_keep_names_as_text(root, page, study):
    files, scores = root / "run" / "report_files", study.run.metrics
    assert page == root / "run" / "report.html"
    for draw in (*figures.DATA_FIGURES, *figures.MODEL_FIGURES):
        (file,) = (path for path in files.glob(f"{draw.__name__}.*") if path.suffix != ".csv")
        assert ElementTree.parse(file) if file.suffix == ".svg" else Image.open(file).getbbox()
    chart_text = " ".join(ElementTree.parse(files / "class_scores.svg").getroot().itertext())
    assert NAMES[2] in " ".join(chart_text.split())
    assert next(iter(read_rows(files / "reliability.csv")[0])) == "pictures"
    classes = read_rows(files / "classes.csv")
    assert {row["name"] for row in classes} == {NAMES[0], "'=1+1", NAMES[2]}
    correct_count = sum(float(row["recall"]) * int(row["count"]) for row in classes)
    assert correct_count / 15 == pytest.approx(scores["test"]["accuracy"])
    layers = read_rows(files / "layers.csv")
    assert sum(int(row["parameters"]) for row in layers) == scores["parameters"]
    images = read_rows(files / "pictures.csv")
    assert [row["picture"] for row in images] == ["<b onclick=x>.jpg", "'=2+2.jpg"]
    text = page.read_text(encoding="utf-8")
    assert text.count("<script") == 1
    assert "<b onclick" not in text
    assert "broken.png" in text
    assert not [p for p in (page, *files.iterdir()) if root.name.encode() in p.read_bytes()]
    assert not re.search(r'(src|href)="(?!data:|#)', text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser_the_page_fits_sorts_and_needs_no_network(page):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )
        browser_page, requests, errors = browser.new_page(offline=True), [], []
        browser_page.on("request", lambda request: requests.append(request.url))
        browser_page.on("pageerror", lambda error: errors.append(error))
        browser_page.goto(page.as_uri())
        for width in (1280, 360):
            browser_page.set_viewport_size({"width": width, "height": 800})
            assert browser_page.evaluate("document.documentElement.scrollWidth") <= width
        assert browser_page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        is_cut = (
            "[...document.querySelectorAll('li span')].some(e => e.scrollWidth > e.clientWidth)"
        )
        assert not browser_page.evaluate(is_cut)
        for media, background in (("screen", "rgb(21, 25, 31)"), ("print", "rgb(255, 255, 255)")):
            browser_page.emulate_media(media=media, color_scheme="dark")
            assert (
                browser_page.evaluate("getComputedStyle(document.body).backgroundColor")
                == background
            )
        assert browser_page.evaluate("window.ran") is None
        assert set(browser_page.locator("#classes td.text").all_text_contents()) == set(NAMES)
        for descending in (False, True):
            browser_page.get_by_role("button", name="Recall").click()
            cells = browser_page.locator("#classes td:nth-child(4)").all_text_contents()
            recalls = [float(cell.rstrip("%")) for cell in cells]
            assert recalls == sorted(recalls, reverse=descending)
        assert (requests, errors) == ([page.as_uri()], [])


def test_the_command_repeats_the_run(study):
    _, _, *arguments = shlex.split(" ".join(summary.build_train_command(study.run)))
    expected = study.run.config.replace(workdir="runs/run-again", data_dir="signs")
    assert recipes.parse_config(arguments) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--data_dir=/home/kim/signs", "--data_dir=signs"),
        ("/mnt/my disk/a.png is empty.", "a.png is empty."),
        (r"C:\Users\kim\a.png = ~/b/c.png", "a.png = c.png"),
        ("stop/a.png (train), 30 km/h", "stop/a.png (train), 30 km/h"),
    ],
)
def test_no_absolute_path_is_published(text, expected):
    assert summary.strip_directories(text) == expected


def test_a_run_and_its_data_may_move(root, tmp_path, study):
    run = shutil.copytree(root / "run", tmp_path / "moved")
    data = (root / "signs").rename(tmp_path / "elsewhere")
    try:
        with pytest.raises(UserError, match=r"no longer in .*signs.*--data_dir"):
            build_report(run)
        moved = open_study(run, data_dir=data)
        assert summary.collect_warnings(moved) == []
        np.testing.assert_array_equal(moved.predictions.predicted, study.predictions.predicted)
    finally:
        data.rename(root / "signs")


def test_other_data_leaves_the_page_of_the_run_alone(root, page, tmp_path):
    before = page.read_bytes()
    other = shutil.copytree(root / "signs" / "test", tmp_path / "later")
    assert build_report(root / "run", data_dir=other) == page.with_name("report-later.html")
    assert page.read_bytes() == before


def test_the_file_of_class_names_is_not_needed_again(root, tmp_path, study):
    run = shutil.copytree(root / "run", tmp_path / "named")
    settings = study.run.config.replace(class_names=str(tmp_path / "gone.csv")).to_dict()
    (run / "config.json").write_text(json.dumps(settings))
    assert open_study(run).dataset.class_names == study.names


@pytest.mark.parametrize(("suffix", "signature"), [("pdf", b"/FlateDecode"), ("svg", b"image/png")])
def test_a_gallery_is_saved_for_a_paper_without_loss(study, tmp_path, suffix, signature):
    figures.class_examples(study).savefig(path := tmp_path / f"examples.{suffix}")
    assert signature in path.read_bytes() and b"/DCTDecode" not in path.read_bytes()


def test_an_unwritable_output_names_the_remedy(root):
    with pytest.raises(UserError, match="--output"):
        build_report(root / "run", output=root / "run" / "config.json" / "report.html")
    with pytest.raises(UserError, match=r"\.html"):
        build_report(root / "run", output=root / "run" / "metrics.json")


@pytest.mark.parametrize("classes", [2, 1000])
def test_any_number_of_classes_with_empty_ones_and_nothing_held_out(
    study, classes, tmp_path, monkeypatch
):
    model = create_random_model(study.model.config, tuple(map(str, range(classes))))
    classifier, images = Classifier(model), create_block_images(3)
    labels = classifier.probabilities(images).argmax(axis=1).astype(np.int32)
    dataset = Dataset("drawn", model.classes, Split(images, labels), None, None, "")
    metrics = {**study.run.metrics, "dataset": "drawn", "validation": None, "test": None}
    history = [{"epoch": 1, "loss": 1.0, "accuracy": 0.5}]
    run = dataclasses.replace(study.run, metrics=metrics, history=history)
    unusual_study = dataclasses.replace(study, run=run, classifier=classifier, dataset=dataset)
    monkeypatch.setattr(build, "open_study", lambda *_, **__: unusual_study)
    monkeypatch.setattr(build.runs, "read_run", lambda _: run)
    (tmp_path / "report_files").mkdir()
    (tmp_path / "report_files" / "confused_pairs.png").touch()

    text = build_report(tmp_path).read_text(encoding="utf-8")

    for words in ("DRAWN signs", "no validation or test", "not the data", "0 of the 3"):
        assert words in text
    assert not re.search(r">[^<]*\b(nan|None)\b", text)
    assert len(read_rows(tmp_path / "report_files" / "classes.csv")) == classes
    assert not (tmp_path / "report_files" / "confused_pairs.png").exists()


@pytest.mark.parametrize(
    ("names", "csv_label", "label"),
    [
        (GTSRB_NAMES[:5], "004", 4),
        (GTSRB_NAMES[:5], "SPEED LIMIT (30KM/H)", 1),
        (GTSRB_NAMES[:5], "-1", NO_CLASS),
        (GTSRB_NAMES[:5], "Unknown", NO_CLASS),
        (GTSRB_NAMES[:5], "5", None),
        (("2", "30", "50", "60", "70"), "2", 0),
        (("2", "30", "50", "60", "70"), "1", None),
    ],
)
def test_a_label_is_a_name_or_a_number(tmp_path, names, csv_label, label):
    classifier = Classifier(
        dataclasses.replace(create_small_model(), classes=Classes.from_names(names))
    )
    Image.fromarray(create_block_images(1)[0]).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text(f"path,label\na.png,{csv_label}\n")
    if label is None:
        with pytest.raises(UserError, match=f"labels.csv has the label '{csv_label}'"):
            read_samples(classifier, [], tmp_path / "labels.csv")
    else:
        assert read_samples(classifier, [], tmp_path / "labels.csv")[0][0].label == label


def test_cached_scores_give_the_same_predictions_without_scoring_again(
    study, tmp_path, monkeypatch
):
    workdir, scored = train_and_score(study.run.config.replace(workdir=str(tmp_path)))
    expected = tables.classes(study), tables.pictures(study)
    monkeypatch.delattr(Classifier, "compute_logits")
    cached = dataclasses.replace(open_study(workdir), scored=scored)
    assert tables.classes(cached) == expected[0]
    assert tables.pictures(cached) == [pytest.approx(row, abs=1e-4) for row in expected[1]]
