"""Model files from a user's own training loop."""

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn

import tsr_jax
from tsr_jax.core.steps import TrainState
from tsr_jax.errors import UserError
from tsr_jax.storage.own_models import save_model

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)


class Network(nn.Module):
    num_classes: int
    widths: tuple[int, ...] = (2,)
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x, train):
        x = x.reshape(len(x), -1)
        for width in self.widths:
            x = nn.BatchNorm(not train, axis_name=self.axis_name)(nn.Dense(width)(x))
        return nn.Dense(self.num_classes)(x)


def test_a_train_state_round_trips_with_its_network_args(tmp_path):
    network, images = Network(3, widths=(4, 5), axis_name="devices"), IMAGES / np.float32(255)
    expected, variables = jax.jit(lambda key: network.init_with_output(key, images, False))(
        jax.random.key(0)
    )
    state = TrainState.create(apply_fn=network.apply, tx=optax.identity(), **variables)
    file = save_model(tmp_path / "mine.npz", network, state, ["a", "b", "c"], image_size=16)
    classifier = tsr_jax.load(file, network=Network)
    assert classifier.class_names == ("a", "b", "c")
    np.testing.assert_allclose(classifier.compute_logits(IMAGES), expected, atol=1e-5)
    with pytest.raises(UserError, match=r"2 classes.*Dense_2/bias \(shape \[3\], not \[2\]"):
        save_model(tmp_path / "wrong.npz", network, variables, ["a", "b"], image_size=16)
    assert not (tmp_path / "wrong.npz").exists()
