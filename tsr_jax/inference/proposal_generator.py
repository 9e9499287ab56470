"""Generates region proposals with a trained proposer, and classifies their crops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from PIL import Image

from tsr_jax.core import boxes, verification
from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.detections import Detections
from tsr_jax.errors import UserError
from tsr_jax.inference.batch_runner import BatchRunner
from tsr_jax.inference.proposals import MIN_LOGIT, select_proposals
from tsr_jax.inference.pyramid_search import create_search
from tsr_jax.io.resizing import resize_image
from tsr_jax.models.trained import TrainedModel

MAX_MAGNIFIED_PIXELS = 25_000_000
ROWS_PER_PIXEL = 4  # of a crop; all rows of a frame-sized box would take a tenth of `detect`


class CropClassifier(Protocol):
    """The part of `Classifier` that `classify_proposals` uses."""

    input_size: int
    decision_rule: DecisionRule

    def compute_logits(self, batch: np.ndarray) -> np.ndarray: ...


class ProposalGenerator:
    """With `exact`, it searches in float32 even where bfloat16 is faster."""

    def __init__(self, model: TrainedModel, exact: bool = False) -> None:
        if model.config.model.task != "detect":
            raise UserError(
                "--checkpoint is a classifier, but a detector is required with --classifier. "
                "Give only one of them."
            )
        self.model, self._search = model, create_search(model, exact)
        self._verifier = model.verifier and BatchRunner(model.verifier, cpu_batch_size=8)
        self._board_finder = model.board_finder and BatchRunner(model.board_finder, 4)
        self.batch_size = self._search.batch_size  # frames that are worth passing at once

    def propose(self, pixels: np.ndarray, min_score: float) -> Detections:
        """Return the proposals in uint8 [height, width, 3], by descending objectness."""
        return self.propose_batch([pixels], min_score)[0]

    def propose_batch(
        self, frames: Sequence[np.ndarray], min_score: float, regions: np.ndarray | None = None
    ) -> list[Detections]:
        """`propose` for each frame. Frames may differ in size, unless `regions` are given.

        Outside the boxes `regions` [n, 4], signs under 28 pixels may be skipped to save time.
        """
        factors = [get_magnification(self.model, _get_size(frame)) for frame in frames]
        searched = [_magnify(*pair) for pair in zip(frames, factors, strict=True)]
        regions = None if regions is None else regions * factors[0]
        first_min_score = verification.MIN_CANDIDATE_SCORE if self._verifier else min_score
        results = []
        for frame, factor, candidates in zip(
            searched, factors, self._search.search(searched, MIN_LOGIT, regions), strict=True
        ):
            proposals = select_proposals(*candidates, _get_size(frame), first_min_score)
            results.append(replace(proposals, boxes=proposals.boxes / factor))
        if self._verifier:
            results = _verify(self._verifier, frames, results, min_score)
        return _add_boards(self._board_finder, frames, results) if self._board_finder else results


def _verify(
    verifier: BatchRunner,
    frames: Sequence[np.ndarray],
    proposals: list[Detections],
    min_score: float,
) -> list[Detections]:
    """Rescore and refine each frame's proposals, with one call of the verifier."""
    windows = [verification.compute_windows(each.boxes) for each in proposals]
    return [
        select_proposals(
            refined,
            cells[:, 0] + verification.compute_priors(each.confidences),
            _get_size(frame),
            min_score,
            verification.NMS_IOU,
            verification.VOTING_IOU,
        )
        for frame, each, (cells, refined) in zip(
            frames, proposals, _run_on_windows(verifier, frames, windows), strict=True
        )
    ]


def _add_boards(
    board_finder: BatchRunner, frames: Sequence[np.ndarray], proposals: list[Detections]
) -> list[Detections]:
    """Each frame's proposals, and the boards that they are printed on."""
    faces = [each[each.confidences >= verification.MIN_FACE_SCORE] for each in proposals]
    windows = [verification.compute_windows(each.boxes, verification.BOARD_SCALE) for each in faces]
    results = []
    for frame, each, face, (cells, boards) in zip(
        frames, proposals, faces, _run_on_windows(board_finder, frames, windows), strict=True
    ):
        scores, board_logits = verification.append_boards(each.confidences, cells, face.confidences)
        corners = np.concatenate([each.boxes, boxes.clip(boards, _get_size(frame))])
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        combined = Detections.from_boxes(corners, confidences=scores)
        results.append(replace(combined, board_logits=board_logits)[order])
    return results


