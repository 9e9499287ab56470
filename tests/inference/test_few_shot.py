import gzip
import logging

import jax
import numpy as np
import pytest
from PIL import Image

import tsr_jax
from tsr_jax import drawing
from tsr_jax.data.dataset import Split
from tsr_jax.data.support_set import list_support_set, read_support_image
from tsr_jax.drawing import crops
from tsr_jax.errors import UserError
from tsr_jax.export import export
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.few_shot.open_set import add_open_set_rejection
from tsr_jax.main import main
from tsr_jax.models.prototypes import Embedding, Prototypes

SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100">{}</svg>'
SIGNS = {
    "cross": '<rect width="100" height="100" fill="#084"/>'
    '<path d="M40 15h20v25h25v20h-25v25h-20v-25h-25v-20h25z" fill="#fff"/>',
    "moon": '<circle cx="50" cy="50" r="50" fill="#049"/><circle cx="50" cy="50" r="32" '
    'fill="#fff"/><circle cx="64" cy="44" r="27" fill="#049"/>',
    "Würfel": '<path d="M50 0l50 50l-50 50l-50 -50z" fill="#fc0"/>'
    '<path d="M32 32h14v14h-14zM54 54h14v14h-14zM32 54h14v14h-14z"/>',
}
GERMAN = [1, 13, 14, 17, 25, 38]


def render_crops(templates, count=8):
    templates = [template.resize((64, 64)) for template in templates for _ in range(count)]
    return crops.render_crops(templates, np.random.default_rng(7), strength=0.3)


def predict_names(classifier, images):
    return np.array([each.name for each in classifier.predict(images, locate=False)])


@pytest.fixture(scope="module")
def support_directory(tmp_path_factory):
    """An SVG, a transparent PNG, and a directory with a JPEG on white."""
    directory = tmp_path_factory.mktemp("signs")
    for name, body in SIGNS.items():
        (directory / f"{name}.svg").write_text(SVG.format(body))
    for name, file in (("moon", "moon.png"), ("Würfel", "Würfel/scan.jpg")):
        template, path = read_support_image(directory / f"{name}.svg"), directory / file
        page = Image.new("RGBA", (300, 200), (255, 255, 255, 0))
        page.paste(template, (20, 30), template)
        path.parent.mkdir(exist_ok=True)
        (page if name == "moon" else page.convert("RGB")).save(path)
        (directory / f"{name}.svg").unlink()
    (directory / "notes.txt").write_text("not a sign")
    return directory


@pytest.fixture(scope="module")
def own_samples(support_directory):
    support_set = list_support_set(support_directory)
    return render_crops([read_support_image(path) for (path,) in support_set.values()]), np.repeat(
        [*support_set], 8
    )


@pytest.fixture(scope="module")
def german_images():
    return render_crops([drawing.draw_face(n, np.random.default_rng(0)) for n in GERMAN], 4)


@pytest.fixture(scope="module")
def alone(support_directory, tmp_path_factory):
    output = tmp_path_factory.mktemp("taught") / "mine.npz"
    assert main(["teach", "--alone", f"--output={output}", str(support_directory)]) == 0
    assert str(support_directory.parent).encode() not in output.read_bytes()
    return output


def test_alone_it_names_its_signs_and_rejects_others(alone, own_samples, german_images):
    classifier = tsr_jax.load(alone)
    assert sorted(classifier.class_names) == sorted(SIGNS)
    assert np.mean(predict_names(classifier, own_samples[0]) == own_samples[1]) >= 0.9
    assert np.mean(predict_names(classifier, german_images) == "unknown") >= 0.9


def test_taught_signs_join_the_bundled_ones(support_directory, own_samples, german_images):
    bundled, joined = tsr_jax.load(), tsr_jax.teach(support_directory)
    assert joined.class_names[:-3] == bundled.class_names
    assert np.mean(predict_names(joined, own_samples[0]) == own_samples[1]) >= 0.9
    assert (
        np.mean(predict_names(joined, german_images) == predict_names(bundled, german_images))
        >= 0.95
    )


def test_a_taught_model_is_taught_again_and_a_known_name_keeps_its_class(
    alone, own_samples, tmp_path
):
    for name, label in (("stop", 14), ("moon", 13)):
        drawing.draw_face(label, np.random.default_rng(0)).save(tmp_path / f"{name}.png")
    again = tsr_jax.teach(tmp_path, checkpoint=alone)
    assert again.class_names == (*tsr_jax.load(alone).class_names, "stop")
    assert predict_names(again, tmp_path).tolist() == ["moon", "stop"]
    assert np.mean(predict_names(again, own_samples[0]) == own_samples[1]) >= 0.9


def test_a_taught_model_applies_and_exports(alone, own_samples, german_images, tmp_path):
    classifier, images = tsr_jax.load(alone), np.concatenate([own_samples[0], german_images])[::4]
    logits = jax.jit(classifier.apply)(images / np.float32(255))
    expected = classifier.probabilities(images)
    np.testing.assert_allclose(jax.nn.softmax(logits), expected, atol=1e-4)
    assert export(classifier.model, tmp_path / "mine.onnx", images).count == len(images)


