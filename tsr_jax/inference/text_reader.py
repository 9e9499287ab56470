"""Runs the text reader's networks on regions of a full-resolution image."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tsr_jax import backends
from tsr_jax.core import text_decoding as decoding
from tsr_jax.core import text_geometry as geometry
from tsr_jax.inference.readings import ValueCandidate, merge_candidates
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime.compilation import CompiledFunction
from tsr_jax.storage import model_files

LINE_WIDTHS = (64, 192)  # that lines are padded to, so that two programs suffice
MIN_CAP_HEIGHT = 4.0  # pixels; smaller text is not read
MIN_SEGMENT_SCORE = 0.3
MAX_SEGMENTS = 5
# A horizontal stretch, then offsets of the segment's five numbers in cap heights.
CROP_VARIANTS = (
    (1.15, -0.1, 0.15, 0, 0, 0),
    (1.3, -0.1, 0.25, 0, -0.1, 0),
    (1, -0.2, 0.35, 0, 0.07, 0),
)
MIN_RETRY_PROBABILITY, MAX_RETRY_PROBABILITY = 0.02, 0.95


class Face(NamedTuple):
    """The layout of one sign or plate, in image coordinates."""

    layouts: dict[str, float]  # probabilities
    box: np.ndarray  # refined
    lines: np.ndarray  # segments [n, 5], top to bottom


class TextLine(NamedTuple):
    text: str
    probability: float  # of the text, whatever its case and spaces
    values: tuple[ValueCandidate, ...]


class TextReader:
    """All methods take uint8 RGB `pixels` [height, width, 3]. Each network loads on first use."""

    def __init__(self) -> None:
        self._get_program = functools.cache(self._load_program)

    def find_plates(self, pixels: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [n, 4] and scores [n] of the plates under the sign in `box`, top to bottom."""
        region = geometry.compute_strip_region(box)
        segments, scores, _ = self._detect_segments(
            "find_plates", pixels, region, geometry.STRIP_SIZE
        )
        return geometry.compute_bounding_boxes(segments), scores

    def analyze_face(self, pixels: np.ndarray, box: np.ndarray) -> Face:
        """The layout and the text lines of the sign or plate in `box`."""
        region, size = geometry.compute_face_region(box), geometry.FACE_SIZE
        lines, _, summary = self._detect_segments("find_lines", pixels, region, size)
        probabilities = _compute_softmax(summary[: len(geometry.LAYOUTS)]).tolist()
        scale = np.tile((region[2:] - region[:2]) / size, 2)
        refined = geometry.decode_box(summary) * scale + np.tile(region[:2], 2)
        return Face(dict(zip(geometry.LAYOUTS, probabilities, strict=True)), refined, lines)

    def read_line(self, pixels: np.ndarray, segment: np.ndarray) -> TextLine:
        """The text of one of a face's lines, and the values that it may state.

        An uncertain line is read again from other crops, and the probabilities are averaged.
        """
        if segment[3] < MIN_CAP_HEIGHT:
            return TextLine("", 0.0, ())
        totals: defaultdict[str, float] = defaultdict(float)
        texts = []
        for stretch, *offsets in CROP_VARIANTS:
            probabilities = self._recognize(
                pixels, segment + segment[3] * np.array(offsets), stretch
            )
            texts.append(decoding.decode_greedy(probabilities))
            for text, probability in decoding.decode_beams(probabilities):
                totals[text] += probability
            if (
                not MIN_RETRY_PROBABILITY
                < max(totals.values(), default=0) / len(texts)
                < MAX_RETRY_PROBABILITY
            ):
                break
        parsed = (
            (decoding.parse_value(text), total / len(texts)) for text, total in totals.items()
        )
        values = merge_candidates([ValueCandidate(*value, p) for value, p in parsed if value])
        text = max(texts, key=lambda text: totals[decoding.fold_text(text)])
        return TextLine(text, totals[decoding.fold_text(text)] / len(texts), values)

    def _recognize(self, pixels: np.ndarray, segment: np.ndarray, stretch: float) -> np.ndarray:
        """CTC probabilities [steps, len(ALPHABET)]."""
        width = min(round(stretch * geometry.compute_line_width(segment)), LINE_WIDTHS[-1])
        padded_width = min(bucket for bucket in LINE_WIDTHS if bucket >= width)
        padded = np.zeros((1, geometry.LINE_HEIGHT, padded_width), np.float32)
        padded[0, :, :width] = geometry.crop_line(pixels, segment, width)
        logits = np.asarray(self._get_program("read_text")(padded))
        return _compute_softmax(logits[0, : width // 2 + 1])

    def _detect_segments(
        self, task: str, pixels: np.ndarray, region: np.ndarray, size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        image = geometry.crop_region(pixels, region, size) / np.float32(255)
        rows, summary = (np.asarray(output)[0] for output in self._get_program(task)(image[None]))
        segments, scores = select_segments(rows, size[0])
        return (
            geometry.transform_segments(segments, np.array([0, 0, *size]), region),
            scores,
            summary,
        )

    def _load_program(self, task: str) -> CompiledFunction:
        return CompiledFunction(
            _build_forward, model_files.read_model_file(model_files.WEIGHTS / f"{task}.npz")
        )


@functools.cache
def load_text_reader() -> TextReader:
    """The process's reader, with the bundled weights."""
    return TextReader()


def select_segments(rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Segments and scores, top to bottom, by NMS with voting on a `SegmentDetector`'s `rows`."""
    scores, segments = (
        1 / (1 + np.exp(-rows[:, 0].clip(-30))),
        geometry.decode_segments(rows, width),
    )
    is_valid = (scores >= MIN_SEGMENT_SCORE) & (segments[:, 1] - segments[:, 0] > 2)
    scores, segments = scores[is_valid], segments[is_valid]
    selected: list[tuple[float, ...]] = []
    while len(scores) and len(selected) < MAX_SEGMENTS:
        best = scores.argmax()
        distances = np.abs(segments[:, 2] - segments[best, 2]) / (
            segments[:, 3] + segments[best, 3]
        )
        weights = scores * (distances < 0.15)
        selected.append((*(weights @ segments / weights.sum()), scores[best]))
        scores, segments = scores[distances > 0.38], segments[distances > 0.38]
    table = np.reshape(sorted(selected, key=lambda row: row[2]), (-1, 6))
    return table[:, :5], table[:, 5]


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _build_forward(model: TrainedModel) -> Callable[..., Any]:
    from tsr_jax.models.text_reader import create_network  # a stored program needs no Flax

    network = create_network(model.config.model)
    return backends.optimize_inference(functools.partial(network.apply, model.variables))
