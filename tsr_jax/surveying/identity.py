"""Finds a sign again in another run, and gives each sign a lasting id.

An anchor is a sign as it was detected, with its views. Edits and the id registry store anchors.
"""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tsr_jax.io.atomic_write import write_text
from tsr_jax.surveying import matching
from tsr_jax.surveying.entries import Entry, View
from tsr_jax.surveying.geojson import parse_properties

ANCHOR_KEYS = (
    *("id", "name", "meaning", "value", "unit", "latitude", "longitude", "position_error"),
    *("direction", "camera_latitude", "camera_longitude", "heading", "first_seen", "status"),
)
_BUCKET_SECONDS = 10
_TIME_TOLERANCE = 1.0  # seconds by which other settings may shift a pass or its best view


def serialize_anchor(entry: Entry) -> dict[str, Any]:
    sign = entry.detected or entry.sign
    views = [view._asdict() for view in entry.views]
    return {key: getattr(sign, key) for key in ANCHOR_KEYS} | {"views": views}


def parse_anchor(anchor: dict[str, Any]) -> Entry:
    """Invert `serialize_anchor`. Raises `KeyError`, `TypeError` or `ValueError` if malformed."""
    views = []
    for view in anchor.get("views", ()):
        time = None if view["time"] is None else float(view["time"])
        left, top, right, bottom = map(float, view["box"])
        start, end = float(view["start"]), float(view["end"])
        if not 0 <= end - start < 1e6:
            raise ValueError(f"a view has start={start} and end={end}")
        files = str(view["recording"]), str(view["file"])
        views.append(View(*files, start, end, time, (left, top, right, bottom)))
    return Entry(parse_properties(anchor), tuple(views))


class AnchorIndex:
    """Matches entries to anchors, each anchor at most once over all calls."""

    def __init__(self, anchors: Sequence[Entry]) -> None:
        self.anchors = anchors
        self.matched: set[int] = set()
        self._views: dict[object, list[tuple[int, View]]] = defaultdict(list)
        for index, anchor in enumerate(anchors):
            for view in anchor.views:
                for key in _list_view_keys(view):
                    self._views[key].append((index, view))

    def match_entries(self, entries: Sequence[Entry]) -> dict[int, int]:
        """Map entry indices to anchor indices: by a shared view, or else by position and class."""
        if not self.anchors:
            return {}
        signs = [entry.detected or entry.sign for entry in entries]
        candidates = []
        for row, entry in enumerate(entries):
            for view in entry.views:
                nearby = {
                    each for key in _list_view_keys(view) for each in self._views.get(key, ())
                }
                for index, other in nearby:
                    is_same = matching.is_same_class(signs[row], self.anchors[index].sign)
                    if (cost := _compare_views(view, other, is_same)) is not None:
                        candidates.append((cost - 10, row, index))
        if any(sign.latitude is not None for sign in signs):
            anchor_signs = [anchor.sign for anchor in self.anchors]
            candidates += (
                (cost, row, index)
                for cost, row, index in matching.find_candidates(signs, anchor_signs)
                if cost < 1 and not _are_distinct_tracks(entries[row], self.anchors[index])
            )
        matches = matching.assign_greedily(c for c in candidates if c[2] not in self.matched)
        self.matched.update(matches.values())
        return matches


