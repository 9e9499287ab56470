import dataclasses
import json

import numpy as np
import pytest
from layouts import draw_photo, save_image
from PIL import Image
from small_models import create_block_images, create_random_model, create_small_model

from tsr_jax.config import DataConfig
from tsr_jax.drawing.corruptions import CORRUPTIONS, corrupt
from tsr_jax.evaluate import evaluate
from tsr_jax.inference.classifier import Classifier
from tsr_jax.signs.catalogue import get_catalogue_classes


@pytest.mark.parametrize("size", [16, 48])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_is_seeded_and_grows_with_its_strength(name, size):
    images = create_block_images(12, size)
    images.flags.writeable = False
    strengths = CORRUPTIONS[name].strengths
    damaged = [corrupt(images, name, strength) for strength in strengths]
    changes = [np.abs(each - images.astype(int)).mean() for each in damaged]
    assert changes[0] > 0
    assert changes == sorted(set(changes))
    assert (damaged[0].shape, damaged[0].dtype) == (images.shape, np.uint8)
    np.testing.assert_array_equal(damaged[0], corrupt(images, name, strengths[0]))


def test_evaluation_matches_classes_by_name_and_counts_every_image(tmp_path):
    model, images = create_small_model(), create_block_images(40)
    model = dataclasses.replace(model, config=model.config.replace(blur=0.3))
    for row, image in enumerate(images):
        directory = (
            tmp_path / ("train" if row < 29 else "test") / ("parking" if row % 2 else "stop")
        )
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"image{row}.png")
    scores = Classifier(model).scores(images[29:])
    hits = scores.probabilities.argmax(axis=1) == np.where(np.arange(29, 40) % 2, 4, 0)

    result = evaluate(model, DataConfig(data_dir=str(tmp_path), image_size=48), corruptions=True)

    assert result.held_out == "test"
    assert sum(split["count"] for split in result.splits.values()) == 40
    assert result.splits["test"]["accuracy"] == hits.mean() == result.robustness[0].accuracy
    assert result.splits["test"]["unknown_share"] == np.mean(~scores.known)
    assert [row.count for row in result.classes] == [5, 0, 0, 0, 6]
    assert [row.recall for row in result.classes[:2]] == [hits[1::2].mean(), None]
    assert len(result.robustness) == 1 + 9 * 4
    assert {row.corruption for row in result.robustness if row.in_training} == {"blur"}
    json.dumps(dataclasses.asdict(result), allow_nan=False)


def test_a_model_of_the_whole_catalogue_is_scored_on_the_signs_that_it_expects(tmp_path):
    classes = get_catalogue_classes()
    model = create_random_model(create_small_model().config, classes.names)
    model, others = dataclasses.replace(model, classes=classes), classes.meanings[-1]
    for seed, directory in enumerate(("Stop", "regulatory--yield", others)):
        save_image(draw_photo(seed), tmp_path / "signs" / directory / "a.png")
    (tmp_path / "stop.txt").write_text("regulatory--stop")

    def scored(signs):
        result = evaluate(model, DataConfig(data_dir=str(tmp_path / "signs")), signs=signs)
        return len(result.classes), {r.class_id: r.recall for r in result.classes if r.count}

    assert list(scored(None)[1]) == [13, 14, len(classes) - 1]
    assert (scored("gtsrb")[0], list(scored("gtsrb")[1])) == (43, [13, 14])
    assert scored(tmp_path / "stop.txt")[1] == {14: 1.0}