def test_signs_that_look_the_same_are_named_and_the_model_is_written(tmp_path, caplog):
    (directory := tmp_path / "signs").mkdir()
    for name, body in (("a", "cross"), ("b", "moon"), ("c", "cross")):
        (directory / f"{name}.svg").write_text(SVG.format(SIGNS[body]))
    with caplog.at_level(logging.WARNING):
        tsr_jax.teach(directory, tmp_path / "mine.npz", alone=True)
    assert [message[:11] for message in caplog.messages] == ["'a' and 'c'"]
    assert tsr_jax.load(tmp_path / "mine.npz").class_names == ("a", "b", "c")


def test_very_many_similar_pairs_are_counted_and_not_listed(tmp_path, caplog):
    for number in range(20):
        (tmp_path / f"{number}.svg").write_text(SVG.format(SIGNS["moon"]))
    with caplog.at_level(logging.WARNING):
        tsr_jax.teach(tmp_path, alone=True)
    assert (
        len(caplog.messages) == 51 and caplog.messages[-1] == "140 more pairs cannot be told apart."
    )


def test_a_drawing_reads_similar_however_it_was_saved(tmp_path):
    plain = SVG.format(SIGNS["moon"])
    (tmp_path / "plain.svg").write_text(plain)
    (tmp_path / "zipped.SVGZ").write_bytes(gzip.compress(plain.encode()))
    (tmp_path / "marked.svg").write_text(plain, encoding="utf-8-sig")
    (tmp_path / "on a page.svg").write_text(plain.replace("0 0 100 100", "-200 -100 900 1200"))
    templates = [
        read_support_image(path).convert("RGBa") for (path,) in list_support_set(tmp_path).values()
    ]
    templates = np.array(templates, float)
    assert len(templates) == 4 and all(
        np.abs(template - templates[0]).mean() < 6 for template in templates
    )


@pytest.mark.parametrize(
    "files, message",
    [
        ({}, "no images"),
        ({"a.svg": "<svg"}, "a.svg is not an SVG"),
        ({"a.svg": SVG.format("")}, "a.svg is blank"),
        ({"a.png": "text"}, "a.png"),
        ({"a.svg": SVG.format(SIGNS["moon"]), "b.eps": ""}, "b.eps cannot be read"),
        ({"a.svg": SVG.format(SIGNS["moon"]), "b/notes.txt": ""}, "b has no images"),
    ],
)
def test_bad_support_sets_are_named_and_nothing_is_written(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        tsr_jax.teach(tmp_path, tmp_path / "mine.npz")
    assert not (tmp_path / "mine.npz").exists()


def test_a_known_name_matches_in_any_spelling(tmp_path):
    names = (
        "regulatory--keep-right--g1",
        "regulatory--keep-right--g2",
        "No_Entry",
        "speed limit (50)",
    )
    for name, label in zip(names, (38, 38, 17, 2), strict=True):
        drawing.draw_face(label, np.random.default_rng(0)).save(tmp_path / f"{name}.png")
    model = tsr_jax.teach(tmp_path).model
    assert model.classes == tsr_jax.load().model.classes
    assert model.prototypes[0].class_ids[:4].tolist() == [17, 38, 38, 2]


def test_a_pdf_is_read_and_other_files_are_reported(tmp_path, caplog):
    template = drawing.draw_face(14, np.random.default_rng(0))
    page = Image.new("RGB", (600, 800), "white")
    page.paste(template, (50, 50), template)
    page.save(tmp_path / "stop.pdf")
    page.save(tmp_path / "manual.pdf", save_all=True, append_images=[page])
    (tmp_path / "clip.mp4").touch()
    assert list(list_support_set(tmp_path)) == ["stop"]
    assert "(2)" in caplog.text and "manual.pdf" in caplog.text and "clip.mp4" in caplog.text
    assert read_support_image(tmp_path / "stop.pdf").size == pytest.approx((128, 128), abs=4)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16"])
def test_an_svg_is_read_in_its_declared_encoding(tmp_path, encoding):
    text = SVG.format('<rect width="100" height="100" fill="#fc0"/><text y="50">Straße é</text>')
    (tmp_path / "a.svg").write_text(text, "utf-8")
    (tmp_path / "b.svg").write_text(f'<?xml version="1.0" encoding="{encoding}"?>{text}', encoding)
    assert read_support_image(tmp_path / "a.svg") == read_support_image(tmp_path / "b.svg")


def test_classes_with_unequal_prototype_counts_take_their_nearest():
    class_ids = np.array([0, 1, 1, 1, 1, 1, 2, 2, 3])
    identity = np.eye(len(class_ids), dtype=np.float32)
    step = Prototypes("replace", 2, 0.5, 0 * identity[0], identity, identity, class_ids)
    logits = step.revise_logits(np.zeros((9, 2), np.float32), Embedding(identity, None), 1.0)
    assert logits.argmax(axis=1).tolist() == class_ids.tolist()


def test_a_guard_rejects_what_it_has_not_seen_and_keeps_the_top_class(german_images, tmp_path):
    start, labels = tsr_jax.load(), np.repeat(GERMAN, 4)
    seen = labels < 15
    model = add_open_set_rejection(start.model, Split(german_images[seen], labels[seen]), None)
    before, after = start.scores(german_images), Classifier(model).scores(german_images)
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-6)
    assert after.known[seen].mean() >= 0.8 and after.known[~seen].mean() <= 0.1
    assert export(model, tmp_path / "guarded.onnx", german_images[::4]).count == 6
