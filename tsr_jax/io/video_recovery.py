"""Videos whose camera lost power: a cut MPEG-TS, and an MP4 or MOV that lacks its index.

An MP4's frames are still there, as length-prefixed NAL units with audio in between.
What is lost is the decoder's parameters. Some cameras repeat them among the frames; otherwise they
come from another file of the same camera.
"""

import contextlib
import mmap
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av

# A length under 16 MB, and then the header of a slice, a parameter set, an SEI or a delimiter.
_HEADERS = {
    "h264": rb"[\x01\x21\x41\x61\x25\x45\x65\x06\x27\x47\x67\x28\x48\x68\x09]",
    "hevc": rb"[\0\2\4\6\x08\x0a\x0c\x0e\x10\x12\x26\x28\x2a\x40\x42\x44\x46\x4e\x50][\1-\7]",
}
_UNIT_START = {codec: re.compile(rb"\0..." + head, re.DOTALL) for codec, head in _HEADERS.items()}
CODECS = tuple(_UNIT_START)
_FORBIDDEN_SEQUENCE = re.compile(rb"\0\0[\0-\2]")  # encoders escape these, but audio has them
_START_CODE = b"\0\0\0\1"
_HEAD_BYTES = 2**20
_TRIAL_PACKETS = 8


class CodecParameters(NamedTuple):
    codec: str
    extradata: bytes | None  # as in an MP4's index; None to rely on the frames
    frame_rate: float  # 0 where unknown


def is_transport_stream_cut(path: Path, pid: int) -> bool:
    """Whether an MPEG-TS file, which states no duration, ends within a packet or a frame.

    Muxers pad the last packet of a frame with an adaptation field, unless it is exactly full.
    """
    with path.open("rb") as file:
        packet_size = 188 if file.read(1) == b"G" else 192  # M2TS has a 4-byte prefix
        file.seek(max(path.stat().st_size - _HEAD_BYTES, 0) // packet_size * packet_size)
        tail = file.read()
    is_padded = True
    for offset in range(packet_size - 188, len(tail), packet_size):
        packet = tail[offset : offset + 188]
        if not packet.startswith(b"G"):  # a trailer, such as a GPS log
            break
        if len(packet) < 188:
            return True
        if int.from_bytes(packet[1:3]) & 0x1FFF == pid:
            is_padded = bool(packet[3] & 0x20)
    return not is_padded


def has_frames(path: Path) -> bool:
    return _find_media_data(path) is not None


def decode_frames(path: Path, parameters: CodecParameters) -> Iterator[av.VideoFrame]:
    """Nothing, unless the first frames decode with these parameters without an error."""
    if not _can_decode(path, parameters):
        return
    decoder = _create_decoder(parameters)
    decoder.thread_type = "AUTO"
    for packet in _iterate_packets(path, parameters):
        with contextlib.suppress(av.FFmpegError):
            yield from decoder.decode(packet)
    with contextlib.suppress(av.FFmpegError):
        yield from decoder.decode(None)


def _can_decode(path: Path, parameters: CodecParameters) -> bool:
    decoder = _create_decoder(parameters)
    decoder.options = {"err_detect": "explode"}
    decoder.thread_count = 1
    try:
        packets = [*islice(_iterate_packets(path, parameters), _TRIAL_PACKETS), None]
        frames = [frame for packet in packets for frame in decoder.decode(packet)]
    except av.FFmpegError:
        return False
    return bool(frames) and not any(frame.is_corrupt for frame in frames)


def _create_decoder(parameters: CodecParameters) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(parameters.codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.extradata = parameters.extradata
    return decoder


def _iterate_packets(path: Path, parameters: CodecParameters) -> Iterator[av.Packet]:
    """A frame's units together. The last frame may be incomplete, and is left out."""
    access_unit, has_slice = bytearray(), False
    for unit in _iterate_units(path, parameters.codec):
        is_slice, is_first = _classify_unit(unit, parameters.codec)
        if has_slice and is_first:
            yield av.Packet(bytes(access_unit))
            access_unit, has_slice = bytearray(), False
        access_unit += (len(unit).to_bytes(4) if parameters.extradata else _START_CODE) + unit
        has_slice |= is_slice


def _classify_unit(unit: bytes, codec: str) -> tuple[bool, bool]:
    """Whether a NAL unit is a slice, and whether it can be the first of a frame."""
    is_slice = unit[0] & 31 <= 5 if codec == "h264" else unit[0] >> 1 < 32
    if not is_slice:
        return False, codec == "h264" or unit[0] >> 1 != 40  # H.265 has a suffix SEI
    return True, unit[1 if codec == "h264" else 2 :][:1] >= b"\x80"


def _iterate_units(path: Path, codec: str) -> Iterator[bytes]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        expected = position = _find_media_data(path) or 0
        while match := _UNIT_START[codec].search(data, position):
            start = match.start() + 4
            end = start + int.from_bytes(data[match.start() : start])
            # Away from the last unit's end, a short one is more likely a false match.
            is_long_enough = end - start >= (2 if match.start() == expected else 24)
            is_chained = _UNIT_START[codec].match(data, end)
            if (
                start + 2 <= end <= len(data)
                and (is_long_enough or is_chained)
                and not _FORBIDDEN_SEQUENCE.search(data, start, end)
            ):
                yield data[start:end]
                expected = position = end
            else:
                position = match.start() + 1


def _find_media_data(path: Path) -> int | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    found = head.find(b"mdat")
    return found + 4 if head[4:8] in (b"ftyp", b"wide", b"mdat") and found >= 0 else None
