"""Which files are videos, and the videos and images under a directory."""

import os
from collections.abc import Sequence
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.io.file_discovery import find_files, has_image_suffix, is_image_entry

# The lenses' unstitched images, and the program that converts them.
_RAW_PANORAMA_CONVERTERS = {
    ".360": "GoPro Player",
    ".insv": "Insta360 Studio",
    ".insp": "Insta360 Studio",
    ".osv": "DJI Studio",
}
RAW_PANORAMA_SUFFIXES = tuple(_RAW_PANORAMA_CONVERTERS)
VIDEO_SUFFIXES = (
    ".mp4", ".mov", ".m4v", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".ts", ".mts",
    ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dv",
    ".h264", ".264", ".h265", ".265", ".hevc", *RAW_PANORAMA_SUFFIXES,
)  # fmt: skip
# A camera's thumbnails and low-resolution copies of its videos.
_PREVIEW_SUFFIXES = (".thm", ".lrv", ".lrf")
# The first bytes of Matroska, ASF, FLV and MPEG program streams.
_SIGNATURES = (b"\x1a\x45\xdf\xa3", b"\x30\x26\xb2\x75", b"FLV\1", b"\0\0\1\xba")
_VIDEO_BRANDS = (b"isom", b"mp41", b"mp42", b"avc1", b"qt  ", b"XAVC")


def is_video(path: str | os.PathLike[str]) -> bool:
    """By the suffix, or for an unknown suffix by the file's first bytes."""
    name = os.fspath(path).lower()
    if name.endswith(VIDEO_SUFFIXES):
        return True
    if has_image_suffix(name) or not Path(path).is_file():
        return False
    try:
        with Path(path).open("rb") as file:
            head = file.read(12)
    except OSError:
        return False
    is_mp4 = head[4:8] == b"ftyp" and head[8:] in _VIDEO_BRANDS
    return is_mp4 or head.startswith(_SIGNATURES) or head[8:] == b"AVI "


def make_raw_panorama_error(path: Path) -> UserError:
    converter = _RAW_PANORAMA_CONVERTERS.get(path.suffix.lower(), "GoPro Player")
    return UserError(
        f"{path} is a raw 360-degree recording, whose lenses are not stitched. Convert it to an "
        f"equirectangular MP4 or JPEG with {converter}, and export its GPS track for --gpx."
    )


def list_recordings(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Expand the directories among `paths` to their videos and images, and log what is skipped."""
    names = [os.fspath(path) for path in paths]
    if not (names and all(names)):  # an unset variable must not mean the working directory
        raise UserError("Name the images, the videos or their directory, as FILE_OR_DIR.")
    if not (recordings := list(find_files(paths, _is_recording, "videos or images"))):
        raise UserError(f"There are no images or videos in {', '.join(names)}. Check the path.")
    return recordings


def _is_recording(entry: os.DirEntry[str]) -> bool:
    is_preview = entry.name.lower().endswith(_PREVIEW_SUFFIXES)
    return not is_preview and (is_video(entry.path) or is_image_entry(entry))
