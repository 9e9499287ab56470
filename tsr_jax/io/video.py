"""Reads a video as a stream of upright frames, through PyAV."""

import contextlib
import heapq
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

import av

from tsr_jax.errors import UserError
from tsr_jax.io import video_recovery
from tsr_jax.io.frame_selection import SKIPPABLE_CODECS, FrameTime, PacketSelector, Timeline
from tsr_jax.io.frames import Frame, FrameConverter
from tsr_jax.io.images import MAX_PIXELS
from tsr_jax.io.recordings import RAW_PANORAMA_SUFFIXES, make_raw_panorama_error

# An allowlist, because some of FFmpeg's other formats are lists of further files and addresses.
_OPEN_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,mxf,dv,h264,hevc",
    "protocol_whitelist": "file",
}
_DEFAULT_FRAME_RATE = 30.0
_MAX_SINGLE_THREAD_PIXELS = 1280 * 720
_DURATION_TOLERANCE = 0.25  # seconds short of the header's duration before a video counts as cut
_RELIABLE_PTS_FORMATS = ("mov", "matroska", "mpegts")
_MAX_NEIGHBOURS = 12  # files whose codec parameters are tried for a video without an index


class Video:
    """An open video, to be iterated or sampled once.

    After that, `damage` says what was missing from it, as a sentence that lacks only the file's
    name.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.damage: str | None = None
        self.frame_rate = _DEFAULT_FRAME_RATE  # on average
        self.duration: float | None = None  # seconds
        self.size = (0, 0)  # upright width and height, where the header states them
        self.tags: dict[str, str] = {}
        self.has_audio = self.is_spherical = False
        self._pixel_aspect, self._corrupt_count, self._is_truncated = 1.0, 0, False
        self._container: av.container.InputContainer | None = None
        if not self.path.is_file():  # a pipe would block for ever
            raise UserError(f"There is no file {path}. Check the path.")
        if self.path.name.lower().endswith(RAW_PANORAMA_SUFFIXES):
            raise make_raw_panorama_error(self.path)
        try:
            self._container = _open_container(self.path)
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise UserError(f"Cannot read {path}: {error.strerror}.") from error
            if not video_recovery.has_frames(self.path):
                cause = "is not a video in a supported container, or is damaged"
                raise UserError(
                    f"{path} {cause if self.path.stat().st_size else 'is empty'}."
                ) from error
            return
        self._stream = _get_main_stream(self._container, self.path)
        self._read_header(self._container, self._stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._container:
            self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        """Every frame."""
        return self._wrap_frames(self._decode_all())

    def sample(self, get_interval: Callable[[float], float]) -> Iterator[Frame]:
        """The first frame, then each frame about `get_interval(time)` seconds later, and the last.

        In H.264 and H.265, frames that are neither chosen nor referenced are not decoded. For that,
        `get_interval` is called up to a group of pictures ahead of the frames that are yielded.
        """
        if self._can_skip_packets():
            return self._wrap_frames(self._decode_selected(get_interval))
        return _subsample_frames(self, get_interval)

    def _read_header(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self._format = container.format.name.partition(",")[0]
        self.frame_rate = float(stream.average_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE)
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        if stream.duration and stream.time_base:
            self.duration = float(stream.duration * stream.time_base)
        elif container.duration:
            self.duration = container.duration / av.time_base
        self.tags, self.has_audio = (
            stream.metadata | container.metadata,
            bool(container.streams.audio),
        )
        side_data = stream.cctx.coded_side_data
        self.is_spherical = side_data.get("spherical", b"\1")[:4] == bytes(4)  # equirectangular
        matrix = memoryview(side_data.get("display_matrix", bytes(8))).cast("i")
        size = round(stream.cctx.width * self._pixel_aspect), stream.cctx.height
        self.size = (size[1], size[0]) if abs(matrix[1]) > abs(matrix[0]) else size

    def _can_skip_packets(self) -> bool:
        if not self._container or self._format not in _RELIABLE_PTS_FORMATS:
            return False
        is_progressive = self._stream.cctx.field_order <= 1  # a field may have its own packet
        return self._stream.cctx.name in SKIPPABLE_CODECS and is_progressive

    def _wrap_frames(self, decoded: Iterable[tuple[av.VideoFrame, FrameTime]]) -> Iterator[Frame]:
        frame: Frame | None = None
        converter = None
        for coded, (index, time, spacing) in decoded:
            converter = converter or FrameConverter(coded, self._pixel_aspect)
            previous, frame = frame, Frame(index, time, coded, converter)
            frame.spacing = spacing
            if previous:
                previous.spacing = min(previous.spacing, time - previous.time)
                yield previous
        if frame is None:
            raise UserError(f"{self.path} has no frame that can be decoded. Copy it again.")
        if not self._container:
            self.damage = (
                f"is cut short after about {frame.time:.1f} s, and has no index. It was read up "
                f"to the cut, at {self.frame_rate:g} frames a second."
            )
        elif self._is_truncated:
            self.damage = f"is cut short after {frame.time:.1f} s. It was read up to the cut."
        elif self._corrupt_count:
            self.damage = f"is damaged. {self._corrupt_count:,} of its frames were skipped."
        frame.is_last = True
        yield frame

    def _decode_all(self) -> Iterator[tuple[av.VideoFrame, FrameTime]]:
        timeline = Timeline()
        if not self._container:
            for coded in self._recover_frames():
                yield coded, timeline.advance(None, self.frame_rate)
            return
        # AVI stores no presentation times: its frames are shown at its packets' times, in order.
        packet_times: list[int] = []

        def record_time(packet: av.Packet) -> av.Packet:
            if self._format == "avi" and packet.dts is not None:
                heapq.heappush(packet_times, packet.dts)
            return packet

        for coded in self._decode_packets(map(record_time, self._read_packets())):
            pts = heapq.heappop(packet_times) if packet_times else coded.pts
            time_base = self._stream.time_base
            timestamp = None if pts is None or not time_base else pts * float(time_base)
            yield coded, timeline.advance(timestamp, self.frame_rate)

    def _decode_selected(
        self, get_interval: Callable[[float], float]
    ) -> Iterator[tuple[av.VideoFrame, FrameTime]]:
        selector, last_index = PacketSelector(self._stream, self.frame_rate, get_interval), -1
        for coded in self._decode_packets(selector.select(self._read_packets())):
            frame_time = None if coded.pts is None else selector.selected.pop(coded.pts, None)
            if frame_time and frame_time.index > last_index:
                last_index = frame_time.index
                yield coded, frame_time

    def _read_packets(self) -> Iterator[av.Packet]:
        """The intact packets. Afterwards, `_is_truncated` is known."""
        assert self._container
        stream, first, end, is_corrupt = self._stream, math.inf, -math.inf, False
        try:
            for packet in self._container.demux(stream):
                if not packet.size:
                    continue
                if (time := packet.dts if self._format == "avi" else packet.pts) is not None:
                    first, end = min(first, time), max(end, time + (packet.duration or 0))
                self._corrupt_count += is_corrupt
                if not (is_corrupt := packet.is_corrupt):
                    yield packet
        except av.FFmpegError, IndexError:  # the second for a stream that the header lacks
            is_corrupt = True
        # A container's duration may be that of its audio, which can go on for longer.
        tolerance = _DURATION_TOLERANCE * (1 if stream.duration else 4) + 1 / self.frame_rate
        duration = (end - first) * float(stream.time_base or 0) if end > first else math.inf
        self._is_truncated = is_corrupt or duration < (self.duration or 0) - tolerance
        if self._format == "mpegts":
            self._is_truncated |= video_recovery.is_transport_stream_cut(self.path, stream.id)

    def _decode_packets(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """None drains the decoder and resets it."""
        decoder = self._stream.cctx
        # Frame threads cost a fifth more CPU time, and one thread outruns the search of 720p.
        is_large = decoder.width * decoder.height > _MAX_SINGLE_THREAD_PIXELS
        decoder.thread_type = "AUTO" if is_large else "NONE"
        for packet in packets:
            try:
                yield from decoder.decode(packet)
            except av.FFmpegError:
                self._corrupt_count += 1
            if packet is None:
                decoder.flush_buffers()
        with contextlib.suppress(av.FFmpegError):
            yield from decoder.decode(None)

    def _recover_frames(self) -> Iterator[av.VideoFrame]:
        for parameters in _list_codec_parameters(self.path):
            frames = video_recovery.decode_frames(self.path, parameters)
            if (first := next(frames, None)) is not None:
                self.frame_rate = parameters.frame_rate or _DEFAULT_FRAME_RATE
                yield first
                yield from frames
                return
        raise UserError(
            f"{self.path} is cut short before its index (the moov atom), which says how to decode "
            "it. Put a whole video from the same camera in its directory, and it can be read."
        )


def _subsample_frames(
    frames: Iterable[Frame], get_interval: Callable[[float], float]
) -> Iterator[Frame]:
    due = 0.0
    for frame in frames:
        if frame.is_last or frame.time + frame.spacing / 2 > due:
            due = frame.time + get_interval(frame.time)
            yield frame


def _open_container(path: Path) -> av.container.InputContainer:
    # Absolute, so that a name with a colon is not taken for an address.
    return av.open(str(path.absolute()), container_options=_OPEN_OPTIONS)


def _get_main_stream(container: av.container.InputContainer, path: Path) -> av.VideoStream:
    """The first, which is the front camera's where a dashcam has two."""
    cover = av.stream.Disposition.attached_pic
    streams = [s for s in container.streams.video if s.cctx and not s.disposition & cover]
    if streams and streams[0].cctx.width * streams[0].cctx.height <= MAX_PIXELS:
        return streams[0]
    container.close()
    cause = f"frames over {MAX_PIXELS // 10**6} megapixels" if streams else "no video in it"
    raise UserError(f"{path} has {cause}.")


def _list_codec_parameters(path: Path) -> Iterator[video_recovery.CodecParameters]:
    """Those of the files recorded just before and after, and then those among its own frames."""
    siblings = sorted(file for file in path.parent.iterdir() if file.suffix == path.suffix)
    own_index = sum(file.name < path.name for file in siblings)
    for index in sorted(range(len(siblings)), key=lambda i: abs(i - own_index))[:_MAX_NEIGHBOURS]:
        with contextlib.suppress(av.FFmpegError, UserError):
            if siblings[index].is_file():
                with _open_container(siblings[index]) as container:
                    stream = _get_main_stream(container, siblings[index])
                    parameters = video_recovery.CodecParameters(
                        stream.cctx.name, stream.cctx.extradata, float(stream.average_rate or 0)
                    )
                if parameters.codec in video_recovery.CODECS and parameters.extradata:
                    yield parameters
    yield from (video_recovery.CodecParameters(codec, None, 0) for codec in video_recovery.CODECS)
