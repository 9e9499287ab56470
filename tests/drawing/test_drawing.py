import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tsr_jax.drawing import NO_SIGN, OTHER, draw_face, draw_signs, others, pose, scenery
from tsr_jax.drawing.photometric import apply_photometric_effects
from tsr_jax.signs.gtsrb import GTSRB_MIRRORS, GTSRB_NAMES

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)
sizes = st.tuples(st.integers(8, 70), st.integers(8, 70))


@pytest.fixture(scope="module")
def templates():
    """Ten templates of each class, over black: [43, 10, 32, 32, 3]."""
    rng = np.random.default_rng(0)
    drawn = [[draw_face(label, rng, 32).convert("RGBa") for _ in range(10)] for label in range(43)]
    return np.array([[np.asarray(template)[..., :3] for template in row] for row in drawn], float)


def find_nearest_class(template, templates):
    return np.square(templates.mean(axis=1) - template).sum(axis=(1, 2, 3)).argmin()


def test_a_mirrored_arrow_is_the_class_that_the_mirror_table_names(templates):
    for label in (33, 34, 35, 36, 37, 38, 39):
        mirrored = templates[label].mean(axis=0)[:, ::-1]
        assert find_nearest_class(mirrored, templates) == GTSRB_MIRRORS[label]


def test_arrows_point_the_way_that_their_names_say(templates):
    whiteness = templates[..., 0].mean(axis=1)
    assert whiteness[38, 18:26, 18:26].sum() > 2 * whiteness[38, 18:26, 6:14].sum()  # Keep right
    assert whiteness[33, 18:26, 6:14].sum() > 2 * whiteness[33, 18:26, 18:26].sum()  # Turn right


def test_no_two_classes_are_drawn_alike():
    drawn = {draw_face(label, np.random.default_rng(1), 32).tobytes() for label in range(43)}
    assert len(drawn) == 43


def test_similar_numbers_are_not_among_the_classes():
    assert "Speed limit (30km/h)" in GTSRB_NAMES
    assert not {f"Speed limit ({n}km/h)" for n in others.OTHER_LIMITS} & set(GTSRB_NAMES)
    assert not {f"End of speed limit ({n}km/h)" for n in others.OTHER_ENDS} & set(GTSRB_NAMES)


@pytest.mark.parametrize("label", [OTHER, NO_SIGN])
def test_the_open_labels_are_varied_and_never_empty(label):
    rng = np.random.default_rng(0)
    drawn = [draw_face(label, rng, 32) for _ in range(400)]
    assert all(template.getbbox() for template in drawn)
    assert len({template.tobytes() for template in drawn}) == 400


@pytest.mark.parametrize("label", [-1, 45])
def test_a_label_out_of_range_is_refused(label):
    with pytest.raises(ValueError, match="0 to 44"):
        draw_signs([label], 32, 0)


def test_the_seed_alone_determines_the_images():
    labels = np.arange(135) % 45
    first = draw_signs(labels, 32, 7)
    np.testing.assert_array_equal(first, draw_signs(labels, 32, 7))
    assert (first != draw_signs(labels, 32, 8)).any(axis=(1, 2, 3)).all()


@quick
@given(st.lists(st.integers(0, NO_SIGN), max_size=4), st.integers(8, 64), seeds, sizes)
def test_any_labels_size_and_background_give_images(labels, size, seed, shape):
    photo = np.zeros((shape[0] - 7, shape[1] - 7, 3), np.uint8)
    images = draw_signs(labels, size, seed, backgrounds=[photo])
    assert images.shape == (len(labels), size, size, 3)
    assert images.dtype == np.uint8


def test_given_backgrounds_lie_behind_signs_and_non_signs():
    magenta = np.full((3, 40, 40, 3), (200, 0, 200), np.uint8)
    for label in (14, OTHER, NO_SIGN):
        corners = draw_signs([label] * 60, 16, 0, backgrounds=magenta, web_share=0)[:, 0, 0]
        red, green, blue = corners.astype(int).T
        assert 0.3 < np.mean(np.minimum(red, blue) > 1.5 * green) < 0.8


def test_web_images_are_brighter_than_dashboard_ones():
    dashboard, web = (draw_signs([1] * 100, 16, 0, web_share=share) for share in (0, 1))
    assert web.mean() > dashboard.mean() + 15


@quick
@given(st.integers(0, 42), seeds, sizes)
def test_a_posed_template_fills_its_box(label, seed, size):
    rng = np.random.default_rng(seed)
    posed = pose.pose_template(
        scenery.add_stickers(draw_face(label, rng), rng), rng, size, strength=1
    )
    np.testing.assert_allclose(posed.getbbox(), (0, 0, *size), atol=1)


@quick
@given(seeds, sizes)
def test_scenery_has_the_requested_size(seed, size):
    rng = np.random.default_rng(seed)
    assert scenery.draw_textured_background(rng, size, [Image.new("RGB", (50, 9))]).size == size
    assert scenery.draw_flat_background(rng, size).size == size
    assert scenery.draw_watermark(rng, size).size == size


@quick
@given(seeds, sizes)
def test_photometric_effects_of_no_strength_change_nothing(seed, size):
    rng = np.random.default_rng(seed)
    images = rng.integers(256, size=(2, *size, 3), dtype=np.uint8)
    augmented = apply_photometric_effects(images, rng, np.array([0, 1]))
    np.testing.assert_array_equal(augmented[0], images[0])
    assert (augmented[1] != images[1]).any()


def test_photometric_effects_keep_black_below_white():
    images = np.full((2000, 8, 8, 3), 20, np.uint8)
    assert (
        apply_photometric_effects(images, np.random.default_rng(0), 1).mean(axis=(1, 2, 3)).max()
        < 190
    )
