"""A fine-tuned run, and a run with the user's network, as classifiers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from PIL import Image
from small_models import create_block_images

import tsr_jax
from tsr_jax.config import Config
from tsr_jax.drawing import draw_signs
from tsr_jax.errors import UserError
from tsr_jax.export import export
from tsr_jax.main import main
from tsr_jax.models.network import Network, load_network
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files


class Plain(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train)(nn.Conv(6, (3, 3), 4)(x))).mean((1, 2))
        return nn.Dense(self.num_classes, name="out")(self.arranged(x))

    def arranged(self, x):
        return x


class Odd(Plain):
    def arranged(self, x):
        return jnp.cumprod(x, axis=1)


def stored(network, path):
    config = Config().replace(color="rgb", network=f"object:{network.__name__}")
    code = load_network(network, config)
    variables = jax.device_get(jax.jit(Network(config, 3, code).init)(jax.random.key(0)))
    model = TrainedModel(config, Classes.from_names(("a", "b", "c")), variables)
    model_files.write_model_file(
        dataclasses.replace(model, network_fingerprint=code.fingerprint), path
    )
    return path


def test_a_users_network_applies_embeds_and_exports(tmp_path):
    path, images = stored(Plain, tmp_path / "plain.npz"), create_block_images(4)
    with pytest.raises(UserError, match="network="):
        tsr_jax.load(path)
    classifier = tsr_jax.load(path, network=Plain)
    logits, features = (jax.jit(f)(images / 255) for f in (classifier.apply, classifier.embed))
    head = classifier.model.variables["params"]["out"]
    np.testing.assert_allclose(features @ head["kernel"] + head["bias"], logits, atol=1e-5)
    np.testing.assert_allclose(jax.nn.softmax(logits), classifier.probabilities(images), atol=1e-5)
    assert export(classifier.model, tmp_path / "plain.onnx", images).count == 4


def test_an_operation_that_onnx_lacks_is_named(tmp_path):
    model = tsr_jax.load(stored(Odd, tmp_path / "odd.npz"), network=Odd).model
    with pytest.raises(UserError, match="`cumprod`"):
        export(model, tmp_path / "odd.onnx")


def test_a_fine_tuned_run_names_its_signs_and_rejects_others(tmp_path):
    own, others = np.repeat([1, 14, 25, 38], 24), np.repeat([12, 13, 17, 32, 40], 8)
    for n, (label, image) in enumerate(zip(own, draw_signs(own, 32, 0), strict=True)):
        (directory := tmp_path / "data" / f"sign {label:02}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{n}.png")
    flags = ["--flagfile=finetune", "--noreport", "--min_epoch_size=1500"]
    assert main([*flags, f"--data_dir={tmp_path / 'data'}", f"--workdir={tmp_path / 'run'}"]) == 0
    classifier = tsr_jax.load(tmp_path / "run")
    named = [each.name for each in classifier.predict(draw_signs(own, 32, 1))]
    assert np.mean(np.array(named) == [f"sign {label:02}" for label in own]) >= 0.85
    assert classifier.scores(draw_signs(others, 32, 1)).known.mean() <= 0.25
