"""Finding and reading flag files, with errors where absl's own reader would misread in silence."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tsr_jax.errors import UserError, format_suggestion

_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package; a checkout has them beside it.
EXPERIMENTS = (_PACKAGE if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent) / "experiments"

MAX_CHARACTERS = 100_000
MAX_DEPTH = 8
_FLAG = re.compile(r"--?(?P<name>\w[\w-]*)(?:(?:\s*=\s*|\s+)(?P<value>.*))?")


def list_shipped_files(suffix: str = ".flags") -> dict[str, Path]:
    """The recipes (or, for .toml, the sweeps) that come with the package, by name."""
    return {path.stem: path for path in sorted(EXPERIMENTS.rglob(f"*{suffix}"))}


def find_file(name: str | Path, suffix: str = ".flags", base_directory: Path = Path()) -> Path:
    """The user's file of that name, or else the shipped one: `fast` or `experiments/fast.flags`."""
    name = os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    for directory in (base_directory, Path()):
        for path in (directory / name, directory / f"{name}{suffix}"):
            if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (it never raises)
                return path
    shipped, stem = list_shipped_files(suffix), Path(name).name.removesuffix(suffix)
    if stem in shipped and Path(name).parent.parts[:1] in ((), (EXPERIMENTS.name,)):
        return shipped[stem]
    raise UserError(
        f"There is no {suffix} file '{name}'.{format_suggestion(stem, shipped)}\n"
        f"Give a path, or one of: {', '.join(shipped)}."
    )


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{path} has over {MAX_CHARACTERS:,} characters. Is it the right file?")
    return text


def read_flags(path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each flag as `--name[=value]`, with its file and line. Nested files are expanded inline."""
    lines = enumerate((line.strip() for line in read_text(path).splitlines()), start=1)
    flag_lines = [
        (number, line) for number, line in lines if line and not line.startswith(("#", "//"))
    ]
    if not flag_lines:
        raise UserError(f"{path} holds no flags. Write one on each line, such as --epochs=30.")
    for number, line in flag_lines:
        location = f"{path}, line {number}: "
        name, value = _split_flag(line, location)
        if name != "flagfile":
            yield (f"--{name}" if value is None else f"--{name}={value}"), location
        elif depth == MAX_DEPTH:
            raise UserError(f"{location}flag files include each other in a loop. Remove this line.")
        else:
            yield from read_flags(find_file(value or "", base_directory=path.parent), depth + 1)


def _split_flag(line: str, location: str) -> tuple[str, str | None]:
    match = _FLAG.fullmatch(line)
    if not match:
        raise UserError(
            f"{location}{line[:40]!r} is not a flag. Write --name=value, or start a comment with #."
        )
    name, value = match["name"].replace("-", "_"), match["value"]
    if quoted := re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", value or ""):
        return name, quoted[2]
    if re.search(r"\s(#|//|--\w|\\$)", line):
        raise UserError(
            f"{location}something follows --{name}. Put each flag and each comment on its own "
            "line, or put quotes around the value."
        )
    return name, value
