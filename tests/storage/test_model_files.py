import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import create_small_model

import tsr_jax
from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files


def test_a_model_survives_the_file_up_to_float16(tmp_path):
    model = create_small_model()
    model_files.write_model_file(model, tmp_path / "model.npz")
    back = model_files.read_model(str(tmp_path / "model.npz"))
    assert dataclasses.replace(back, variables={}) == dataclasses.replace(model, variables={})
    jax.tree.map(
        lambda new, old: np.testing.assert_allclose(new, old, 1e-3, 1e-7, strict=True),
        back.variables,
        model.variables,
    )


def test_values_that_float16_would_overflow_are_kept(tmp_path):
    variables = {"params": {"variance": np.float32([1e-9]), "kernel": np.float32([[1e6]])}}
    model_files.write_model_file(
        dataclasses.replace(create_small_model(), variables=variables), tmp_path / "m.npz"
    )
    assert model_files.read_model_file(tmp_path / "m.npz").variables == variables


def test_local_paths_stay_out_of_the_file(tmp_path):
    config = create_small_model().config.replace(
        data_dir="/home/secret", workdir="/home/secret/run"
    )
    config = config.replace(init_from="/home/secret/start", loss=r"C:\secret\mine.py:loss")
    model_files.write_model_file(
        dataclasses.replace(create_small_model(), config=config), tmp_path / "m.npz"
    )
    assert b"secret" not in (tmp_path / "m.npz").read_bytes()


def test_files_that_are_not_models_are_named(tmp_path):
    model_files.write_model_file(create_small_model(), tmp_path / "good.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:-100])
    (tmp_path / "model.onnx").write_text("something else")
    (tmp_path / "empty.npz").touch()
    np.savez(tmp_path / "arrays.npz", x=np.zeros(3))
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    for name in ("cut.npz", "model.onnx", "empty.npz", "arrays.npz", "pickled.npz", "absent.npz"):
        with pytest.raises(UserError, match=rf"{name}.*--checkpoint"):
            tsr_jax.load(tmp_path / name)


@pytest.mark.parametrize("about", [b"[]", b"{}", b'{"config": {"epochs": "x"}}'])
def test_a_foreign_description_is_named(tmp_path, about):
    np.savez(tmp_path / "m.npz", **{"about.json": np.frombuffer(about, np.uint8)})
    with pytest.raises(UserError, match=r"m\.npz (is damaged|holds a setting)"):
        model_files.read_model_file(tmp_path / "m.npz")


@given(st.integers(-150, 150), st.integers(0, 255))
def test_damage_gives_the_same_weights_or_a_message(tmp_path_factory, at, byte):
    path, weights = tmp_path_factory.getbasetemp() / "m.npz", np.ones(9000, np.float32)
    model_files.write_model_file(
        TrainedModel(Config(), Classes.from_names(("a",)), {"params": weights}), path
    )
    content = bytearray(path.read_bytes())
    content[at] = byte
    path.write_bytes(content)
    try:
        assert np.array_equal(model_files.read_model_file(path).variables["params"], weights)
    except UserError as error:
        assert str(path) in str(error)


def test_locating_is_off_for_a_users_own_model(tmp_path):
    model_files.write_model_file(create_small_model(), tmp_path / "model.npz")
    assert not tsr_jax.load(tmp_path / "model.npz").locate
