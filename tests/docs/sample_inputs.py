"""Tiny inputs under the names that the docs use."""

import pickle
import shutil

import drives
import numpy as np
import osmium
from PIL import Image

from tsr_jax.drawing import draw_face, draw_signs
from tsr_jax.signs.gtsrb import GTSRB_CLASS_SIZES

OWN_SIGNS = {"stop": 14, "give way": 13, "roadworks": 25}
FRAME_SIZE, SIGN_SIZE = (320, 180), 56


def write_inputs(root):
    (root / "GTSRB").mkdir(parents=True)
    for seed, (split, divisor) in enumerate({"train": 150, "valid": 900, "test": 2000}.items()):
        # Its classes' sizes are how GTSRB is recognised.
        labels = np.repeat(np.arange(43), np.maximum(np.array(GTSRB_CLASS_SIZES) // divisor, 1))
        arrays = {"features": draw_signs(labels, 32, seed), "labels": labels}
        (root / "GTSRB" / f"{split}.p").write_bytes(pickle.dumps(arrays))
    rng = np.random.default_rng(0)
    templates = {label: draw_face(label, rng, 96) for label in OWN_SIGNS.values()}
    for name, label in OWN_SIGNS.items():
        save_image(templates[label], root / "drawings" / f"{name}.png")
        for index, pixels in enumerate(draw_signs([label] * 12, 32, seed=label)):
            save_image(Image.fromarray(pixels), root / "my_signs" / name / f"{label}{index:02}.png")
    shutil.copytree(root / "my_signs/stop", root / "crops")
    shutil.copy(root / "crops/1400.png", root / "sign.png")
    _write_photos(root, templates, rng)
    (root / "clips").mkdir()
    background = _draw_background(rng)
    frames = [
        np.asarray(_draw_scene(background, templates[14], 180 + 5 * n, 50 - 3 * n))
        for n in range(8)
    ]
    shutil.copy(drives.write_video(root / "drive.mp4", frames, rate=10), root / "clips/one.mp4")
    drives.write_gpx(root / "track.gpx", drives.make_northward_fixes())
    _write_extract(root / "city.osm.pbf")


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def _write_extract(path):
    content = b"n1 x19 y46.99\nn2 x19 y47.01\nw1 Thighway=primary,maxspeed=50 Nn1,n2\n"
    with osmium.SimpleWriter(path) as writer:
        osmium.apply(osmium.io.Reader(osmium.io.FileBuffer(content, "opl")), writer)


def _write_photos(root, templates, rng):
    annotations = []
    for index in range(24):
        number, label = index % 3, list(templates)[index % 3]
        x, y = rng.integers(10, (250, 110)).tolist()
        photo = _draw_scene(_draw_background(rng), templates[label], x, y)
        save_image(photo, root / "boxed_photos" / f"{chr(97 + index) * 3}.jpg")
        box = np.array([x + SIGN_SIZE / 2, y + SIGN_SIZE / 2, SIGN_SIZE, SIGN_SIZE]) / (
            FRAME_SIZE * 2
        )
        line = " ".join(map(str, (number, *box)))
        (root / "boxed_photos" / f"{chr(97 + index) * 3}.txt").write_text(line)
        if index < 8:
            save_image(photo, root / "GTSDB" / f"{596 + index:05}.ppm")
            annotations.append(
                f"{596 + index:05}.ppm;{x};{y};{x + SIGN_SIZE};{y + SIGN_SIZE};{label}\n"
            )
        if index < 3:
            save_image(photo, root / "road_photos" / f"{index}.jpg")
    (root / "boxed_photos/classes.txt").write_text("\n".join(OWN_SIGNS))
    (root / "GTSDB/gt.txt").write_text("".join(annotations))
    shutil.copy(root / "road_photos/0.jpg", root / "photo.jpg")


def _draw_background(rng):
    return Image.fromarray(rng.integers(90, 170, (5, 8, 3), np.uint8)).resize(FRAME_SIZE)


def _draw_scene(background, template, x, y):
    scene, template = background.copy(), template.resize((SIGN_SIZE, SIGN_SIZE))
    scene.paste(template, (x, y), template)
    return scene
