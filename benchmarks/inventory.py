"""Measures the inventory on simulated survey results: statuses, edits, the page and scaling.

python benchmarks/inventory.py [--quick] [status] [edits] [page] [scale]

`page` requires Playwright and chromium on PATH, and `scale` the osm extra.
"""

import argparse
import contextlib
import io
import itertools
import json
import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from inventories import (
    LAST_YEAR,
    THIS_YEAR,
    Drive,
    Sign,
    build_inventory,
    launch_browser,
    simulate_drive,
    to_degrees,
    write_edits,
)

from tsr_jax.surveying.geojson import build_feature_collection

KINDS = (
    *(f"maximum-speed-limit-{speed}" for speed in (30, 50, 70)),
    *("stop", "yield", "no-entry", "keep-right", "no-parking", "priority-road", "height-limit"),
)
GPS_ERROR = 3.0  # meters: the standard deviation on each axis, in each drive
ROAD_LENGTH, ROAD_SPACING = 5000, 150


def draw_signs(rng: np.random.Generator, count: int) -> list[Sign]:
    """Poles 50 m apart on average and 10 m at least; a fifth hold two signs, a tenth have twins."""
    signs: list[Sign] = []
    north = 30.0
    while len(signs) < count:
        north += 10 + rng.exponential(40)
        kind, other = rng.choice(KINDS, 2, replace=False).tolist()
        signs.append(Sign(kind, north, rng.uniform(3, 6), confidence=rng.uniform(0.5, 1)))
        if (chance := rng.random()) < 0.3:
            second = {"kind": other, "slot": 1} if chance < 0.2 else {"east": -rng.uniform(4, 7)}
            signs.append(signs[-1]._replace(**second, confidence=rng.uniform(0.5, 1)))
    return signs[:count]


