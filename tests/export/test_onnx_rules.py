"""Layers that a new network might use, each translated and compared with JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

from tsr_jax.errors import UserError

pytest.importorskip("onnxruntime")
from tsr_jax.export import onnx_file

BATCH = jax.ShapeDtypeStruct(jax.export.symbolic_shape("N, 6, 8, 4"), np.float32)


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def positions(x, limit):
    return (jnp.abs(x) * 5).astype(jnp.int32) % limit


def conv(x, kernel, **options):
    return lax.conv_general_dilated(
        x, kernel, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options
    )


def applied(x, *layers, **options):
    """Flax's layers, each with seeded random weights."""
    results = []
    for layer in layers:
        blank = jnp.zeros((1, *x.shape[1:]))
        shapes = jax.eval_shape(functools.partial(layer.init, **options), jax.random.key(0), blank)
        variables = jax.tree.map(lambda leaf: 0.3 * weights(*leaf.shape), shapes)
        if "batch_stats" in variables:
            variables["batch_stats"] = jax.tree.map(np.exp, variables["batch_stats"])
        results.append(layer.apply(variables, x, **options))
    return results


LAYERS = {
    "flax_convolutions": lambda x: applied(
        x,
        nn.Conv(5, (3, 3), strides=2),
        nn.Conv(4, (3, 3), kernel_dilation=2, feature_group_count=2),
        nn.Conv(3, (3, 3), padding="CIRCULAR"),
        nn.Conv(3, (3, 3), padding="REFLECT"),
        nn.Conv(3, (3,)),
        nn.ConvTranspose(3, (3, 3), strides=(2, 2)),
        nn.ConvTranspose(3, (2, 2), strides=(2, 2), padding="VALID"),
    ),
    "flax_norms": lambda x: applied(
        x,
        nn.BatchNorm(use_running_average=True),
        nn.LayerNorm(),
        nn.RMSNorm(),
        nn.GroupNorm(2),
        nn.InstanceNorm(),
        nn.WeightNorm(nn.Dense(3)),
        nn.PReLU(),
    ),
    "attention": lambda x: [
        *applied(x.reshape(x.shape[0], -1, 4), nn.MultiHeadDotProductAttention(2)),
        *applied(x, nn.MultiHeadAttention(2, normalize_qk=True), nn.DenseGeneral(3, axis=(1, 3))),
        jax.nn.dot_product_attention(x, x, x, is_causal=True),
        jnp.concatenate([jnp.tile(weights(1, 1, 8, 4), (x.shape[0], 1, 1, 1)), x], axis=1),
    ],
    "pooling": lambda x: [
        nn.avg_pool(x, (3, 3), (2, 2), "SAME", count_include_pad=False),
        nn.pooling.min_pool(x, (2, 2), (2, 2)),
        nn.max_pool(x, (2, 2), padding=((2, 2), (0, 3))),
        x.max(axis=(1, 2)),
        jax.image.resize(x, (x.shape[0], 12, 16, 4), "nearest"),
        jnp.linalg.norm(x, axis=-1),
    ],
    "weights_alone": lambda x: [x * jnp.sort(weights(4)), x @ jnp.linalg.inv(weights(4, 4)) / 99],
    "activations": lambda x: [
        nn.gelu(x),
        nn.gelu(x, approximate=False),
        nn.silu(x),
        nn.elu(x),
        nn.softplus(x),
        nn.leaky_relu(x),
        nn.relu6(x),
        nn.hard_swish(x),
        nn.log_softmax(x),
        *(f(x) for f in (nn.selu, nn.celu, nn.glu, nn.soft_sign, nn.hard_tanh, nn.log_sigmoid)),
        *(f(x) for f in (jax.nn.mish, jax.nn.squareplus, nn.softmax, nn.sigmoid, jnp.exp2)),
        *(f(x) for f in (jnp.arctan, jnp.sinh, jnp.cosh, jnp.arcsinh)),
        nn.logsumexp(x, axis=3),
        jax.checkpoint(nn.relu)(x),
    ],
    "arithmetic": lambda x: [
        x**3,
        jnp.square(x),
        jnp.round(3 * x),
        lax.round(3 * x),
        x % 0.7,
        lax.clamp(-0.5, x, 0.5),
        positions(x, 7) // -2,
        (x > 0) & ~(x >= 1),
        jnp.isfinite(x / (x > 0)),
    ],
    "reductions": lambda x: [
        x.var(axis=(1, 2)),
        x.min(axis=1),
        x.argmax(axis=2),
        x.cumsum(axis=1),
        x.mean(axis=0),
        (x > 1).any(axis=3),
        (x > -1).all(axis=3),
        nn.standardize(x),
    ],
    "shapes": lambda x: [
        x[:, ::-1, 1:7:2],
        x[:, 2],
        x[:, 1:3, 5],
        x[..., :2],
        x.T[1:2],
        x[:, np.array([3, 1]), 2:5],
        x.reshape(-1, 4),
        jnp.roll(x, 2, 1),
        jnp.tile(x, (1, 2, 1, 1)),
        jnp.stack(jnp.unstack(x, axis=3), 1),
        *jnp.split(x, [1], axis=3),
        jnp.repeat(x, 2, axis=2),
        jnp.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), constant_values=3),
        jnp.arange(x.shape[0]),
        lax.dynamic_slice_in_dim(x, positions(x[0, 0, 0, 0], 9), 3, axis=2),
    ],
    "indexing": lambda x: [
        x[:, np.array([4, -1, 0])],
        x[:, np.array([[0], [5]]), np.array([1, 2, 7])],
        jnp.take_along_axis(x, positions(x, 8), axis=2),
        jnp.take(x, np.array([1, 20]), axis=2, fill_value=7),
        jnp.take(x, np.array([1, 20]), axis=2, mode="clip"),
        jax.vmap(lambda one: one[positions(one[0, 0], 6)])(x),
    ],
    "products": lambda x: [
        x @ weights(4, 3),
        x @ weights(4),
        jnp.einsum("bhqc,bhkc->bhqk", x, x),
        jnp.einsum("bhwc,chf->fbw", x, weights(4, 6, 2)),
        jax.image.resize(x, (x.shape[0], 3, 4, 4), "linear"),
    ],
    "convolutions": lambda x: [
        conv(x, weights(3, 2, 4, 5), window_strides=(2, 1), padding="SAME"),
        conv(
            x,
            weights(2, 2, 1, 4),
            window_strides=(1, 1),
            padding="VALID",
            rhs_dilation=(2, 3),
            feature_group_count=4,
        ),
        nn.max_pool(x, (3, 3), (2, 2), "SAME"),
        nn.avg_pool(x, (3, 2), (1, 2), "SAME"),
    ],
}


@pytest.mark.parametrize("kind", LAYERS)
def test_onnx_agrees_with_jax(kind):
    def function(x):
        return {str(n): y for n, y in enumerate(LAYERS[kind](x))}

    x = weights(3, 6, 8, 4)
    expected = jax.jit(function)(x)
    file = onnx_file.convert(function, BATCH, list(expected))
    for name, y in zip(expected, onnx_file.make_runner(file.SerializeToString())(x), strict=True):
        np.testing.assert_allclose(
            y, expected[name], atol=1e-5, rtol=1e-5, err_msg=name, strict=True
        )


@pytest.mark.parametrize(
    ("layer", "primitive"),
    [
        (jnp.sort, "sort"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 0)] * 3 + [(0, 0, 1)]), "pad"),
        (lambda x: jnp.fft.fft(x).real, "convert_element_type|fft"),
        (lambda x: x.astype(jnp.bfloat16) * 2, "convert_element_type"),
    ],
)
def test_what_cannot_be_written_is_named(layer, primitive):
    with pytest.raises(UserError, match=rf"`({primitive})`.*\.stablehlo"):
        onnx_file.convert(lambda x: {"y": layer(x)}, BATCH, ["y"])
