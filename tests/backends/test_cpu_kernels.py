"""The CPU backend must compute what the plain Flax layers compute."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax import backends
from tsr_jax.backends.cpu import winograd, winograd_gradients

jit = functools.partial(jax.jit, compiler_options=backends.get_compiler_options(fast_compile=True))


class Layer(nn.Module):
    features: int
    size: int
    stride: int
    padding: str
    pool: bool
    groups: int = 1

    @nn.compact
    def __call__(self, x):
        window = (self.size, self.size)
        x = nn.Conv(
            self.features, window, self.stride, self.padding, feature_group_count=self.groups
        )(x)
        return nn.max_pool(nn.relu(x), (2, 2), (2, 2)) if self.pool else x


class MixedNetwork(nn.Module):
    """Has layers with a rule and layers without one, and values that are used twice."""

    @nn.compact
    def __call__(self, x, train):
        x = skip = nn.Conv(8, (3, 3))(x)
        x = nn.max_pool(nn.relu6(nn.BatchNorm(not train)(x)), (2, 2), (2, 2))
        x = jnp.concatenate([x, nn.avg_pool(skip, (3, 3), (2, 2), "SAME")], axis=-1)
        x = x + nn.gelu(nn.GroupNorm(4)(nn.Conv(16, (1, 3), kernel_dilation=2)(x)))
        x = x * nn.sigmoid(nn.Dense(16)(x.mean((1, 2))))[:, None, None]
        x = nn.softplus(nn.LayerNorm()(nn.Dense(6)(x[:, 1:, ::2])))
        x = nn.max_pool(
            nn.BatchNorm(not train)(nn.Conv(4, (1, 1), use_bias=False)(x)), (2, 2), (2, 2)
        )
        return nn.Dense(3)(x.reshape(len(x), -1))


def make_input(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def make_variables(module, *inputs):
    rng = np.random.default_rng(0)

    def fill(path, leaf):
        values = rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape).astype(np.float32)
        return np.abs(values) + 0.5 if path[-1].key == "var" else values

    return jax.tree.map_with_path(
        fill, jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))
    )


def differentiate(function):
    def run(*primals):
        y, pull_back = jax.vjp(function, *primals)
        return y, pull_back(np.sin(np.arange(y.size, dtype=np.float32)).reshape(y.shape))

    return run


def assert_trees_close(actual, expected, tolerance=2e-5):
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = map(np.asarray, pair)
        assert a.shape == b.shape
        assert np.linalg.norm(a - b) <= tolerance * (np.linalg.norm(b) + 1)


def count_convolutions(function, *arguments):
    return str(jax.make_jaxpr(function)(*arguments)).count("conv_general_dilated")


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((3, 12, 16, 1), Layer(5, 5, 1, "VALID", True)),
        ((3, 11, 12, 3), Layer(5, 3, 1, "SAME", True)),
        ((3, 11, 12, 3), Layer(5, 3, 2, "SAME", True)),
        ((2, 13, 14, 2), Layer(5, 5, 3, "VALID", False)),
        ((2, 5, 6, 4), Layer(5, 1, 1, "VALID", False)),
        ((2, 9, 8, 6), Layer(6, 3, 2, "SAME", False, groups=6)),
        ((2, 9, 12, 48), Layer(40, 3, 1, "SAME", False)),
        ((2, 14, 14, 48), Layer(42, 5, 1, "VALID", True)),
        ((2, 50, 13, 8), Layer(4, 2, 1, "SAME", False)),
    ],
)
def test_convolutions_and_their_gradients_match_xla(shape, layer):
    x = make_input(*shape)
    variables = make_variables(layer, x)
    training = differentiate(backends.optimize_training(layer.apply))
    inference = backends.optimize_inference(functools.partial(layer.apply, variables))

    def run_optimized(weights, x):
        return training(weights, x), inference(x)

    assert count_convolutions(run_optimized, variables, x) == 0
    expected = jit(differentiate(layer.apply))(variables, x)
    assert_trees_close(jit(run_optimized)(variables, x), (expected, expected[0]))


@pytest.mark.parametrize("train", [False, True])
def test_a_network_of_mixed_layers_matches_flax(train):
    x, network = make_input(4, 10, 12, 3), MixedNetwork()
    variables = make_variables(network, x, False)

    def apply(weights, x):
        return network.apply(weights, x, train, mutable="batch_stats")[0]

    expected = jit(differentiate(apply))(variables, x)
    assert_trees_close(
        jit(differentiate(backends.optimize_training(apply)))(variables, x), expected, 1e-4
    )
    inference = backends.optimize_inference(functools.partial(apply, variables))
    assert count_convolutions(inference, x) == 1  # the dilated one
    assert_trees_close(jit(inference)(x), expected[0])


def test_second_order_and_per_example_gradients_match_flax():
    x, layer = make_input(2, 1, 8, 8, 3), Layer(4, 3, 1, "SAME", True)
    variables = make_variables(layer, x[0])

    def compute_gradients(apply):
        def penalize(weights, x):
            return (jax.grad(lambda x: (apply(weights, x) ** 2).sum())(x) ** 2).sum()

        return jit(jax.vmap(jax.grad(penalize), (None, 0)))(variables, x)

    assert_trees_close(
        compute_gradients(backends.optimize_training(layer.apply)), compute_gradients(layer.apply)
    )


def test_a_custom_gradient_named_relu_is_kept():
    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvp(lambda primals, tangents: (relu(*primals), *tangents))
    x, layer = make_input(1, 4, 4, 2), Layer(4, 3, 1, "SAME", False)
    variables = make_variables(layer, x)

    def apply(x):
        return relu(layer.apply(variables, x) - 100)

    assert np.any(jit(differentiate(backends.optimize_training(apply)))(x)[1][0])


def test_bfloat16_rounds_operands_but_not_sums():
    x, layer = make_input(4, 6, 6, 9), Layer(32, 3, 1, "VALID", False)
    variables = make_variables(layer, x)
    variables["params"]["Conv_0"]["bias"] *= 0
    rounded = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16).astype("f"), (variables, x))
    expected = jit(differentiate(layer.apply))(*rounded)
    actual = jit(differentiate(backends.optimize_training(layer.apply, bfloat16=True)))(
        variables, x
    )
    inference = backends.optimize_inference(
        functools.partial(layer.apply, variables), bfloat16=True
    )
    assert_trees_close((actual[0], jit(inference)(x)), (expected[0], expected[0]))
    assert_trees_close(actual[1], expected[1], 2**-7)


@settings(max_examples=30)
@given(
    st.integers(5, 40), st.sampled_from([2, 3, 5]), st.tuples(st.integers(0, 2), st.integers(0, 2))
)
def test_winograd_transforms_compute_a_correlation(length, size, padding):
    rng = np.random.default_rng(length)
    for_kernel, for_input, for_output = winograd.make_transforms(length, size, padding)
    x, kernel = rng.normal(size=length), rng.normal(size=size)
    products = (for_input @ x).reshape(len(for_kernel), -1) * (for_kernel @ kernel)[:, None]
    expected = np.correlate(np.pad(x, padding), kernel)
    np.testing.assert_allclose(for_output @ products.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "expected"),
    [
        ((48, 14, 14, 2), (5, 5, 48, 40), True),
        ((48, 9, 12, 2), (3, 3, 48, 40), True),
        ((3, 32, 32, 64), (5, 5, 3, 16), False),
        ((32, 256, 256, 64), (3, 3, 32, 32), False),
        ((64, 9, 9, 64), (1, 1, 64, 64), False),
        ((64, 16, 16, 64), (11, 11, 64, 64), False),
    ],
)
def test_winograd_is_selected_only_where_it_saves_multiplications(shape, kernel_shape, expected):
    assert winograd_gradients.is_cheaper(shape, kernel_shape, ((0, 0), (0, 0))) == expected


def test_activations_keep_their_layout_from_one_convolution_to_the_next():
    x, layer = make_input(7, 12, 12, 3), Layer(3, 3, 1, "SAME", True)
    variables = make_variables(layer, x)
    network = backends.optimize_training(
        lambda x: layer.apply(variables, layer.apply(variables, x))
    )
    shapes = {equation.outvars[0].aval.shape for equation in jax.make_jaxpr(network)(x).eqns}
    assert (3, 6, 6, 7) in shapes
    assert (7, 6, 6, 3) not in shapes
