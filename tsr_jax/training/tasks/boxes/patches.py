"""Extracts the annotated patches that fine-tune the proposer of a `boxes` run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.core.steps import Batch
from tsr_jax.core.tiles import RECEPTIVE_FIELD, SIGN_SIZES, STRIDE, compute_sign_size, count_levels
from tsr_jax.data.scenes import Scene
from tsr_jax.inference.proposal_generator import ProposalGenerator, extract_crops
from tsr_jax.training.tasks.boxes import scene_search

CROP_SIZE = 80  # pixels a side: five cells. Larger patches spend their time on empty sky
PATCH_SIZE = CROP_SIZE + STRIDE  # so that crops vary in their offset from the cell grid
MAX_BOXES = 8
POSITIVE_FRACTION = 0.6  # of the patches; the others hold false positives or background
MIN_FALSE_POSITIVE_SCORE = 0.1
MAX_FALSE_POSITIVES = 12  # per scene
SIGN, IGNORED = 1, 0  # a box's fifth column, as `compute_patch_loss` reads it
_NO_CANDIDATE = -1
_VARIANT_SHAPE = (STRIDE, STRIDE, 2)
VARIANT_COUNT = math.prod(_VARIANT_SHAPE)


class AnnotatedPatches(NamedTuple):
    pixels: np.ndarray  # uint8 [n, PATCH_SIZE, PATCH_SIZE, 3]
    annotations: np.ndarray  # float32 [n, MAX_BOXES, 5], padded with zeros

    def get_variants(self, rows: np.ndarray, variants: np.ndarray) -> Batch:
        """Return crops and their boxes. Each of `variants` encodes an offset and a flip."""
        xs, ys, mirrored = np.unravel_index(variants, _VARIANT_SHAPE)
        parts = sliding_window_view(self.pixels, (CROP_SIZE, CROP_SIZE, 3), (1, 2, 3))
        pixels, annotations = parts[rows, ys, xs, 0], self.annotations[rows]
        annotations[..., :4] -= np.stack([xs, ys, xs, ys], -1)[:, None]
        flipped = mirrored > 0
        for channel in range(3):  # NumPy is slow along an axis of three
            pixels[flipped, ..., channel] = pixels[flipped, :, ::-1, channel]
        annotations[flipped, :, 0:3:2] = CROP_SIZE - annotations[flipped, :, 2::-2]
        return {"images": pixels, "labels": annotations}


def extract_patches(
    scenes: Sequence[Scene], generator: ProposalGenerator, count: int, seed: int
) -> AnnotatedPatches:
    """Return about `count` patches. Unmatched proposals are negatives, unless they are signs."""
    rng, is_sign = np.random.default_rng(seed), scene_search.SignVerifier()
    search_indices = scene_search.select_search_scenes(scenes, generator, [seed, 0])
    positive_counts = _allocate_patches(scenes, round(count * POSITIVE_FRACTION), rng)
    negatives_per_scene = count * (1 - POSITIVE_FRACTION) / len(search_indices)

    def crop_scene(index: int, image: Image.Image) -> tuple[list, np.ndarray]:
        scene, rng = scenes[index], np.random.default_rng([seed, index])
        windows = [
            _sample_window(box, rng)
            for box in np.repeat(scene.boxes, positive_counts[index], axis=0)
        ]
        candidates, crops = np.zeros((0, 4)), np.zeros((0, is_sign.size, is_sign.size, 3), np.uint8)
        if index in search_indices:
            pixels = np.asarray(image)
            proposals = generator.propose(pixels, MIN_FALSE_POSITIVE_SCORE).boxes
            false_positives = proposals[scene_search.is_unmatched(scene, proposals)][
                :MAX_FALSE_POSITIVES
            ]
            candidates = false_positives[scene_search.is_isolated(scene, false_positives)]
            crops = extract_crops(pixels, candidates, is_sign.size)
            negative_count = int(negatives_per_scene + rng.random())
            windows += [
                _sample_window(box, rng) for box in false_positives[: (3 * negative_count + 2) // 4]
            ]
            windows += [
                _sample_background_window(image.size, scene, rng)
                for _ in range(negative_count - len(false_positives))
            ]
        levels, annotations = [image], _create_annotations(scene, candidates)
        return [_extract_patch(levels, annotations, window) for window in windows], crops

    selected = {
        n: scene
        for n, scene in enumerate(scenes)
        if n in search_indices or positive_counts[n].any()
    }
    pixels, annotations, all_crops, candidate_count = [], [], [], 0
    for patches, crops in scene_search.map_scenes(crop_scene, selected, "Extracting patches"):
        for patch, rows in patches:
            rows[rows[:, 5] != _NO_CANDIDATE, 5] += candidate_count
            pixels.append(patch)
            annotations.append(rows)
        all_crops.append(crops)
        candidate_count += len(crops)
    table, is_kept = np.array(annotations), np.append(is_sign(np.concatenate(all_crops)), True)
    return AnnotatedPatches(np.array(pixels), table[..., :5] * is_kept[table[..., 5:].astype(int)])


def _allocate_patches(
    scenes: Sequence[Scene], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return each labelled sign's patch count, which is higher for rare classes."""
    labels = np.concatenate([scene.labels for scene in scenes])
    weights = np.bincount(labels)[labels] ** -0.3
    counts = (weights * count / weights.sum() + rng.random(len(labels))).astype(int)
    return np.split(counts, np.cumsum([len(scene.labels) for scene in scenes])[:-1])


