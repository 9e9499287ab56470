"""Locates the main sign of a loosely framed image, for `predict` and `teach`."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.core.postprocessing import filter_detections
from tsr_jax.inference.input_pipeline import LOCATE_DRAFT_SIZE, DecodedImage
from tsr_jax.inference.predictions import Box
from tsr_jax.io.images import open_image
from tsr_jax.storage import model_files

if TYPE_CHECKING:
    from tsr_jax.inference.classifier import Classifier
    from tsr_jax.inference.proposal_generator import ProposalGenerator

MIN_IMAGE_SIZE = 64  # pixels on the longer side; anything smaller is a crop already
MAX_CROP_ASPECT = 1.25  # longer side over shorter
MIN_CROP_CONFIDENCE = 0.95
# The longer side is reduced below twice each of these in turn, until a sign has a class.
SEARCH_SIZES = (128, LOCATE_DRAFT_SIZE)
MIN_OBJECTNESS, MIN_SCORE = 0.2, 0.5
MAX_AREA_FRACTION = 0.7  # a region that covers more of the image is no better than the image
# A sign's prominence is its side times a power of its confidence, less if it has no class.
CONFIDENCE_EXPONENT, UNKNOWN_WEIGHT = 4, 0.4


class LocatedSign(NamedTuple):
    region: Box  # that was classified, in the original image
    logits: np.ndarray
    pixels: np.ndarray  # the decoded image, which may be smaller than the original
    box: np.ndarray  # of the sign, in `pixels`


def should_search(size: tuple[int, int], is_known: bool, confidence: float) -> bool:
    """False for a small image, and for a confident prediction on an image shaped like a crop."""
    is_crop = max(size) <= max(MAX_CROP_ASPECT * min(size), 2 * MIN_IMAGE_SIZE)
    is_final = is_known and confidence >= MIN_CROP_CONFIDENCE and is_crop
    return max(size) >= MIN_IMAGE_SIZE and not is_final


def compute_prominence(signs: Detections) -> np.ndarray:
    """[n], in pixels. A confidently classified sign beats a much larger uncertain box."""
    weights = np.where(signs.class_ids == NO_CLASS, UNKNOWN_WEIGHT, 1)
    return (
        weights * np.sqrt(boxes.compute_areas(signs.boxes)) * signs.confidences**CONFIDENCE_EXPONENT
    )


def locate_main_sign(item: DecodedImage, classifier: Classifier) -> LocatedSign | None:
    """The most prominent sign, or None if the whole image is the better region."""
    from tsr_jax.inference.proposal_generator import classify_proposals, compute_crop_regions

    image = open_image(item.source, min_size=LOCATE_DRAFT_SIZE)[0]
    pixels, best, best_prominence = np.asarray(image), None, 0.0
    for factor in dict.fromkeys(max(1, max(image.size) // side) for side in SEARCH_SIZES):
        proposals = _load_proposal_generator().propose(
            np.asarray(image.reduce(factor)), MIN_OBJECTNESS
        )
        proposals = classify_proposals(
            pixels, replace(proposals, boxes=proposals.boxes * factor), classifier
        )
        signs = filter_detections(proposals, classifier.decide(proposals.logits), MIN_SCORE)
        if len(signs) and (prominence := compute_prominence(signs)).max() > best_prominence:
            best, best_prominence = signs[prominence.argmax(keepdims=True)], prominence.max()
        if best and best.class_ids[0] != NO_CLASS and best.confidences[0] >= MIN_CROP_CONFIDENCE:
            break
    if best is None or best.logits is None:
        return None
    region = compute_crop_regions(pixels, best.boxes)[0]
    if boxes.compute_areas(region) >= MAX_AREA_FRACTION * image.width * image.height:
        return None
    scale = np.tile(np.divide(item.size, image.size), 2)
    left, top, right, bottom = np.round(region * scale).astype(int).tolist()
    return LocatedSign((left, top, right, bottom), best.logits[0], pixels, best.boxes[0])


@functools.cache
def _load_proposal_generator() -> ProposalGenerator:
    from tsr_jax.inference.proposal_generator import ProposalGenerator  # imports JAX

    return ProposalGenerator(model_files.read_model_file(model_files.DETECTOR))
