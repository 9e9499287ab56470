"""The boxes and metadata samples of an MP4 or MOV file (ISO/IEC 14496-12).

FFmpeg does not expose vendor boxes, and would read a whole file to demux one sparse track.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tsr_jax.geo.gps.records import Bytes

_MAX_SAMPLES = 5_000_000


class Box(NamedTuple):
    kind: bytes
    start: int  # of the payload
    end: int


class SampleTable(NamedTuple):
    """Arrays [n] for the samples of one track."""

    offsets: np.ndarray
    sizes: np.ndarray
    times: np.ndarray  # seconds
    durations: np.ndarray


def iterate_boxes(data: Bytes, parent: Box | None = None) -> Iterator[Box]:
    """The children of `parent`, or the top-level boxes. A truncated box is clipped."""
    offset, end = (parent.start, parent.end) if parent else (0, len(data))
    while offset + 8 <= end:
        size, kind = struct.unpack_from(">I4s", data, offset)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(data[offset + 8 : offset + 16]) if size == 1 else size or end - offset
        if size < header_size:
            return
        yield Box(kind, offset + header_size, min(offset + size, end))
        offset += size


def find_boxes(data: Bytes, path: bytes, parent: Box | None = None) -> Iterator[Box]:
    """The boxes at a path such as b"moov/udta/GPMF"."""
    kind, _, rest = path.partition(b"/")
    for box in iterate_boxes(data, parent):
        if box.kind == kind:
            yield from find_boxes(data, rest, box) if rest else (box,)


def read_box(data: Bytes, path: bytes, parent: Box | None = None) -> bytes:
    """The payload of the first box at `path`, or b""."""
    box = next(find_boxes(data, path, parent), None)
    return data[box.start : box.end] if box else b""


def iterate_tracks(data: Bytes) -> Iterator[tuple[bytes, bytes, Box]]:
    """Each track's handler (such as b"vide"), sample format (such as b"gpmd") and mdia box."""
    for media in find_boxes(data, b"moov/trak/mdia"):
        sample_format = read_box(data, b"minf/stbl/stsd", media)[12:16]
        yield read_box(data, b"hdlr", media)[8:12], sample_format, media


def read_sample_table(data: Bytes, media: Box) -> SampleTable:
    """Raises one of `PARSE_ERRORS` if the table is corrupt."""

    def read_entries(kind: bytes, column_count: int, dtype: str = ">u4") -> np.ndarray:
        payload = read_box(data, b"minf/stbl/" + kind, media)
        count = int.from_bytes(payload[4:8]) * column_count
        return np.frombuffer(payload[8:], dtype, count).astype(np.int64).reshape(-1, column_count)

    header, size_box = read_box(data, b"mdhd", media), read_box(data, b"minf/stbl/stsz", media)
    (time_scale,) = struct.unpack_from(">I", header, 20 if header[0] else 12)
    size, count = struct.unpack_from(">2I", size_box, 4)
    if count > min(_MAX_SAMPLES, len(data)) or not time_scale:
        raise ValueError(f"Invalid track with {count} samples and time scale {time_scale}.")
    sizes = np.full(count, size) if size else np.frombuffer(size_box, ">u4", count, 12).astype(int)
    indices = np.arange(count)

    time_runs = read_entries(b"stts", 2)
    runs = np.searchsorted(np.cumsum(time_runs[:, 0]), indices, "right")
    durations = time_runs[np.minimum(runs, len(time_runs) - 1), 1] / time_scale

    chunk_offsets = np.append(read_entries(b"stco", 1), read_entries(b"co64", 1, ">u8"))
    chunk_runs = read_entries(b"stsc", 3)
    runs = np.searchsorted(chunk_runs[:, 0], np.arange(len(chunk_offsets)) + 1, "right") - 1
    first_samples = np.append(0, np.cumsum(chunk_runs[runs, 1]))
    chunks = np.searchsorted(first_samples, indices, "right") - 1
    totals = np.cumsum(sizes) - sizes
    offsets = chunk_offsets[chunks] + totals - totals[first_samples[chunks]]
    return SampleTable(offsets, sizes, np.cumsum(durations) - durations, durations)
