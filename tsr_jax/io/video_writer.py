"""Writes RGB frames as an H.264 MP4 that any player shows, with nothing else in it."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1


@contextlib.contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[np.ndarray, float, float], None]]:
    """Yields `add_frame(pixels, time, frame_rate)`. Each frame keeps its time, in seconds."""
    to_yuv, last_pts = VideoReformatter(), -1
    with av.open(str(path.absolute()), "w", "mp4", {"movflags": "faststart"}) as container:

        def add_frame(pixels: np.ndarray, time: float, frame_rate: float) -> None:
            nonlocal last_pts
            streams = container.streams.video
            stream = streams[0] if streams else _add_stream(container, pixels, frame_rate)
            frame = to_yuv.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24"),
                stream.cctx.width,
                stream.cctx.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.time_base = _TIME_BASE
            frame.pts = last_pts = max(round(time / _TIME_BASE), last_pts + 1)
            container.mux(stream.encode(frame))

        yield add_frame
        for stream in container.streams.video:
            container.mux(stream.encode())


def _add_stream(
    container: av.container.OutputContainer, pixels: np.ndarray, frame_rate: float
) -> av.VideoStream:
    options = {"preset": "veryfast", "crf": "21"}
    stream = container.add_stream("libx264", Fraction(frame_rate).limit_denominator(1001), options)
    encoder = stream.cctx
    encoder.height, encoder.width = (side + side % 2 for side in pixels.shape[:2])
    encoder.pix_fmt, encoder.time_base = "yuv420p", _TIME_BASE
    encoder.colorspace, encoder.color_range = _BT709, ColorRange.MPEG
    return stream
