"""Tiny data directories for the tests. An image's first two channels hold its number."""

import io
import zipfile

import numpy as np
from PIL import Image

from tsr_jax.config import DataConfig
from tsr_jax.data import load_dataset


def make_pixels(number, side=32):
    return np.full((side, side, 3), (number % 256, number // 256, 9), np.uint8)


def encode_image(number, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(make_pixels(number)).save(file, kind)
    return file.getvalue()


def convert_to_bytes(content):
    if isinstance(content, int):
        return encode_image(content)
    return content.encode() if isinstance(content, str) else content


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(convert_to_bytes(content))
    return root


def make_zip(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, convert_to_bytes(content))
    return file.getvalue()


def load_directory(root, **settings):
    return load_dataset(DataConfig(data_dir=str(root), **settings))


def list_contents(dataset):
    """{split: {image number: class name}}"""
    return {
        name: {
            int(image[0, 0, 0]) + 256 * int(image[0, 0, 1]): dataset.class_names[label]
            for image, label in zip(split.images, split.labels, strict=True)
        }
        for name, split in dataset.splits.items()
    }


def join_notices(dataset):
    return "\n".join(dataset.notices)


# Classes 2 and 10, each with two tracks of two frames; image 100 c + 10 t + f.
FRAMES = [(c, t, f, 100 * c + 10 * t + f) for c in (2, 10) for t in (0, 1) for f in (0, 1)]
OFFICIAL = {
    "GTSRB_Final_Training_Images.zip": {
        f"GTSRB/Final_Training/Images/{c:05}/{t:05}_{f:05}.ppm": encode_image(number, "PPM")
        for c, t, f, number in FRAMES
    },
    "GTSRB_Final_Test_Images.zip": {
        "GTSRB/Final_Test/Images/00000.ppm": encode_image(1, "PPM"),
        "GTSRB/Final_Test/Images/00001.ppm": encode_image(2, "PPM"),
        "GTSRB/Final_Test/Images/GT-final_test.test.csv": "Filename;Width\n00000.ppm;32\n",
    },
    "GTSRB_Final_Test_GT.zip": {
        "GT-final_test.csv": "Filename;Roi.X1;ClassId\r\n00001.ppm;5;2\r\n00000.ppm;5;10\r\n"
    },
}


def draw_photo(seed):
    """Smooth, and like no other seed's."""
    coarse = np.random.default_rng(seed).integers(30, 220, (7, 7, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((32, 32), Image.Resampling.BICUBIC))


def edit_image(image, copy):
    turned = Image.fromarray(image).rotate(2 * copy, Image.Resampling.BILINEAR)
    return (np.asarray(turned) * (1 - 0.04 * copy)).astype(np.uint8)


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
