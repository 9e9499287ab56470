"""The text reader's renderer, losses and training tasks."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tsr_jax.core.text_geometry import ALPHABET, ROW_STRIDE
from tsr_jax.errors import UserError
from tsr_jax.io.fonts import get_dejavu_path
from tsr_jax.recipes import load_recipe
from tsr_jax.storage import runs
from tsr_jax.train import train
from tsr_jax.training.tasks import text


@pytest.fixture
def create_config(tmp_path):
    shutil.copy(get_dejavu_path(), tmp_path)
    Image.effect_noise((200, 150), 30).save(tmp_path / "noise.jpg")
    directories = {"fonts_dir": str(tmp_path), "backgrounds_dir": str(tmp_path)}
    return lambda name: load_recipe(name, drawn_pictures=100, **directories)


def test_packed_lines_are_reproducible_and_fit_their_ctc_steps(create_config):
    task = text.create_task(create_config("read_text"))
    examples, repeated = task.get_examples(np.arange(50)), task.get_examples(np.arange(40, 50))
    np.testing.assert_array_equal(examples["images"][40:], repeated["images"])
    lengths = (examples["labels"] > 0).sum(axis=1)
    assert 0 < lengths.min() <= lengths.max() <= examples["images"].shape[2] // 4


def test_transcription_merges_repeats_and_drops_blanks():
    logits = np.eye(len(ALPHABET))[[[0, 5, 5, 0, 5, 7], [0, 5, 5, 5, 5, 7], [5, 0, 5, 7, 9, 0]]]
    labels = np.array([[5, 5, 7, 0]] * 3)
    assert text.is_transcribed(logits, labels).tolist() == [True, False, False]


def test_the_segment_loss_is_zero_only_for_the_labelled_segment():
    labels, rows = np.zeros((2, 5, 5), np.float32), np.zeros((2, 20, 6), np.float32)
    labels[:, 0] = [12, 36, 5.5 * ROW_STRIDE, 10, 0]
    rows[:, :, 0], rows[:, :, 3] = -30, 5 - np.arange(20)
    rows[0, 5, 0] = rows[1, 12, 0] = 30
    loss, is_correct = text.score_segments((rows, np.zeros((2, 0))), labels, 48)
    assert loss[0] < 1e-4 and loss[1] > 50 and is_correct.tolist() == [True, False]


@pytest.mark.parametrize("name", ["read_text", "find_lines"])
def test_each_recipe_trains_with_the_shared_trainer(create_config, tmp_path, name):
    sizes = {"conv_widths": (4, 4, 4), "dense_widths": (8,), "batch_size": 8, "optimizer": "adam"}
    config = create_config(name).replace(epochs=2, min_epoch_size=128, **sizes)
    first, last = runs.read_run(train(config.replace(workdir=str(tmp_path / "run")))).history
    assert last["loss"] < first["loss"]


@pytest.mark.parametrize("flag", ["fonts_dir", "backgrounds_dir"])
def test_a_missing_directory_is_named(create_config, tmp_path, flag):
    with pytest.raises(UserError, match=f"--{flag}"):
        text.create_task(create_config("read_text").replace(**{flag: str(tmp_path / "absent")}))
