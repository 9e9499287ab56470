"""Detects signs in every frame of a video, and can write an annotated copy."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tsr_jax.errors import UserError
from tsr_jax.inference.annotation import LabelledBox, annotate
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.frames import Frame
from tsr_jax.io.output_markers import mark_file
from tsr_jax.io.video import Video
from tsr_jax.io.video_writer import open_video_writer
from tsr_jax.runtime.prefetch import prefetch
from tsr_jax.runtime.progress import ProgressBar

_PREFETCH_FRAMES = 3


def detect_in_frames[Signs: Sequence[LabelledBox]](
    path: str,
    detect: Callable[[Iterable[tuple[Frame, np.ndarray]]], Iterable[tuple[Frame, Any, Signs]]],
    batch_size: int,
    output_path: Path | None,
) -> Iterator[tuple[Frame, Signs]]:
    """`detect` appends the signs to each frame and its RGB pixels, of the video at `path`.

    The annotated copy appears at `output_path` after the last frame, without audio or metadata.
    """
    with contextlib.ExitStack() as stack:
        video, write_frame = stack.enter_context(Video(path)), None
        if output_path:
            if output_path.exists():
                raise UserError(f"{output_path} exists already. Name another file for the copy.")
            mark_file(output_path)
            temporary_path = stack.enter_context(write_atomically(output_path, replace=False))
            write_frame = stack.enter_context(open_video_writer(temporary_path))
        frames = stack.enter_context(prefetch(video, max(_PREFETCH_FRAMES, batch_size)))
        total = round(video.duration * video.frame_rate) if video.duration else None
        bar = ProgressBar(frames, total=total, unit=" frames", leave=False, disable=None)
        inputs = ((frame, frame.to_rgb()) for frame in stack.enter_context(bar))
        for frame, pixels, signs in detect(inputs):
            if write_frame:
                annotated = annotate(Image.fromarray(pixels), signs) if signs else pixels
                write_frame(np.asarray(annotated), frame.time, video.frame_rate)
            yield frame, signs
    if video.damage:
        logging.getLogger("tsr_jax").warning("%s %s", path, video.damage)
