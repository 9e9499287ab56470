import dataclasses
import itertools
import json
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from small_models import NAMES, create_block_images, create_random_model, create_small_model

from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset
from tsr_jax.errors import UserError
from tsr_jax.inference import batch_runner, locate
from tsr_jax.inference.batch_runner import CPU_BUCKETS
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.predictions import Failure
from tsr_jax.runtime import compilation
from tsr_jax.signs.catalogue import get_catalogue_classes
from tsr_jax.signs.classes import Classes
from tsr_jax.training.tasks.classification import Classification

IMAGES = create_block_images(100)


@pytest.fixture(scope="module")
def classifier():
    return Classifier(create_small_model())


def get_probability_rows(predictions):
    return np.array(
        [[c.probability for c in sorted(p.top, key=lambda c: c.class_id)] for p in predictions]
    )


def test_training_and_prediction_share_one_resize_and_one_preprocessing(classifier, tmp_path):
    """From files of several kinds to logits, through the trainer and through `predict`."""
    kinds = [("png", (45, 61)), ("jpg", (1500, 1100)), ("ppm", (20, 25)), ("webp", (300, 90))]
    files = [tmp_path / "train" / f"class{n}" / f"x.{kind}" for n, (kind, _) in enumerate(kinds)]
    for file, (_, size), pixels in zip(files, kinds, IMAGES, strict=False):
        file.parent.mkdir(parents=True)
        Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST).save(file)
    model, dataset = classifier.model, load_dataset(DataConfig(data_dir=str(tmp_path)))
    dataset = dataclasses.replace(dataset, classes=Classes.from_names(NAMES))
    task = Classification(model.config, dataset)
    batch = task.get_examples(np.arange(len(files)))
    logits = jax.jit(task.objective.network.apply)(model.variables, batch["images"])
    predicted = get_probability_rows(
        classifier.predict([files[label] for label in batch["labels"]])
    )
    np.testing.assert_allclose(predicted, jax.nn.softmax(logits / model.temperature), atol=2e-6)


@given(st.integers(0, 100), st.integers(0, 100))
@settings(max_examples=25)
def test_an_images_prediction_does_not_depend_on_its_batch(classifier, first, last):
    expected = classifier.probabilities(IMAGES)[first:last]
    actual = classifier.probabilities(IMAGES[first:last])
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_varying_the_batch_size_does_not_recompile(monkeypatch):
    compilations, obtain = [], compilation.CompiledFunction._load_or_compile
    monkeypatch.setattr(
        compilation.CompiledFunction,
        "_load_or_compile",
        lambda *a: compilations.append(a) or obtain(*a),
    )
    fresh = Classifier(create_small_model())
    for count in range(1, 70):
        fresh.predict(IMAGES[:count])
    assert len(compilations) == 3


def test_models_of_one_shape_keep_their_own_weights_and_calibration(classifier):
    model = classifier.model
    negated = jax.tree.map(np.negative, model.variables)
    other = Classifier(dataclasses.replace(model, variables=negated, temperature=1e6, threshold=0))
    assert np.abs(other.compute_logits(IMAGES) - classifier.compute_logits(IMAGES)).max() > 0.1
    np.testing.assert_allclose(other.probabilities(IMAGES), 1 / len(NAMES), atol=1e-4)
    assert other.scores(IMAGES).known.all()


def test_unknown_below_the_threshold_still_shows_the_nearest_classes(classifier):
    threshold = float(np.median(classifier.probabilities(IMAGES).max(axis=1)))
    thresholded = Classifier(dataclasses.replace(classifier.model, threshold=threshold))
    predictions = thresholded.predict(IMAGES, top_k=2)
    assert sum(prediction.class_id is None for prediction in predictions) == 50
    for prediction in predictions:
        best, second = prediction.top
        assert prediction.confidence == best.probability >= second.probability
        known = best.probability >= threshold
        expected = (best.class_id, NAMES[best.class_id]) if known else (None, "unknown")
        assert (prediction.class_id, prediction.name) == expected


