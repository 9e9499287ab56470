"""A video's decoded frames, and their pixels as a player shows them."""

import math
import struct
import threading
from collections.abc import Sequence

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, VideoReformatter

_UNSPECIFIED = 2  # as a frame's colour space
_HDR = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)  # HLG, which is an iPhone's default, and PQ
_COLOR_ATTRIBUTES = ("colorspace", "color_range", "color_trc", "color_primaries")
_ALIGNMENT = 16  # pixels; a multiple of every chroma subsampling


class FrameConverter:
    """Converts a video's frames to upright, progressive RGB with square pixels and SDR colours."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        # A player puts the pixel (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        self._steps = [
            -1 if sign < 0 else 1 for sign in ((b, c) if self._is_transposed else (d, a))
        ]
        self._pixel_aspect = pixel_aspect if 0.5 <= pixel_aspect <= 2 else 1
        self._reformatters = threading.local()  # a reformatter is not thread-safe

    def get_size(self, coded: av.VideoFrame) -> tuple[int, int]:
        width = round(coded.width * self._pixel_aspect)
        return (coded.height, width) if self._is_transposed else (width, coded.height)

    def convert(self, coded: av.VideoFrame, max_side: float) -> np.ndarray:
        size = self.get_size(coded)
        scale = min(max_side / max(size), 1)
        width, height = (math.ceil(side * scale - 1e-6) for side in size)
        source = coded
        # The two fields of an interlaced frame are from different times, so one is interpolated.
        if coded.interlaced_frame and _is_planar_yuv(coded) and coded.height >= _ALIGNMENT:
            source = _copy_region(coded, 0, 0, coded.width, coded.height // 4 * 4, row_step=2)
        coded_size = (height, width) if self._is_transposed else (width, height)
        pixels = self._reformat(source, coded, coded_size, "frame")
        pixels = pixels.view("V3")  # NumPy then moves a pixel at once, rather than a byte
        pixels = pixels.swapaxes(0, 1) if self._is_transposed else pixels
        return np.ascontiguousarray(pixels[:: self._steps[0], :: self._steps[1]]).view(np.uint8)

    def crop(self, coded: av.VideoFrame, box: Sequence[float]) -> np.ndarray:
        limits = np.tile(self.get_size(coded), 2)
        left, top, right, bottom = np.clip(np.round(box), 0, limits).astype(int).tolist()
        is_plain = self._steps == [1, 1] and self._pixel_aspect == 1 and not self._is_transposed
        if right <= left or bottom <= top:
            return np.zeros((max(bottom - top, 0), max(right - left, 0), 3), np.uint8)
        if not is_plain or coded.interlaced_frame or not _is_planar_yuv(coded):
            return self.convert(coded, math.inf)[top:bottom, left:right].copy()
        x, y = left - left % _ALIGNMENT, top - top % _ALIGNMENT
        width = min(right + -right % _ALIGNMENT, coded.width) - x
        height = min(bottom + -bottom % _ALIGNMENT, coded.height) - y
        region = _copy_region(coded, x, y, width, height)
        pixels = self._reformat(region, coded, (width, height), "crop")
        return pixels[top - y : bottom - y, left - x : right - x].copy()

    def _reformat(
        self, source: av.VideoFrame, coded: av.VideoFrame, size: tuple[int, int], purpose: str
    ) -> np.ndarray:
        """`source` is `coded` or a part of it. Each `purpose` keeps its own scaler."""
        # Players take untagged HD for BT.709; FFmpeg's own default is BT.601.
        is_untagged_hd = coded.colorspace == _UNSPECIFIED and min(coded.width, coded.height) > 576
        is_hdr = coded.color_trc in _HDR
        reformatters = vars(self._reformatters)
        if purpose not in reformatters:
            reformatters[purpose] = VideoReformatter(), VideoReformatter()
        scaler, converter = reformatters[purpose]
        if size[0] < source.width and _is_planar_yuv(source):
            # Scaling and then converting takes half the time of doing both at once.
            source = scaler.reformat(source, *size, threads=1)
        return converter.reformat(
            source,
            *size,
            format="rgb24",
            src_colorspace=Colorspace.ITU709 if is_untagged_hd else None,
            src_color_range=coded.color_range,
            dst_color_trc=ColorTrc.BT709 if is_hdr else None,
            dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
            threads=1,
        ).to_ndarray()


class Frame:
    """Decoded, but converted to RGB only on demand, since most frames are never searched."""

    def __init__(
        self, index: int, time: float, coded: av.VideoFrame, converter: FrameConverter
    ) -> None:
        self.index, self.time = index, time  # from 0, and seconds into the video
        self.size = converter.get_size(coded)  # upright width and height
        self.spacing = math.inf  # seconds to the nearer of its neighbours in the video
        self.is_last = False
        self._coded, self._converter = coded, converter
        self._lock = threading.Lock()  # concurrent conversions of one frame can abort in FFmpeg

    def to_rgb(self, max_side: float = math.inf) -> np.ndarray:
        """uint8 RGB [height, width, 3]. A larger frame is reduced to `max_side`."""
        with self._lock:
            return self._converter.convert(self._coded, max_side)

    def crop(self, box: Sequence[float]) -> np.ndarray:
        """Full-resolution RGB of (left, top, right, bottom), clipped to `size`."""
        with self._lock:
            return self._converter.crop(self._coded, box)


def _is_planar_yuv(frame: av.VideoFrame) -> bool:
    return frame.format.name.startswith("yuv") and len(frame.planes) == 3


def _copy_region(
    frame: av.VideoFrame, x: int, y: int, width: int, height: int, row_step: int = 1
) -> av.VideoFrame:
    region = av.VideoFrame(width, height // row_step, frame.format.name)
    for name in _COLOR_ATTRIBUTES:
        setattr(region, name, getattr(frame, name))
    sample_size = math.ceil(frame.format.components[0].bits / 8)
    for source, target in zip(frame.planes, region.planes, strict=True):
        source_rows, target_rows = (
            np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in (source, target)
        )
        left = x // round(frame.width / source.width) * sample_size
        top = y // round(frame.height / source.height)
        row_size = target.width * sample_size
        rows = source_rows[top::row_step][: target.height]
        target_rows[:, :row_size] = rows[:, left : left + row_size]
    return region
