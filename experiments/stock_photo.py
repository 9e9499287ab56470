"""The traits of the stock photo that the RGB LeNet misread, each as a change to test images.

The proportions are that photo's: 1300 x 956 pixels with a dark banner along the bottom, and
1001 x 818 after the crop that cured the mistake. Images are uint8 [N, 32, 32, 3].
"""

import numpy as np
from PIL import Image, ImageDraw

from tsr_jax.io.resizing import resize_image

SIZE = 32


def add_lettering(images: np.ndarray) -> np.ndarray:
    """Slanted, half-transparent white words across the image."""
    mask = Image.new("L", (512, 512))
    for top in range(20, 512, 128):
        ImageDraw.Draw(mask).text((0, top), "stock photo      " * 3, fill=128, font_size=40)
    alpha = resize_image(mask.rotate(35).convert("RGB"), SIZE) / 255
    return np.round(images * (1 - alpha) + 255 * alpha).astype(np.uint8)


def add_banner(images: np.ndarray) -> np.ndarray:
    images = images.copy()
    images[:, -3:] = (51, 49, 74)
    return images


def loosen_framing(images: np.ndarray) -> np.ndarray:
    """The sign smaller and off-centre, with the image's edges drawn out to fill the room."""
    below, left = round(SIZE * (956 / 818 - 1)), round(SIZE * (1300 / 1001 - 1))
    padded = np.pad(images, ((0, 0), (0, below), (left, 0), (0, 0)), mode="edge")
    return np.stack([resize_image(Image.fromarray(image), SIZE) for image in padded])


ALTERATIONS = {
    "unchanged": lambda images: images,
    "lettering": add_lettering,
    "banner": add_banner,
    "both marks": lambda images: add_banner(add_lettering(images)),
    "framing": loosen_framing,
    "all three": lambda images: add_banner(add_lettering(loosen_framing(images))),
}
