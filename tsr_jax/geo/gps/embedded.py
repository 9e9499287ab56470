"""Finds the GPS data inside a video file, and dispatches it to the parser for its format."""

import contextlib
import math
import struct
from collections.abc import Iterator
from itertools import chain

import numpy as np

from tsr_jax.geo.gps import camm, garmin, gpmf, ligo, mai70, mp4, nmea, novatek, srt, vantrue
from tsr_jax.geo.gps.records import PARSE_ERRORS, Bytes, GpsRecord

_MAX_SAMPLE_SIZE = _TAIL_SIZE = 2**20
_HEAD_SIZE = 2**24  # bytes of media data that hold a GPS block if the file has any
_PRIVATE_STREAM, _TS_PACKET_SIZE = b"\0\0\1\xbf", 188
# Signs of GPS data in a file that no parser could read.
_GPS_BOXES = (b"gps ", b"GPS ", b"gps0", b"gpsa")
_GPS_FORMATS = (b"ssmd", b"RVMI", b"djmd", b"gpmd", b"camm")
_GPS_MARKERS = (novatek.MAGIC, b"LIGOGPSINFO", b"GPRMC,", b"GNRMC,")


def read_embedded_gps(
    data: Bytes, camera_start: float = math.nan
) -> tuple[list[GpsRecord], str | None]:
    """Read the GPS records of a video.

    Args:
        data: The whole file, memory-mapped. Only its index and metadata are read where possible.
        camera_start: The time in the file's name, as seconds since 1970, or NaN.

    Returns:
        The records, and if there are none, the name of any unsupported GPS structure in the file.
    """
    records: list[GpsRecord] = []
    for source in (
        _read_tracks(data),
        _read_boxes(data, camera_start),
        _read_blocks(data),
        _read_private_streams(data),
        ligo.parse_records(data[-_TAIL_SIZE:]),
    ):
        found: list[GpsRecord] = []
        with contextlib.suppress(*PARSE_ERRORS):
            found.extend(source)
        if any(record.has_fix for record in found):
            return found, None
        records = records or found
    return records, None if records else _find_unsupported_gps(data)


def _read_tracks(data: Bytes) -> Iterator[GpsRecord]:
    """Timed metadata and subtitle tracks of an MP4 or MOV."""
    file_time = _read_creation_time(data)
    for handler, sample_format, media in mp4.iterate_tracks(data):
        if handler in (b"vide", b"soun", b"tmcd") or sample_format in (b"fdsc", b"mebx"):
            continue
        with contextlib.suppress(*PARSE_ERRORS):
            offsets, sizes, times, durations = mp4.read_sample_table(data, media)
            ends = offsets + sizes.clip(max=_MAX_SAMPLE_SIZE)
            samples = (data[start:end] for start, end in zip(offsets, ends, strict=True))
            if b"PNDM" in data[offsets[0] : offsets[0] + 12]:
                yield from garmin.parse_samples(zip(samples, times.tolist(), strict=True))
                continue
            for sample, time, duration in zip(samples, times.tolist(), durations, strict=True):
                with contextlib.suppress(*PARSE_ERRORS):
                    if sample_format == b"camm":
                        yield from camm.parse_sample(sample, time, file_time)
                    else:
                        yield from _parse_sample(sample, time, float(duration))


def _parse_sample(sample: bytes, time: float, duration: float) -> Iterator[GpsRecord]:
    if sample.startswith(b"DEVC"):
        return gpmf.parse_sample(sample, time, duration)
    if sample.startswith(b"FMAS"):
        return vantrue.parse_sample(sample, time)
    return chain(nmea.parse_sentences(sample, time), srt.parse_cue(sample, time))


def _read_creation_time(data: Bytes) -> float | None:
    header = mp4.read_box(data, b"moov/mvhd")
    timestamp = int.from_bytes(header[4 : 12 if header[:1] == b"\1" else 8]) - 2_082_844_800
    return timestamp if timestamp > 1.4e9 else None