class Registry:
    """Assigns ids, and remembers them in `path` so that they outlast any change of the views."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._index = path, AnchorIndex(_read_anchors(path))
        self._registered = {anchor.sign.id: anchor for anchor in self._index.anchors}
        self._assigned: set[str | None] = set()

    def assign_ids(self, entries: Sequence[Entry], *, register: bool = True) -> list[Entry]:
        """Return `entries` with unique ids: their own, their edit's, the registry's or new ones."""
        matches = self._index.match_entries(entries)
        anchors = {row: self._index.anchors[index] for row, index in matches.items()}
        ids: dict[int, str] = {}
        for row, sign_id in itertools.chain(
            ((row, entry.sign.id) for row, entry in enumerate(entries)),
            ((row, entry.edit["sign"]["id"]) for row, entry in enumerate(entries) if entry.edit),
            ((row, anchor.sign.id) for row, anchor in anchors.items()),
        ):
            if sign_id and row not in ids and sign_id not in self._assigned:
                ids[row] = sign_id
                self._assigned.add(sign_id)
        # A threshold removes the least confident signs, so the others choose first.
        for row in sorted(range(len(entries)), key=lambda row: -_get_confidence(entries[row])):
            if row not in ids:
                ids[row] = next(
                    each for each in derive_ids(entries[row]) if each not in self._assigned
                )
                self._assigned.add(ids[row])

        results = []
        for row, entry in enumerate(entries):
            views, first_seen = _merge_history(entry, anchors.get(row))
            entry = entry.update_sign(id=ids[row], first_seen=first_seen)
            if register and entry.views:
                self._registered[ids[row]] = Entry(entry.detected or entry.sign, views)
            results.append(entry)
        return results

    def save(self) -> None:
        if self._path:
            anchors = list(map(serialize_anchor, self._registered.values()))
            write_text(self._path, json.dumps({"version": 1, "signs": anchors}))


def derive_ids(entry: Entry) -> Iterator[str]:
    """Yield ids that depend on the earliest view alone, and so on no path, position or setting."""
    entry = entry.origin or entry
    sign = entry.detected or entry.sign
    coarse: tuple[object, ...] = (sign.name, sign.latitude, sign.longitude)
    box = None
    if entry.views:
        view = entry.views[0]
        second, box = int(view.time or 0), view.box
        coarse = (view.file, second, _is_on_left(view), matching.get_family(sign))
    for key in itertools.chain([coarse], ((coarse, box, count) for count in itertools.count())):
        # The letter keeps spreadsheets and GIS tools from reading an id as a number.
        yield "s" + hashlib.sha256(json.dumps(key).encode()).hexdigest()[:13]


def _merge_history(entry: Entry, anchor: Entry | None) -> tuple[tuple[View, ...], str | None]:
    """Return the views and `first_seen` of `entry`, with those of absent recordings."""
    first_seen = entry.sign.first_seen
    files = {view.file for view in entry.views} | {view.recording for view in entry.views}
    absent = tuple(v for v in anchor.views if not {v.recording, v.file} & files) if anchor else ()
    # A recording that is surveyed again gives its own time, since its clock may be corrected.
    earlier = anchor.sign.first_seen if anchor and absent[:1] == anchor.views[:1] else None
    if earlier and (first_seen is None or earlier < first_seen):
        return absent + entry.views, earlier
    return entry.views + absent, first_seen


def _read_anchors(path: Path | None) -> list[Entry]:
    try:
        return list(map(parse_anchor, json.loads(path.read_bytes())["signs"])) if path else []
    except OSError, AttributeError, KeyError, TypeError, ValueError:  # ids are then derived again
        return []


def _get_confidence(entry: Entry) -> float:
    return (entry.detected or entry.sign).confidence or 0.0


def _list_view_keys(view: View) -> list[object]:
    first, last = view.start - _TIME_TOLERANCE, view.end + _TIME_TOLERANCE
    buckets = range(int(first // _BUCKET_SECONDS), int(last // _BUCKET_SECONDS) + 1)
    return [(view.recording, bucket) for bucket in buckets] + [view.file] * (view.time is None)


def _is_on_left(view: View) -> bool:
    return view.box[0] + view.box[2] < 1


def _may_be_same_track(a: View, b: View) -> bool:
    overlaps = max(a.start, b.start) <= min(a.end, b.end) + _TIME_TOLERANCE
    return a.recording == b.recording and overlaps and _is_on_left(a) == _is_on_left(b)


def _are_distinct_tracks(a: Entry, b: Entry) -> bool:
    """Whether a recording that shows both signs tells them apart."""
    pairs = [(x, y) for x in a.views for y in b.views if x.recording == y.recording]
    return bool(pairs) and not any(itertools.starmap(_may_be_same_track, pairs))


def _compare_views(a: View, b: View, is_same_class: bool) -> float | None:
    """Return a cost from 0 to 10 if the views may show one sign."""
    width, height = (min(a.box[i + 2], b.box[i + 2]) - max(a.box[i], b.box[i]) for i in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a.box, b.box))
    intersection = max(width, 0) * max(height, 0)
    iou = intersection / max(areas - intersection, 1e-12)
    delay = abs(a.end - b.end if a.time is None or b.time is None else a.time - b.time)
    if a.file == b.file and (a.time is None or delay < 0.1) and iou > 0.5:
        return 1 - iou + 0.1 * (not is_same_class)
    # Signs along a road leave the frame at similar boxes, so a long delay needs a long wait.
    is_stationary = iou > 0.5 and min(a.end, b.end) - max(a.start, b.start) > 10
    if is_same_class and _may_be_same_track(a, b) and (delay <= _TIME_TOLERANCE or is_stationary):
        return 3 - iou + min(delay, 5)
    return None
