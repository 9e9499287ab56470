"""The GPU and TPU path, run on the CPU and lowered for both platforms."""

import dataclasses
import functools
import re
from unittest import mock

import boxed_photos
import jax
import numpy as np
import pytest
from small_models import create_random_model

from tsr_jax import backends
from tsr_jax.errors import UserError
from tsr_jax.inference import batch_runner, pyramid_search
from tsr_jax.inference.proposal_generator import ProposalGenerator
from tsr_jax.models.network import Network
from tsr_jax.recipes import load_recipe

IMAGES = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
CLASSIFIERS = {
    "lenet": {"conv_widths": (4, 6), "dense_widths": (8,)},
    "fast": {"conv_widths": (6, 8), "zoom_widths": (4,), "dropout": 0.2},
}


def use_accelerator_path():
    return mock.patch.dict("os.environ", {backends.BACKEND_VARIABLE: "xla"})


@functools.cache
def create_classifier(recipe):
    return create_random_model(load_recipe(recipe, float32=True, **CLASSIFIERS[recipe]))


@functools.cache
def create_proposer():
    model = boxed_photos.random_proposer(conv_widths=(6, 5), conv_sizes=(8, 6), conv_strides=(8, 1))
    model.variables["params"]["head"] = np.random.default_rng(0).normal(0, 1, (5, 5)).astype("f")
    model.variables["params"]["bias"][0] = 0
    return model


def assert_lowers_cleanly(function, *arguments, bfloat16):
    for platform in ("cuda", "tpu"):
        text = jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()
        convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
        assert convolutions
        assert all(("bf16" in line) == bfloat16 for line in convolutions)
        assert not re.search(r"optimization_barrier|@\w*callback|LayoutConstraint", text)


@pytest.mark.parametrize("recipe", CLASSIFIERS)
def test_both_paths_give_the_same_logits_and_features(recipe):
    model = create_classifier(recipe)
    expected = batch_runner.BatchRunner(model).submit(IMAGES)()
    with use_accelerator_path():
        actual = batch_runner.BatchRunner(model).submit(IMAGES)()
        assert_lowers_cleanly(batch_runner.build_forward(model), IMAGES, bfloat16=False)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=2e-5)


@pytest.mark.parametrize("recipe", CLASSIFIERS)
def test_both_paths_give_the_same_gradients(recipe):
    model = create_classifier(recipe)

    def build_gradient(config):
        def compute_loss(params):
            logits, _ = Network(config, model.output_count).apply(
                model.variables | {"params": params}, IMAGES, True,
                rngs={"dropout": jax.random.key(0)}, mutable="batch_stats",
            )  # fmt: skip
            return (logits**2).mean()

        return jax.grad(compute_loss)

    params, options = model.variables["params"], backends.get_compiler_options(fast_compile=True)
    expected = jax.jit(build_gradient(model.config), compiler_options=options)(params)
    with use_accelerator_path():
        actual = jax.jit(build_gradient(model.config), compiler_options=options)(params)
        mixed = dataclasses.replace(model.config.model, float32=False, bfloat16=True)
        mixed_gradient = build_gradient(dataclasses.replace(model.config, model=mixed))
        assert_lowers_cleanly(mixed_gradient, params, bfloat16=True)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), actual, expected)


def test_a_batch_of_frames_gives_each_frames_proposals():
    rng = np.random.default_rng(0)
    sizes = [(97, 125), (128, 61), (5, 100), (33, 127), (90, 90), (131, 70)]
    frames = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
    generator = ProposalGenerator(create_proposer(), exact=True)
    expected = [generator.propose(frame, 0.1) for frame in frames]
    with use_accelerator_path():
        generator = ProposalGenerator(create_proposer(), exact=True)
        assert generator.batch_size > len(frames)
        actual = generator.propose_batch(frames, 0.1)
    assert sum(map(len, expected)) > 20
    for batched, tiled in zip(actual, expected, strict=True):
        np.testing.assert_allclose(batched.boxes, tiled.boxes, atol=1e-2)
        np.testing.assert_allclose(batched.confidences, tiled.confidences, atol=1e-4)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_pyramid_search_lowers_for_accelerators(bfloat16):
    model = create_proposer()
    frames, sizes = np.zeros((4, 128, 128, 3), np.uint8), np.zeros((4, 2), np.int32)
    with use_accelerator_path():
        search = pyramid_search.build_pyramid_forward(model.config.model, model.variables, bfloat16)
        assert_lowers_cleanly(search, frames, sizes, bfloat16=bfloat16)


def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv(backends.BACKEND_VARIABLE, "gpu")
    with pytest.raises(UserError, match="TSR_BACKEND=gpu must be auto or xla"):
        backends.uses_cpu_kernels()
