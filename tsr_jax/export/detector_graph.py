"""`Detector.find` as an ONNX graph.

The arithmetic is traced from `detect`'s own functions; only row selection is written in ONNX.
Every array keeps its first row, with a score of zero if necessary, since runtimes mishandle empty
arrays.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
from jax import nn

from tsr_jax.core import postprocessing, tiles, verification
from tsr_jax.core.detections import NO_CLASS
from tsr_jax.export import onnx_file
from tsr_jax.export.dynamic_graph import DynamicGraph
from tsr_jax.export.graph import Value, to_onnx_type
from tsr_jax.export.proposer_graph import ABSENT_LOGIT, emit_cells
from tsr_jax.inference import proposal_generator, proposals
from tsr_jax.inference.detector import MIN_PROPOSAL_SCORE, Detector
from tsr_jax.inference.forward import make_forward
from tsr_jax.models.builtin import create_proposer
from tsr_jax.models.trained import TrainedModel

type Array = Any  # traced by JAX, where the shared functions are annotated for NumPy

INPUT, OUTPUTS = "image", ("boxes", "class_ids", "confidences")
MAX_SIDE = 16384  # in a larger frame, signs wider than this are missed


def build(
    detector: Detector, size: tuple[int, int] | None, min_score: float, unknown: bool
) -> onnx.ModelProto:
    """Build the graph for frames of `size`, (width, height), or of any size if that is None."""
    image = Value(INPUT, (*(size[::-1] if size else ("height", "width")), 3), np.dtype(np.uint8))
    g = DynamicGraph(image)
    min_objectness = max(min(min_score, MIN_PROPOSAL_SCORE), 1e-6)
    if verifier := detector.model.verifier:
        candidates = _emit_proposals(g, detector.model, image, verification.MIN_CANDIDATE_SCORE)
        boxes, objectness = _emit_verification(g, verifier, image, candidates, min_objectness)
    else:
        boxes, objectness = _emit_proposals(g, detector.model, image, min_objectness)
    if board_finder := detector.model.board_finder:
        boxes, objectness, board_logits = _emit_boards(g, board_finder, image, boxes, objectness)
    else:
        (board_logits,) = g.call(lambda scores: 0 * scores, objectness)
    (regions,) = g.call(proposal_generator.round_crop_regions, boxes, _emit_size(g, image))
    crops = _emit_crops(g, image, regions, detector.classifier.input_size)
    forward = make_forward(detector.classifier.model)

    def classify(crops: Array, objectness: Array, board_logits: Array) -> tuple[Array, ...]:
        rule = detector.classifier.decision_rule
        decision = rule.decide(rule.add_board_evidence(forward(crops), board_logits))
        class_ids, confidences = postprocessing.score_proposals(objectness, decision, min_score)
        ranks = postprocessing.compute_ranks(class_ids, confidences, decision.is_zone)
        return (
            class_ids,
            confidences,
            ranks,
            (confidences >= min_score) & (objectness >= min_objectness),
        )

    class_ids, confidences, ranks, is_confident = g.call(classify, crops, objectness, board_logits)
    kept = _emit_suppression(g, boxes, class_ids, ranks, is_confident)
    if not unknown:
        (kept,) = g.call(lambda kept, class_ids: kept & (class_ids != NO_CLASS), kept, class_ids)
    (corners,) = g.call(lambda boxes: jnp.round(boxes).astype(jnp.int32), boxes)
    order = g.select_top_k(confidences, proposals.MAX_PROPOSALS)
    kept, *columns = g.take(order, kept, corners, class_ids, confidences)
    outputs = [
        Value(g.emit("Compress", x, kept, axis=0, output=name), ("signs", *x.shape[1:]), x.dtype)
        for name, x in zip(OUTPUTS, columns, strict=True)
    ]
    return onnx_file.assemble(g, image, [value.describe() for value in outputs])


def _emit_proposals(
    g: DynamicGraph, model: TrainedModel, image: Value, min_score: float
) -> list[Value]:
    """As `ProposalGenerator.propose` without a verifier: boxes and their objectness."""
    max_factor, size = max(model.config.model.magnify, 1), _emit_size(g, image)
    sides = [max_factor * (side if isinstance(side, int) else MAX_SIDE) for side in image.shape[:2]]

    def magnify(size: Array) -> tuple[Array, Array]:
        factor = jnp.asarray(proposal_generator.get_magnification(model, size), jnp.float32)
        return factor, factor * size

    factor, size = g.call(magnify, size)
    if max_factor > 1:
        lengths = g.emit(
            "Cast", g.emit("Gather", size, g.add_constant([1, 0])), to=to_onnx_type(np.int64)
        )
        image = Value(_emit_resize(g, image, lengths), (), image.dtype)
    cells, anchors = emit_cells(g, model, image, tiles.count_levels(*sides))
    (is_candidate,) = g.call(lambda c: (c[:, 0] > proposals.MIN_LOGIT) | _is_first(c), cells)

    def decode(cells: Array, anchors: Array) -> tuple[Array, Array]:
        logits = jnp.where(cells[:, 0] > proposals.MIN_LOGIT, cells[:, 0], ABSENT_LOGIT)
        return tiles.decode_boxes(cells, anchors[:, :2], anchors[:, 2:]), logits

    candidates = g.call(decode, *g.take(g.find_nonzero(is_candidate), cells, anchors))
    boxes, scores = _emit_selection(g, candidates, size, min_score)
    return [*g.call(jnp.divide, boxes, factor), scores]


def _emit_verification(
    g: DynamicGraph, verifier: TrainedModel, image: Value, candidates: list[Value], min_score: float
) -> list[Value]:
    """As the verifier's stage in `ProposalGenerator`."""
    boxes, scores = candidates

    def compute_logits(cells: Array, scores: Array) -> Array:
        logits = cells[:, 0] + verification.compute_priors(scores)
        return jnp.where(scores >= verification.MIN_CANDIDATE_SCORE, logits, ABSENT_LOGIT)

    cells, refined = _emit_window_outputs(g, verifier, image, boxes, 1.0)
    verified = [refined, *g.call(compute_logits, cells, scores)]
    thresholds = min_score, verification.NMS_IOU, verification.VOTING_IOU
    return _emit_selection(g, verified, _emit_size(g, image), *thresholds)