def _sample_window(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a window that scales `box` to a size within SIGN_SIZES."""
    size = np.exp(rng.uniform(np.log(SIGN_SIZES[0] - 0.5), np.log(SIGN_SIZES[1] + 2)))
    scale = compute_sign_size(boxes.compute_sizes(box)) / size
    centre = (
        boxes.compute_centres(box)
        + rng.uniform(-0.5, 0.5, 2) * (CROP_SIZE - RECEPTIVE_FIELD - STRIDE / 2) * scale
    )
    return boxes.make_boxes(
        centre, PATCH_SIZE * scale * np.exp(rng.normal(0, 0.08) * np.array([1, -1]))
    )


def _sample_background_window(
    size: tuple[int, int], scene: Scene, rng: np.random.Generator
) -> np.ndarray:
    """Return a window at any pyramid level; often on a sign, a negative at the wrong level."""
    scale = 2 ** (rng.random() ** 1.5 * max(count_levels(*size) - 2, 0))
    area = np.array([0, 0, *size])
    if len(scene.boxes) and rng.random() < 0.5:
        area = scene.boxes[rng.integers(len(scene.boxes))]
    return boxes.make_boxes(rng.uniform(area[:2], area[2:]), PATCH_SIZE * scale)


def _create_annotations(scene: Scene, candidates: np.ndarray) -> np.ndarray:
    """Return [n, 6]: a box, SIGN or IGNORED, and a candidate's index."""
    rows = [(*box, SIGN, _NO_CANDIDATE) for box in scene.boxes]
    rows += [(*box, IGNORED, _NO_CANDIDATE) for box in scene.ignored.boxes]
    rows += [(*box, IGNORED, index) for index, box in enumerate(candidates)]
    return np.array(rows, np.float32).reshape(-1, 6)


def _extract_patch(
    levels: list[Image.Image], annotations: np.ndarray, window: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`levels` is the image pyramid, extended on demand. Padding is black, as in a tile."""
    depth = int(max(np.log2(boxes.compute_sizes(window).max() / PATCH_SIZE) + 0.3, 0))
    while len(levels) <= depth:
        levels.append(levels[-1].reduce(2))
    edges = np.round(window / 2**depth).astype(int)
    edges[2:] = np.maximum(edges[2:], edges[:2] + 1)
    patch = (
        levels[depth]
        .crop(edges.tolist())
        .resize((PATCH_SIZE, PATCH_SIZE), Image.Resampling.BILINEAR)
    )
    scaled = annotations.copy()
    scaled[:, :4] = (annotations[:, :4] / 2**depth - np.tile(edges[:2], 2)) * np.tile(
        PATCH_SIZE / boxes.compute_sizes(edges), 2
    )
    sizes, centres = (
        compute_sign_size(boxes.compute_sizes(scaled[:, :4])),
        boxes.compute_centres(scaled[:, :4]),
    )
    is_relevant = (sizes > SIGN_SIZES[0] / 2) & (sizes < SIGN_SIZES[1] * 2)
    scaled = scaled[is_relevant & (np.abs(centres - PATCH_SIZE / 2).max(-1) < PATCH_SIZE / 2)][
        :MAX_BOXES
    ]
    rows = np.zeros((MAX_BOXES, 6), np.float32)
    rows[:, 5], rows[: len(scaled)] = _NO_CANDIDATE, scaled
    return np.asarray(patch), rows
