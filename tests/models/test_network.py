"""The built-in networks."""

import jax
import numpy as np
import pytest

from tsr_jax import backends
from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.models.builtin import trains_in_bfloat16
from tsr_jax.models.network import Network
from tsr_jax.recipes import load_recipe

KEY = jax.random.key(0)


@pytest.mark.parametrize(("recipe", "parameters"), [("lenet", 64_511), ("lenet_rgb", 115_371)])
def test_the_lenets_have_the_published_shapes(recipe, parameters):
    shapes = jax.eval_shape(Network(load_recipe(recipe), 43).init, KEY)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == parameters


@pytest.mark.parametrize("recipe", ["lenet", "fast"])
def test_evaluation_is_not_random_and_both_convolutions_agree(recipe):
    config, rng = (
        load_recipe(recipe, conv_widths=(4, 8), zoom_widths=(4,)),
        np.random.default_rng(0),
    )
    images = rng.integers(256, size=(2, 32, 32, 3), dtype=np.uint8)[[0, 1, 0, 1]]
    variables = jax.eval_shape(Network(config, 3).init, KEY)
    variables = jax.tree.map(lambda leaf: 0.1 * rng.random(leaf.shape, np.float32), variables)
    fast, native = (
        jax.jit(Network(config, 3, native=native).apply)(variables, images)
        for native in (False, True)
    )
    np.testing.assert_allclose(fast[:2], fast[2:], rtol=1e-5)
    np.testing.assert_allclose(fast, native, rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": "layers"}, "not lenet, zoomnet or FILE.py:Name"),
        ({"conv_widths": (4, 4, 4)}, "--conv_widths"),
        ({"network": "zoomnet", "conv_widths": (4,) * 9}, "--conv_widths"),
    ],
)
def test_an_impossible_network_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        jax.eval_shape(Network(Config().replace(**changes), 2).init, KEY)


@pytest.mark.parametrize(
    ("recipe", "changes", "without", "with_instructions"),
    [
        ("fast", {}, "float32", "bfloat16"),
        ("detector", {}, "float32", "bfloat16"),
        ("lenet", {}, "float32", "float32"),
        ("lenet_rgb", {}, "float32", "float32"),
        ("fast", {"float32": True}, "float32", "float32"),
        ("lenet", {"bfloat16": True}, "bfloat16", "bfloat16"),
    ],
)
def test_the_processor_chooses_the_precision_of_training(
    recipe, changes, without, with_instructions, monkeypatch
):
    config = load_recipe(recipe, **changes).model
    for is_faster, expected in ((False, without), (True, with_instructions)):
        monkeypatch.setattr(backends, "prefers_bfloat16", lambda result=is_faster: result)
        assert trains_in_bfloat16(config) == (expected == "bfloat16")
