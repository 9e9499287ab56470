"""Detects, classifies and reads the signs in images: what `tsr_jax.load_detector()` returns."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.core import postprocessing
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.errors import UserError
from tsr_jax.inference import proposal_generator
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.frame_batches import Input, map_batches
from tsr_jax.inference.input_pipeline import iterate_inputs
from tsr_jax.inference.predictions import Failure, Sign, get_path
from tsr_jax.inference.readings import SignReading
from tsr_jax.inference.sign_reading import read_signs
from tsr_jax.io.image_sources import ImageSource
from tsr_jax.io.images import open_image
from tsr_jax.io.recordings import is_video
from tsr_jax.models.trained import TrainedModel
from tsr_jax.runtime.prefetch import prefetch

MIN_PROPOSAL_SCORE = 0.2  # weaker proposals are not classified


@dataclass(frozen=True)
class DetectionResult:
    path: str | None  # None for an image given in memory
    signs: list[Sign]  # by descending confidence
    frame: int | None = None  # the index in a video
    time: float | None = None  # seconds from the video's start


class Detector:
    """Takes files, directories, PIL images and uint8 arrays: gray, RGB or RGBA, and never BGR.

    `exact` searches in float32, as an exported file does, even where bfloat16 is faster.
    """

    def __init__(self, model: TrainedModel, classifier: Classifier, exact: bool = False) -> None:
        self._generator = proposal_generator.ProposalGenerator(model, exact)
        if classifier.model.proposer:  # whose threshold was fitted on whole images, and suffices
            classifier = copy.copy(classifier)
            classifier.decision_rule = replace(classifier.decision_rule, threshold=0)
        self.model, self.classifier = model, classifier

    def detect(
        self,
        pictures: ImageSource | Iterable[ImageSource],
        threshold: float | None = None,
        unknown: bool = False,
    ) -> list[list[Sign]]:
        """The signs of each image and video frame. Raises UserError if a file is unreadable.

        `threshold` is the minimum confidence. `unknown` includes signs without a class.
        """
        signs = []
        for result in self.stream(pictures, threshold, unknown):
            if isinstance(result, Failure):
                raise UserError(result.error)
            signs.append(result.signs)
        return signs

    def stream(
        self,
        pictures: ImageSource | Iterable[ImageSource],
        threshold: float | None = None,
        unknown: bool = False,
    ) -> Iterator[DetectionResult | Failure]:
        """As `detect`, in order and in bounded memory. An unreadable file gives a `Failure`."""
        return self._stream(pictures, self.resolve_threshold(threshold), unknown)

    def stream_video(
        self,
        video: str | os.PathLike[str],
        threshold: float | None = None,
        unknown: bool = False,
        annotated: str | os.PathLike[str] | None = None,
    ) -> Iterator[DetectionResult | Failure]:
        """One result per frame. After the last, the new MP4 file `annotated` shows the signs."""
        from tsr_jax.inference.video_detection import detect_in_frames  # imports PyAV

        path, min_score = os.fspath(video), self.resolve_threshold(threshold)
        results = detect_in_frames(
            path,
            lambda inputs: self._detect_all(inputs, min_score, unknown),
            self.batch_size,
            Path(annotated) if annotated else None,
        )
        try:
            for frame, signs in results:
                yield DetectionResult(path, signs, frame.index, round(frame.time, 3))
        except UserError as error:
            yield Failure(path, str(error))

    @property
    def batch_size(self) -> int:
        """How many frames are searched at once."""
        return self._generator.batch_size

    def propose(self, pixels: np.ndarray, min_score: float = MIN_PROPOSAL_SCORE) -> Detections:
        """Class-agnostic boxes and their objectness, for uint8 RGB `pixels` [height, width, 3]."""
        return self._generator.propose(pixels, min_score)

    def classify(self, pixels: np.ndarray, proposals: Detections) -> Detections:
        """`proposals` with the classifier's logits and class ids, and unchanged confidences."""
        return proposal_generator.classify_proposals(pixels, proposals, self.classifier)

    def classify_frames(
        self, frames: Sequence[np.ndarray], min_objectness: float, regions: np.ndarray | None = None
    ) -> list[Detections]:
        """`propose` and `classify` for up to `batch_size` frames at once.

        Outside the boxes `regions` [n, 4], signs under 28 pixels may be skipped to save time.
        """
        proposals = self._generator.propose_batch(frames, min_objectness, regions)
        return proposal_generator.classify_proposals_batch(frames, proposals, self.classifier)

    def find(
        self, pixels: np.ndarray, threshold: float | None = None, unknown: bool = False
    ) -> Detections:
        """The signs in uint8 RGB `pixels` [height, width, 3], before any text is read."""
        (signs,) = self._find_batch([pixels], self.resolve_threshold(threshold))
        return signs if unknown else signs[signs.class_ids != NO_CLASS]

    def read(
        self, pixels: np.ndarray, detections: Detections, indices: Iterable[int] | None = None
    ) -> list[SignReading]:
        """The value and plates of each detection in `indices`, by default of all.

        `detections` are all those of the full-resolution `pixels`, so that the next sign on a
        pole is not mistaken for a plate.
        """
        indices = range(len(detections)) if indices is None else indices
        return read_signs(pixels, detections, self.classifier, indices)

    def resolve_threshold(self, threshold: float | None) -> float:
        """The minimum confidence: `threshold`, or else the model's own."""
        min_score = self.model.threshold if threshold is None else threshold
        if not (isinstance(min_score, Real) and 0 <= min_score <= 1):
            raise UserError(f"threshold={threshold!r} must be a number from 0 to 1.")
        return min_score

    def _find_batch(self, frames: Sequence[np.ndarray], min_score: float) -> list[Detections]:
        classified = self.classify_frames(frames, min(min_score, MIN_PROPOSAL_SCORE))
        return [
            postprocessing.filter_detections(
                proposals, self.classifier.decide(proposals.logits), min_score
            )
            for proposals in classified
        ]

    def _detect_all(
        self, inputs: Iterable[Input], min_score: float, unknown: bool, is_live: bool = False
    ) -> Iterator[tuple[Any, Any, list[Sign]]]:
        """Each of `inputs` with its signs, which are empty for an input without pixels."""

        def detect_batch(batch: Sequence[Input]) -> list[tuple[Any, Any, list[Sign]]]:
            frames = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
            detections = iter(self._find_batch(frames, min_score) if frames else ())
            return [
                (key, pixels, list(self._build_signs(pixels, next(detections), unknown)))
                if isinstance(pixels, np.ndarray)
                else (key, pixels, [])
                for key, pixels in batch
            ]

        if is_live:
            return (detect_batch([each])[0] for each in inputs)
        return map_batches(detect_batch, inputs, self.batch_size)

    def _build_signs(
        self, pixels: np.ndarray, detections: Detections, unknown: bool
    ) -> Iterator[Sign]:
        for index, reading in enumerate(self.read(pixels, detections)):
            description = self.classifier.describe(detections.class_ids[index], reading)
            if not reading.is_plate and (unknown or description.class_id is not None):
                left, top, right, bottom = detections.boxes[index].round().astype(int).tolist()
                confidence = float(detections.confidences[index])
                yield Sign(
                    (left, top, right, bottom), confidence=confidence, **description._asdict()
                )

    def _stream(
        self, sources: ImageSource | Iterable[ImageSource], min_score: float, unknown: bool
    ) -> Iterator[DetectionResult | Failure]:
        with ExitStack() as stack:
            inputs: Iterator[Any] = map(_open_input, iterate_inputs(sources))
            if not isinstance(sources, Iterator | np.ndarray):
                inputs = stack.enter_context(prefetch(inputs, self.batch_size))
            # An iterator is not read ahead: it may be live, or refill its array.
            is_live = isinstance(sources, Iterator)
            for path, pixels, signs in self._detect_all(inputs, min_score, unknown, is_live):
                if isinstance(pixels, UserError):
                    yield Failure(path, str(pixels))
                elif pixels is None:
                    yield from self.stream_video(path, min_score, unknown)
                else:
                    yield DetectionResult(path, signs)


def _open_input(source: ImageSource) -> tuple[str | None, np.ndarray | UserError | None]:
    """The path of `source`, and its pixels or its error; None for a video."""
    path = get_path(source)
    try:
        return path, None if path and is_video(path) else load_pixels(source)
    except UserError as error:
        return path, error


def load_pixels(source: ImageSource) -> np.ndarray:
    """uint8 RGB [height, width, 3]. An array of that form is not copied."""
    match source:
        case np.ndarray(dtype=np.uint8, shape=(height, width, 3)) if min(height, width) > 4:
            return source
    return np.asarray(open_image(source)[0])
