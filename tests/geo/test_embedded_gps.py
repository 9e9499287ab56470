import contextlib
import struct

import gps_files
import numpy as np
import pytest
from drives import METRE, write_gpx, write_video
from gps_files import T0, WRITERS

from tsr_jax.errors import UserError
from tsr_jax.geo.alignment import align_records
from tsr_jax.geo.geodesy import GeoPosition, compute_distance
from tsr_jax.geo.georeferencing import georeference
from tsr_jax.geo.gps import srt
from tsr_jax.geo.gps.embedded import read_embedded_gps
from tsr_jax.geo.gps.records import GpsRecord
from tsr_jax.geo.gps.sidecars import SidecarReader
from tsr_jax.geo.metadata import Panorama

BUDAPEST, BUENOS_AIRES = (47.5, 19.05), (-34.6, -58.38)
UNTIMED = (gps_files.write_70mai, gps_files.write_garmin_pndm)
each_writer = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


@pytest.fixture(scope="module")
def video_bytes(tmp_path_factory):
    """Ten seconds, with no time in its tags."""
    frames = [np.zeros((16, 32, 3), np.uint8)] * 20
    return write_video(
        tmp_path_factory.mktemp("gps") / "a.mp4", frames, rate=2, tags={}
    ).read_bytes()


@pytest.fixture
def create_video(tmp_path, video_bytes):
    def create(name="clip.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(video_bytes)
        return tmp_path / name

    return create


def make_fixes(times=range(10), origin=BUDAPEST, void=()):
    """Northwards at 10 m/s."""
    return [(t, None if t in void else origin[0] + 10 * t * METRE, origin[1]) for t in times]


def assert_position(recording, video_time, north, origin=BUDAPEST):
    expected = GeoPosition(origin[0] + north * METRE, origin[1])
    assert compute_distance(recording.locate(video_time), expected) < 1  # float32 has 0.9 m steps


@each_writer
@pytest.mark.parametrize(("origin", "void"), [(BUDAPEST, ()), (BUENOS_AIRES, (0, 1, 2, 3, 6))])
def test_a_video_is_located_by_its_own_gps(create_video, write, origin, void):
    # A FIT file is from another device, so without its first fixes only a clock can align it.
    path = create_video("20240503_090000.mp4" if write is gps_files.write_fit and void else "a.mp4")
    write(path, make_fixes(origin=origin, void=void))
    inputs = georeference([path])
    assert (inputs.warnings, inputs.failures) == ([], [])
    assert_position(inputs.videos[0], 6.5, 65, origin)
    if void:
        assert inputs.videos[0].locate(1) is None
    else:
        assert inputs.videos[0].start == (None if write in UNTIMED else pytest.approx(T0, abs=0.01))


@each_writer
def test_a_given_track_overrides_the_videos_own(create_video, tmp_path, write):
    path = create_video("20240503_140000.mp4")
    write(path, make_fixes())
    track = write_gpx(tmp_path / "track.gpx", make_fixes(range(-9, 20), (47.6, 19.0)))
    assert_position(georeference([path], gpx=track).videos[0], 5, 50, (47.6, 19.0))


@each_writer
def test_corrupt_gps_data_raises_nothing_but_user_errors(create_video, video_bytes, write):
    path, rng = create_video(), np.random.default_rng(0)
    write(path, make_fixes())
    target = next((file for file in path.parent.iterdir() if file != path), path)
    original = target.read_bytes()
    start = video_bytes.rindex(b"moov") - 4 if target == path else 0
    located_count = 0
    for _ in range(150):
        data = bytearray(original)
        for offset in rng.integers(start, len(data), rng.integers(1, 20)):
            data[offset] = rng.choice([0, 255, ord("9"), rng.integers(256)])
        data = bytes(data[: rng.integers(start, 3 * len(data))])
        records, _ = read_embedded_gps(data)
        if target != path:
            target.write_bytes(data)
            with contextlib.suppress(UserError):
                records = (SidecarReader(len).read(path, T0) or (None, []))[1]
        if any(record.has_fix for record in records):
            fixes = align_records(records, 10, T0).fixes
            assert len(fixes) and np.isfinite(fixes).all() and np.abs(fixes[:, 1]).max() <= 90
            located_count += 1
    assert located_count >= 10


def test_2d_fixes_give_way_to_3d_fixes():
    records = [GpsRecord(y, x, T0 + t, t, is_2d=t == 4) for t, y, x in make_fixes()]
    assert T0 + 4 not in align_records(records, 10).fixes[:, 0]
    assert len(align_records([record._replace(is_2d=True) for record in records], 10).fixes) == 10


def test_a_transport_streams_private_data_is_read(tmp_path):
    path = write_video(tmp_path / "a.ts", [np.zeros((16, 32, 3), np.uint8)] * 20, rate=2, tags={})
    header = bytes.fromhex("47430018000001bf00b2")
    packets = [(header + gps_files.make_viofo_record(*f)).ljust(188, b"\0") for f in make_fixes()]
    path.write_bytes(path.read_bytes() + b"".join(packets))
    assert_position(georeference([path]).videos[0], 5, 50)


@pytest.mark.parametrize("write", [gps_files.write_gps5, gps_files.write_viofo])
def test_gps_times_reveal_a_time_lapse(create_video, write):
    write(path := create_video(), make_fixes(range(0, 150, 15)))
    (recording,) = georeference([path]).videos
    assert recording.time_scale == pytest.approx(15)
    assert_position(recording, 4, 600)


def test_a_log_that_starts_at_its_first_fix_is_aligned_by_the_file_name(create_video):
    gps_files.write_nmea(path := create_video("20240503_140000.mp4"), make_fixes(range(5, 10)))
    assert_position(georeference([path]).videos[0], 7, 70)


def test_a_loggers_track_with_the_videos_name_is_matched_by_the_clock(create_video):
    path = create_video("20240503_140000.mp4")
    write_gpx(track := path.with_suffix(".gpx"), make_fixes(range(-5, 3)))
    assert_position(georeference([path]).videos[0], 1, 10)
    write_gpx(track, make_fixes(range(-5, 5)))
    assert_position(georeference([path], gpx=track).videos[0], 1, 10)


@pytest.mark.parametrize("write", [gps_files.write_nmea, gps_files.write_fit])
def test_a_longer_log_is_matched_by_the_clock_or_not_at_all(create_video, write):
    for name in ("20240503_140000.mp4", "20240503_180000.mp4"):
        write(create_video(name), make_fixes(range(-100, 100)))
    inputs = georeference(
        [create_video("20240503_140000.mp4"), create_video("20240503_180000.mp4")]
    )
    assert_position(inputs.videos[0], 5, 50)
    assert inputs.videos[1].locate(5) is None
    assert "cannot be matched" in inputs.warnings[0]


@pytest.mark.parametrize(
    ("write", "front", "rear"),
    [
        (
            gps_files.write_thinkware,
            "REC_2024_05_03_14_00_00_F.mp4",
            "REC_2024_05_03_14_00_00_R.mp4",
        ),
        (gps_files.write_nmea, "FILE240503-140000F.mp4", "FILE240503-140000R.mp4"),
        (gps_files.write_viofo, "F/2024_0503_140000_001F.mp4", "R/2024_0503_140000_002R.mp4"),
        (gps_files.write_blackvue_log, "20240503_140000_NF.mp4", "20240503_140000_NR.mp4"),
    ],
)
def test_a_rear_channel_uses_the_front_channels_gps(create_video, write, front, rear):
    paths = [create_video(front), create_video(rear)]
    write(paths[0], make_fixes())
    recording = georeference(paths).videos[1]
    assert (recording.path, recording.camera.yaw, recording.start) == (paths[1], 180, T0)
    assert_position(recording, 5, 50)


def test_unusable_gps_data_is_reported(create_video):
    unknown, void, plain = paths = [create_video(f"{name}.mp4") for name in "abc"]
    gps_files.add_blocks(unknown, [bytes(range(200))] * 3)
    gps_files.write_gps5(void, make_fixes(void=range(10)))
    inputs = georeference(paths)
    assert [video.trajectory for video in inputs.videos] == [None] * 3
    first, second = inputs.warnings
    assert f"{unknown} seems to hold GPS data" in first and f"{void} has GPS data" in second
    assert str(plain) not in first + second


@pytest.mark.parametrize(
    "cue",
    [
        b"HOME(1.0,2.0) 2017.8.5 14:11:51\nGPS(19.05,47.5,16) BAROMETER:1.9",
        b"F/2.8, SS 30.15, GPS (19.05, 47.5, 17), HOME (1.0, 2.0, 7.60m), D 221.21m",
        b"GPS(47.5,19.05,0.0M) BAROMETER:0.3M",
        b"[latitude : 47.5] [longtitude : 19.05] [altitude: 74.7]",
    ],
)
def test_each_dji_dialect_gives_the_same_position(cue):
    (record,) = srt.parse_subtitles(b"1\r\n00:01:02,500 --> 00:01:03,000\r\n" + cue)
    assert (record.latitude, record.longitude, record.video_time) == (*BUDAPEST, 62.5)


def add_gopro_settings(path, *fields):
    box = gps_files.make_box(b"GPMF", gps_files.make_container(b"DEVC", *fields))
    gps_files.extend_mp4(path, make_children=lambda _: gps_files.make_box(b"udta", box))


def test_gopro_settings_give_the_lens_and_the_time_lapse_rate(create_video):
    lapse, raw = create_video("a.mp4"), create_video("b.mp4")
    field_of_view = gps_files.make_field(b"ZFOV", b"f", struct.pack(">f", 140))
    add_gopro_settings(lapse, field_of_view, gps_files.make_field(b"RATE", b"c", b"1_5SEC"))
    add_gopro_settings(raw, gps_files.make_field(b"PRJT", b"F", b"FSFB"))
    inputs = georeference([lapse, raw])
    (recording,) = inputs.videos
    assert recording.camera.field_of_view == pytest.approx(140 * 2 / 5**0.5)
    assert (recording.camera.is_fisheye, recording.time_scale) == (True, 10)
    assert "raw 360-degree" in inputs.failures[0]


def test_a_panorama_is_recognized_by_its_tags_or_its_shape(create_video, tmp_path):
    xml = b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
    box = gps_files.make_box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd"), xml)
    tagged, frames = create_video("tagged.mp4"), [np.zeros((512, 1024, 3), np.uint8)]
    gps_files.extend_mp4(tagged, make_children=lambda _: gps_files.make_box(b"trak", box))
    shaped, phone = (write_video(tmp_path / f"{n}.mp4", frames) for n in ("shaped", "PXL_1"))
    videos = georeference([tagged, shaped, phone, create_video()]).videos
    assert [video.camera.panorama for video in videos] == [Panorama(), Panorama(), None, None]
