"""Extracts the positive and negative crops that train the classifier of a `boxes` run."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr_jax.core import boxes
from tsr_jax.data.dataset import Split
from tsr_jax.data.scenes import Scene
from tsr_jax.inference.proposal_generator import ProposalGenerator, extract_crops
from tsr_jax.io.resizing import resize_image
from tsr_jax.training.tasks.boxes import scene_search

TARGET_VIEW_COUNT, MAX_VIEWS_PER_SIGN = 12_000, 8  # of all signs together, and of one
EDGE_JITTER = 0.06  # standard deviation, as a fraction of the box; like the proposer's error
LOW_RESOLUTION_FRACTION = 0.3  # of the views, which are downsampled and enlarged again
MAX_FALSE_POSITIVES = 12  # per scene
BLANK_FRACTION = 0.1  # of the negatives, since the proposer never yields a featureless box
ANOTHER_SIGN, NO_SIGN = 0, 1  # labels, after those of the classes


class Crops(NamedTuple):
    signs: Split
    others: Split


def sample_crops(
    scenes: Sequence[Scene], class_count: int, generator: ProposalGenerator, size: int, seed: int
) -> Crops:
    """Return jittered views of each labelled sign, and the false positives of `generator`."""
    is_sign = scene_search.SignVerifier()
    search_indices = scene_search.select_search_scenes(scenes, generator, [seed, 1])
    views = int(
        np.clip(
            TARGET_VIEW_COUNT / sum(len(scene.boxes) for scene in scenes), 1, MAX_VIEWS_PER_SIGN
        )
    )

    def crop_scene(index: int, image: Image.Image) -> tuple[Split, Split, np.ndarray]:
        scene, rng = scenes[index], np.random.default_rng([seed, index, 1])
        signs = [
            view for box in scene.boxes for view in _sample_views(image, box, views, size, rng)
        ]
        false_positives = candidates = np.zeros((0, 4))
        pixels = np.asarray(image) if index in search_indices else np.zeros((1, 1, 3), np.uint8)
        if index in search_indices:
            proposals = generator.propose(pixels, 0).boxes
            proposals = proposals[scene_search.is_unmatched(scene, proposals)][:MAX_FALSE_POSITIVES]
            is_isolated = scene_search.is_isolated(scene, proposals)
            misaligned = _sample_misaligned_boxes(scene.boxes, rng)
            candidates, false_positives = (
                proposals[is_isolated],
                np.reshape([*proposals[~is_isolated], *misaligned], (-1, 4)),
            )
            false_positives = false_positives[scene_search.is_unmatched(scene, false_positives)]
        others = extract_crops(pixels, np.concatenate([candidates, false_positives]), size)
        return (
            Split(np.array(signs, np.uint8).reshape(-1, size, size, 3), scene.labels.repeat(views)),
            Split(others, np.arange(len(others)) < len(candidates)),
            extract_crops(pixels, candidates, is_sign.size),
        )

    selected = {
        n: scene for n, scene in enumerate(scenes) if n in search_indices or len(scene.boxes)
    }
    signs, others, candidates = zip(
        *scene_search.map_scenes(crop_scene, selected, "Extracting crops"), strict=True
    )
    negatives = _concatenate_splits(others)
    labels = np.full(len(negatives), class_count + NO_SIGN, np.int32)
    labels[np.flatnonzero(negatives.labels)[is_sign(np.concatenate(candidates))]] = (
        class_count + ANOTHER_SIGN
    )
    blanks = _draw_blanks(math.ceil(BLANK_FRACTION * len(negatives)), size, seed)
    blank_split = Split(blanks, np.full(len(blanks), class_count + NO_SIGN, np.int32))
    return Crops(
        _concatenate_splits(signs),
        _concatenate_splits([Split(negatives.images, labels), blank_split]),
    )


def _draw_blanks(count: int, size: int, seed: int) -> np.ndarray:
    """uint8 [count, size, size, 3], each of one grayish colour."""
    rng = np.random.default_rng([seed, 2])
    colours = rng.uniform(0, 255, (count, 1, 1, 1)) * rng.normal(1, 0.06, (count, 1, 1, 3))
    return np.tile(colours.clip(0, 255).astype(np.uint8), (1, size, size, 1))


def extract_labelled_crops(scenes: Sequence[Scene], size: int) -> Split | None:
    """Return each labelled sign as `detect` would crop it, or None if there is none."""

    def crop_scene(index: int, image: Image.Image) -> Split:
        return Split(
            extract_crops(np.asarray(image), scenes[index].boxes, size), scenes[index].labels
        )

    selected = {index: scene for index, scene in enumerate(scenes) if len(scene.boxes)}
    return (
        _concatenate_splits(scene_search.map_scenes(crop_scene, selected, "Extracting crops"))
        if selected
        else None
    )


def _sample_views(
    image: Image.Image, box: np.ndarray, count: int, size: int, rng: np.random.Generator
) -> Iterable[np.ndarray]:
    long_side = float(boxes.compute_sizes(box).max())
    edges = boxes.clip(
        boxes.make_boxes(boxes.compute_centres(box), 1.7 * long_side + 2), image.size
    ).round()
    factor = max(int(long_side / (2 * size)), 1)  # so that a large sign is read only once
    region = np.asarray(image.reduce(factor, edges.astype(int).tolist()))
    jitter = rng.normal(0, EDGE_JITTER, (count, 4)).clip(-0.15, 0.15) * np.tile(
        boxes.compute_sizes(box), 2
    )
    for view in extract_crops(region, (box + jitter - np.tile(edges[:2], 2)) / factor, size):
        low_size = round(size * 2 ** rng.uniform(-1.2, 0))
        if rng.random() < LOW_RESOLUTION_FRACTION and low_size < long_side:
            yield resize_image(Image.fromarray(resize_image(Image.fromarray(view), low_size)), size)
        else:
            yield view


def _sample_misaligned_boxes(ground_truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a shifted and rescaled copy of each box."""
    sides = boxes.compute_sizes(ground_truth)
    centres = boxes.compute_centres(ground_truth) + sides * rng.normal(0, 0.35, sides.shape)
    scales = np.exp(rng.normal(0, 0.5, (len(ground_truth), 1)) + rng.normal(0, 0.2, sides.shape))
    return boxes.make_boxes(centres, sides * scales)


def _concatenate_splits(parts: Iterable[Split]) -> Split:
    images, labels = zip(*((part.images, part.labels) for part in parts), strict=True)
    return Split(np.concatenate(images), np.concatenate(labels))
