"""Exports a whole detector as one ONNX file, which is verified against `Detector.find`."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from tsr_jax.core import boxes, tiles
from tsr_jax.core.detections import Detections
from tsr_jax.drawing import draw_face
from tsr_jax.errors import UserError
from tsr_jax.export import require_packages
from tsr_jax.export.labels import resolve_labels_path, serialize_labels, write_export
from tsr_jax.inference.detector import Detector
from tsr_jax.io.image_sources import ImageSource
from tsr_jax.io.images import open_image

SIDE_LIMITS = (2 * tiles.STRIDE, 8192)  # of a fixed width or height
MIN_AGREEMENT = 0.97
MATCH_IOU = 0.9
# Rounding can move a crop's edge by a pixel, which moves its confidence by about this much.
CONFIDENCE_TOLERANCE = 0.03
_SYNTHETIC_FRAME_COUNT = 4
_DYNAMIC_SIZES = ((1280, 720), (641, 483), (360, 1000), (1003, 397))  # verified for any size
_MAX_PHOTO_SIDE = 2048  # of the photos that are verified for any size

type FrameSize = tuple[int, int] | None  # width and height; None for any size


@dataclass(frozen=True)
class DetectorVerification:
    frame_count: int
    expected_count: int  # signs that `Detector.find` returns
    matched_count: int  # of those, the ones that the file returns with the same class and box
    extra_count: int  # signs that only the file returns
    difference: float  # the largest between the confidences of a matched pair


def parse_frame_size(text: str) -> FrameSize:
    if text.strip().lower() == "any":
        return None
    if not (sides := re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)):  # noqa: RUF001
        raise UserError(
            f"--frame_size={text} must be any, or WIDTHxHEIGHT in pixels, such as 1280x720."
        )
    return int(sides[1]), int(sides[2])


def export_detector(
    detector: Detector,
    output: str | Path,
    frame_size: FrameSize,
    photos: Iterable[ImageSource] = (),
    threshold: float | None = None,
    unknown: bool = False,
) -> DetectorVerification:
    """Write the ONNX file and its labels, if it agrees with `detector`.

    Args:
        detector: What to export.
        output: A path that ends in .onnx.
        frame_size: The input's (width, height), or None for any size.
        photos: Verified in addition to synthetic frames.
        threshold: The minimum confidence; by default, the model's.
        unknown: Also output signs without a class, as class -1.
    """
    output, min_score = Path(output).expanduser(), detector.resolve_threshold(threshold)
    if output.suffix.lower() != ".onnx":
        raise UserError(f"--output={output} must end in .onnx, a detector's only format.")
    if not all(SIDE_LIMITS[0] <= side <= SIDE_LIMITS[1] for side in frame_size or ()):
        raise UserError(
            f"Each side of --frame_size must be from {SIDE_LIMITS[0]} to {SIDE_LIMITS[1]} pixels."
        )
    require_packages(".onnx")
    resolve_labels_path(output)
    content = serialize(detector, frame_size, min_score, unknown)
    sizes = [frame_size] * _SYNTHETIC_FRAME_COUNT if frame_size else _DYNAMIC_SIZES
    frames = chain(render_frames(sizes), _fit_photos(photos, frame_size))
    exact = Detector(detector.model, detector.classifier, exact=True)
    result = verify(
        lambda x: exact.find(x, min_score, unknown), make_runner(content), frames, min_score
    )
    settings = {"frame_size": frame_size or "any", "threshold": min_score, "unknown": unknown}
    write_export(output, content, detector.classifier, **settings)
    return result


def serialize(detector: Detector, size: FrameSize, min_score: float, unknown: bool) -> bytes:
    from onnx import helper  # the extra

    from tsr_jax.export import detector_graph

    file = detector_graph.build(detector, size, min_score, unknown)
    width, height = size or ("width", "height")
    metadata = {
        **serialize_labels(detector.classifier),
        "input": f"uint8 RGB [{height}, {width}, 3]: one frame",
        "boxes": "left, top, right and bottom, in the frame's pixels",
        "threshold": str(min_score),
        "unknown": json.dumps(unknown),
    }
    helper.set_model_props(file, metadata)
    return file.SerializeToString()


def make_runner(content: bytes) -> Callable[[np.ndarray], Detections]:
    import onnxruntime  # the extra

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return lambda frame: Detections.from_boxes(*session.run(None, {"image": frame}))


def verify(
    find: Callable[[np.ndarray], Detections],
    run: Callable[[np.ndarray], Detections],
    frames: Iterable[np.ndarray],
    min_score: float,
) -> DetectorVerification:
    """Raise unless `run` matches `find`, except for signs at the threshold."""
    count = expected_count = matched_count = extra_count = error_count = 0
    difference = 0.0
    for frame in frames:
        expected, actual = find(frame), run(frame)
        differences = np.abs(expected.confidences[:, None] - actual.confidences)
        pairs = boxes.compute_iou(expected.boxes.round(), actual.boxes) >= MATCH_IOU
        pairs &= expected.class_ids[:, None] == actual.class_ids
        unmatched = np.append(
            expected.confidences[~pairs.any(1)], actual.confidences[~pairs.any(0)]
        )
        error_count += int((unmatched > min_score + CONFIDENCE_TOLERANCE).sum())
        error_count += int((pairs & ~(differences <= CONFIDENCE_TOLERANCE)).sum())
        count, expected_count, matched_count = (
            count + 1,
            expected_count + len(expected),
            matched_count + int(pairs.any(1).sum()),
        )
        extra_count += int((~pairs.any(0)).sum())
        difference = max(difference, float(differences[pairs].max(initial=0)))
    if error_count > (1 - MIN_AGREEMENT) * expected_count:
        raise UserError(
            f"Nothing was written: the file and `detect` differ on {error_count:,} signs, of the "
            f"{expected_count:,} that `detect` lists in {count:,} frames. Are the weights finite?"
        )
    return DetectorVerification(count, expected_count, matched_count, extra_count, difference)


def _fit_photos(photos: Iterable[ImageSource], size: FrameSize) -> Iterator[np.ndarray]:
    for photo in photos:
        try:
            image = open_image(photo)[0]
        except UserError as error:
            logging.getLogger("tsr_jax").warning("Skipped in the verification: %s", error)
            continue
        if size is None:
            image.thumbnail((_MAX_PHOTO_SIDE, _MAX_PHOTO_SIDE))
            yield np.asarray(image)
            continue
        scale = min(np.divide(size, image.size))
        inside = image.resize([max(round(side * scale), 1) for side in image.size])
        yield np.asarray(inside.crop((0, 0, *size)))


def render_frames(sizes: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for size in sizes:
        background = Image.fromarray(rng.integers(70, 190, (4, 4, 3), np.uint8))
        frame = background.resize(size, Image.Resampling.BILINEAR)
        for label in rng.integers(43, size=12).tolist():
            side = round(20 * max(min(size) / 60, 1) ** rng.random())
            face = draw_face(label, rng, 128).resize((side, side), Image.Resampling.BILINEAR)
            corner = rng.integers(np.maximum(np.subtract(size, side), 1))
            frame.paste(face, corner.tolist(), face)
        yield np.asarray(frame)
