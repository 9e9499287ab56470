"""Compares a survey with an earlier one: what is new, changed, missing or unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from tsr_jax.geo import spatial_index as spatial
from tsr_jax.surveying import matching
from tsr_jax.surveying.entries import Entry
from tsr_jax.surveying.identity import derive_ids
from tsr_jax.surveying.results import Coverage, SurveyedSign, TrackRecord

MIN_DRIVE_GAP = 6 * 3600.0  # seconds; a drive may run past midnight
VIEW_RANGE, MAX_VIEW_RANGE = 25.0, 60.0  # meters; a sign seen from farther gets a longer range
MAX_VIEW_ANGLE = 65.0  # degrees between the sign's direction and the camera
MAX_PATH_OFFSET = 14.0  # meters between two drives along one road, GPS error included
MAX_SIDE_OFFSET = 18.0  # meters from the camera's path to a sign whose earlier path is unknown
_BATCH_SIZE = 500  # signs; bounds the memory of many laps


def find_covered(signs: Sequence[SurveyedSign], coverages: Sequence[Coverage]) -> np.ndarray:
    """Return whether a camera had each sign's face in view, on the sign's own road.

    A drive that is older than a sign's `last_seen` does not count.
    """
    is_covered = np.zeros(len(signs), bool)
    if not (signs and coverages):
        return is_covered
    counts = [len(coverage.headings) for coverage in coverages]
    positions = np.concatenate([coverage.positions.reshape(-1, 2) for coverage in coverages])
    headings = np.concatenate([coverage.headings for coverage in coverages])
    fields_of_view = np.repeat([coverage.field_of_view for coverage in coverages], counts)
    times = np.repeat([c.start.timestamp() if c.start else np.inf for c in coverages], counts)
    is_panorama = fields_of_view >= 360
    index = spatial.SpatialIndex(positions, MAX_VIEW_RANGE)
    for start in range(0, len(signs), _BATCH_SIZE):
        batch = signs[start : start + _BATCH_SIZE]
        old = matching.SignArrays.from_signs(batch)
        last_seen = np.array([_parse_time(sign.last_seen) for sign in batch])
        old_ranges = np.hypot(*spatial.compute_offsets(old.cameras, old.positions).T)
        rows, poses = index.find_pairs(old.positions)
        offsets = spatial.compute_offsets(positions[poses], old.positions[rows])
        distances, bearings = np.hypot(*offsets.T), spatial.compute_bearings(offsets)
        travel = old.travel_headings[rows]
        axes = np.where(np.isfinite(travel), travel, headings[poses])
        right = np.nan_to_num(spatial.compute_unit_vectors(axes + 90))
        sides, old_sides = (offsets * right).sum(axis=1), old.lateral_offsets[rows]
        is_on_same_road = np.where(
            np.isfinite(old_sides),
            np.abs(sides - old_sides) <= MAX_PATH_OFFSET,
            np.abs(sides) <= MAX_SIDE_OFFSET,
        )
        is_facing = is_panorama[poses] | (
            np.isfinite(headings[poses])
            & (spatial.compute_angles(bearings, headings[poses]) <= fields_of_view[poses] / 2)
            & (spatial.compute_angles(headings[poses], axes) <= matching.MAX_DIRECTION_DIFFERENCE)
        )
        is_visible = (
            (distances <= np.fmax(VIEW_RANGE, old_ranges[rows] + 10))
            & (spatial.compute_angles(bearings, old.directions[rows] + 180) <= MAX_VIEW_ANGLE)
            & (times[poses] + MIN_DRIVE_GAP > last_seen[rows])
        )
        is_covered[start + rows[is_on_same_road & is_facing & is_visible]] = True
    return is_covered


def compare_surveys(
    previous: Sequence[Entry], current: Sequence[Entry], coverages: Sequence[Coverage]
) -> list[Entry]:
    """Return `current` with a `status` and inherited ids, then the unmatched signs of `previous`.

    A sign that `previous` already lists as missing is left out, unless it is seen again.
    """
    matches = _match_entries(current, previous)
    results, inherited = [], set()
    for row, entry in enumerate(current):
        old = previous[matches[row]] if row in matches else None
        is_same = old is not None and matching.is_same_class(entry.sign, old.sign)
        if old is None or (entry.is_rejected and not is_same):
            results.append(
                replace(entry, previous=None).update_sign(status="new", previous_name=None)
            )
        elif is_same or not _is_outdated(entry.sign, old.sign):
            inherited.add(matches[row])
            entry = _inherit(entry, old, is_same)
            results.append(
                entry.update_sign(status="new") if old.sign.status == "missing" else entry
            )
    remaining = [
        old
        for row, old in enumerate(previous)
        if row not in inherited and old.sign.status != "missing"
    ]
    is_covered = find_covered([old.sign for old in remaining], coverages)
    return results + [
        _mark_missing(old) if covered else old.update_sign(status="not_surveyed")
        for old, covered in zip(remaining, is_covered, strict=True)
    ]


def combine_drives(
    records: Sequence[TrackRecord],
    coverages: Sequence[Coverage],
    merge: Callable[[list[TrackRecord]], list[TrackRecord]],
) -> list[Entry]:
    """Merge repeats within each date, and let each later date say what stands on its roads.

    Only a sign on a road that was driven on several dates gets a `status`.
    """
    drive_indices = _group_by_date(coverages)
    last_drive = max(drive_indices.values(), default=0)  # undated recordings count as the newest
    drives: list[tuple[list[TrackRecord], list[Coverage]]] = [
        ([], []) for _ in range(last_drive + 1)
    ]
    for record in records:
        drives[drive_indices.get(record.recording, last_drive)][0].append(record)
    for coverage in coverages:
        drives[drive_indices.get(coverage.recording, last_drive)][1].append(coverage)

    entries: list[Entry] = []
    earlier_coverages: list[Coverage] = []
    for drive_records, drive_coverages in drives:
        current = list(map(Entry.from_record, merge(drive_records)))
        if not (entries or earlier_coverages):
            entries, earlier_coverages = current, drive_coverages
            continue
        matches = _match_entries(current, entries)
        undated = [replace(entry.sign, last_seen=None) for entry in current]
        was_covered = find_covered(undated, earlier_coverages)
        is_covered = find_covered([entry.sign for entry in entries], drive_coverages)
        for row in set(np.flatnonzero(is_covered).tolist()).difference(matches.values()):
            entries[row] = _mark_missing(entries[row])
        for row, entry in enumerate(current):
            if row in matches:
                entries[matches[row]] = _merge_dates(entry, entries[matches[row]])
            else:
                entries.append(entry.update_sign(status="new") if was_covered[row] else entry)
        earlier_coverages += drive_coverages
    return entries


def _group_by_date(coverages: Sequence[Coverage]) -> dict[str, int]:
    """Map each dated recording to the index of its drive, in chronological order."""
    dated = [(c.start.timestamp(), c.recording, c.positions) for c in coverages if c.start]
    indices: dict[str, int] = {}
    drive, previous_start = 0, np.inf
    for start, recording, positions in sorted(dated, key=lambda each: each[0]):
        if start - previous_start >= MIN_DRIVE_GAP:
            longitudes = positions.reshape(-1, 2)[:, 1]
            solar_offset = 240 * next(iter(longitudes[np.isfinite(longitudes)].tolist()), 0.0)
            drive += (start + solar_offset) // 86_400 != (previous_start + solar_offset) // 86_400
        indices[recording], previous_start = drive, start
    return indices


def _match_entries(current: Sequence[Entry], previous: Sequence[Entry]) -> dict[int, int]:
    if not previous:
        return {}
    candidates = matching.find_candidates([e.sign for e in current], [e.sign for e in previous])
    # The same view gives the same id, even if its position has changed with a corrected clock.
    indices = {old.sign.id: index for index, old in enumerate(previous) if old.sign.id}
    for row, entry in enumerate(current if indices else ()):
        index = indices.get(next(derive_ids(entry)))
        if index is not None and matching.is_same_class(entry.sign, previous[index].sign):
            candidates.append((0.9999, row, index))
    # Only the same class brings back a missing sign.
    return matching.assign_greedily(
        each for each in candidates if each[0] < 1 or previous[each[2]].sign.status != "missing"
    )


def _inherit(entry: Entry, old: Entry, is_same: bool) -> Entry:
    """Return `entry` as the successor of `old`."""
    entry = replace(entry, previous=old)
    if not is_same:
        return entry.update_sign(id=old.sign.id, status="changed", previous_name=old.sign.name)
    entry = entry.update_sign(
        id=old.sign.id,
        status="unchanged",
        previous_name=None,
        first_seen=min(filter(None, (old.sign.first_seen, entry.sign.first_seen)), default=None),
        last_seen=max(filter(None, (old.sign.last_seen, entry.sign.last_seen)), default=None),
    )
    if entry.edit or not old.sign.review or old.sign.status == "missing":
        return entry
    if old.sign.position_error is None and old.sign.latitude is not None:  # moved by a reviewer
        position = {"latitude": old.sign.latitude, "longitude": old.sign.longitude}
        entry = entry.update_sign(**position, position_error=None)
    return entry.update_sign(review=old.sign.review)


def _merge_dates(entry: Entry, old: Entry) -> Entry:
    if not matching.is_same_class(entry.sign, old.sign):
        # It takes the earlier sign's id, so that adding a later drive to a command changes no id.
        origin = old.origin or Entry(old.sign, old.views)
        return replace(_inherit(entry, old, is_same=False), origin=origin)
    entry = _inherit(entry, old, is_same=True)
    entry = replace(entry, views=old.views + entry.views, origin=old.origin)
    return entry.update_sign(sightings=old.sign.sightings + entry.sign.sightings)


def _mark_missing(entry: Entry) -> Entry:
    missing = entry.update_sign(status="missing", previous_name=None, review=None)
    return replace(missing, previous=replace(entry, previous=None))


def _is_outdated(sign: SurveyedSign, other: SurveyedSign) -> bool:
    gap = _parse_time(other.last_seen) - _parse_time(sign.last_seen)
    return bool(sign.last_seen) and gap > MIN_DRIVE_GAP


def _parse_time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else float("-inf")
