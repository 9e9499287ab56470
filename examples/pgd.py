"""Adversarial training (Madry and others, 2018) as a train step.

tsr train --flagfile=examples/pgd.flags --train_step=examples/pgd.py:train_step --data_dir=GTSRB
"""

import jax
import jax.numpy as jnp
import optax

from tsr_jax.core import steps

EPSILON = 8 / 255
ATTACK_STEPS = 2
RAMP_STEPS = 150  # epsilon rises from 0, because training at its full value starts slowly


def train_step(state, batch, key, **options):
    """Replace the images by PGD adversarial examples, then take the standard step."""
    images, variables = batch["images"], {"params": state.params, "batch_stats": state.batch_stats}
    epsilon = EPSILON * jnp.minimum(state.step / RAMP_STEPS, 1)
    low, high = jnp.maximum(images - epsilon, 0), jnp.minimum(images + epsilon, 1)

    def compute_loss(x):
        logits = state.apply_fn(variables, x, train=False)
        return optax.softmax_cross_entropy(logits, batch["labels"]).sum()

    x = jax.random.uniform(key, images.shape, minval=low, maxval=high)
    for _ in range(ATTACK_STEPS):
        gradient = jax.grad(compute_loss)(x)
        x = jnp.clip(x + 2 * epsilon / ATTACK_STEPS * jnp.sign(gradient), low, high)
    return steps.train_step(state, batch | {"images": x}, key, **options)
