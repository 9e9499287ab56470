"""Builders of small images and their label files."""

import io
import json

from layouts import write_files
from PIL import Image

from tsr_jax.data.scene_loading import is_scenes, load_scenes

STOP, YIELD = ("stop", [20, 10, 60, 30]), ("no", [100, 50, 140, 90])
STOP_LINE, YIELD_LINE = "0 0.2 0.2 0.2 0.2\n", "1 0.6 0.7 0.2 0.4\n"


def encode_photo(size=(200, 100), orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.new("RGB", size).save(file, "JPEG", exif=exif)
    return file.getvalue()


def make_coco(images, size=(200, 100), **more):
    ids = {"stop": 3, "no": 17}
    content = {
        "images": [
            {"id": 10 * row, "file_name": name, "width": size[0], "height": size[1]}
            for row, name in enumerate(images)
        ],
        "categories": [{"id": id, "name": name} for name, id in ids.items()],
        "annotations": [
            {"image_id": 10 * row, "category_id": ids.get(name, 5), "bbox": [x, y, r - x, b - y]}
            | more
            for row, signs in enumerate(images.values())
            for name, (x, y, r, b) in signs
        ],
    }
    return json.dumps(content, indent=1)


def make_voc(*signs, filename="stale.jpg", size=(200, 100), inside=""):
    objects = "".join(
        f"<object><name>{name}</name>{inside}\n<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>\n"
        for name, (x, y, r, b) in signs
    )
    return (
        f"<annotation><filename>{filename}</filename>\n<size><width>{size[0]}</width>"
        f"<height>{size[1]}</height></size>\n{objects}</annotation>"
    )


def list_signs(scenes, split=None):
    return [
        [
            (scenes.classes.names[label], box.round().tolist())
            for box, label in zip(scene.boxes, scene.labels, strict=True)
        ]
        for scene in (
            scenes.splits[split] if split else sorted(scenes.scenes, key=lambda s: s.path)
        )
    ]


def load_files(root, files):
    write_files(root, files)
    assert is_scenes(root)
    return load_scenes(root)


JPEG = encode_photo()