def _run_on_windows(
    runner: BatchRunner, frames: Sequence[np.ndarray], windows: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each frame's windows [n, 4], the cells [n, 5] and their boxes, in one call."""
    crops = [_crop(*pair, verification.WINDOW_SIZE) for pair in zip(frames, windows, strict=True)]
    batch = np.concatenate(crops)
    cells = runner.submit(batch)()[0].reshape(-1, 5) if len(batch) else np.zeros((0, 5), np.float32)
    parts = np.split(cells, np.cumsum(list(map(len, crops)))[:-1])
    return [
        (part, verification.decode_cells(part, each))
        for part, each in zip(parts, windows, strict=True)
    ]


def _get_size(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def get_magnification(model: TrainedModel, size: Any) -> Any:
    """Return the factor by which an image of `size` is enlarged. `size` may be traced."""
    return 1 + max(model.config.model.magnify - 1, 0) * (size[0] * size[1] <= MAX_MAGNIFIED_PIXELS)


def _magnify(pixels: np.ndarray, factor: int) -> np.ndarray:
    if factor == 1:
        return pixels
    size = (factor * pixels.shape[1], factor * pixels.shape[0])
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))


def round_crop_regions(sign_boxes: np.ndarray, size: Any) -> np.ndarray:
    """Return the nonempty integer regions [n, 4] to classify, in an image of (width, height)."""
    xp = sign_boxes.__array_namespace__()
    edges = xp.round(boxes.clip(boxes.compute_crop_regions(sign_boxes), size)).astype(int)
    starts = xp.minimum(edges[:, :2], xp.asarray(size).astype(int) - 1)
    return xp.concat([starts, xp.maximum(edges[:, 2:], starts + 1)], axis=-1)


def compute_crop_regions(pixels: np.ndarray, sign_boxes: np.ndarray) -> np.ndarray:
    """`round_crop_regions` within the image `pixels`."""
    return round_crop_regions(sign_boxes, _get_size(pixels))


def extract_crops(pixels: np.ndarray, sign_boxes: np.ndarray, size: int) -> np.ndarray:
    """Return each box's region as uint8 [n, size, size, 3], resized as an image file would be."""
    return _crop(pixels, compute_crop_regions(pixels, sign_boxes), size)


def _crop(pixels: np.ndarray, regions: np.ndarray, size: int) -> np.ndarray:
    """Resize integer `regions` [n, 4], which are black outside the image, to `size`."""
    crops = np.empty((len(regions), size, size, 3), np.uint8)
    for index, (left, top, right, bottom) in enumerate(regions.tolist()):
        # Evenly spaced rows of a very large region resize to nearly the same image.
        step = max(1, (bottom - top) // (ROWS_PER_PIXEL * size))
        rows = range(top + (bottom - top - 1) % step // 2, bottom, step)
        above = len(range(rows.start, 0, step))
        inside = pixels[rows.start + above * step : bottom : step, max(left, 0) : right]
        if inside.shape[:2] != (len(rows), right - left):
            padded = np.zeros((len(rows), right - left, 3), np.uint8)
            padded[above:, max(-left, 0) :][: len(inside), : inside.shape[1]] = inside
            inside = padded
        crops[index] = resize_image(Image.fromarray(inside), size)
    return crops


def classify_proposals(
    pixels: np.ndarray, proposals: Detections, classifier: CropClassifier
) -> Detections:
    """Add the classifier's logits and class ids. The confidences stay the proposer's."""
    return classify_proposals_batch([pixels], [proposals], classifier)[0]


def classify_proposals_batch(
    frames: Sequence[np.ndarray], proposals: Sequence[Detections], classifier: CropClassifier
) -> list[Detections]:
    """`classify_proposals` for one or more frames, with one call of the classifier."""
    crops = [
        extract_crops(frame, each.boxes, classifier.input_size)
        for frame, each in zip(frames, proposals, strict=True)
    ]
    logits = classifier.compute_logits(np.concatenate(crops))
    parts, rule = np.split(logits, np.cumsum(list(map(len, crops)))[:-1]), classifier.decision_rule
    results = []
    for each, part in zip(proposals, parts, strict=True):
        if each.board_logits is not None:
            part = rule.add_board_evidence(part, each.board_logits)
        results.append(replace(each, class_ids=rule.decide(part).class_ids, logits=part))
    return results