def _read_boxes(data: Bytes, camera_start: float) -> Iterator[GpsRecord]:
    """Boxes that hold a whole track."""
    for box in chain(mp4.find_boxes(data, b"moov/uuid"), mp4.find_boxes(data, b"uuid")):
        if data[box.start : box.start + 16] == garmin.UUID:
            yield from garmin.parse_box(data[box.start : box.end])
    yield from mai70.parse_box(mp4.read_box(data, b"GPS "))
    yield from novatek.parse_box(mp4.read_box(data, b"gps0"))
    yield from nmea.parse_sentences(mp4.read_box(data, b"free/gps "), camera_start=camera_start)


def _read_blocks(data: Bytes) -> Iterator[GpsRecord]:
    """Novatek's blocks, by the index in moov, or else by a search."""
    index = mp4.read_box(data, b"moov/gps ")[8:]
    offsets = [offset + 4 for offset, _ in struct.iter_unpack(">2I", index[: len(index) // 8 * 8])]
    offsets = [offset for offset in offsets if data[offset : offset + 8] == novatek.MAGIC]
    offsets = offsets or list(_search_file(data, novatek.MAGIC))
    records = []
    for offset in offsets:
        payload = data[offset + 8 : offset + novatek.BLOCK_SIZE].partition(novatek.MAGIC)[0]
        with contextlib.suppress(*PARSE_ERRORS):
            records.append(novatek.parse_block(novatek.MAGIC + payload))
    if any(records):
        yield from [GpsRecord()] * _get_block_delay(data, offsets[0])
        yield from (record or GpsRecord() for record in records)


def _get_block_delay(data: Bytes, offset: int) -> int:
    """Seconds of video before the block at `offset`: some firmwares write none without a fix."""
    with contextlib.suppress(*PARSE_ERRORS):
        for handler, _, media in mp4.iterate_tracks(data):
            if handler == b"vide":
                table = mp4.read_sample_table(data, media)
                time = table.times[np.searchsorted(table.offsets, offset)]
                return round(time) if 2.5 < time < 3600 else 0
    return 0


def _read_private_streams(data: Bytes) -> Iterator[GpsRecord]:
    """PES packets of private stream 2 in MPEG-TS, one per second."""
    if data[:1] == b"G":
        for offset in _search_file(data, _PRIVATE_STREAM):
            payload = data[offset + 6 : offset + -offset % _TS_PACKET_SIZE]
            with contextlib.suppress(*PARSE_ERRORS):
                if record := novatek.parse_binary_record(payload):
                    yield record
                yield from chain(nmea.parse_sentences(payload), ligo.parse_records(payload))


def _search_file(data: Bytes, marker: bytes) -> Iterator[int]:
    """Offsets of `marker`. The whole file is read only if its head or its tail has one."""
    offset = data.find(marker, 0, _HEAD_SIZE)
    if offset < 0 and marker in data[-_TAIL_SIZE:]:
        offset = data.find(marker, 0)
    while offset >= 0:
        yield offset
        offset = data.find(marker, offset + 1)


def _find_unsupported_gps(data: Bytes) -> str | None:
    boxes = list(mp4.iterate_boxes(data))
    for parent in chain(mp4.find_boxes(data, b"moov"), mp4.find_boxes(data, b"moov/udta")):
        boxes += mp4.iterate_boxes(data, parent)
    names = [box.kind for box in boxes if box.kind in _GPS_BOXES and box.end - box.start > 8]
    for handler, sample_format, media in mp4.iterate_tracks(data):
        if sample_format in _GPS_FORMATS or handler == b"tvxt":
            with contextlib.suppress(*PARSE_ERRORS):
                offset = int(mp4.read_sample_table(data, media).offsets[0])
                # A valid GPMF or CAMM track without positions is from a camera without a receiver.
                if data[offset : offset + 4] == b"DEVC" or sample_format == b"camm":
                    continue
            names.append(sample_format)
    for part in (data[: 4 * _TAIL_SIZE], data[-_TAIL_SIZE:]):
        names += [marker for marker in _GPS_MARKERS if marker in part]
    return names[0].decode().strip(" ,") if names else None
