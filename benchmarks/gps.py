"""Compares the GPS data read from videos with ExifTool's.

Usage: python benchmarks/gps.py [--exiftool=COMMAND] [DIR...]

Without directories, it uses one synthetic video for each embedded layout that the tests write.
ExifTool also prints the points that have no fix, so ours must be a subset of its points.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tsr_jax.geo.geodesy import compute_distances
from tsr_jax.geo.gps.embedded import read_embedded_gps

TOLERANCE = 0.1  # metres


def read_with_exiftool(command: str, paths: list[Path]) -> list[np.ndarray]:
    """Latitudes and longitudes [n, 2] for each file."""
    options = ["-q", "-m", "-ee", "-n", "-a", "-G3", "-j", "-GPSLatitude", "-GPSLongitude"]
    output = subprocess.run([*shlex.split(command), *options, *paths], capture_output=True).stdout
    return [
        np.array(
            [
                (value, tags.get(key.replace("Latitude", "Longitude"), np.nan))
                for key, value in tags.items()
                if key.endswith("Latitude")
            ],
            float,
        ).reshape(-1, 2)
        for tags in json.loads(output)
    ]


def compare_file(path: Path, expected: np.ndarray) -> str:
    records, unsupported = read_embedded_gps(path.read_bytes())
    points = np.array([record[:2] for record in records if record.has_fix]).reshape(-1, 2)
    if not len(points):
        return "reported as unsupported" if unsupported else "no fix" if records else "no GPS"
    if not expected.any():
        return "read; ExifTool gives no position"
    errors = compute_distances(points[:, None], expected[None]).min(1)
    return "read; agrees" if errors.max() <= TOLERANCE else f"read; {errors.max():.1f} m off"


def write_synthetic_videos(directory: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import drives
    import gps_files

    fixes = [(second, -34.6 + second / 1e4, -58.38) for second in range(10)]
    for write in gps_files.WRITERS:
        path = directory / write.__name__ / "video.mp4"
        path.parent.mkdir()
        write(drives.write_video(path, [np.zeros((16, 16, 3), np.uint8)] * 10, rate=1), fixes)
        if len(list(path.parent.iterdir())) > 1:  # a sidecar
            path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--exiftool", default="exiftool")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if not arguments.directories:
            write_synthetic_videos(Path(temporary))
        paths = sorted(
            path
            for directory in arguments.directories or [Path(temporary)]
            for path in directory.rglob("*")
            if path.suffix.lower() in (".mp4", ".mov") or path.suffix == ".TS"
        )
        expected = read_with_exiftool(arguments.exiftool, paths)
        results = list(map(compare_file, paths, expected, strict=True))
    for path, result in zip(paths, results, strict=True):
        print(f"{path.parent.name}/{path.name}: {result}")
    print(dict(Counter(results)))


if __name__ == "__main__":
    main()
