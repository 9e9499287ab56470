"""Simulated survey results: tracks and camera paths in meters, with no video and no detector."""

import contextlib
import json
import math
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.inference.predictions import ClassIdentity
from tsr_jax.signs import codes, values
from tsr_jax.signs.catalogue import load_catalogue
from tsr_jax.surveying.identity import serialize_anchor
from tsr_jax.surveying.inventory import Inventory
from tsr_jax.surveying.results import Coverage, SurveyedSign, TrackRecord

LAST_YEAR, THIS_YEAR = (datetime(year, 5, 3, 12, tzinfo=UTC) for year in (2024, 2025))
SPEED = 10.0  # meters per second
CLASSES = {
    entry.meaning.removeprefix("regulatory--"): ClassIdentity(
        entry.id, entry.name, entry.meaning, None
    )
    for entry in load_catalogue()
}
BROWSER_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Sign(NamedTuple):
    """A sign beside a road that runs north."""

    kind: str  # a meaning, less "regulatory--"
    north: float
    east: float = 4.0  # of the road's center
    value: float | None = None
    unit: str | None = None
    plates: tuple = ()
    confidence: float = 0.9
    slot: int = 0  # on its pole, from the top


class Drive(NamedTuple):
    records: list[TrackRecord]
    coverage: Coverage


def to_degrees(east, north):
    latitude = 50 + north / 111_195
    return round(latitude, 7), round(8 + east / 111_195 / math.cos(math.radians(latitude)), 7)


def simulate_drive(
    path, signs, start=THIS_YEAR, *, span=(0, 400), road=0.0, gps=lambda north: (0, 0), rng=None
):
    """Drive along a road at `road` meters east, from `span[0]` to `span[1]` meters north.

    `gps` gives the receiver's error at each point, and `rng` adds triangulation error.
    """
    path, step = Path(path), math.copysign(1, span[1] - span[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(f"{path.name} {start}", encoding="utf-8")
    heading, records = 90 - 90 * step, []
    for sign in signs:
        error, noise = gps(sign.north), rng.normal(0, (0.5, 0.8, 8)) if rng else (0, 0, 0)
        time = round((abs(sign.north - span[0]) - 8) / SPEED, 2)
        east, north = road + sign.east + error[0] + noise[0], sign.north + error[1] + noise[1]
        camera = to_degrees(road + error[0], sign.north - 8 * step + error[1])
        identity, left = CLASSES[sign.kind], int(640 + 100 * np.clip(sign.east * step, -6, 5))
        value = sign.value or values.get_class_value(identity.meaning)
        unit = sign.unit or (value and "km/h")
        code = codes.format_code("DE", identity.meaning, value, unit)
        seen, top = f"{start + timedelta(seconds=time):%FT%TZ}", 100 + 80 * sign.slot
        surveyed = SurveyedSign(
            *(
                str(path),
                identity.class_id,
                values.format_name(identity.name, identity.meaning, value, unit),
            ),
            *(identity.meaning, codes.join_codes(code, [plate.code for plate in sign.plates])),
            *(sign.confidence, 5, round(30 * time), time, (left, top, left + 70, top + 70)),
            *(
                *to_degrees(east, north),
                heading,
                7.0,
                round(float(heading + 180 + noise[2]) % 360, 1),
            ),
            *(*camera, "DE", value, unit, sign.plates, seen, seen),
        )
        records.append(TrackRecord(surveyed, str(path), (time - 2, time), (1280, 720)))
    norths = np.arange(*span, 3 * step).tolist()
    positions = [to_degrees(road + gps(north)[0], north + gps(north)[1]) for north in norths]
    headings = np.full(len(norths), heading)
    return Drive(records, Coverage(str(path), start, np.array(positions), headings, 90.0))


def merge_passes(records):
    """Merge the passes of a class that are within 2 m, as for drives without GPS error."""
    groups = {}
    for record in records:
        sign = record.sign
        key = sign.meaning, sign.direction, round(sign.latitude, 5), round(sign.longitude, 5)
        groups.setdefault(key, []).append(record)
    return [replace(group[-1], passes=tuple(group)) for group in groups.values()]


def build_inventory(*drives, get_image_paths=None, **options):
    """Return the inventory and its signs. With `save_dir`, also write the page."""
    inventory = Inventory(**options)
    records = [record for drive in drives for record in drive.records]
    signs = inventory.add_positioned(records, [drive.coverage for drive in drives], merge_passes)
    if directory := options.get("save_dir"):
        paths = Path(directory, ".survey", "crop.webp"), Path(directory, ".survey", "frame.webp")
        for path, size in zip(paths, ((128, 128), (320, 180)), strict=True):
            if not path.exists():
                Image.new("RGB", size, "steelblue").save(path)
        route = [
            [GeoPosition(*point) for point in d.coverage.positions[::3].tolist()] for d in drives
        ]
        inventory.write_page(
            get_image_paths or (lambda record: paths), route, list(CLASSES.values()), []
        )
    return inventory, signs


def write_edits(path, edits, recordings=(), time="2025-06-01T00:00:00.000Z"):
    """`edits` are pairs of an inventory's entry and its changes."""
    content = {
        "format": "tsr-edits",
        "version": 1,
        "edits": [
            {"sign": serialize_anchor(entry), "time": time} | changes for entry, changes in edits
        ],
        "recordings": [
            {"recording": each, "name": "a", "rejected": True, "time": time} for each in recordings
        ],
    }
    Path(path).write_text(json.dumps(content), encoding="utf-8")
    return path


@contextlib.contextmanager
def launch_browser():
    """Chromium, unable to resolve any host but 127.0.0.1."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
