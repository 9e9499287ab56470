import jax
import numpy as np
import tiny_run
from flax import linen as nn
from small_models import create_block_images, create_random_model

from tsr_jax.config import Config
from tsr_jax.core.decision import DecisionRule
from tsr_jax.inference.classifier import Classifier
from tsr_jax.recipes import load_recipe
from tsr_jax.report import activations
from tsr_jax.report.augmenter import Augmenter
from tsr_jax.report.saliency import compute_saliency
from tsr_jax.storage import model_files


def test_the_lenets_layers_are_those_of_the_write_up():
    model, (image,) = (
        create_random_model(Config(), tuple(map(str, range(43)))),
        create_block_images(1),
    )
    layers = activations.ActivationExtractor(model)(image).layers
    assert [(layer.name, layer.output.shape, layer.parameter_count) for layer in layers] == [
        ("conv1", (28, 28, 6), 156),
        ("conv2", (10, 10, 16), 2416),
        ("dense1", (120,), 48120),
        ("dense2", (84,), 10164),
        ("head", (43,), 3655),
    ]
    logits = Classifier(model).compute_logits(image[None])[0]
    np.testing.assert_allclose(layers[-1].output, logits, atol=1e-4)


def test_a_zooming_network_shows_every_convolution_and_its_view():
    model = create_random_model(load_recipe("fast"))
    shape = model.config.model
    result = activations.ActivationExtractor(model)(create_block_images(1)[0])
    maps = [layer.output.shape[-1] for layer in result.layers if layer.is_convolution]
    assert maps == [*shape.zoom_widths, *shape.conv_widths]
    parameters = sum(leaf.size for leaf in jax.tree.leaves(model.variables["params"]))
    assert sum(layer.parameter_count for layer in result.layers) == parameters
    assert result.transformed.shape == (shape.view_size, shape.view_size, 3)


class Plain(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Conv(5, (3, 3), (2, 4))(x))
        return nn.Dense(self.num_classes)(x.mean(axis=(1, 2)))


def test_a_users_network_is_read_along_its_own_axes(tmp_path):
    workdir = tiny_run.train(tmp_path, objects={"network": Plain}, epochs=1)
    model = model_files.read_model(workdir, network=Plain)
    result = activations.ActivationExtractor(model)(create_block_images(1, 16)[0])
    assert [layer.output.shape for layer in result.layers] == [(8, 4, 5), (8, 4, 5), (3,)]
    (weights,) = (p for p in jax.tree.leaves(model.variables["params"]) if p.ndim == 4)
    plain = nn.Conv(5, (3, 3), (2, 4), use_bias=False).apply(
        {"params": {"kernel": weights}}, result.transformed
    )
    np.testing.assert_allclose((result.layers[0].output - plain).std(axis=(0, 1)), 0, atol=1e-5)


def test_saliency_finds_the_decisive_region():
    def logits(batch):
        return np.stack([batch[:, 4:6, 26:28].mean(axis=(1, 2, 3)), np.zeros(len(batch))], axis=1)

    image = np.zeros((32, 32, 3), np.uint8)
    image[4:6, 26:28] = 255
    drop = compute_saliency(logits, DecisionRule(2), image)
    assert np.unravel_index(drop.argmax(), drop.shape) == (2, 12)


def test_augmented_images_follow_the_recipe():
    images, labels = create_block_images(4), np.array([13, 13, 14, 14], np.int32)
    augmented, noisy = Augmenter(Config().replace(flip=1.0), 4)(images, labels)
    np.testing.assert_array_equal(augmented[:2], images[:2, :, ::-1])
    np.testing.assert_array_equal(augmented[2:], images[2:])  # a mirrored stop sign is no sign
    assert 0 < np.abs(noisy - images.astype(int)).mean() < 40
