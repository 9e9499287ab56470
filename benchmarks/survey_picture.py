"""Writes docs/images/review.jpg: the review page of some GTSDB test frames, on a made-up route.

python benchmarks/survey_picture.py GTSDB_FRAMES docs/images/review.jpg

Requires Playwright, and chromium on PATH.
"""

import argparse
import io
import math
import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from PIL import Image
from PIL.ExifTags import IFD, Base
from playwright.sync_api import sync_playwright

import tsr_jax

FRAMES = range(600, 616)
START, SECONDS_APART = datetime(2024, 5, 3, 12, tzinfo=UTC), 12


def write_drive(frames: Path, directory: Path) -> None:
    for index, number in enumerate(FRAMES):
        tags, capture_time = Image.Exif(), START + timedelta(seconds=SECONDS_APART * index + 6)
        tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{capture_time:%Y:%m:%d %H:%M:%S}"
        with Image.open(next(frames.glob(f"{number:05}.*"))) as frame:
            frame.save(directory / f"{number:05}.jpg", exif=tags.tobytes(), quality=95)
    points = (
        f'<trkpt lat="{51.48 + 0.0004 * math.sin(time / 14)}" lon="{7.22 + time / 11_000}">'
        f"<time>{START + timedelta(seconds=time):%FT%TZ}</time></trkpt>"
        for time in range(SECONDS_APART * len(FRAMES))
    )
    track = f"<gpx><trk><trkseg>{''.join(points)}</trkseg></trk></gpx>"
    (directory / "track.gpx").write_text(track, "utf-8")


def capture_screenshot(page: Path) -> Image.Image:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        browser_page = browser.new_page(offline=True, viewport={"width": 1180, "height": 780})
        browser_page.goto(page.as_uri())
        for key in ("a", "ArrowRight", "a", "ArrowDown", "ArrowLeft", "m"):
            browser_page.keyboard.press(key)
        browser_page.evaluate("void map.map.setZoom(18, {animate: false})")
        return Image.open(io.BytesIO(browser_page.screenshot()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("output", type=Path)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_drive(flags.frames, Path(directory))
        survey = tsr_jax.survey(
            directory, signs="DE", gpx=Path(directory, "track.gpx"), save_dir=directory
        )
        capture_screenshot(Path(survey.page)).convert("RGB").save(flags.output, quality=88)


if __name__ == "__main__":
    main()