def _emit_boards(
    g: DynamicGraph, board_finder: TrainedModel, image: Value, boxes: Value, scores: Value
) -> list[Value]:
    """As the board finder's stage in `ProposalGenerator`: boxes, objectness and board logits."""

    def append(boxes: Array, scores: Array, boards: Array, cells: Array, size: Array) -> Array:
        scores, board_logits = verification.append_boards(scores, cells, scores)
        boxes = jnp.concat([boxes, proposals.clip_to_image(boards, size)[0]])
        return (scores > 0) | _is_first(scores), boxes, scores, board_logits

    cells, boards = _emit_window_outputs(g, board_finder, image, boxes, verification.BOARD_SCALE)
    is_kept, *columns = g.call(append, boxes, scores, boards, cells, _emit_size(g, image))
    return g.take(g.find_nonzero(is_kept), *columns)


def _emit_window_outputs(
    g: DynamicGraph, model: TrainedModel, image: Value, boxes: Value, scale: float
) -> list[Value]:
    """The cells [n, 5] of `model` for the windows around `boxes`, and the cells' boxes."""

    def forward(crops: Array, windows: Array) -> tuple[Array, Array]:
        outputs = create_proposer(model.config.model).apply(model.variables, crops)
        cells: Array = jnp.asarray(outputs).reshape(-1, 5)
        return cells, verification.decode_cells(cells, windows)

    (windows,) = g.call(functools.partial(verification.compute_windows, scale=scale), boxes)
    return g.call(forward, _emit_crops(g, image, windows, verification.WINDOW_SIZE), windows)


