"""Finds the box columns of a table. Unrecognized columns that may be a box are an error."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tsr_jax.io.tables import Row, Sheet, normalize_heading

_BOX = "boundingbox|bndbox|bbox|box|bb|rect|rectangle|crop|roi|region"
_AROUND = re.compile(rf"(?:({_BOX}))?(.+?)({_BOX}|px|pixels?)?")
_NAMES = {
    "left": "left|xmin|minx|x1|x|posx|xpos|xtl|tlx|xleft|startx|xstart|upperleftcornerx|topleftx",
    "top": "top|ymin|miny|y1|y|posy|ypos|ytl|tly|ytop|starty|ystart|upperleftcornery|toplefty",
    "right": "right|xmax|maxx|x2|xbr|brx|xright|rightx|endx|xend|lowerrightcornerx|bottomrightx",
    "bottom": "bottom|ymax|maxy|y2|ybr|bry|ybottom|endy|yend|lowerrightcornery|bottomrighty",
    "centre x": "cx|xc|xcenter|centerx|xcentre|centrex",
    "centre y": "cy|yc|ycenter|centery|ycentre|centrey",
    "width": "w|width",
    "height": "h|height",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split("|")}
_FROM_ZERO = {"x0": "left", "y0": "top", "x1": "right", "y1": "bottom"}
_FORMS = (
    ("left", "top", "right", "bottom"),
    ("left", "top", "width", "height"),
    ("centre x", "centre y", "width", "height"),
)
_SIZES = ("width", "height")  # without a prefix, these are the image's
_GTSRB_MARGIN = re.compile(r"roi\.[xy][12]", re.IGNORECASE)  # its images are used whole
_BOX_WORD = re.compile(rf"(?<![a-z])({_BOX}|boxes|bboxes|bounds|coord\w*|polygon|points)(?![a-z])")
_AXIS_WORD = re.compile(r"(?<![a-z])([xy]|left|top|right|bottom|[xy]m(in|ax)|row|col)(?![a-z])")
_NO_EDGE = re.compile(r"id|index|.*(width|height)|size|bytes|lat\w*|lon\w*|year|month|day|hour")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_SAMPLE_ROW_COUNT = 200  # rows
_REMEDY = "Name them left, top, right and bottom, in pixels; or remove them to use whole images."


@dataclass(frozen=True)
class BoxColumns:
    indices: dict[str, int]  # in the order of one of `_FORMS`

    def parse_box(self, row: Row) -> tuple[float, ...] | None:
        """Return left, top, right and bottom, or None if all of the box's cells are empty."""
        if row.cells.keys().isdisjoint(self.indices):
            return None
        if missing := [role for role in self.indices if role not in row.cells]:
            raise row.make_error(f"the box has no {missing[0]}. Give left, top, right and bottom.")
        left, top, right, bottom = map(row.parse_number, self.indices)
        if "centre x" in self.indices:
            left, top = left - right / 2, top - bottom / 2
        if "width" in self.indices:
            right, bottom = left + right, top + bottom
        if max(right, bottom) < 2 and right > left:
            raise row.make_error("left, top, right and bottom must be in pixels, not normalized.")
        if right - left <= 1 or bottom - top <= 1:
            raise row.make_error("the box is empty. Give left, top, right and bottom in pixels.")
        return left, top, right, bottom


def find_box_columns(sheet: Sheet, taken: Collection[int]) -> BoxColumns | None:
    headings = {
        index: heading
        for index, heading in enumerate(sheet.header)
        if index not in taken and not _GTSRB_MARGIN.fullmatch(heading)
    }
    roles = _assign_roles(headings)
    for form in _FORMS:
        if roles.keys() >= set(form):
            for first, *others in (roles[role] for role in form):
                if others:
                    raise sheet.make_error(
                        f"{headings[first]} and {headings[others[0]]} are of two boxes. Remove one."
                    )
            return BoxColumns({role: roles[role][0] for role in form})
    incomplete = [index for role in roles if role not in _SIZES for index in roles[role]]
    if suspects := _find_suspect_columns(sheet, headings, incomplete):
        names = ", ".join(headings[index] for index in sorted(suspects))
        raise sheet.make_error(
            f"the columns {names} may be a box, but are not understood. {_REMEDY}"
        )
    return None


