"""How far `survey` puts signs from where they stand, with a 1 Hz track and no camera parameters.

python benchmarks/positions.py [--quick] [--kitti=DIR] [--comma=DIR] [--panoramas=DIR]

Without data it measures rendered drives. --kitti holds KITTI 00's video.mp4, 00.txt, times.txt and
00/kitti00_sign_position_coordinates_rel.txt (Chawla and others, 2020). --comma is a comma2k19
segment, whose GPS errors are added to KITTI's track. --panoramas holds runs named like
CITY/photos/CITY_RUN_INDEX.jpg. With --work_dir, a second run reuses videos and detections.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import rendered_drive
import timing

import tsr_jax
from tsr_jax.geo import geodesy
from tsr_jax.geo.exif import read_photo_metadata
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.surveying.results import SurveyedSign

ORIGIN, START = GeoPosition(49.0, 8.4), datetime(2024, 5, 3, 12, tzinfo=UTC)
HEADER = [
    "Drive",
    "Signs found",
    "Repeats",
    "Other class",
    "Median m",
    "90% m",
    "Within error",
    "Direction",
]


class Match(NamedTuple):
    truth_index: tuple[int, ...]
    class_id: int  # a pole may hold signs of several classes
    error: float
    position_error: float
    direction_error: float = math.nan


def write_track(path: Path, times: np.ndarray, positions: np.ndarray, errors: np.ndarray) -> Path:
    """One fix a second through the true `positions`, with `errors` repeated back and forth."""
    seconds = np.arange(math.floor(times[-1]) + 1)
    fixes = np.interp(seconds, times, positions) + np.resize([*errors, *errors[::-1]], len(seconds))
    points = (
        '<trkpt lat="{:.8f}" lon="{:.8f}">'.format(
            *geodesy.offset_position(ORIGIN, fix.imag, fix.real)[:2]
        )
        + f"<time>{START + timedelta(seconds=second):%FT%TZ}</time></trkpt>"
        for second, fix in enumerate(fixes)
    )
    path.write_text(f"<gpx><trk><trkseg>{''.join(points)}</trkseg></trk></gpx>", "utf-8")
    return path


def draw_errors(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(0, 0.3, (500, 2)) @ [1, 1j]


def to_complex(sign: SurveyedSign) -> complex:
    east, north = geodesy.compute_displacement(ORIGIN, sign.position)
    return complex(north, east)


def summarize(title: str, matches: list[Match], truth_count: int) -> list[object]:
    errors, bounds, angles = np.array([match[2:] for match in matches]).reshape(-1, 3).T
    found_count = len({match.truth_index for match in matches})
    distinct_count = len({match[:2] for match in matches})
    return [
        title,
        f"{found_count} of {truth_count}",
        len(matches) - distinct_count,
        distinct_count - found_count,
        *(f"{value:.2f}" for value in np.percentile(errors, [50, 90])),
        f"{np.mean(errors <= bounds):.0%} (median {np.median(bounds):.1f} m)",
        "" if np.isnan(angles).all() else f"{np.median(angles):.1f}",
    ]


def measure_rendered(directory: Path, title: str, rays: np.ndarray, seeds: range) -> list[object]:
    matches, truth_count = [], 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        drive, video = rendered_drive.plan_drive(rng), directory / f"{title.split()[0]}{seed}.mp4"
        if not video.exists():
            with av.open(str(video), "w") as container:
                options = {"preset": "ultrafast", "crf": "20"}
                stream = container.add_stream("libx264", rendered_drive.FRAME_RATE, options)
                stream.cctx.height, stream.cctx.width = rays.shape[:2]
                for pixels in rendered_drive.render_frames(drive, rays, rng):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                container.mux(stream.encode())
        times = np.arange(len(drive.positions)) / rendered_drive.FRAME_RATE
        gpx = write_track(directory / "track.gpx", times, drive.positions, draw_errors(seed))
        truths = {board.class_id: board for board in drive.billboards if board.class_id >= 0}
        truth_count += len(truths)
        for sign in tsr_jax.survey(
            video, gpx=gpx, start_time=START, signs="gtsrb", save_dir=directory
        ):
            if truth := truths.get(sign.class_id):
                angle = abs(geodesy.subtract_angles(math.degrees(truth.direction), sign.direction))
                error = abs(to_complex(sign) - truth.position)
                truth_index = seed, sign.class_id
                matches.append(Match(truth_index, sign.class_id, error, sign.position_error, angle))
    return summarize(title, matches, truth_count)


def load_comma_errors(directory: Path, receiver: str) -> np.ndarray:
    """A receiver's error each second, against the segment's true positions in ECEF."""
    fixes = directory / f"processed_log/GNSS/live_gnss_{receiver}"
    times, values = np.load(fixes / "t"), np.load(fixes / "value")
    true_times = np.load(directory / "global_pose/frame_times")
    true_positions = np.load(directory / "global_pose/frame_positions")
    x, y, z = (np.interp(times, true_times, column) for column in true_positions.T)
    latitudes = np.arctan2(z, np.hypot(x, y) * (1 - 0.00669438))  # exact on the ellipsoid
    north = values[:, 0] - np.degrees(latitudes)
    east = (values[:, 1] - np.degrees(np.arctan2(y, x))) * np.cos(latitudes)
    errors = (north + 1j * east) * geodesy.METRES_PER_DEGREE
    return np.interp(np.arange(times[0], times[-1]), times, errors)


def measure_kitti(directory: Path, kitti: Path, errors: dict[str, np.ndarray]) -> Iterator[list]:
    """A row is matched to the sign that projects into its box in the frame of its best view."""
    poses, times = np.loadtxt(kitti / "00.txt").reshape(-1, 3, 4), np.loadtxt(kitti / "times.txt")
    labels = np.loadtxt(
        kitti / "00/kitti00_sign_position_coordinates_rel.txt", delimiter=";", skiprows=1
    )
    points = np.array([poses[int(row[0])] @ [*row[1:4], 1] for row in labels])
    video = directory / "kitti.mp4"
    if not video.exists():  # the same frames, at their true times
        with av.open(str(kitti / "video.mp4")) as source, av.open(str(video), "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for packet in filter(lambda each: each.size, source.demux(video=0)):
                stamps = np.array([packet.pts, packet.dts]) * float(packet.time_base) * 30
                seconds = np.interp(
                    stamps, np.arange(-9, len(times)), [*np.arange(-9, 0) / 10, *times]
                )
                packet.pts, packet.dts = (round(each / packet.time_base) for each in seconds)
                packet.stream = stream
                target.mux(packet)
    for title, track_errors in errors.items():
        gpx = write_track(
            directory / "track.gpx", times, poses[:, 2, 3] + 1j * poses[:, 0, 3], track_errors
        )
        matches = []
        for sign in tsr_jax.survey(video, gpx=gpx, start_time=START, save_dir=directory):
            pose = poses[np.abs(times - sign.time).argmin()]
            x, y, z = ((points - pose[:, 3]) @ pose[:, :3]).T
            centre, side = np.add(sign.box[:2], sign.box[2:]) / 2, sign.box[3] - sign.box[1]
            misses = np.hypot(
                607.19 + 718.856 * x / z - centre[0], (185.22 + 718.856 * y / z - centre[1]) / 2
            )
            misses = np.where((z > 1) & (z < 50), misses / side, np.inf)
            if misses[index := misses.argmin()] < 1:
                error = abs(to_complex(sign) - complex(points[index, 2], points[index, 0]))
                truth_index = (int(labels[index, 4]),)
                matches.append(Match(truth_index, sign.class_id, error, sign.position_error))
        yield summarize(f"KITTI 00, {title}", matches, len(set(labels[:, 4])))


def measure_panoramas(directory: Path, panoramas: Path) -> None:
    """Leaves out each photo in turn, and compares its own bearings with the others' positions."""
    angles = []
    photos = sorted(panoramas.glob("*/photos/*_*_*.jpg"))
    for _, group in groupby(photos, key=lambda path: path.stem.rpartition("_")[0]):
        run = list(group)
        for photo in run if len(run) >= 3 else ():
            others = tsr_jax.survey(
                [each for each in run if each != photo], save_dir=directory
            ).signs
            camera, seen = (
                read_photo_metadata(photo).position,
                tsr_jax.survey(photo, save_dir=directory).signs,
            )
            for sign in seen:
                bearing = geodesy.compute_bearing(camera, sign.position)
                rivals = [each for each in others if each.class_id == sign.class_id]
                if len(rivals) == 1 == sum(each.class_id == sign.class_id for each in seen):
                    predicted = geodesy.compute_bearing(camera, rivals[0].position)
                    angles.append(abs(geodesy.subtract_angles(bearing, predicted)))
    median, high = np.percentile(angles, [50, 90])
    print(f"Panoramas, {len(angles)} views left out: median {median:.1f}, 90% {high:.1f} degrees")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("kitti", "comma", "panoramas", "work_dir"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--quick", action="store_true", help="one rendered drive only")
    parser.add_argument("--seeds", type=int, default=3, help="the number of rendered drives")
    flags, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        directory = flags.work_dir or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        if seeds := range(1 if flags.quick else flags.seeds):
            rays = rendered_drive.build_fisheye_rays(1280, 720, math.radians(140), math.radians(10))
            rows.append(measure_rendered(directory, "Fisheye of 140 degrees, yaw 10", rays, seeds))
        if flags.kitti:
            errors = {"0.3 m of noise": draw_errors(0)}
            for receiver in ("ublox", "qcom") if flags.comma else ():
                errors[f"errors of {receiver}"] = load_comma_errors(flags.comma, receiver)
            rows += measure_kitti(directory, flags.kitti, errors)
        if rows:
            timing.print_table(HEADER, rows)
        if flags.panoramas:
            measure_panoramas(directory, flags.panoramas)


if __name__ == "__main__":
    main()