def _emit_selection(
    g: DynamicGraph,
    candidates: list[Value],
    size: Value,
    min_score: float,
    nms_iou: float = proposals.NMS_IOU,
    voting_iou: float = proposals.VOTING_IOU,
) -> list[Value]:
    """As `proposals.select_proposals`, from boxes and logits to boxes and scores."""

    def clip(boxes: Array, logits: Array, size: Array) -> tuple[Array, Array]:
        clipped, is_usable = proposals.clip_to_image(boxes, size)
        return clipped, jnp.where(is_usable, logits, ABSENT_LOGIT)

    boxes, logits = g.call(clip, *candidates, size)
    boxes, logits = g.take(g.select_top_k(logits, proposals.MAX_CELLS), boxes, logits)
    scores, ranks = g.call(lambda x: (nn.sigmoid(x), jnp.where(_is_first(x), 1e4, x)), logits)
    triples = g.emit(
        "NonMaxSuppression",
        g.reshape(boxes, [1, -1, 4]),
        g.reshape(ranks, [1, 1, -1]),
        g.add_constant([proposals.MAX_PROPOSALS]),
        g.add_constant([nms_iou], np.float32),
        g.add_constant([np.log(min_score / (1 - min_score))], np.float32),
    )
    indices = g.declare_indices(g.emit("Gather", triples, g.add_constant(2), axis=1))
    kept, kept_scores = g.take(indices, boxes, scores)
    vote = functools.partial(proposals.vote_boxes, min_iou=voting_iou)
    return [*g.call(vote, kept, boxes, scores), kept_scores]


def _is_first(x: Array) -> Array:
    return jnp.arange(x.shape[0]) == 0


def _emit_size(g: DynamicGraph, image: Value) -> Value:
    """The width and height of an image, as floats."""
    size = g.emit("Gather", g.emit("Shape", image), g.add_constant([1, 0]))
    return Value(g.emit("Cast", size, to=to_onnx_type(np.float32)), (2,), np.dtype(np.float32))


def _emit_crops(g: DynamicGraph, image: Value, regions: Value, size: int) -> Value:
    """Resize int32 `regions` [n, 4], which are black outside the image, to `size`."""

    def split_regions(regions: Array, image_size: Array) -> tuple[Array, ...]:
        starts = jnp.clip(regions[:, :2], 0, image_size.astype(jnp.int32) - 1)
        ends = jnp.clip(regions[:, 2:], starts + 1, image_size.astype(jnp.int32))
        before, after = (
            jnp.maximum(x, 0) for x in (starts - regions[:, :2], regions[:, 2:] - ends)
        )
        zeros = 0 * before[:, :1]
        return (
            starts,
            ends,
            jnp.concat(
                [before[:, 1:], before[:, :1], zeros, after[:, 1:], after[:, :1], zeros], axis=1
            ),
        )

    columns = g.call(split_regions, regions, _emit_size(g, image))

    def crop(index: Value) -> tuple[None, list[Value]]:
        start, end, padding = g.take(index, *columns)
        region = g.emit("Slice", image, start, end, g.add_constant([1, 0], np.int32))
        padded = g.emit("Pad", region, g.emit("Cast", padding, to=to_onnx_type(np.int64)))
        resized = _emit_resize(g, padded, g.add_constant([size, size]))
        return None, [Value(resized, (size, size, 3), image.dtype)]

    return g.loop(regions, crop)[0]


def _emit_resize(g: DynamicGraph, pixels: Value | str, height_and_width: Value | str) -> str:
    """With these attributes, ONNX's Resize is Pillow's BILINEAR."""
    first = g.add_constant([0])
    shape = g.emit("Concat", g.add_constant([1]), height_and_width, g.add_constant([3]), axis=0)
    batch = g.emit("Unsqueeze", pixels, first)
    resized = g.emit("Resize", batch, "", "", shape, mode="linear", antialias=1, exclude_outside=1)
    return g.emit("Squeeze", resized, first)


def _emit_suppression(
    g: DynamicGraph, boxes: Value, class_ids: Value, ranks: Value, is_confident: Value
) -> Value:
    """Greedy NMS as a fixed point: a box is kept unless it conflicts with a better kept box."""

    def find_suppressors(boxes: Array, class_ids: Array, ranks: Array) -> Array:
        indices = jnp.arange(ranks.shape[0])
        is_better = (ranks > ranks[:, None]) | (
            (ranks == ranks[:, None]) & (indices < indices[:, None])
        )
        return postprocessing.compute_conflicts(boxes, class_ids) & is_better

    def update(kept: Array, suppressors: Array, is_confident: Array) -> tuple[Array, Array]:
        updated = is_confident & ~(suppressors & kept).any(axis=1)
        return (updated ^ kept).any(), updated

    def step(_: Value, kept: Value) -> tuple[Value, list[Value]]:
        has_changed, updated = g.call(update, kept, suppressors, is_confident)
        return has_changed, [updated]

    (suppressors,) = g.call(find_suppressors, boxes, class_ids, ranks)
    return g.loop(boxes, step, [is_confident])[0]
