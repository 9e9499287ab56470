from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from drives import METRE, START, write_gpx, write_video

from tsr_jax.errors import UserError
from tsr_jax.geo.clocks import parse_video_start
from tsr_jax.geo.filenames import parse_timestamp, parse_yaw
from tsr_jax.geo.georeferencing import georeference
from tsr_jax.geo.zones import get_country

LOCAL, CREATED = datetime(2024, 5, 3, 12), {"creation_time": "2024-05-03T12:00:00.000000Z"}
MINUTE, T0 = timedelta(minutes=1), START.timestamp()
MUNICH = (48.0, 11.0)


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("a.mp4", CREATED, LOCAL),
        ("a.mp4", {"creation_time": "2024-05-03T12:00:00Z;2024-05-03T12:00:00Z"}, LOCAL),
        ("VID_20240503_140000.mp4", CREATED, START),
        ("VID_20240503_174500.mp4", CREATED, START),
        ("VID_20240503_135900.mp4", CREATED, START - MINUTE),
        ("a.mp4", CREATED | {"com.android.version": "15"}, START - MINUTE),
        ("a.mp4", CREATED | {"com.android.model": "Pixel 8"}, START - MINUTE),
        ("PXL_20240503_115900123.TS.mp4", CREATED, START - timedelta(seconds=59.877)),
        ("2024_0503_120001_017F.MP4", CREATED, LOCAL),
        ("20240503_115954.MP4", CREATED, LOCAL - timedelta(seconds=6)),
        ("20240503115900_000123.MP4", CREATED, LOCAL - MINUTE),
        ("20240501_120000.mp4", CREATED, LOCAL - timedelta(days=2)),
        ("20249999_999999.mp4", {"creation_time": "1904-01-01T00:00:00Z"}, None),
        ("a.mov", {"com.apple.quicktime.creationdate": "2024-05-03T14:00:00+0200"}, START),
        ("a.avi", {"date": "2024"}, None),
    ],
)
def test_the_start_of_a_video(name, tags, expected):
    start = parse_video_start(name, tags, 60)
    assert (start and start.moment) == expected


@pytest.mark.parametrize(
    ("name", "yaw"),
    [
        ("FILE240503-120000F.MP4", 0),
        ("EMER240503-120000R.MP4", 180),
        ("240503_120000_001_RH.MP4", 180),
        ("2024_0503_120000_018R.MP4", 180),
        ("20240503_120000_NR.mp4", 180),
        ("20240503_120000_00305_N_A.MP4", 0),
        ("20240503_120000_00305_N_C.MP4", 180),
        ("NO20240503-120000-000001B.MP4", 180),
        ("REC_2024_05_03_12_00_00_R.MP4", 180),
        ("2024-05-03_12-00-00-back.mp4", 180),
        ("2024-05-03_12-00-00-left_repeater.mp4", 215),
        ("Rear/20240503120000.mp4", 180),
        ("REAR_20240503_120000.mp4", 180),
        ("2024-05-03 at 12.00.00 back home.mp4", None),
        ("DJI_20240503120000_0001_D.MP4", None),
        ("VID_20240503_120000_HDR.mp4", None),
    ],
)
def test_a_file_name_gives_the_time_and_the_channel(name, yaw):
    assert (parse_timestamp(Path(name).name), parse_yaw(Path(name))) == (LOCAL, yaw)


@pytest.mark.parametrize("name", ["way_back.mp4", "IMG_0001B.mp4", "left.mp4", "back/a.mp4"])
def test_an_ordinary_name_gives_neither(name):
    assert parse_timestamp(name) is parse_yaw(Path(name)) is None


def test_a_position_gives_its_country():
    positions = [(59.9, 10.75), (52.1, 5.1), (21.0, 105.85), (15.2, 104.9), (30, -40)]
    assert [get_country(*position) for position in positions] == ["NO", "NL", "VN", "TH", None]


def create_video(directory, name, created=None, seconds=2, **tags):
    if created is not None:
        tags["creation_time"] = (START + timedelta(seconds=created)).isoformat()
    frames = [np.zeros((16, 16, 3), np.uint8)] * seconds
    return write_video(directory / name, frames, rate=1, tags=tags, flags="use_metadata_tags")


def get_starts(paths, first=-100, last=300, origin=MUNICH, **options):
    """Seconds after START, with a track from `first` to `last`."""
    fixes = [(t, origin[0] + (t - first) * METRE, origin[1]) for t in range(first, last, 50)]
    track = write_gpx(paths[0].with_name("track.gpx"), fixes)
    videos = georeference(paths, gpx=track, **options).videos
    return [video.trajectory and round(video.origin - T0, 3) for video in videos]


WINTER = 200 * 86400


