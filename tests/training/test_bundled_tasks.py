"""The tasks that train the bundled models."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tsr_jax.config import Config
from tsr_jax.core import boxes, verification
from tsr_jax.data.dataset import Split
from tsr_jax.data.scenes import Scene
from tsr_jax.drawing import patches
from tsr_jax.models.trained import TrainedModel
from tsr_jax.recipes import load_recipe
from tsr_jax.signs.classes import Classes
from tsr_jax.training.tasks import board_images
from tsr_jax.training.tasks.catalogue_images import extend_head
from tsr_jax.training.tasks.verification import JITTER_COUNT, Verification


@pytest.fixture
def task(tmp_path):
    """A pool of one patch, with a red sign and a blue false positive."""
    image = np.zeros((1, patches.PATCH_SIZE, patches.PATCH_SIZE, 3), np.uint8)
    image[0, 20:50, 30:50, 0] = image[0, 80:100, 80:100, 2] = 255
    labels = np.zeros((1, patches.MAX_BOXES, 5), np.float32)
    labels[0, :2] = [30, 20, 50, 50, patches.REAL_SIGN], [80, 80, 100, 100, patches.FALSE_POSITIVE]
    (path := tmp_path / "00000.png").write_bytes(b"")
    scene = Scene(number=0, path=path, boxes=np.zeros((0, 4)), labels=np.zeros(0, int))
    task = Verification(load_recipe("verifier", min_epoch_size=200), [scene], None)
    task.pool = [Split(image, labels)]
    return task


def test_a_window_has_the_box_of_its_sign_and_none_of_a_false_positive(task):
    batch = task.get_examples(task.get_epoch_order(0))
    assert not batch["labels"][:, 1:, 4].any()
    is_sign = batch["images"][:, 24, 24, 0] > 128
    assert 0.2 < is_sign.mean() < 0.4
    for image, labels in zip(batch["images"][is_sign], batch["labels"][is_sign], strict=True):
        rows, columns = np.nonzero(image[..., 0] > 128)
        drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(boxes.clip(labels[0, :4], (48, 48)), drawn, atol=1)


def test_the_face_of_a_board_is_its_ring_and_not_its_border_or_text():
    board = Image.new("RGBA", (80, 100), "white")
    pen = ImageDraw.Draw(board)
    pen.rectangle((1, 1, 78, 98), outline="black")
    pen.text((25, 78), "ZONE", "black")
    assert board_images.find_face(board) is None
    pen.ellipse((12, 10, 67, 65), outline="red", width=7)
    face = board_images.find_face(board)
    np.testing.assert_allclose(face * [80, 100, 80, 100], [12, 10, 68, 66])


def test_a_board_label_decodes_to_the_board_in_its_window():
    image, board = Image.new("RGB", (128, 128)), np.array([50.0, 48, 78, 88])
    image.paste("white", (50, 48, 78, 88))
    face, rng = np.array([54.0, 52, 74, 72]), np.random.default_rng(0)
    pixels, label = board_images._crop_window(image, face, board, rng)
    rows, columns = np.nonzero(pixels[..., 0] > 128)
    (decoded,) = verification.decode_cells(np.array([label]), np.array([[0, 0, 48, 48]]))
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(decoded, drawn, atol=1)


def test_rendered_windows_have_a_board_only_for_a_zone(tmp_path):
    disc = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(disc).ellipse((0, 0, 63, 63), "white", "red", 9)
    board = Image.new("RGBA", (80, 110), "white")
    board.alpha_composite(disc, (8, 8))
    for meaning, template in {
        "regulatory--speed-limit-zone": board,
        "regulatory--maximum-speed-limit-30": disc,
        "complementary--chevron-left": Image.new("RGBA", (60, 20), "white"),
    }.items():
        (directory := tmp_path / "faces" / meaning).mkdir(parents=True)
        template.save(directory / "official.png")
    backgrounds = np.zeros((1, patches.PATCH_SIZE, patches.PATCH_SIZE, 3), np.uint8)
    shard = board_images.render_shard(
        str(tmp_path), backgrounds, np.array([[64, 64, 20]]), 200, 0, 0
    )
    labels = shard.labels[shard.labels[:, 0] == 1]
    assert len(labels) / 200 == pytest.approx(board_images.BOARD_SHARE, abs=0.1)
    assert np.median(np.exp(labels[:, 4] - labels[:, 3])) == pytest.approx(110 / 80, rel=0.2)
    assert np.median(labels[:, 2]) > 0.2  # the board extends below its face


def test_candidates_that_the_base_model_gets_wrong_are_sampled_more_often(task):
    negative = task.candidates[1]
    task.candidates = np.array([task.candidates[0], negative, negative])
    task.difficulties = np.array([0.06, 0.06, 0.4])
    task.size = 20_000
    counts = np.bincount(task.get_epoch_order(0) // JITTER_COUNT)
    assert counts[2] / counts[1] == pytest.approx(0.4 / 0.06, rel=0.15)
    assert counts[0] / task.size == pytest.approx(0.16 / (0.16 + 0.39), abs=0.02)


def test_new_classes_go_before_the_unknown_outputs():
    def make_variables(bias):
        return {"params": {"body": {"head": {"bias": bias, "kernel": np.stack([bias, bias])}}}}

    variables = make_variables(np.float32([1, 2, 8, 9]))
    base = TrainedModel(Config(), Classes.from_names(("a", "b")), variables)
    head = extend_head(base, make_variables(np.zeros(5)))["params"]["body"]["head"]
    assert head["bias"].tolist() == [1, 2, 5, 8, 9]
    assert head["kernel"].tolist() == [[1, 2, 5, 8, 9]] * 2