def draw_gps(rng: np.random.Generator, correlation: float) -> Callable[[float], np.ndarray]:
    """A Gauss-Markov error with `correlation` seconds of memory, by meters along the road."""
    decay = np.exp(-1 / correlation)
    errors = [rng.normal(0, GPS_ERROR, 2)]

    def get_error(north: float) -> np.ndarray:
        while len(errors) <= north // 10:
            errors.append(decay * errors[-1] + rng.normal(0, GPS_ERROR * (1 - decay**2) ** 0.5, 2))
        return errors[int(north // 10)]

    return get_error


def write_geojson(signs: list[Any]) -> str:
    Path("old.geojson").write_text(json.dumps(build_feature_collection(signs)), "utf-8")
    return "old.geojson"


def measure_status(quick: bool) -> None:
    """A tenth each of the signs are added, removed and changed; the last fifth is not driven."""
    for correlation in (0.1, 30):
        counts: Counter[str] = Counter()
        for seed in range(2 if quick else 10):
            rng = np.random.default_rng(seed + 100)
            signs = draw_signs(rng, 500)
            statuses = rng.choice(
                ["unchanged", "new", "missing", "changed"], 500, p=[0.7, 0.1, 0.1, 0.1]
            ).tolist()
            end = next(
                a.north + 5 for a, b in itertools.pairwise(signs[400:]) if b.north - a.north > 60
            )
            before = [i for i in range(500) if statuses[i] != "new"]
            after = [i for i in range(500) if statuses[i] != "missing" and signs[i].north < end]
            replaced = [
                sign._replace(
                    kind="maximum-speed-limit-80" if "speed" in sign.kind else "no-stopping"
                )
                if status == "changed"
                else sign
                for sign, status in zip(signs, statuses, strict=True)
            ]
            span = (0, signs[-1].north)
            old = simulate_drive(
                f"old{seed}.mp4",
                [signs[i] for i in before],
                LAST_YEAR,
                span=span,
                gps=draw_gps(rng, correlation),
                rng=rng,
            )
            new = simulate_drive(
                f"new{seed}.mp4",
                [replaced[i] for i in after],
                span=(0, end),
                gps=draw_gps(rng, correlation),
                rng=rng,
            )
            old_signs = build_inventory(old)[1]
            results = build_inventory(new, previous=write_geojson(old_signs))[1]
            old_ids = {index: sign.id for index, sign in zip(before, old_signs, strict=True)}
            for index, sign in zip(after, results, strict=False):
                counts["correct"] += sign.status == statuses[index] and sign.id == old_ids.get(
                    index, sign.id
                )
            carried = {sign.id: sign.status for sign in results[len(after) :]}
            for index in set(before) - set(after):
                counts["correct"] += carried.get(old_ids[index]) == (
                    "missing" if signs[index].north < end else "not_surveyed"
                )
            counts["total"] += len({*before, *after})
        accuracy = f"{counts['correct'] / counts['total']:.2%} of {counts['total']:,}"
        print(f"status and id correct, GPS correlated over {correlation} s: {accuracy}")


def measure_edits(quick: bool) -> None:
    """Every sign is edited; then files move, a later drive is added, and the threshold rises."""
    rng = np.random.default_rng(0)
    signs = draw_signs(rng, 300 if quick else 2000)
    span, gps = (0, signs[-1].north), draw_gps(rng, 30)
    inventory = build_inventory(
        simulate_drive("clips/a.mp4", signs, span=span, gps=gps, rng=rng), save_dir="review"
    )[0]
    write_edits(
        "review/edits.json",
        [(entry, {"class": {"name": str(i)}}) for i, entry in enumerate(inventory.entries)],
    )
    shutil.move("clips", "card")
    shutil.move("review", "moved")
    kept = [index for index, sign in enumerate(signs) if sign.confidence > 0.6]
    drives = [
        simulate_drive(path, [signs[i] for i in kept], start, span=span, gps=error, rng=rng)
        for path, start, error in (
            ("card/a.mp4", THIS_YEAR, gps),
            ("card/b.mp4", THIS_YEAR + timedelta(days=7), draw_gps(rng, 30)),
        )
    ]
    inventory, results = build_inventory(*drives, save_dir="moved")
    applied = sum(sign.name == str(index) for index, sign in zip(kept, results, strict=False))
    print(
        f"edits on their own sign: {applied:,} of {len(kept):,}; "
        f"reported: {len(inventory.unmatched_edits):,} "
        f"of the {len(signs) - len(kept):,} whose sign is below the threshold"
    )


def simulate_city(count: int, start: Any) -> list[Drive]:
    signs, rng = draw_signs(np.random.default_rng(0), 100), np.random.default_rng(start.year)
    return [
        simulate_drive(
            f"{start.year}/{road}.mp4",
            signs,
            start + timedelta(minutes=road),
            span=(0, ROAD_LENGTH),
            road=ROAD_SPACING * road,
            gps=draw_gps(rng, 30),
            rng=rng,
        )
        for road in range(count // 100)
    ]


_TIME_KEY = """async key => {
    await new Promise(requestAnimationFrame);
    const start = performance.now();
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    await new Promise(resolve => setTimeout(resolve));
    return performance.now() - start;
}"""


def measure_page(quick: bool) -> None:
    """Each sign has its own image files. A key's time runs to the end of its frame's rendering."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 70, 3), np.uint8))
    for name, size in (("crop", (128, 128)), ("frame", (960, 540))):
        noise.resize(size).save(content := io.BytesIO(), "WEBP", quality=50)
        Path(name).write_bytes(content.getvalue())

    def get_image_paths(record: Any) -> tuple[Path, ...]:
        paths = tuple(Path(f"{name}-{id(record)}.webp") for name in ("crop", "frame"))
        for path in filter(lambda path: not path.exists(), paths):
            os.link(path.name.partition("-")[0], path)
        return paths

    build_inventory(
        *simulate_city(10_000, THIS_YEAR), get_image_paths=get_image_paths, save_dir="review"
    )
    with launch_browser() as browser:
        page, load_times = browser.new_page(viewport={"width": 1440, "height": 900}), []
        for _ in range(1 if quick else 5):
            page.goto(Path("review/review.html").absolute().as_uri())
            load_times.append(
                page.evaluate("new Promise(requestAnimationFrame).then(() => performance.now())")
            )
        size = Path("review/review.html").stat().st_size / 1e6
        print(f"10,000 signs, {size:.0f} MB: usable after {statistics.median(load_times):.0f} ms")
        for key in ("ArrowRight", "ArrowDown", "x"):
            times = sorted(page.evaluate(_TIME_KEY, key) for _ in range(20 if quick else 100))
            print(
                f"  {key}: median {statistics.median(times):.1f} ms, "
                f"95th percentile {times[len(times) * 95 // 100]:.1f} ms"
            )


def write_city_extract(path: str, scale: float) -> None:
    """At `scale` 1: 100,000 roads, 400,000 buildings and 2.3 million nodes, as in a large city."""
    import osmium

    road_count, building_count = int(100_000 * scale), int(400_000 * scale)
    lines = []
    for road in range(road_count):  # 50 ways of 100 m make up one street
        east, north = ROAD_SPACING * (road // 50 % 200), 100 * (road % 50) + 5200 * (road // 10_000)
        for step in range(7):
            latitude, longitude = to_degrees(east, north + step * 100 / 6)
            tags = "highway=stop,direction=forward" if step == 3 and road % 9 == 0 else ""
            lines.append(f"n{7 * road + step + 1} T{tags} x{longitude} y{latitude}")
    first = 7 * road_count + 1
    lines += (
        f"n{first + i} x{8 + i % 2000 / 1e4:.4f} y{50 + i // 2000 / 1e4:.4f}"
        for i in range(4 * building_count)
    )
    for road in range(road_count):
        tags = f"highway=residential,name=Street{road // 50},surface=asphalt,lit=yes,lanes=2"
        tags += f",maxspeed={30 + road % 3 * 20}"
        lines.append(f"w{road + 1} T{tags} N{','.join(f'n{7 * road + i + 1}' for i in range(7))}")
    for building in range(building_count):
        nodes = ",".join(f"n{first + 4 * building + i % 4}" for i in range(5))
        lines.append(f"w{road_count + building + 1} Tbuilding=yes N{nodes}")
    with osmium.SimpleWriter(path, overwrite=True) as writer:
        osmium.apply(
            osmium.io.Reader(osmium.io.FileBuffer("\n".join(lines).encode(), "opl")), writer
        )


def time_comparison(count: int) -> None:
    drives = simulate_city(count, THIS_YEAR)
    wall_time, cpu_time = time.perf_counter(), time.process_time()
    signs = build_inventory(*drives, previous="old.geojson", osm="city.osm.pbf")[1]
    wall_time, cpu_time = time.perf_counter() - wall_time, time.process_time() - cpu_time
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"--previous and --osm, {count:,} signs and {10 * count:,} roads: {wall_time:.1f} s "
        f"({cpu_time:.1f} s of CPU), {peak:.0f} MB; "
        f"{dict(Counter(sign.osm_status for sign in signs))}",
        flush=True,
    )


def measure_scale(quick: bool) -> None:
    context = multiprocessing.get_context("forkserver")  # so that the peak memory is the job's own
    for count in (10_000,) if quick else (2_500, 10_000, 20_000):
        for target, arguments in ((prepare_comparison, (count,)), (time_comparison, (count,))):
            (process := context.Process(target=target, args=arguments)).start()
            process.join()


def prepare_comparison(count: int) -> None:
    write_geojson(build_inventory(*simulate_city(count, LAST_YEAR))[1])
    write_city_extract("city.osm.pbf", count / 10_000)


def main() -> None:
    parts = {
        "status": measure_status,
        "edits": measure_edits,
        "page": measure_page,
        "scale": measure_scale,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--quick", action="store_true")
    flags = parser.parse_args()
    for name in flags.parts or parts:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            parts[name](flags.quick)


if __name__ == "__main__":
    main()
