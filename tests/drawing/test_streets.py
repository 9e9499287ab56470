"""Varied templates, street crops and the proposer's patches."""

import numpy as np
import pytest
from PIL import Image

from tsr_jax.drawing import crops, sprites
from tsr_jax.drawing.backgrounds import sample_background_patches
from tsr_jax.drawing.patches import PATCH_SIZE, REAL_SIGN, PatchGenerator, Street
from tsr_jax.drawing.variation import vary_template

RED_SQUARE = np.array([[100, 120, 140, 160]], float)


@pytest.fixture
def photo():
    image = Image.new("RGB", (400, 300), "gray")
    image.paste("red", (100, 120, 140, 160))
    return image


def test_backgrounds_never_touch_a_sign(photo):
    patches = sample_background_patches(photo, RED_SQUARE, 40, np.random.default_rng(0))
    assert 20 < len(patches) <= 40
    assert (np.array(patches) == 128).all()


def test_a_patch_depends_only_on_the_seed_and_its_number(photo):
    def make_generator():
        rng = np.random.default_rng(0)
        street = Street.from_image(photo, np.insert(RED_SQUARE, 4, REAL_SIGN, axis=1))
        return PatchGenerator(
            [street], sprites.make_sprites(sprites.draw_templates(30, rng), [], rng), seed=0
        )

    first, second = make_generator(), make_generator()
    composed = [first.compose(number) for number in range(150)]
    assert {pixels.shape for pixels, _ in composed} == {(PATCH_SIZE, PATCH_SIZE, 3)}
    assert 50 < sum((labels[:, 4] > 0).any() for _, labels in composed) < 150
    for number in (149, 3):
        assert all(map(np.array_equal, second.compose(number), composed[number], strict=True))


@pytest.mark.parametrize(("colour", "channel"), [("#d01020", 0), ("#0050b0", 2)])
def test_varied_and_photographed_faces_keep_their_hue_and_order(colour, channel):
    rng = np.random.default_rng(0)
    templates = [vary_template(Image.new("RGBA", (128, 60), colour), rng) for _ in range(40)]
    assert all(1.7 < face.width / face.height < 2.2 for face in templates)
    green = Image.new("RGBA", (64, 64), "#00c000")
    images = crops.render_crops([*templates, *[green] * 10], rng)
    assert images.shape == (50, 32, 32, 3)
    strongest = images[:, 14:18, 14:18].mean(axis=(1, 2)).argmax(axis=1)
    assert (strongest[:40] == channel).mean() > 0.85
    assert (strongest[40:] == 1).mean() > 0.85