def test_paths_images_and_arrays_give_one_answer(classifier, tmp_path):
    pixels, path = create_block_images(1, 48)[0, :40], tmp_path / "a.png"
    image = Image.fromarray(pixels)
    image.save(path)
    forms = [
        path,
        str(path),
        image,
        pixels,
        np.asarray(image.convert("RGBA")),
        pixels[None],
        [path],
    ]
    rows = [get_probability_rows(classifier.predict(form)) for form in forms]
    assert all(np.array_equal(row, rows[0]) for row in rows)
    line = json.loads(json.dumps(classifier.predict(path, top_k=99)[0].as_dict()))
    assert " ".join(line) == "path class_id name confidence box top meaning code value unit"
    assert (line["path"], line["box"], len(line["top"])) == (str(path), [0, 0, 48, 40], len(NAMES))
    assert classifier.predict([]) == []


def test_an_unreadable_file_keeps_its_position_and_stops_nothing(classifier, tmp_path):
    missing = str(tmp_path / "missing.png")
    pictures = [IMAGES[0], *[missing] * 70, IMAGES[1], missing, IMAGES[2]]
    results = list(classifier.stream(pictures))
    assert [isinstance(r, Failure) for r in results] == [p is missing for p in pictures]
    good = [result for result in results if not isinstance(result, Failure)]
    np.testing.assert_allclose(
        get_probability_rows(good), classifier.probabilities(IMAGES[:3]), atol=1e-5
    )
    with pytest.raises(UserError, match=r"missing\.png"):
        classifier.predict(pictures)


@pytest.mark.parametrize("cores", [1, 2, 3])
def test_a_batch_of_any_length_keeps_its_order(classifier, monkeypatch, cores):
    monkeypatch.setattr(batch_runner, "count_usable_cores", lambda: cores)
    parallel, reference = Classifier(classifier.model), classifier.compute_logits(IMAGES[:7])
    for count in (0, 1, 3, 17, 127, 128, 256, 257, 384, 530):
        rows = np.random.default_rng(count).integers(7, size=count)
        np.testing.assert_allclose(
            parallel.compute_logits(IMAGES[rows]), reference[rows], atol=1e-4
        )


@pytest.mark.parametrize(("side", "max_count"), [(32, 2 * CPU_BUCKETS[-1]), (3200, 4)])
def test_an_endless_stream_is_read_only_a_little_ahead(classifier, side, max_count):
    counter, picture = itertools.count(), Image.new("RGB", (side, side))
    next(classifier.stream(picture for _ in counter))
    assert next(counter) <= max_count


@pytest.mark.parametrize(
    "batch", [IMAGES / 255, IMAGES[0], IMAGES.transpose(0, 3, 1, 2), create_block_images(2, 64)]
)
def test_a_batch_of_another_type_or_shape_is_refused(classifier, batch):
    with pytest.raises(UserError, match=r"uint8 RGB \[N, 32, 32, 3\]"):
        classifier.probabilities(batch)


def test_invalid_arguments_are_named(classifier):
    with pytest.raises(UserError, match="top_k"):
        classifier.stream(IMAGES, top_k=0)
    with pytest.raises(UserError, match="ambiguous"):
        classifier.predict(IMAGES[0] / 255)
    with pytest.raises(UserError, match="not int"):
        classifier.predict(iter([7]))
    config = classifier.model.config.replace(task="detect")
    with pytest.raises(UserError, match="tsr detect"):
        Classifier(dataclasses.replace(classifier.model, config=config))


