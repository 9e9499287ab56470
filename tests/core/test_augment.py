import jax
import numpy as np
import pytest

from tsr_jax.config import AugmentConfig
from tsr_jax.core import augment, randomness

KEYS = randomness.make_example_keys(jax.random.key(0), 16)
PIXELS = np.random.default_rng(0).uniform(0.1, 0.9, (16, 16, 16, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "name", ["occlusion", "shadow", "smear", "glare", "blur", "light", "grayscale", "noise"]
)
def test_a_change_depends_on_its_own_example_and_key_alone(name):
    damage = jax.jit(
        lambda pixels, keys: augment.apply_photometric(pixels, keys, AugmentConfig(**{name: 1}))
    )
    changed = np.asarray(damage(PIXELS, KEYS))
    assert 0 <= changed.min() <= changed.max() <= 1 + 1e-6
    assert np.abs(changed - PIXELS).mean() > 0.002
    np.testing.assert_array_equal(damage(PIXELS[::-1], KEYS[::-1]), changed[::-1])
    assert np.allclose(damage(PIXELS, KEYS[::-1]), changed) == (name == "grayscale")


def test_nothing_changes_by_default():
    assert augment.apply_photometric(PIXELS, KEYS, AugmentConfig()) is PIXELS
    assert augment.sample_warps(KEYS, AugmentConfig()) is None


def test_a_pose_keeps_to_its_limits():
    shifts = np.asarray(augment.sample_warps(KEYS, AugmentConfig(shift=0.1)))
    np.testing.assert_allclose(shifts[..., :2], np.eye(2)[None].repeat(16, axis=0))
    assert 0.15 < np.abs(shifts[..., 2]).max() <= 0.2  # the image spans -1 to 1


def test_a_flip_gives_the_mirrored_sign_its_own_label():
    labels = np.arange(45)
    images = np.random.default_rng(0).integers(0, 256, (45, 4, 4, 3), dtype=np.uint8)
    keys = randomness.make_example_keys(jax.random.key(0), 45)
    flipped, relabelled = jax.jit(augment.flip_horizontally)(images, labels, keys, 1.0)
    swaps = {19: 20, 20: 19, 33: 34, 34: 33, 36: 37, 37: 36, 38: 39, 39: 38}
    assert list(relabelled) == [swaps.get(label, label) for label in labels]
    mirrored = np.isin(labels, [*swaps, 11, 12, 13, 15, 17, 18, 22, 26, 30, 35])
    np.testing.assert_array_equal(flipped[mirrored], images[mirrored, :, ::-1])
    np.testing.assert_array_equal(flipped[~mirrored], images[~mirrored])


@pytest.mark.parametrize("kind", ["gaussian", "salt_pepper"])
def test_a_noisy_copy_still_shows_its_image(kind):
    images = (PIXELS * 255).astype(np.uint8)
    noisy = np.asarray(jax.jit(augment.make_noisy_copy, static_argnums=2)(images, KEYS, kind))
    assert noisy.dtype == np.uint8
    assert 0.8 < np.corrcoef(noisy.ravel(), images.ravel())[0, 1] < 0.99


def test_random_numbers_are_uniform_and_independent():
    draw = jax.jit(lambda: [randomness.sample_uniform(KEYS, name, (4000,)) for name in "ab"])
    first, second = map(np.asarray, draw())
    counts, _ = np.histogram(first, bins=16, range=(0, 1))
    assert np.abs(counts - 4000).max() < 250
    series = np.concatenate([first, second, np.roll(first, 1, axis=0)], axis=1)
    assert np.abs(np.corrcoef(series.T) - np.eye(48)).max() < 0.07


def test_normal_numbers_are_standard():
    values = np.asarray(jax.jit(lambda: randomness.sample_normal(KEYS, "a", (4000,)))())
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.02)
