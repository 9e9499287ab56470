"""Which pixels decide an answer, and an FGSM attack on it.

python examples/saliency.py sign.png saliency.png [RUN [FILE.py:Network]]
"""

import sys

import jax
import numpy as np
from PIL import Image

import tsr_jax

STRENGTH = 8 / 255


def main(image_path, output, checkpoint=None, network=None):
    classifier = tsr_jax.load(checkpoint, network=network)
    size = classifier.input_size
    resized = Image.open(image_path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    image = np.asarray(resized, np.float32) / 255

    def belief(image):
        """The log probability of the likeliest class, and every class's."""
        logs = jax.nn.log_softmax(classifier.apply(image[None])[0])
        return logs.max(), logs

    with_gradient = jax.jit(jax.grad(belief, has_aux=True))
    gradient, before = jax.device_get(with_gradient(image))
    attacked = np.clip(image - STRENGTH * np.sign(gradient), 0, 1)
    _, after = jax.device_get(with_gradient(attacked))
    answer = before.argmax()
    name, sure, shaken = classifier.class_names[answer], *np.exp([before[answer], after[answer]])
    print(f"{name}: {sure:.1%}, and {shaken:.1%} after the attack")

    saliency = np.abs(gradient).sum(axis=2, keepdims=True).repeat(3, axis=2)
    strip = np.hstack([image, saliency / (saliency.max() + 1e-30), attacked])
    Image.fromarray(np.uint8(255 * strip).repeat(8, axis=0).repeat(8, axis=1)).save(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
