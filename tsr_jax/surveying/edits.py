"""Reads the edits files that the review page saves, and applies them to signs."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from tsr_jax.errors import UserError
from tsr_jax.signs import codes, values
from tsr_jax.surveying.entries import Entry
from tsr_jax.surveying.identity import AnchorIndex, parse_anchor
from tsr_jax.surveying.matching import is_same_class
from tsr_jax.surveying.results import SurveyedSign

type Edit = dict[str, Any]

FORMAT, VERSION = "tsr-edits", 1
# Browsers number repeated downloads.
_FILE_NAME = re.compile(r"edits( ?\(\d+\)|[- ]\d+)?\.json", re.IGNORECASE)
_CORRECTION_KEYS = ("class", "value", "position")


@dataclass(frozen=True)
class Edits:
    """The newest edit of each sign and of each recording."""

    signs: list[Edit]
    recordings: list[Edit]
    index: AnchorIndex  # of `signs`

    @property
    def rejected_recordings(self) -> set[str]:
        return {edit["recording"] for edit in self.recordings if edit["rejected"]}

    @property
    def unmatched(self) -> list[Edit]:
        """The edits that `apply_edits` has found no sign for."""
        return [edit for row, edit in enumerate(self.signs) if row not in self.index.matched]


def find_edits_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*") if _FILE_NAME.fullmatch(path.name))


def read_edits(paths: Iterable[Path]) -> Edits:
    """Merge edits files, or raise `UserError` for one that is unreadable or malformed."""
    newest: dict[tuple[object, ...], tuple[float, Edit]] = {}
    for path in paths:
        for time, key, edit in _read_file(path):
            if key not in newest or time >= newest[key][0]:
                newest[key] = time, edit
    # Newest first: of two edits that fit one sign equally well, matching takes the first.
    edits = [edit for _, edit in sorted(newest.values(), key=lambda pair: -pair[0])]
    signs = [edit for edit in edits if "recording" not in edit]
    index = AnchorIndex([parse_anchor(edit["sign"]) for edit in signs])
    return Edits(signs, [edit for edit in edits if "recording" in edit], index)


def apply_edits(entries: Sequence[Entry], edits: Edits) -> list[Entry]:
    """Return `entries`, corrected. Each edit is applied at most once over all calls."""
    results, matches = list(entries), edits.index.match_entries(entries)
    # A sign from --previous may have no position to match by, or include its correction already.
    carried = {entry.sign.id: row for row, entry in enumerate(entries) if not entry.views}
    for index, anchor in enumerate(edits.index.anchors if carried else ()):
        row = carried.get(anchor.sign.id)
        if row is None or row in matches or index in edits.index.matched:
            continue
        versions = anchor.sign, apply_edit(anchor.sign, edits.signs[index])
        if any(is_same_class(version, entries[row].sign) for version in versions):
            matches[row] = index
            edits.index.matched.add(index)
    for row, index in matches.items():
        entry, edit = entries[row], edits.signs[index]
        was_missing = edit["sign"].get("status") == "missing"
        if was_missing != (entry.sign.status == "missing") and (
            was_missing or edit.get("verdict") == "accepted"
        ):
            edit = edit | {"verdict": None}  # it judged the opposite claim
        is_rejected = entry.is_rejected or edit.get("verdict") == "rejected"
        sign = apply_edit(entry.sign, edit)
        results[row] = replace(
            entry, sign=sign, detected=entry.sign, edit=edit, is_rejected=is_rejected
        )
    return results


def apply_edit(detected: SurveyedSign, edit: Edit) -> SurveyedSign:
    """Return the corrected sign. `resolveSign` in the page's edits.js gives the same result."""
    sign = detected
    if identity := edit.get("class"):
        fields = {key: identity.get(key) for key in ("class_id", "name", "meaning")}
        sign = replace(sign, **fields, confidence=None, value=None, unit=None)
    if reading := edit.get("value"):
        sign = replace(sign, value=reading["value"], unit=reading.get("unit"))
    if identity or reading:
        name = values.format_name(sign.name, sign.meaning, sign.value, sign.unit)
        code = codes.format_code(get_country(detected), sign.meaning, sign.value, sign.unit)
        code = codes.join_codes(code, [plate.code for plate in sign.plates])
        sign = replace(sign, name=name, code=code)
    if position := edit.get("position"):
        latitude, longitude = position["latitude"], position["longitude"]
        sign = replace(sign, latitude=latitude, longitude=longitude, position_error=None)
    if identity or reading or position:
        return replace(sign, review="corrected")
    return replace(sign, review="accepted") if edit.get("verdict") == "accepted" else sign


def get_country(sign: SurveyedSign) -> str | None:
    return sign.country or (sign.code and sign.code.partition(":")[0])


def describe_unmatched(edits: Edits, recordings: set[str]) -> list[str]:
    """Describe each edit that had no effect. `recordings` are the surveyed ones' fingerprints."""
    lines = []
    for edit in edits.unmatched:
        if edit.get("verdict") or any(map(edit.get, _CORRECTION_KEYS)):
            sign = parse_anchor(edit["sign"]).sign
            position = "" if sign.latitude is None else f" at {sign.latitude}, {sign.longitude}"
            lines.append(f"{sign.name} ({sign.id}){position}: {edit.get('verdict') or 'corrected'}")
    absent = edits.rejected_recordings - recordings
    names = [edit.get("name") for edit in edits.recordings if edit["recording"] in absent]
    return lines + [f"Recording {name}: rejected" for name in names]


def _read_file(path: Path) -> list[tuple[float, tuple[object, ...], Edit]]:
    """Return each edit with its timestamp and the key of what it edits."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read the edits file {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"The edits file {path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise UserError(f'{path} is not an edits file. "Save edits" on the review page writes one.')
    if (version := content.get("version")) != VERSION:
        raise UserError(
            f"{path} has version={version!r}, but this release reads version {VERSION}."
        )
    results = []
    try:
        for edit in [*content["edits"], *content.get("recordings", ())]:
            key = _validate_edit(edit)
            results.append((datetime.fromisoformat(edit["time"]).timestamp(), key, edit))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"Edit {len(results) + 1} of {path} is malformed: {reason}.") from None
    return results


def _validate_edit(edit: Edit) -> tuple[object, ...]:
    def require(key: str, value: object, *types: type, limit: float = math.inf) -> None:
        if type(value) not in types or (isinstance(value, int | float) and not abs(value) < limit):
            raise ValueError(f"{key}={value!r} is not allowed")

    if "recording" in edit:
        require("recording", edit["recording"], str)
        require("rejected", edit["rejected"], bool)
        return (edit["recording"],)
    if (verdict := edit.get("verdict")) not in (None, "accepted", "rejected"):
        raise ValueError(f"verdict={verdict!r} must be 'accepted' or 'rejected'")
    if identity := edit.get("class"):
        require("name", identity["name"], str)
        require("meaning", identity.get("meaning"), str, type(None))
        require("class_id", identity.get("class_id"), int, type(None))
    if reading := edit.get("value"):
        require("value", reading["value"], int, float, type(None))
        require("unit", reading.get("unit"), str, type(None))
    if position := edit.get("position"):
        require("latitude", position["latitude"], int, float, limit=90)
        require("longitude", position["longitude"], int, float, limit=180.000001)
    require("id", edit["sign"]["id"], str)
    sign = parse_anchor(edit["sign"]).sign
    return sign.id, sign.meaning or sign.name, sign.value  # an id outlives a change of the sign
