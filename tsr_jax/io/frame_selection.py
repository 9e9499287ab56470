"""Chooses frames by time among a video's packets, and the packets needed to decode them."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av

SKIPPABLE_CODECS = ("h264", "hevc", "mjpeg")
_MAX_GROUP_SIZE = 1200  # packets that are buffered
_MIN_DROPPED_TAIL = 8  # packets; dropping fewer does not repay a restart of the decoder's threads
_TOLERANCE = 0.25  # fraction of the interval by which a reference frame may be preferred


class FrameTime(NamedTuple):
    index: int  # type: ignore[assignment]
    time: float  # seconds from the first frame
    spacing: float = math.inf  # seconds to the nearer neighbour, where known


class Timeline:
    """Turns presentation timestamps into strictly increasing times from 0."""

    def __init__(self) -> None:
        self.last = FrameTime(-1, 0.0)
        self._origin: float | None = None

    def advance(self, timestamp: float | None, frame_rate: float) -> FrameTime:
        """A missing timestamp, or one that jumps back as in joined files, follows the last."""
        is_first = self.last.index < 0
        time = 0.0 if is_first else self.last.time + 1 / frame_rate
        if timestamp is not None:
            if self._origin is None or timestamp - self._origin <= self.last.time:
                self._origin = timestamp - time
            time = timestamp - self._origin
        spacing = math.inf if is_first else time - self.last.time
        self.last = FrameTime(self.last.index + 1, time, spacing)
        return self.last


class PacketSelector:
    """Plans one group of pictures (GOP) at a time, before any of it is decoded."""

    def __init__(
        self, stream: av.VideoStream, frame_rate: float, get_interval: Callable[[float], float]
    ) -> None:
        self.selected: dict[int, FrameTime] = {}  # by pts; the consumer removes entries
        self._codec, self._frame_rate = stream.cctx.name, frame_rate
        self._has_length_prefix = (stream.cctx.extradata or b"")[:1] == b"\1"
        self._get_interval, self._timeline = get_interval, Timeline()
        self._due, self._interval = 0.0, 0.0

    def select(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet | None]:
        """The packets to decode. None asks for the decoder to be drained and reset."""
        is_restarted = True
        for group, following in _split_groups(packets):
            if self._timeline.last.index < 0:
                if not group[0].is_keyframe and following and following.is_keyframe:
                    continue  # a stream that was cut in the middle of a GOP
                group = [packet for packet in group if not _is_leading(packet, group)]
            # Leading frames refer to the previous GOP, which a restarted decoder lacks.
            usable = [p for p in group if not (is_restarted and _is_leading(p, group))]
            disposable = self._find_disposable(usable)
            chosen = self._choose_frames(group, usable, disposable, is_last=following is None)
            count = max(
                (i + 1 for i, packet in enumerate(usable) if packet.pts in chosen), default=0
            )
            can_drop_tail = following is not None and following.is_keyframe
            is_tail_dropped = can_drop_tail and (
                len(usable) - count >= _MIN_DROPPED_TAIL or self._codec == "mjpeg"
            )
            for packet in usable[:count] if is_tail_dropped else usable:
                if packet.pts in chosen or packet.pts not in disposable:
                    yield packet
            is_restarted = is_tail_dropped
            if is_restarted and self._codec != "mjpeg":
                yield None

    def _choose_frames(
        self, group: list[av.Packet], usable: list[av.Packet], disposable: set, *, is_last: bool
    ) -> set[int]:
        usable_pts = {packet.pts for packet in usable}
        frames: list[tuple[int, FrameTime]] = []
        for pts in sorted({p.pts for p in group if p.pts is not None and not p.is_discard}):
            frame = self._timeline.advance(pts * float(group[0].time_base), self._frame_rate)
            if frames:
                previous = frames[-1][1]
                frames[-1] = (
                    frames[-1][0],
                    previous._replace(spacing=min(previous.spacing, frame.spacing)),
                )
            if pts in usable_pts:
                frames.append((pts, frame))
        times, chosen, first = [frame.time for _, frame in frames], set(), 0
        while first < len(frames) and (is_last or self._due < times[-1] + 0.5 / self._frame_rate):
            tolerance = _TOLERANCE * min(self._interval, 1)
            start = max(min(bisect.bisect(times, self._due - tolerance), len(frames)) - 1, first)
            stop = max(bisect.bisect(times, self._due + tolerance) + 1, start + 1)
            _, best = min(
                (
                    abs(times[index] - self._due) + tolerance * (frames[index][0] in disposable),
                    index,
                )
                for index in range(start, min(stop, len(frames)))
            )
            pts, frame = frames[best]
            self.selected[pts] = frame
            chosen.add(pts)
            self._interval = min(self._get_interval(frame.time), 1e9)
            self._due, first = frame.time + self._interval, best + 1
        return chosen

    def _find_disposable(self, packets: list[av.Packet]) -> set[int | None]:
        """The pts of the frames that no other frame refers to."""
        headers = {packet.pts: self._read_slice_header(packet) for packet in packets}
        if self._codec == "h264":
            return {pts for pts, header in headers.items() if header and not header[0] & 0x60}
        # H.265's even types are unreferenced within their temporal layer, but not by higher ones.
        top_layer = max((header[1] & 7 for header in headers.values() if header), default=0)
        return {
            pts
            for pts, header in headers.items()
            if header and header[0] >> 1 in range(0, 16, 2) and header[1] & 7 == top_layer
        }

    def _read_slice_header(self, packet: av.Packet) -> bytes | None:
        """The two header bytes of the first slice, unless a parameter set precedes it."""
        head, offset = bytes(memoryview(packet)[:4096]), 0
        while self._codec != "mjpeg":
            if self._has_length_prefix:
                start = offset + 4
                offset = start + int.from_bytes(head[offset:start])
            else:
                start = offset = head.find(b"\0\0\1", offset) + 3
            if start < 3 or len(header := head[start : start + 2]) < 2:
                break
            kind = header[0] & 31 if self._codec == "h264" else header[0] >> 1
            if kind in ((1, 5) if self._codec == "h264" else range(32)):
                return header
            if kind in ((7, 8) if self._codec == "h264" else (32, 33, 34)):
                break
        return None


def _is_leading(packet: av.Packet, group: list[av.Packet]) -> bool:
    return group[0].is_keyframe and (packet.pts or 0) < (group[0].pts or 0)


def _split_groups(
    packets: Iterable[av.Packet],
) -> Iterator[tuple[list[av.Packet], av.Packet | None]]:
    """Each GOP in decoding order, and the packet after it."""
    group: list[av.Packet] = []
    max_pts = -math.inf
    for packet in packets:
        if packet.pts is None:
            packet.pts = int(max_pts) + (packet.duration or 1) if group else 0
        # An overlong GOP is split where no later packet is shown before an earlier one.
        is_full = len(group) >= _MAX_GROUP_SIZE and packet.pts > max_pts
        if group and (packet.is_keyframe or is_full):
            yield group, packet
            group, max_pts = [], -math.inf
        group.append(packet)
        max_pts = max(max_pts, packet.pts)
    if group:
        yield group, None
