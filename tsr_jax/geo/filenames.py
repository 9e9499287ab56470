"""What cameras encode in file names: the start time, the channel and the chapter."""

import contextlib
import re
from datetime import datetime
from pathlib import Path

_TIME = r"(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
# Year, month, day and time of day, in order of precedence.
_TIMESTAMPS = (
    # 20240503_142233, 2024_0503_142233, 2024-05-03 at 14.22.33, 20240503142233
    re.compile(rf"(?<!\d)20(\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_ T]{{0,2}}| at ){_TIME}"),
    # FILE240503-142233F, 240503_142233_001_FH, 24-05-03_14-22-33
    re.compile(rf"(?<!\d)([1-3]\d)[-_]?(\d\d)[-_]?(\d\d)[-_ T]{_TIME}(?!\d)"),
    # FILE240503142233F; a bare number of twelve digits could be anything
    re.compile(rf"(?<=[A-Za-z])_?([1-3]\d)(\d\d)(\d\d){_TIME}(?!\d)"),
)
_MILLISECONDS = re.compile(r"PXL_\d{8}_\d{6}(\d{3})")
_CHANNEL_YAWS = {
    "front": 0.0, "forward": 0.0, "rear": 180.0, "back": 180.0, "interior": 180.0,
    "inside": 180.0, "cabin": 180.0, "left": 270.0, "right": 90.0, "left_pillar": 300.0,
    "right_pillar": 60.0, "left_repeater": 215.0, "right_repeater": 145.0,
}  # fmt: skip
_CHANNEL_WORD = rf"({'|'.join(_CHANNEL_YAWS)})(?:[-_ ]?(?:cam|camera|view))?"
# After a counter or a time; with BlackVue's mode letter (_NR) or Nextbase's quality letter (_RH).
_CHANNEL_LETTER = re.compile(r"\d[-_\d]\d\d?[-_]?[nepmt]?([frbi])[hl]?$")
_VANTRUE_CHANNEL = re.compile(r"\d{3}_[nept]_([abc])$")
# GH020345.MP4 is chapter 2 of recording 345. Up to HERO5, GP010345.MP4 follows GOPR0345.MP4.
_GOPRO = re.compile(r"(?:GOPR|G([HXPSL])(\d\d))(\d{4})", re.IGNORECASE)


def parse_timestamp(name: str) -> datetime | None:
    """The date and time in a file name, without a zone."""
    for pattern in _TIMESTAMPS:
        for match in pattern.finditer(name):
            year, month, day, hour, minute, second = map(int, match.groups())
            fraction = _MILLISECONDS.match(name)
            microsecond = int(fraction[1]) * 1000 if fraction else 0
            with contextlib.suppress(ValueError):
                return datetime(2000 + year, month, day, hour, minute, second, microsecond)
    return None


def parse_yaw(path: Path) -> float | None:
    """Degrees from the direction of travel to a dashcam channel's view: 0 front, 180 rear.

    Without a time in the name, words such as back and letters such as B are too ambiguous.
    """
    stem, directory = path.stem.lower(), path.absolute().parent.name.lower()
    is_dashcam = parse_timestamp(path.name) is not None
    if match := _VANTRUE_CHANNEL.search(stem):
        return 0.0 if match[1] == "a" else 180.0
    if (match := _CHANNEL_LETTER.search(stem)) and (is_dashcam or match[1] in "fr"):
        return 0.0 if match[1] == "f" else 180.0
    match = re.fullmatch(rf"(?:.*\d[-_ ]?)?{_CHANNEL_WORD}(?:[-_ ]?\d[-\d_ .t]*)?", stem)
    if match and (is_dashcam or match[1] in ("front", "rear")):
        return _CHANNEL_YAWS[match[1]]
    if re.search(r"(?<![a-z])rear(?:cam|camera|view)?(?![a-z])", stem):
        return 180.0
    if match := re.fullmatch(_CHANNEL_WORD, directory):
        is_channel = match[1] in ("front", "rear") or (is_dashcam and match[1] not in "left right")
        return _CHANNEL_YAWS[match[1]] if is_channel else None
    return {"f": 0.0, "r": 180.0}.get(directory) if is_dashcam else None


def parse_gopro_chapter(name: str) -> tuple[str, int] | None:
    """A key shared by a GoPro recording's chapters, and this chapter's index from 0."""
    if not (match := _GOPRO.match(name)):
        return None
    encoding = (match[1] or "P").upper()
    key = encoding + name[match.start(3) :].upper()
    return key, max(int(match[2] or 0) - (encoding != "P"), 0)


def get_series_key(path: Path) -> tuple[Path, str]:
    """Equal for the files that one channel of one camera writes to a directory."""
    if chapter := parse_gopro_chapter(path.name):
        return path.parent, chapter[0]
    # The number in cam2 or ch2 names a channel. All others are times and counters.
    pattern = r"(?i)((?<![a-z])(?:cam|camera|ch|channel)[-_]?\d\d?(?!\d))|\d+"
    return path.parent, re.sub(pattern, lambda match: match[1] or "0", path.stem) + path.suffix


def get_sort_key(path: Path) -> list[int]:
    """Orders the files of one series as they were recorded."""
    if chapter := parse_gopro_chapter(path.name):
        return [chapter[1]]
    return [int(number) for number in re.findall(r"\d+", path.stem)]
