"""An inventory's rows: each sign with the views that identify it in any later run."""

import functools
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from tsr_jax.surveying.results import SurveyedSign, TrackRecord

_FINGERPRINT_BYTES = 1 << 16


class View(NamedTuple):
    """The best view of a sign in one pass. The fields are stored keys."""

    recording: str  # fingerprint of the video, or of the first photo of a sequence
    file: str  # fingerprint of the video or photo
    start: float  # of the pass, in seconds into the recording
    end: float
    time: float | None  # of the view; None for a photo
    box: tuple[float, ...]  # left, top, right and bottom, as fractions of the frame


@dataclass(frozen=True)
class Entry:
    """`sign` includes the reviewer's corrections, and `detected` is the sign without them."""

    sign: SurveyedSign
    views: tuple[View, ...] = ()  # the earliest first
    record: TrackRecord | None = None  # None for a sign that this run did not see
    previous: Entry | None = None  # the same spot in an earlier survey or drive
    origin: Entry | None = None  # the sign that it replaced in this run's earliest drive
    detected: SurveyedSign | None = None
    edit: dict[str, Any] | None = None
    is_rejected: bool = False

    @classmethod
    def from_record(cls, record: TrackRecord) -> Self:
        passes = [
            (each.sign.first_seen or "", _create_view(each)) for each in record.passes or [record]
        ]
        passes.sort(key=lambda each: (each[0], each[1].recording, each[1].start))
        return cls(record.sign, tuple(view for _, view in passes), record)

    def update_sign(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced in `sign` and in `detected`."""
        detected = self.detected and replace(self.detected, **fields)
        return replace(self, sign=replace(self.sign, **fields), detected=detected)


def compute_fingerprint(path: str) -> str:
    """Identify a file by its size and both its ends, so that it may be moved, renamed or copied."""
    try:
        status = Path(path).stat()
        return _hash_file(path, status.st_ino, status.st_size, status.st_mtime_ns)
    except OSError:  # removed since it was searched
        return hashlib.sha256(ascii(Path(path).name).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=4096)
def _hash_file(path: str, inode: int, size: int, modification_time: int) -> str:
    with Path(path).open("rb") as file:
        head = file.read(_FINGERPRINT_BYTES)
        file.seek(max(size - _FINGERPRINT_BYTES, 0))
        return hashlib.sha256(b"%d" % size + head + file.read()).hexdigest()[:16]


def _create_view(record: TrackRecord) -> View:
    sign, (start, end) = record.sign, record.time_span
    box = tuple(
        round(edge / side, 4) for edge, side in zip(sign.box, tuple(record.size) * 2, strict=True)
    )
    fingerprints = compute_fingerprint(record.recording), compute_fingerprint(sign.path)
    return View(*fingerprints, round(start, 2), round(end, 2), sign.time, box)