@pytest.mark.parametrize(
    ("name", "origin", "expected"),
    [
        ("20240503_140000.mp4", MUNICH, 0),
        ("20240503_120000.mp4", MUNICH, 0),
        ("20241119_130000.mp4", MUNICH, WINTER),
        ("20240503_213000.mp4", (-34.9, 138.6), 0),
        ("20241119_223000.mp4", (-34.9, 138.6), WINTER),
        ("20240503_174500.mp4", (27.7, 85.3), 0),
        ("20240503_093000.mp4", (47.6, -52.8), 0),
        ("20240503_050000.mp4", (33.4, -112.0), 0),
        ("20241027_023000.mp4", MUNICH, 177 * 86400 - 37_800),  # the second 02:30 of that night
    ],
)
def test_a_zoneless_time_is_in_the_zone_that_fits(tmp_path, name, origin, expected):
    paths = [create_video(tmp_path, name)]
    assert get_starts(paths, expected - 600, expected + 2400, origin) == [expected]


def test_an_ambiguous_time_is_rejected_with_the_offsets_that_fit(tmp_path):
    for path in (
        create_video(tmp_path, "a.mp4", 7200),
        create_video(tmp_path, "20240503_140000.mp4"),
    ):
        with pytest.raises(UserError, match=r"=-7200 \(for UTC\+2\) or --clock_offset=0"):
            get_starts([path], last=9000)
        assert get_starts([path], last=9000, clock_offset=-7200) == [0]
        assert get_starts([path]) == [0]


def test_other_recordings_or_a_location_tag_resolve_the_zone(tmp_path):
    paths = [create_video(tmp_path, f"{index}.mp4", 7200 * index) for index in (1, 2)]
    assert get_starts(paths, last=9000) == [0, 7200]
    assert get_starts(
        [create_video(tmp_path, "a.mp4", 7200, location="+48.001+011.0/")], last=9000
    ) == [0]


def test_a_time_that_misses_the_track_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"do not overlap.*=-3600 \(for UTC\+1\) would fit"):
        get_starts([create_video(tmp_path, "20240503_130000.mp4")])


def test_a_zone_offset_applies_only_to_zoneless_times(tmp_path):
    apple = {"com.apple.quicktime.creationdate": "2024-05-03T14:00:00+0200"}
    phone = create_video(tmp_path, "IMG_1.mov", **apple)
    dashcam = create_video(tmp_path, "20240503_140000.mp4")
    assert get_starts([phone, dashcam], -7800, clock_offset=-7197) == [0, 3]
    assert get_starts([phone], -7800, clock_offset=-7200) == [0]
    assert get_starts([phone], -7800, clock_offset=4) == [4]
    assert get_starts([phone], -3700, -3000, clock_offset=-3600) == [-3600]  # a wrong zone tag


@pytest.mark.parametrize(
    "names",
    [
        ("GH010007.MP4", "GH020007.MP4", "GH030007.MP4"),
        ("GOPR0007.MP4", "GP010007.MP4", "GP020007.MP4"),
        ("DJI_0007_001.MP4", "DJI_0007_002.MP4", "DJI_0007_003.MP4"),
        ("part9.mp4", "part10.mp4", "part11.mp4"),
        tuple(f"VID_20240503_140000_00_00{index}.mp4" for index in range(3)),
    ],
)
def test_each_chapter_starts_where_the_last_ends(tmp_path, names):
    paths = [create_video(tmp_path, n, 0, s) for n, s in zip(names, (30, 20, 9), strict=True)]
    paths.append(create_video(tmp_path, "GH010008.MP4", 100))
    assert get_starts(paths[::-1]) == [100, 50, 30, 0]
    assert get_starts(paths[2:3]) == [50]


def test_a_chapter_after_a_missing_one_has_no_position(tmp_path):
    paths = [create_video(tmp_path, f"GX0{index}0007.MP4", 0, 30) for index in (1, 3, 4)]
    assert get_starts(paths) == [0, None, None]


def test_simultaneous_cameras_and_copies_are_not_chapters(tmp_path):
    names = "cam1.mp4", "cam2.mp4", "001F.mp4", "002R.mp4", "a.mp4", "a.mov", "a (1).mp4"
    assert get_starts([create_video(tmp_path, name, 0, 9) for name in names]) == [0] * 7


def test_overlaps_show_that_creation_time_is_the_end(tmp_path):
    paths = [create_video(tmp_path, "1.mp4", 60, 60), create_video(tmp_path, "2.mp4", 80, 20)]
    assert get_starts(paths) == [0, 60]


def test_a_time_lapse_has_its_interval_from_a_tag_or_a_flag(tmp_path):
    android = create_video(tmp_path, "a.mp4", 20, **{"com.android.capture.fps": "0.1"})
    apple = create_video(tmp_path, "b.mov", 0, **{"com.apple.photos.captureMode": "Time-lapse"})
    assert get_starts([android, apple]) == [0, None]
    assert get_starts([apple], frame_interval=5) == [0]
    assert georeference([android]).videos[0].get_timestamp(1.5) == pytest.approx(T0 + 15)
    assert georeference([apple], frame_interval=5).videos[0].get_timestamp(1) == T0 + 5


@pytest.mark.parametrize(
    "option",
    [
        {"clock_offset": np.nan},
        {"frame_interval": 0},
        {"start_time": "noon"},
        {"start_time": "2024-05-03"},
    ],
)
def test_invalid_options_are_rejected(tmp_path, option):
    with pytest.raises(UserError, match=f"--{next(iter(option))}="):
        georeference([create_video(tmp_path, "a.mp4")], **option)
