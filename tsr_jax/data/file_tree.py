"""Lists a data directory's files, including zip members, without extracting them."""

import functools
import hashlib
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tsr_jax.errors import UserError, format_items
from tsr_jax.io.directory_walk import is_directory, is_hidden, walk_directory
from tsr_jax.io.file_discovery import has_image_suffix

PICKLE_SUFFIXES = (".p", ".pkl", ".pickle")
TABLE_SUFFIXES = (".csv", ".tsv")
MAX_MEMBER_BYTES = 2 * 2**30
MAX_EXPANSION = 200  # photos compress by a factor of 1 to 5
_MIN_EXPANSION_LIMIT = 256 * 2**20


class File(NamedTuple):
    name: str  # relative to the root, with "/"; a zip acts as a directory
    path: str
    member: str = ""  # its name in the zip at `path`

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def get_size(self) -> int:
        if self.member:
            return open_zip(self.path).getinfo(self.member).file_size
        return os.path.getsize(self.path) if os.path.isfile(self.path) else 0  # noqa: PTH113, PTH202

    def read(self, limit: int) -> bytes:
        if (size := self.get_size()) > limit:
            raise UserError(f"{self} is larger than the limit of {limit >> 20:,} MB.")
        try:
            if not self.member:
                return Path(self.path).read_bytes()
            with open_zip(self.path).open(self.member) as file:
                return file.read(size + 1)  # bounded, even if the stated size is wrong
        except Exception as error:  # each decompressor raises its own exception type
            raise UserError(f"Cannot read {self}: {error}. Copy it again.") from error


@dataclass
class FileTree:
    root: Path
    files: list[File] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def stamp_files(root: Path) -> str:
    """Return a hash of the names, sizes and modification times of the files under `root`."""
    if root.is_dir():
        lines = [
            entry.path + ("" if is_directory(entry) else stamp_file(entry))
            for entry in walk_directory(str(root))
        ]
    else:
        lines = [str(root), stamp_file(root)]
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


def stamp_file(file: Path | os.DirEntry[str]) -> str:
    try:
        status = file.stat()
    except OSError, ValueError:  # missing, or an invalid name
        return ""
    return f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def list_files(root: Path) -> FileTree:
    """List a directory or a zip. Zips next to extracted data are skipped."""
    open_zip.cache_clear()
    tree = FileTree(root)
    if root.is_dir():
        start = len(os.path.join(root, ""))  # noqa: PTH118 - with its final separator
        for entry in walk_directory(str(root)):
            name = entry.path[start:].replace(os.sep, "/")
            if is_directory(entry):
                tree.directories.append(name)
            elif has_image_suffix(name) or os.path.isfile(entry.path):  # noqa: PTH113
                tree.files.append(File(name, entry.path))
    else:
        tree.files.append(File(root.name, str(root)))
    has_extracted_data = any(
        has_image_suffix(f.name) or f.name.lower().endswith(PICKLE_SUFFIXES) for f in tree.files
    )
    zips = [file for file in tree.files if file.name.lower().endswith(".zip")]
    # The official zips are independent of each other, so some may be unpacked and some not.
    unused = [
        z
        for z in zips
        if has_extracted_data and not Path(z.name).name.upper().startswith("GTSRB_FINAL")
    ]
    for archive in _drop_duplicate_archives([archive for archive in zips if archive not in unused]):
        for file in _list_members(archive):
            if file.name.endswith("/"):
                tree.directories.append(file.name[:-1])
            else:
                tree.files.append(file)
    if unused:
        names = format_items([archive.name for archive in unused])
        tree.notices.append(
            f"The directory has unpacked data, so these zips are not read: {names}."
        )
    return tree


def _drop_duplicate_archives(zips: list[File]) -> list[File]:
    """Drop repeated downloads such as "signs (1).zip", which would become classes."""
    first: dict[object, File] = {}
    for archive in sorted(zips, key=lambda archive: len(archive.name)):
        content = tuple((m.filename, m.CRC) for m in open_zip(archive.path).infolist())
        first.setdefault((archive.name.rpartition("/")[0], content), archive)
    return sorted(first.values())


@functools.lru_cache(maxsize=8)
def open_zip(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS does not declare it
    except UnicodeDecodeError as error:
        raise UserError(f"{path} has file names that are not UTF-8. Unpack it first.") from error
    except Exception as error:
        raise UserError(f"{path} is not a valid zip file ({error}). Download it again.") from error


def _list_members(archive: File) -> Iterator[File]:
    members = sorted(open_zip(archive.path).infolist(), key=lambda member: member.filename)
    sizes = [member.file_size for member in members]
    allowed = max(_MIN_EXPANSION_LIMIT, MAX_EXPANSION * Path(archive.path).stat().st_size)
    if sum(sizes) > allowed or max(sizes, default=0) > MAX_MEMBER_BYTES:
        raise UserError(
            f"{archive} would expand to {sum(sizes) / 1e9:.1f} GB, past the limit of "
            f"{MAX_EXPANSION} times its size or 2 GB a file. If you trust it, unpack it yourself."
        )
    for member in members:
        name = member.filename.replace("\\", "/")
        parts = [part for part in name.split("/") if part != "."]
        if name.startswith("/") or ".." in parts or name[1:3] == ":/":
            raise UserError(
                f"{archive} has a path that leaves its directory: {name}. Do not use it."
            )
        if member.flag_bits & 1:
            raise UserError(f"{archive} needs a password. Unpack it first.")
        # zipfile cannot bound what one read of the other methods expands to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UserError(f"{archive} is not compressed with Deflate. Unpack it first.")
        if not any(map(is_hidden, parts)):
            yield File("/".join([archive.name[:-4], *parts]), archive.path, member.filename)
