import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from tsr_jax.config import InputConfig
from tsr_jax.core import warp
from tsr_jax.core.preprocess import apply_gaussian_blur, preprocess, to_float

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), dtype=np.uint8)


def seen(images, **settings):
    run = jax.jit(lambda images: preprocess(to_float(images), InputConfig(**settings)))
    return np.asarray(run(images))


def test_unit_and_symmetric_scaling_do_not_wrap_around():
    np.testing.assert_allclose(seen(IMAGES, color="rgb", scaling="unit"), IMAGES / 255, atol=1e-6)
    symmetric = seen(IMAGES, color="rgb", scaling="symmetric")
    np.testing.assert_allclose(symmetric, IMAGES / 127.5 - 1, atol=1e-6)


def test_gray_is_pillows_gray():
    expected = [np.asarray(Image.fromarray(image).convert("L")) for image in IMAGES]
    gray = seen(IMAGES, color="gray", scaling="unit")[..., 0]
    np.testing.assert_allclose(gray * 255, expected, atol=0.51)


def test_each_image_is_standardised_alone():
    x = seen(IMAGES // np.uint8([1, 2, 3, 4]).reshape(4, 1, 1, 1), scaling="standard")
    np.testing.assert_allclose(x.mean(axis=(1, 2, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(x.std(axis=(1, 2, 3)), 1, atol=1e-3)


@pytest.mark.parametrize("scaling", ["standard", "local"])
def test_a_flat_image_becomes_zero(scaling):
    flat = np.broadcast_to(np.uint8([0, 128, 255]).reshape(3, 1, 1, 1), (3, 16, 16, 3))
    np.testing.assert_allclose(seen(flat, color="rgb", scaling=scaling), 0, atol=2e-3)


def test_local_contrast_hardly_changes_with_exposure():
    bright, dark = (seen(x, color="rgb", scaling="local") for x in (IMAGES, IMAGES // 3))
    assert np.corrcoef(bright.ravel(), dark.ravel())[0, 1] > 0.99


def test_blur_spreads_a_point_evenly_and_in_place():
    point = jnp.zeros((2, 15, 15, 1)).at[1, 5, 9].set(1)
    spread = np.asarray(jax.jit(lambda x: apply_gaussian_blur(x, 1.0))(point))[..., 0]
    assert not spread[0].any()
    assert spread[1, 5, 9] == pytest.approx(1 / (2 * np.pi), rel=1e-3)
    assert spread[1, 4, 9] == pytest.approx(spread[1, 5, 8], rel=1e-3)


def test_sampling_agrees_with_map_coordinates():
    rng = np.random.default_rng(1)
    images = rng.normal(size=(3, 9, 9, 2)).astype(np.float32)
    warps = (np.eye(2, 3) + 0.3 * rng.normal(size=(3, 2, 3))).astype(np.float32)
    actual = warp.resample_bilinear(images, warps, 6)
    xs, ys = (line[..., 0] for line in warp.make_grid(6))
    for n in range(3):
        across, down = ((a * xs + b * ys + c + 1) * 4.5 - 0.5 for a, b, c in warps[n])
        expected = jax.scipy.ndimage.map_coordinates(
            images[n, ..., 1], [down, across], order=1, mode="nearest"
        )
        np.testing.assert_allclose(actual[n, ..., 1], expected, atol=1e-5)


def test_composed_warps_are_their_matrix_product():
    outer, inner = np.random.default_rng(2).normal(size=(2, 1, 2, 3)).astype(np.float32)
    expected = outer[0] @ np.vstack([inner[0], [0, 0, 1]])
    np.testing.assert_allclose(warp.compose(outer, inner)[0], expected, atol=1e-6)
