"""A few made-up photos with YOLO labels, and the tiny models that learn them in seconds."""

import dataclasses

import jax
import numpy as np
from PIL import Image, ImageDraw
from small_models import create_random_model

from tsr_jax.models.proposer import PRIOR_LOGIT
from tsr_jax.models.trained import TrainedModel
from tsr_jax.recipes import load_recipe
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import model_files
from tsr_jax.training.tasks.detection import DetectionObjective

SIZE = (192, 96)
NAMES = ("red <disc>", "blue board", "grün")
LINE = "{} {:.5f} {:.5f} {:.5f} {:.5f}\n"
SETTINGS = {
    **{"proposer_patches": 12_800, "proposer_learning_rate": 0.05, "min_epoch_size": 1_600},
    **dict.fromkeys(("light", "shadow", "blur", "glare", "occlusion", "rotate"), 0),
    **{"batch_size": 32, "optimizer": "adam", "report": False},
}


def photo(seed):
    """An image, and the class and box of its two signs. A gray blob is no sign."""
    rng, signs = np.random.default_rng(seed), []
    image = Image.new("RGB", SIZE, tuple(rng.integers(150, 190, 3).tolist()))
    pen = ImageDraw.Draw(image)
    for slot, label in enumerate(rng.permutation([*rng.choice(3, 2, replace=False), 3])):
        side = int(rng.integers(18, 52))
        left, top = 64 * slot + int(rng.integers(2, 62 - side)), int(rng.integers(2, 94 - side))
        box = (left, top, left + side, top + side)
        shape = pen.rectangle if label == 1 else pen.ellipse
        shape((*box[:2], box[2] - 1, box[3] - 1), ("#d02020", "#2030d0", "#20a020", "gray")[label])
        signs += [(int(label), box)] if label < 3 else []
    return image, signs


def write_set(root):
    """As BMP, whose bytes no library's version changes."""
    for split, seeds in {"train": range(30), "val": range(30, 36), "test": range(36, 44)}.items():
        (root / split).mkdir(parents=True)
        for seed in seeds:
            image, signs = photo(seed)
            image.save(root / split / f"{seed}.bmp")
            shares = [(n, np.divide(box, SIZE * 2).reshape(2, 2)) for n, box in signs]
            lines = (LINE.format(n, *(a + b) / 2, *(b - a)) for n, (a, b) in shares)
            (root / split / f"{seed}.txt").write_bytes("".join(lines).encode())
    (root / "classes.txt").write_bytes("\n".join(NAMES).encode())
    return root


def random_proposer(**shape):
    config = load_recipe("detector", **shape)
    rng, shapes = (
        np.random.default_rng(0),
        jax.eval_shape(DetectionObjective(config).init, jax.random.key(0)),
    )

    def fill(path, leaf):
        if path[-1].key == "kernel":
            return rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape).astype(np.float32)
        return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)

    variables = jax.tree.map_with_path(fill, shapes)
    variables["params"]["bias"][0] = PRIOR_LOGIT
    return TrainedModel(config, Classes.from_names(("sign",)), variables)


def write_start(path):
    """Random weights, in the shapes of a `boxes` run."""
    proposer = random_proposer(
        conv_widths=(8,) * 5, conv_sizes=(8, 2, 3, 3, 1), conv_strides=(8, 1, 1, 1, 1)
    )
    shape = {"color": "rgb", "scaling": "symmetric", "conv_widths": (4, 4), "dense_widths": (16,)}
    classifier = create_random_model(load_recipe("lenet", **shape))
    model_files.write_model_file(dataclasses.replace(classifier, proposer=proposer), path)
    return path
