"""Frozen layers in training mode."""

import jax
import numpy as np
from flax import linen as nn

from tsr_jax.core import freezing


class TwoNorms(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(not train, name="a")(x), nn.BatchNorm(name="b")(x, not train)


def test_a_frozen_batch_norm_uses_its_running_statistics_and_gets_no_gradient():
    x, network = np.float32([[1], [5]]), TwoNorms()
    variables = network.init(jax.random.key(0), x, False)
    for frozen, name in enumerate("ab"):
        apply = freezing.freeze_apply(network.apply, f"^{name}/(scale|bias)")

        def compute_sum(variables, apply=apply):
            outputs, _ = apply(variables, x, True, mutable="batch_stats")
            return sum(outputs).sum(), outputs

        gradients, outputs = jax.jit(jax.grad(compute_sum, has_aux=True))(variables)
        np.testing.assert_allclose(outputs[frozen], x, atol=1e-4)
        np.testing.assert_allclose(outputs[1 - frozen], [[-1], [1]], atol=1e-4)
        assert [layer for layer in "ab" if not gradients["params"][layer]["bias"].any()] == [name]
