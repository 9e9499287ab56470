"""The repositories that the bundled models learn from, and how to get a directory of one."""

import csv
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tsr_jax.errors import UserError

TABLE_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class Source:
    url: str
    commit: str
    directory: str

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]


def _make_github_source(repository: str, commit: str, directory: str) -> Source:
    return Source(f"https://github.com/{repository}", commit, directory)


# The keys are the `source` column of drawings.csv.
DRAWINGS = {
    "mapillary": _make_github_source(
        "mapillary/mapillary_sprite_source", "1465defa53", "package_signs"
    ),
    "germany": _make_github_source(
        "dev-cismet/verkehrszeichenkataster", "4250be8139", "public/signs"
    ),
    "osm": _make_github_source(
        "osmberlin/osm-traffic-sign-tool", "8721afe776", "packages/internal_svgs/src/data-svgs"
    ),
    "finland": _make_github_source(
        "finnishtransportagency/liikennemerkit", "35be7a6593", "collections"
    ),
    "netherlands": _make_github_source(
        "ndwnu/qgis-verkeersborden-style", "24d3c1aa0e", "svg_verkeersborden"
    ),
    "denmark": _make_github_source("YonasValentin/danish-road-signs", "f4360339f6", "src/svg"),
}
WORLDWIDE = _make_github_source("karlnorling/road-signs", "ef39fa63a106", "packages/@road-signs")
STREETS = _make_github_source(
    "Latzi/object-centric-low-data-datasets", "44b9f8d1d4a9", "traffic_signs/Train_Data"
)


def get_local_copy(source: Source, copies: Path) -> Path:
    """The source's directory within `copies`, which holds a directory for each repository."""
    directory = copies / source.name / source.directory
    if not directory.is_dir():
        raise UserError(f"{directory} is missing. Copy {source.directory} of {source.url} there.")
    return directory


def clone_source(source: Source, copies: Path) -> None:
    """Check out only the source's directory, at its commit, into `copies`."""
    target = str(copies / source.name)
    for arguments in (
        ["clone", "--filter=blob:none", "--no-checkout", source.url, target],
        ["-C", target, "sparse-checkout", "set", source.directory],
        ["-C", target, "checkout", "--quiet", "--detach", source.commit],
    ):
        try:
            subprocess.run(["git", *arguments], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise UserError(
                f"git could not fetch {source.url} at {source.commit}: {error} "
                "Local copies can be given with --copies."
            ) from error


def read_table(name: str) -> list[dict[str, str]]:
    """The rows of a CSV file in `TABLE_DIRECTORY`."""
    with (TABLE_DIRECTORY / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_labels(source: str) -> dict[str, str]:
    """The model-labelled meaning of a source's drawings, by file stem. Empty means: leave out."""
    rows = read_table("drawings.csv")
    return {row["file"]: row["meaning"] for row in rows if row["source"] == source}


def list_labelled_drawings(source: str, copies: Path) -> list[tuple[Path, str]]:
    """The SVG files to learn from, each with its meaning or `other`."""
    directory = get_local_copy(DRAWINGS[source], copies)
    files = {svg.stem: svg for svg in sorted(directory.rglob("*.svg"))}
    meanings = read_labels(source)
    if missing := meanings.keys() - files.keys():
        raise UserError(
            f"{directory} lacks {min(missing)}.svg. Copy it from commit {DRAWINGS[source].commit}."
        )
    if source == "mapillary":  # its files are named by meaning, so only exceptions are listed
        meanings = {stem: stem.rpartition("--")[0] for stem in files} | meanings
    return [(files[stem], meaning) for stem, meaning in meanings.items() if meaning]
