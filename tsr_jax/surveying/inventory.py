"""Turns a survey's tracks into an inventory: ids, edits, changes and OpenStreetMap status."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tsr_jax.errors import format_items
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.inference.predictions import ClassIdentity
from tsr_jax.surveying import changes, geojson, review_page
from tsr_jax.surveying.edits import apply_edits, describe_unmatched, find_edits_files, read_edits
from tsr_jax.surveying.entries import Entry, compute_fingerprint
from tsr_jax.surveying.identity import Registry
from tsr_jax.surveying.osm_extract import read_extract
from tsr_jax.surveying.osm_matching import match_extract
from tsr_jax.surveying.result_cache import CACHE_DIRECTORY
from tsr_jax.surveying.results import Coverage, SurveyedSign, TrackRecord

type PathLike = str | os.PathLike[str]


class Inventory:
    """The constructor reads its files, and raises `UserError` for a bad one before it writes any.

    Call `add_unpositioned` any number of times, then `add_positioned` once, then `write_page`.
    """

    def __init__(
        self,
        *,
        previous: PathLike | None = None,
        osm: PathLike | None = None,
        edits: PathLike | None = None,
        save_dir: PathLike | None = None,
    ) -> None:
        self.entries: list[Entry] = []  # the rejected ones too
        self.warnings: list[str] = []
        self.unmatched_edits: list[str] = []
        self._directory = None if save_dir is None else Path(save_dir)
        self._previous_path = Path(previous) if previous else None
        self._previous = list(map(Entry, geojson.read_signs(Path(previous)))) if previous else []
        paths = find_edits_files(self._directory) if self._directory else []
        self._edits = read_edits([*paths, Path(edits)] if edits else paths)
        self._extract = read_extract(Path(osm)) if osm else None
        self._registry = Registry(
            self._directory and self._directory / CACHE_DIRECTORY / "ids.json"
        )
        self._previous_ids = {entry.sign.id for entry in self._previous}
        self._recordings: set[str] = set()
        if self._directory:
            self._page_path = review_page.prepare_directory(self._directory)
            if self._page_path.name != review_page.NAME:
                self.warnings.append(
                    f"{self._directory / review_page.NAME} is from release 0.2.0, whose edits "
                    f"exist only in a browser, so it is kept. The page is {self._page_path.name}."
                )

    def add_unpositioned(self, records: Sequence[TrackRecord]) -> list[SurveyedSign]:
        """Return the final signs of `records`, which have no position, less the rejected ones."""
        entries = [
            replace(Entry.from_record(record), is_rejected=self._is_rejected(record.recording))
            for record in records
        ]
        entries = self._registry.assign_ids(apply_edits(entries, self._edits))
        return self._append(
            [
                e.update_sign(status="unchanged") if e.sign.id in self._previous_ids else e
                for e in entries
            ]
        )

    def add_positioned(
        self,
        records: Sequence[TrackRecord],
        coverages: Sequence[Coverage],
        merge: Callable[[list[TrackRecord]], list[TrackRecord]],
    ) -> list[SurveyedSign]:
        """Return the final signs of all positioned `records`, then the rest of `previous`.

        `coverages` are the searched recordings, and `merge` merges the repeats of one date.
        """
        paths = {each.recording for each in records} | {each.recording for each in coverages}
        rejected_paths = set(filter(self._is_rejected, paths))
        coverages = [each for each in coverages if each.recording not in rejected_paths]
        kept = [record for record in records if record.recording not in rejected_paths]
        entries = apply_edits(changes.combine_drives(kept, coverages, merge), self._edits)
        if self._previous_path:
            listed_ids = {entry.sign.id for entry in self.entries}
            previous = [entry for entry in self._previous if entry.sign.id not in listed_ids]
            standing = [entry for entry in entries if entry.sign.status != "missing"]
            entries = changes.compare_surveys(previous, standing, coverages)
            seen = [entry for entry in entries if entry.record]
            entries = seen + apply_edits([e for e in entries if not e.record], self._edits)
        entries = self._registry.assign_ids(entries)

        # The page lists the signs of rejected recordings, so that a reviewer can restore them.
        dropped = [record for record in records if record.recording in rejected_paths]
        rejected = [
            replace(e, is_rejected=True) for e in changes.combine_drives(dropped, [], merge)
        ]
        entries += self._registry.assign_ids(apply_edits(rejected, self._edits), register=False)

        if self._extract:
            matches = match_extract([entry.sign for entry in entries], self._extract)
            entries = [
                entry.update_sign(osm_status=match.status, osm_id=match.element)
                for entry, match in zip(entries, matches, strict=True)
            ]
        signs = self._append(entries)
        self._collect_warnings()
        return signs

    def write_page(
        self,
        get_image_paths: Callable[[TrackRecord], tuple[Path, Path]],
        polylines: Sequence[Sequence[GeoPosition]],
        classes: Sequence[ClassIdentity],
        notes: Sequence[str],
    ) -> Path:
        """Write the ids, the crops and the review page to `save_dir`, and return the page's path.

        `get_image_paths` gives a record's crop and frame; `notes` are shown above the list.
        """
        self._registry.save()
        path = self._page_path
        images = review_page.ImageSources(get_image_paths, path.parent, self._previous_path)
        review_page.write_page(path, self.entries, images, self._edits, polylines, classes, notes)
        return path

    def _is_rejected(self, recording: str) -> bool:
        self._recordings.add(fingerprint := compute_fingerprint(recording))
        return fingerprint in self._edits.rejected_recordings

    def _append(self, entries: list[Entry]) -> list[SurveyedSign]:
        if self._directory:
            entries = [
                e.update_sign(crop=review_page.format_crop_link(e.sign)) if e.record else e
                for e in entries
            ]
        self.entries += entries
        return [entry.sign for entry in entries if not entry.is_rejected]

    def _collect_warnings(self) -> None:
        self.unmatched_edits = describe_unmatched(self._edits, self._recordings)
        if self.unmatched_edits:
            self.warnings.append(
                f"Edits whose sign or recording was not found: {len(self.unmatched_edits):,}. They "
                f"stay in the edits file: {format_items(self.unmatched_edits, 20, '; ')}."
            )
        signs = [entry.sign for entry in self.entries if entry.record]
        count = sum(sign.latitude is None for sign in signs)
        if count and (self._previous_path or self._extract):
            self.warnings.append(
                f"Signs without the position that --previous and --osm need: {count:,}."
            )
        count = sum(sign.osm_status is None for sign in signs) - count
        if count and self._extract:
            self.warnings.append(
                f"Signs outside the bounds of --osm, with no osm_status: {count:,}."
            )