def test_locating_answers_for_the_box_found_in_each_frame(classifier, monkeypatch):
    def locate_main_sign(item, model):
        pixels, box = item.load_pixels(), (32, 0, 64, 32)
        logits = model.compute_logits(pixels[None, :32, 32:])[0]
        return locate.LocatedSign(box, logits, pixels, np.array(box))

    monkeypatch.setattr(locate, "locate_main_sign", locate_main_sign)
    monkeypatch.setattr(locate, "should_search", lambda size, *_: size[0] > 32)

    def video():
        frame = np.zeros((64, 64, 3), np.uint8)  # refilled, as video readers do
        for sign in IMAGES[:2]:
            frame[:32, 32:] = sign
            yield frame
        yield IMAGES[2]

    actual = Classifier(classifier.model, locate=True).predict(video())
    assert [prediction.box for prediction in actual] == [(32, 0, 64, 32)] * 2 + [(0, 0, 32, 32)]
    np.testing.assert_allclose(
        get_probability_rows(actual), classifier.probabilities(IMAGES[:3]), atol=1e-5
    )
    assert classifier.predict(video())[0].box == (0, 0, 64, 64)


def test_weights_of_another_network_are_named():
    model = create_small_model()
    changed = dataclasses.replace(model, config=model.config.replace(conv_widths=(5,)))
    with pytest.raises(UserError, match="do not fit --network=lenet"):
        Classifier(changed).predict(create_block_images(1))


def test_apply_and_embed_are_pure_and_agree_with_prediction(classifier):
    images, variables = IMAGES[:3] / np.float32(255), classifier.model.variables
    logits = jax.jit(classifier.apply)(images)
    expected = classifier.probabilities(IMAGES[:3])
    np.testing.assert_allclose(jax.nn.softmax(logits), expected, atol=1e-5)
    unbatched = jax.jit(jax.vmap(classifier.embed))(images[:, None])[:, 0]
    np.testing.assert_allclose(unbatched, classifier.compute_head_outputs(IMAGES[:3])[1], atol=1e-5)

    def sum_logits(images, variables):
        return classifier.apply(images, variables=variables).sum()

    @jax.jit
    def compute_derivatives(images):
        slope = jax.jvp(lambda x: sum_logits(x, None), (images,), (images**2,))[1]
        return slope, *jax.grad(sum_logits, (0, 1))(images, variables)

    slope, by_pixel, by_weight = compute_derivatives(images)
    np.testing.assert_allclose(slope, (by_pixel * images**2).sum(), rtol=1e-3)
    bias = by_weight["params"]["body"]["head"]["bias"]
    np.testing.assert_allclose(bias, 3 / classifier.model.temperature, rtol=1e-5)
    with pytest.raises(UserError, match=r"\[N, 32, 32, 3\]"):
        classifier.apply(images[0])


def test_a_used_classifier_pickles(classifier):
    before = classifier.predict(IMAGES[0], locate=True)
    assert pickle.loads(pickle.dumps(classifier)).predict(IMAGES[0], locate=True) == before


def test_signs_keep_the_ids_and_give_meanings_and_codes(tmp_path):
    classes = get_catalogue_classes()
    model = create_random_model(create_small_model().config, classes.names)
    model = dataclasses.replace(model, classes=classes)
    everything = Classifier(model).probabilities(IMAGES)

    gtsrb = Classifier(model, signs="gtsrb")
    assert gtsrb.class_names == classes.names[:43]
    renormalized = everything[:, :43] / everything[:, :43].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(gtsrb.probabilities(IMAGES), renormalized, atol=1e-5)

    (german,) = Classifier(model, signs="DE").predict(IMAGES[0], top_k=10_000)
    assert all(c.code.startswith("DE:") for c in german.top if c.code)
    stop = next(c for c in german.top if c.class_id == 14)
    assert (stop.name, stop.meaning, stop.code) == ("Stop", "regulatory--stop", "DE:206")

    min_index, max_index = np.argsort(everything[0])[[0, -1]].tolist()
    for listed, answer in ((min_index, None), (max_index, max_index)):
        (tmp_path / "signs.txt").write_text(classes.meanings[listed])
        (prediction,) = Classifier(model, signs=tmp_path / "signs.txt").predict(IMAGES[0])
        assert [c.class_id for c in prediction.top] == [listed]
        assert (prediction.class_id, prediction.code) == (answer, None)
