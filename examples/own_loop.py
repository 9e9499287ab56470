"""A training loop of your own over the two steps, on every device with pmap.

python examples/own_loop.py GTSRB [EPOCHS [MODEL.npz]]
"""

import sys
from functools import partial

import jax
import numpy as np
import optax
from flax import jax_utils
from resnet import ResNet

from tsr_jax.config import DataConfig
from tsr_jax.core.steps import TrainState, eval_step, train_step
from tsr_jax.data import load_dataset
from tsr_jax.storage.own_models import save_model


def iterate_batches(split, order, size=64):
    """Arrays [device, image, ...]. The last batch is padded, with weights of 0."""
    for first in range(0, len(order), size):
        indices = np.arange(first, first + size).reshape(jax.local_device_count(), -1)
        rows = order[indices % len(order)]
        yield {
            "images": split.images[rows] / np.float32(255),
            "labels": split.labels[rows],
            "weights": np.float32(indices < len(order)),
        }


def main(data_dir, epochs=3, output=None):
    data = load_dataset(DataConfig(data_dir=data_dir))
    train, validation = data.train, data.validation
    network = ResNet(num_classes=len(data.class_names), axis_name="batch")

    @jax.jit
    def create_state(key):
        variables = network.init(key, np.float32(train.images[:1]), train=False)
        state = TrainState.create(apply_fn=network.apply, tx=optax.adam(3e-3), **variables)
        return state.replace(step=np.int32(0))  # typed, or the second step would compile again

    state = jax_utils.replicate(create_state(jax.random.key(0)))
    keys = jax.random.split(jax.random.key(1), jax.local_device_count())
    update = jax.pmap(partial(train_step, axis_name="batch"), "batch")
    evaluate = jax.pmap(eval_step)

    for epoch in range(int(epochs)):
        losses, correct_count = [], 0
        for batch in iterate_batches(train, np.random.default_rng(epoch).permutation(len(train))):
            state, metrics = update(state, batch, keys)
            losses.append(np.mean(jax.device_get(metrics["loss"])))
        for batch in iterate_batches(validation, np.arange(len(validation))):
            correct_count += np.sum(
                jax.device_get(evaluate(state, batch)["correct"]) * batch["weights"]
            )
        accuracy = correct_count / len(validation)
        print(f"Epoch {epoch + 1}: loss {np.mean(losses):.3f}, validation {accuracy:.1%}")
    if output:  # for --checkpoint=MODEL.npz --network=examples/resnet.py:ResNet
        save_model(output, network, jax_utils.unreplicate(state), data.classes)


if __name__ == "__main__":
    main(*sys.argv[1:])
