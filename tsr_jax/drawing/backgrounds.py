"""Patches of road scenes that hold no labelled sign. No JAX here."""

import numpy as np
from PIL import Image

from tsr_jax.core.boxes import compute_intersections

CELL = 16  # pixels a side of one cell of a `compute_edge_density` map


def compute_edge_density(image: Image.Image) -> np.ndarray:
    """Each cell's probability of being picked: high at edges, above all red and blue ones."""
    logs = np.log(np.asarray(image.reduce(4), np.float32) + 12)
    red, green, blue = np.moveaxis(logs, -1, 0)
    edges = np.zeros_like(green)
    for channel in (0.7 * green, 6 * (red - green).clip(0), 4 * (blue - green).clip(0)):
        edges[1:] += np.abs(np.diff(channel, axis=0))
        edges[:, 1:] += np.abs(np.diff(channel, axis=1))
    cells = np.asarray(Image.fromarray(edges).reduce(CELL // 4), np.float64) ** 2 + 0.02
    return cells / cells.sum()


def sample_points(probabilities: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, 2] points (x, y) drawn from a `compute_edge_density` map."""
    rows, columns = np.divmod(
        rng.choice(probabilities.size, count, p=probabilities.ravel()), probabilities.shape[1]
    )
    return (np.stack([columns, rows], -1) + rng.random((count, 2))) * CELL


def sample_background_patches(
    image: Image.Image, signs: np.ndarray, count: int, rng: np.random.Generator, size: int = 64
) -> list[Image.Image]:
    """Up to `count` squares of 20 to 320 pixels that touch none of `signs`, resized to `size`.

    They favour busy regions, as a detector's mistakes do.
    """
    candidate_count = 20 * count + 100
    halves = np.minimum(10 * 16 ** rng.random((candidate_count, 1)), min(image.size) / 2)
    centres = np.clip(
        sample_points(compute_edge_density(image), candidate_count, rng),
        halves,
        image.size - halves,
    )
    squares = np.concatenate([centres - halves, centres + halves], -1).round()
    free = squares[~compute_intersections(squares, signs).any(1)][:count]
    return [
        image.crop(tuple(each)).resize((size, size), Image.Resampling.BILINEAR) for each in free
    ]