def _assign_roles(headings: dict[int, str]) -> dict[str, list[int]]:
    parts = {index: _parse_heading(heading) for index, heading in headings.items()}
    known = _ROLES | _FROM_ZERO if any(name == "x0" for name, _ in parts.values()) else _ROLES
    roles: dict[str, list[int]] = {}
    for index, (name, _) in parts.items():
        if name in known:
            roles.setdefault(known[name], []).append(index)
    for role in roles.keys() & _SIZES:  # bbox_width or w is the box's, where width is the image's
        box_indices = [
            index for index in roles[role] if parts[index][1] or len(parts[index][0]) == 1
        ]
        edges_say_box = any(
            parts[index][1] for index in roles.get("left", roles.get("centre x", []))
        )
        roles[role] = box_indices or ([] if edges_say_box else roles[role])
    return {role: indices for role, indices in roles.items() if indices}


def _parse_heading(heading: str) -> tuple[str, bool]:
    """Return `heading` without its affixes, and whether they denote a box."""
    key = normalize_heading(heading)
    if key in _ROLES or not (match := _AROUND.fullmatch(key)):
        return key, False
    return match[2], bool(match[1] or re.fullmatch(_BOX, match[3] or ""))


def _find_suspect_columns(
    sheet: Sheet, headings: dict[int, str], incomplete: list[int]
) -> list[int]:
    """Return the indices of columns whose headings or values suggest a box."""
    filled = (
        cells
        for _, cells in sheet.iterate_records()
        if any(cells[index:][:1] for index in headings)
    )
    rows = [
        [
            cells[index] if index in headings and index < len(cells) else ""
            for index in range(len(sheet.header))
        ]
        for cells in itertools.islice(filled, _SAMPLE_ROW_COUNT)
    ]
    numbers = {
        index: max((len(_NUMBER.findall(row[index])) for row in rows), default=0)
        for index in headings
    }
    words = {
        index: re.sub("(?<=[a-z])(?=[A-Z])", " ", headings[index]).lower()
        for index in headings
        if numbers[index]
    }
    boxes = [index for index in words if _BOX_WORD.search(words[index])]
    axes = [index for index in words if index in boxes or _AXIS_WORD.search(words[index])]
    lists = [
        index
        for index in words
        if any(_is_list(row[index], named=index in boxes or words[index] == "") for row in rows)
    ]
    if (
        suspects := [index for index in incomplete if numbers[index]]
        or lists
        or (axes if len(axes) >= 4 else [])
    ):
        return suspects
    hidden = {index for index in headings if _NO_EDGE.fullmatch(normalize_heading(headings[index]))}
    first = find_box_like_columns(
        [["" if index in hidden else c for index, c in enumerate(r)] for r in rows]
    )
    return [] if first is None else list(range(first, first + 4))


def _is_list(cell: str, named: bool) -> bool:
    """Return whether `cell` holds a box such as [4, 4, 20, 20], rather than a date."""
    count = len(re.findall(r"\d+(?:\.\d+)?", cell))
    return count >= 4 if named else count == 4 and bool(re.fullmatch(r"[][()\d.,;\s]+", cell))


def find_box_like_columns(rows: Sequence[Sequence[str]]) -> int | None:
    """Return the first of four adjacent columns that hold a valid box in every row."""
    for first in range(min(map(len, rows), default=0) - 3):
        fours = [cells[first : first + 4] for cells in rows if any(cells[first : first + 4])]
        if fours and all(_NUMBER.fullmatch(cell) for four in fours for cell in four):
            numbers = [[float(cell.replace(",", ".")) for cell in four] for four in fours]
            if any(all(itertools.starmap(fits, numbers)) for fits in (_are_edges, _are_sizes)):
                return first
    return None


def _are_edges(left: float, top: float, right: float, bottom: float) -> bool:
    return 0 <= left < right and 0 <= top < bottom


def _are_sizes(left: float, top: float, width: float, height: float) -> bool:
    sign_like = min(width, height) >= max(4, width / 5, height / 5)
    return sign_like and min(left, top) >= 0
