"""Resolves the paths in a manifest to files."""

import contextlib
import functools
import os
import posixpath
import unicodedata
from urllib.parse import unquote

from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.errors import UserError
from tsr_jax.io.file_discovery import has_image_suffix
from tsr_jax.io.tables import Row

_DOCUMENTS = {".csv", ".txt", ".pdf", ".zip", ".xlsx", ".docx", ".md", ".json", ".mp4", ".mov"}
_MAX_DEPTH = 32  # trailing path components that are compared


class PathResolver:
    """Resolves paths that may have been written on another operating system or machine."""

    def __init__(self, tree: FileTree) -> None:
        self._exact = {file.name: file for file in tree.files}
        self._stems = {posixpath.basename(name).partition(".")[0] for name in self._exact}

    @functools.cached_property
    def _by_folded_name(self) -> dict[str, File]:
        return {_fold_case(name): file for name, file in reversed(self._exact.items())}

    @functools.cached_property
    def _by_suffix(self) -> dict[str, list[str]]:
        matches: dict[str, list[str]] = {}
        for name in reversed(self._by_folded_name):
            for ending in _list_path_suffixes(name):
                matches.setdefault(ending, []).append(name)
        return matches

    def is_other_file(self, path_text: str) -> bool:
        stem = posixpath.basename(path_text.replace("\\", "/")).partition(".")[0]
        suffix = posixpath.splitext(path_text)[1].lower()
        return not has_image_suffix(path_text) and (stem not in self._stems or suffix in _DOCUMENTS)

    def find(self, row: Row, table: File) -> File:
        path_text = row.cells["path"].replace("\\", "/")
        parent = table.name[: table.name.rfind("/") + 1]
        if file := self._exact.get(parent + path_text):
            return file
        name = posixpath.normpath(posixpath.join(parent, path_text))
        if file := self._exact.get(name):
            return file
        path = os.path.join(os.path.dirname(table.path), path_text)  # noqa: PTH118, PTH120
        if not table.member and os.path.isfile(path):  # noqa: PTH113 - it never raises
            return File(name, path)
        if file := self._by_folded_name.get(_fold_case(name)):
            return file
        if (decoded := unquote(path_text.removeprefix("file://"))) != path_text:
            with contextlib.suppress(UserError):
                file = self.find(row._replace(cells={"path": decoded}), table)
                if file.get_size():
                    return file
        folded_path = _fold_case(posixpath.normpath(path_text))
        moved = path_text.startswith("/") or path_text[1:3] == ":/"
        shorter = [
            end
            for end in _list_path_suffixes(folded_path)
            if end in self._by_folded_name and (moved or "/" in end)
        ]
        matches = [
            self._by_folded_name[n] for n in {*self._by_suffix.get(folded_path, [])[:2], *shorter}
        ]
        if len(matches := sorted(matches)) > 1:
            raise row.make_error(
                f"{path_text} may be {matches[0].name} or {matches[1].name}. Give its path."
            )
        if not (
            matches or posixpath.splitext(path_text)[1]
        ):  # such as a totals row, which must not become a class
            raise row.make_error(
                f"{path_text} is no file. Give an image's whole name, or delete the row."
            )
        return matches[0] if matches else File(name, path)  # listed later, as unreadable


def _list_path_suffixes(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(max(0, len(parts) - _MAX_DEPTH), len(parts))]


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
