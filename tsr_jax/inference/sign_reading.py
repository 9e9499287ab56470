"""Reads the values of detected signs, and attaches the plates under them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.core.text_decoding import parse_speed_unit
from tsr_jax.inference.readings import PlateReading, SignReading, ValueCandidate
from tsr_jax.inference.text_reader import Face, TextLine, load_text_reader
from tsr_jax.signs.values import get_quantity

if TYPE_CHECKING:
    from tsr_jax.inference.classifier import Classifier

MIN_VALUE_SIZE, MIN_PLATE_PARENT_SIZE = 20, 24  # pixels, of a sign's longer side
MIN_SIGN_SCORE = 0.3  # weaker detections are not read, and do not end a stack of plates
MIN_LAYOUT_PROBABILITY = 0.8
# Of the plate detector's score times the probability of the layout "plate". Text is evidence too.
MIN_PLATE_SCORE, MIN_TEXT_PLATE_SCORE = 0.6, 0.35
MAX_PLATE_GAP = 0.45  # to the sign or plate above, in sign sizes
MIN_PICTOGRAM_PROBABILITY = 0.8
# Complementary classes that mark a hazard on their own.
_MARKERS = ("chevron", "delineator", "countdown", "--pass-", "--keep-")


def is_plate_meaning(meaning: str | None) -> bool:
    """Whether a class is a supplementary plate, which qualifies the sign above it."""
    meaning = meaning or ""
    return meaning.startswith("complementary--") and not any(part in meaning for part in _MARKERS)


def read_value(pixels: np.ndarray, box: np.ndarray) -> SignReading:
    """The value of the sign in `box`: that of its tallest line with a number."""
    if (box[2:] - box[:2]).max() < MIN_VALUE_SIZE:
        return SignReading()
    reader = load_text_reader()
    face = reader.analyze_face(pixels, box)
    lines = [
        reader.read_line(pixels, line) for line in face.lines[np.argsort(-face.lines[:, 3])[:3]]
    ]
    layout = max(face.layouts, key=face.layouts.__getitem__)
    return SignReading(
        _select_values(lines), layout if face.layouts[layout] >= MIN_LAYOUT_PROBABILITY else None
    )


def read_signs(
    pixels: np.ndarray, detections: Detections, classifier: Classifier, indices: Iterable[int]
) -> list[SignReading]:
    """A reading for each of `indices`, which select from all `detections` of the image."""
    indices, meanings = list(indices), classifier.classes.meanings
    nearest = detections.class_ids
    if detections.logits is not None and len(detections):
        nearest = classifier.decide(detections.logits).nearest
    plates = _attach_plates(pixels, detections, classifier, indices)
    readings = []
    for index in indices:
        if (own_plates := plates.get(index, ())) is None:
            readings.append(SignReading(is_plate=True))
            continue
        class_id = (
            nearest[index]
            if detections.class_ids[index] == NO_CLASS
            else detections.class_ids[index]
        )
        has_value = class_id != NO_CLASS and get_quantity(meanings[class_id])
        is_read = has_value and detections.confidences[index] >= MIN_SIGN_SCORE
        reading = read_value(pixels, detections.boxes[index]) if is_read else SignReading()
        readings.append(replace(reading, plates=own_plates))
    return readings


def _attach_plates(
    pixels: np.ndarray, detections: Detections, classifier: Classifier, indices: Sequence[int]
) -> dict[int, tuple[PlateReading, ...] | None]:
    """By detection, its plates; None for a detection that is itself a plate of another."""
    corners, meanings = detections.boxes, classifier.classes.meanings
    is_named = detections.class_ids != NO_CLASS
    is_plate_class = np.array(
        [n != NO_CLASS and is_plate_meaning(meanings[n]) for n in detections.class_ids], bool
    )
    is_custom = np.array(
        [n != NO_CLASS and meanings[n] is None for n in detections.class_ids], bool
    )
    is_confident = detections.confidences >= MIN_SIGN_SCORE
    # How strongly each detection claims to be a sign of its own. A user's class always is.
    claims = np.where(is_custom, 2, detections.confidences) * (
        is_named & ~is_plate_class & is_confident
    )
    sizes = (corners[:, 2:] - corners[:, :2]).max(axis=1, initial=0)
    plates: dict[int, tuple[PlateReading, ...] | None] = {}
    for index in np.argsort(corners[:, 1]).tolist():
        offsets = boxes.compute_centres(corners[indices]) - boxes.compute_centres(corners[index])
        is_relevant = ((np.abs(offsets[:, 0]) < sizes[index]) & (offsets[:, 1] >= 0)).any()
        is_parent = (
            is_confident[index]
            and not is_plate_class[index]
            and sizes[index] >= MIN_PLATE_PARENT_SIZE
        )
        if index in plates or not (is_relevant and is_parent):
            continue
        others = np.flatnonzero(np.arange(len(corners)) != index)
        faces = _find_plate_faces(pixels, corners[index], corners[others], claims[others])
        plates[index] = tuple(_read_plate(pixels, face, classifier) for face in faces)
        # One detection may span several plates.
        coverage = sum(
            (_compute_coverage(corners[others], face.box) for face in faces), np.zeros(1)
        )
        plates |= dict.fromkeys(others[(coverage > 0.55) & ~is_custom[others]].tolist())
    return plates


def _find_plate_faces(
    pixels: np.ndarray, sign: np.ndarray, others: np.ndarray, claims: np.ndarray
) -> list[Face]:
    """The stack of plates under `sign`, which ends at a gap or at the next sign."""
    reader, faces = load_text_reader(), []
    size, bottom = (sign[2:] - sign[:2]).max(), sign[3]
    for box, score in zip(*reader.find_plates(pixels, sign), strict=True):
        if box[1] - bottom > MAX_PLATE_GAP * size:
            break
        if (box[1] + box[3]) / 2 < bottom or box[1] >= len(pixels) - 2:
            continue
        face = reader.analyze_face(pixels, box)
        score *= face.layouts["plate"]
        if score < (MIN_TEXT_PLATE_SCORE if len(face.lines) else MIN_PLATE_SCORE):
            continue
        # A sign that is pictured on a plate covers little of it, and does not end the stack.
        is_rival = _compute_coverage(box[None], others).ravel() > 0.5
        if (claims[is_rival] > score**2).any():
            break
        faces.append(face._replace(box=(box + face.box) / 2))
        bottom = box[3]
    return faces


def _read_plate(pixels: np.ndarray, face: Face, classifier: Classifier) -> PlateReading:
    reader, size = load_text_reader(), pixels.shape[1::-1]
    lines = [reader.read_line(pixels, line) for line in face.lines]
    box = face.box.clip(0, np.tile(size, 2))
    has_pictogram = face.lines[:, 3].sum() < 0.3 * (box[3] - box[1])
    left, top, right, bottom = box.round().astype(int).tolist()
    return PlateReading(
        box=(left, top, right, bottom),
        meaning=_classify_pictogram(pixels, box, classifier) if has_pictogram else None,
        text=" ".join(line.text for line in lines if line.text),
        text_probability=math.prod(line.probability for line in lines),
        values=_select_values(lines),
    )


def _classify_pictogram(pixels: np.ndarray, box: np.ndarray, classifier: Classifier) -> str | None:
    from tsr_jax.inference.proposal_generator import extract_crops

    logits = classifier.compute_logits(extract_crops(pixels, box[None], classifier.input_size))
    decision = classifier.decide(logits)
    meaning = classifier.classes.meanings[decision.nearest[0]]
    is_confident = decision.support[0] >= MIN_PICTOGRAM_PROBABILITY
    return meaning if is_confident and is_plate_meaning(meaning) else None


def _select_values(lines: Sequence[TextLine]) -> tuple[ValueCandidate, ...]:
    """The candidates of the first line that is probably a number, with a unit from another line."""
    numeric = (line for line in lines if sum(value.probability for value in line.values) > 0.3)
    values = next((line.values for line in numeric), ())
    units = (parse_speed_unit(line.text) for line in lines if line.probability > 0.5)
    unit = next(filter(None, units), None)
    return tuple(value._replace(unit=value.unit or unit) for value in values)


def _compute_coverage(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """The fraction of each box of `inner` that lies in `outer`. One of the two is a single box."""
    shared = boxes.compute_intersections(inner, outer.reshape(-1, 4)).ravel()
    return shared / boxes.compute_areas(inner).clip(1e-9)
