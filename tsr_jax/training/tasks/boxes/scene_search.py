"""Maps a function over labelled scenes, and matches proposals against their labels."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

import tsr_jax
from tsr_jax.core import boxes, tiles
from tsr_jax.data.scenes import Scene
from tsr_jax.inference.proposal_generator import ProposalGenerator, get_magnification
from tsr_jax.io.images import open_image, read_header
from tsr_jax.runtime.progress import ProgressBar
from tsr_jax.runtime.threads import ThreadPool
from tsr_jax.runtime.workers import count_usable_cores

MAX_SEARCH_PIXELS = 150_000_000  # of training scenes, searched for false positives
MAX_THREADS = 8  # each holds a whole photo
MAX_NEGATIVE_IOU = 0.35  # with every label


def map_scenes[Result](
    function: Callable[[int, Image.Image], Result], scenes: dict[int, Scene], description: str
) -> Iterator[Result]:
    """Yield `function(key, image)` for each scene, in order."""

    def apply_to_scene(index: int) -> Result:
        return function(index, open_image(scenes[index].path)[0])

    indices, thread_count = list(scenes), min(count_usable_cores(), MAX_THREADS)
    yield from map(apply_to_scene, indices[:1])  # alone, as it may compile
    with ThreadPool(thread_count) as pool:
        results = pool.map(apply_to_scene, indices[1:], buffersize=2 * thread_count)
        yield from ProgressBar(
            results, description, len(indices), leave=False, disable=None, unit="photo"
        )


def select_search_scenes(
    scenes: Sequence[Scene], generator: ProposalGenerator, seed: Sequence[int]
) -> set[int]:
    """Return the indices of random scenes with about MAX_SEARCH_PIXELS in total."""
    selected, budget = set(), MAX_SEARCH_PIXELS
    for index in np.random.default_rng(seed).permutation(len(scenes)).tolist():
        with scenes[index].path.open("rb") as file:
            (width, height), _ = read_header(file, str(scenes[index].path))
        selected.add(index)
        pixels = width * height * get_magnification(generator.model, (width, height)) ** 2
        budget -= max(pixels, math.prod(tiles.SHAPE[:2]))  # a tiny photo takes a whole tile's time
        if budget <= 0:
            break
    return selected


def is_unmatched(scene: Scene, proposals: np.ndarray) -> np.ndarray:
    """Return whether each box matches no labelled sign and no ignored region."""
    overlap = boxes.compute_iou(proposals, scene.boxes).max(1, initial=0)
    return (overlap < MAX_NEGATIVE_IOU) & ~boxes.compute_nesting(
        proposals, scene.ignored.boxes
    ).any(1)


def is_isolated(scene: Scene, proposals: np.ndarray) -> np.ndarray:
    """Return whether each box neither contains a labelled sign nor lies inside one."""
    return ~boxes.compute_nesting(proposals, scene.boxes).any(1)


class SignVerifier:
    """Most sets leave some signs unlabelled. The bundled classifier tells them from the rest."""

    def __init__(self) -> None:
        self._classifier = tsr_jax.load()
        self.size = self._classifier.input_size

    def __call__(self, crops: np.ndarray) -> np.ndarray:
        if not len(crops):
            return np.zeros(0, bool)
        return self._classifier.decide(self._classifier.compute_logits(crops)).presence > 0.5
