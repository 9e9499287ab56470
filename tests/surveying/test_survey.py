import csv
import io
import json
import math
import shutil
import subprocess
from datetime import timedelta

import numpy as np
import pytest
from drives import (
    BLUE,
    GREEN,
    HEIGHT,
    METRE,
    NAMES,
    RED,
    START,
    WIDTH,
    ColourDetector,
    make_northward_fixes,
    project_sign,
    render_drive,
    render_scene,
    write_gpx,
    write_photo,
    write_video,
)

import tsr_jax
from tsr_jax.errors import UserError
from tsr_jax.geo.geodesy import GeoPosition, compute_displacement, subtract_angles
from tsr_jax.inference.readings import PlateReading, SignReading, ValueCandidate
from tsr_jax.main import main
from tsr_jax.surveying import result_cache
from tsr_jax.surveying.results import SIGN_KEYS

TWINS = ((RED, -3, 16), (RED, 3, 16))
ORIGIN, FIELD_OF_VIEW = GeoPosition(47, 19), math.degrees(2 * math.atan(0.5 / 0.7))


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    detector = ColourDetector()
    monkeypatch.setattr(tsr_jax, "load_detector", lambda *_, **__: detector)
    return detector


@pytest.fixture
def gpx(tmp_path):
    return write_gpx(tmp_path / "track.gpx", make_northward_fixes())


def make_tags(seconds):
    return {"creation_time": (START + timedelta(seconds=seconds)).isoformat()}


def get_east_north(sign):
    return compute_displacement(ORIGIN, sign.position)


def test_a_sign_without_gps_is_listed_once_with_its_nearest_view(tmp_path, detector):
    (sign,) = tsr_jax.survey(write_video(tmp_path / "a.mp4", render_drive()))
    assert (sign.name, sign.latitude, sign.heading, sign.position_error) == (
        "Stop",
        None,
        None,
        None,
    )
    assert sign.time == pytest.approx(sign.frame / 30, abs=1e-3) and sign.time > 0.95
    assert sign.box[2] - sign.box[0] > 24
    assert 3 < sign.sightings < detector.search_count < 20


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize(("field_of_view", "tolerance"), [(None, 1.2), (FIELD_OF_VIEW, 0.6)])
def test_a_sign_gets_its_own_position(
    tmp_path, gpx, detector, field_of_view, tolerance, batch_size
):
    video, detector.batch_size = write_video(tmp_path / "a.mp4", render_drive()), batch_size
    (sign,) = tsr_jax.survey(video, gpx=gpx, field_of_view=field_of_view)
    assert get_east_north(sign) == pytest.approx((3, 16), abs=tolerance)
    assert (
        abs(subtract_angles(180, sign.direction)) < 15 and abs(subtract_angles(0, sign.heading)) < 3
    )
    assert sign.camera_latitude == pytest.approx(47 + 10 * sign.time * METRE, abs=1e-6)
    assert 2 < sign.position_error < 5
    assert (sign.country, sign.first_seen) == ("HU", "2024-05-03T12:00:00Z")


@pytest.mark.parametrize("name", ["20240503_120000_R.mp4", "a.mp4"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rear_camera_is_known_by_its_name_or_by_receding_signs(tmp_path, gpx, name, mirrored):
    frames = [frame[:, :: -1 if mirrored else 1].copy() for frame in reversed(render_drive())]
    video = write_video(tmp_path / name, frames)
    (sign,) = tsr_jax.survey(video, gpx=gpx, mirrored=mirrored, field_of_view=FIELD_OF_VIEW)
    assert get_east_north(sign) == pytest.approx((-3, 14.67 - 16), abs=1.0)
    assert (
        abs(subtract_angles(180, sign.heading)) < 5 and abs(subtract_angles(0, sign.direction)) < 15
    )
    assert (sign.box[0] < WIDTH / 2) == mirrored


def test_a_large_frame_is_searched_smaller_but_its_box_is_true(tmp_path, monkeypatch):
    monkeypatch.setattr("tsr_jax.surveying.videos.MAX_SIDE", 160)
    (sign,) = tsr_jax.survey(write_video(tmp_path / "a.mp4", render_drive()), save_dir=tmp_path)
    assert sign.box == pytest.approx(project_sign(3, 1, 16 - 10 * sign.time), abs=3)


def test_a_face_nested_in_a_board_is_not_a_second_sign(tmp_path, detector, monkeypatch):
    def classify_frames(frames, min_score, regions, classify=detector.classify_frames):
        """Alternately the red board, and a smaller green face on it."""
        (result,) = classify(frames, min_score)
        if detector.search_count % 2:
            result.boxes[:] += 4, 4, -4, -4
            result.logits[:] = 0, 11, 0
            result.confidences[:] = 0.95
        result.confidences[:] += 0.04
        return [result]

    monkeypatch.setattr(detector, "classify_frames", classify_frames)
    video = write_video(tmp_path / "a.mp4", [render_scene([(RED, 1, 4)])] * 40, rate=10)
    assert [sign.class_id for sign in tsr_jax.survey(video)] == [GREEN]


def test_between_full_searches_a_small_sign_stays_in_a_region(tmp_path, detector, monkeypatch):
    is_covered = []

    def classify_frames(frames, min_score, regions, classify=detector.classify_frames):
        (result,) = classify(frames, min_score)
        (centre,) = (result.boxes[:, :2] + result.boxes[:, 2:]) / 2
        if regions is not None:
            is_inside = (regions[:, :2] < centre) & (centre < regions[:, 2:])
            is_covered.append(is_inside.all(axis=1).any())
        return [result]

    monkeypatch.setattr("tsr_jax.surveying.videos._MIN_PARTIAL_SIDE", 0)
    monkeypatch.setattr(detector, "classify_frames", classify_frames)
    frames = [render_scene([(RED, 3, 17)], index / 10) for index in range(90)]
    assert len(tsr_jax.survey(write_video(tmp_path / "a.mp4", frames)).signs) == 1
    assert all(is_covered) and 4 <= detector.search_count - len(is_covered) < len(is_covered)


def test_a_stop_is_searched_sparsely(tmp_path, detector):
    video = write_video(tmp_path / "a.mp4", [render_scene(TWINS)] * 100, rate=10)
    gpx = write_gpx(tmp_path / "a.gpx", [(time, 47, 19) for time in range(-5, 20)])
    signs = tsr_jax.survey(video, gpx=gpx).signs
    assert len(signs) == 2 and detector.search_count < 14
    assert get_east_north(signs[0]) == pytest.approx((0, 0), abs=0.01)  # it has no heading
    assert signs[0].direction is None and signs[0].position_error > 16


def test_every_format_holds_the_same_signs(tmp_path, gpx, capsys, detector):
    plate = PlateReading((1, 2, 3, 4), text="=é")
    detector.reading = SignReading((ValueCandidate(3.5, "m", 1.0),), plates=(plate,))
    video, printed = (
        write_video(tmp_path / "a.mp4", render_drive(((RED, -3, 16), (GREEN, 3, 16)))),
        {},
    )
    for name in ("jsonl", "csv", "geojson", "table", "osm"):
        assert main(["survey", f"--gpx={gpx}", f"--format={name}", str(video)]) == 0
        printed[name] = capsys.readouterr().out
    signs = [json.loads(line) for line in printed["jsonl"].splitlines()]
    assert [tuple(sign) for sign in signs] == [SIGN_KEYS] * 2
    rows, features = csv.DictReader(io.StringIO(printed["csv"])), json.loads(printed["geojson"])
    for sign, row, feature in zip(signs, rows, features["features"], strict=True):
        assert (sign["value"], sign["unit"], sign["plates"][0]["text"]) == (3.5, "m", "=é")
        assert row["name"] == sign["name"].replace("=", "'=", 1)
        assert (float(row["latitude"]), int(row["bottom"])) == (sign["latitude"], sign["box"][3])
        assert json.loads(row["plates"]) == sign["plates"]
        assert feature["geometry"]["coordinates"] == [sign["longitude"], sign["latitude"]]
        assert feature["properties"].items() >= sign.items()
        assert sign["name"] in printed["table"] and sign["code"] in printed["osm"]
    if shutil.which("ogrinfo"):
        (tmp_path / "a.geojson").write_text(printed["geojson"])
        summary = subprocess.check_output(["ogrinfo", "-al", tmp_path / "a.geojson"], text=True)
        assert "Geometry: Point" in summary and "Feature Count: 2" in summary


def test_videos_are_merged_only_by_position_and_direction(tmp_path):
    frames = render_drive(TWINS)
    write_video(tmp_path / "1.mp4", frames[:15])
    write_video(tmp_path / "2.mp4", frames[15:], tags=make_tags(0.5))
    write_video(tmp_path / "3 further on.mp4", frames, tags=make_tags(6))
    write_video(tmp_path / "4 coming back.mp4", frames, tags=make_tags(100))
    back = [(103 - time, latitude, 19) for time, latitude, _ in make_northward_fixes()]
    separate = tsr_jax.survey(tmp_path)
    merged = tsr_jax.survey(
        tmp_path, gpx=write_gpx(tmp_path / "a.gpx", make_northward_fixes(), back)
    )
    assert len(separate) == 8
    assert sorted(sign.path.rpartition("/")[2][0] for sign in merged) == list("223344")


def test_a_wrong_clock_is_refused_before_any_search(tmp_path, gpx, detector):
    video = write_video(tmp_path / "a.mp4", render_drive(), tags=make_tags(5000))
    with pytest.raises(UserError, match="--clock_offset"):
        tsr_jax.survey(video, gpx=gpx)
    assert not detector.search_count
    (sign,) = tsr_jax.survey(video, gpx=gpx, clock_offset=-5000)
    assert get_east_north(sign) == pytest.approx((3, 16), abs=1.2)


@pytest.mark.parametrize(
    "flag", ["field_of_view=0", "field_of_view=nan", "camera_yaw=inf", "threshold=2"]
)
def test_an_invalid_flag_is_refused(tmp_path, capsys, flag):
    assert (
        main(["survey", f"--{flag}", str(write_photo(tmp_path / "a.jpg", render_scene([])))]) != 0
    )
    assert f"--{flag.partition('=')[0]}" in capsys.readouterr().err


def test_signs_beyond_the_track_are_counted_in_a_warning(tmp_path):
    frames = render_drive(((RED, 3, 16), (GREEN, 3, 116)), seconds=12, rate=10)
    gpx = write_gpx(tmp_path / "track.gpx", make_northward_fixes(-5, 4))
    survey = tsr_jax.survey(write_video(tmp_path / "a.mp4", frames, rate=10), gpx=gpx)
    assert {sign.class_id: bool(sign.position) for sign in survey} == {RED: True, GREEN: False}
    assert "no GPS fix for 1 of its signs" in survey.warnings[0]


@pytest.mark.parametrize(
    ("has_time", "has_gps", "count"), [(1, 1, 2), (1, 0, 2), (0, 1, 2), (0, 0, 8)]
)
def test_photos_are_merged_by_time_and_position(tmp_path, has_time, has_gps, count):
    for index in range(4):
        time, position = START + timedelta(seconds=index // 2), (47 + 3.4 * index * METRE, 19)
        pixels = render_scene(TWINS, 3.4 * index)
        write_photo(tmp_path / f"{index + 8}.jpg", pixels, has_time and time, has_gps and position)
    signs = tsr_jax.survey(tmp_path).signs
    assert len(signs) == count
    assert (signs[-1].path, signs[-1].frame, signs[-1].time) == (
        str(tmp_path / "11.jpg"),
        None,
        None,
    )
    if has_gps:
        assert np.allclose(sorted(map(get_east_north, signs)), [(-3, 16), (3, 16)], atol=1)


def test_photos_of_one_second_lose_no_sign(tmp_path):
    for index in range(12):
        write_photo(tmp_path / f"{index}.jpg", render_scene([(index % 3, 1, 5)]), START)
    assert {sign.class_id for sign in tsr_jax.survey(tmp_path)} == {RED, GREEN, BLUE}


def test_one_photo_gives_a_rough_position(tmp_path):
    (sign,) = tsr_jax.survey(
        write_photo(tmp_path / "a.jpg", render_scene([(RED, 3, 10)]), START, (47, 19), heading=90)
    )
    assert get_east_north(sign) == pytest.approx((10, -3), abs=1.5)
    assert abs(subtract_angles(270, sign.direction)) < 30 and 5 < sign.position_error < 15


def test_a_stuck_compass_does_not_repeat_a_sign(tmp_path):
    for lap, index in np.ndindex(2, 4):
        time, position = (
            START + timedelta(seconds=600 * lap + index),
            (47 + 3.4 * index * METRE, 19),
        )
        pixels = render_scene(TWINS[1:], 3.4 * index)
        write_photo(tmp_path / f"{lap}{index}.jpg", pixels, time, position, heading=90 * lap)
    assert [sign.sightings for sign in tsr_jax.survey(tmp_path)] == [8]


@pytest.mark.parametrize("azimuth", [0, 75, 179.5, 180, 180.5])
def test_a_panorama_gives_each_sign_its_own_bearing_even_on_the_seam(tmp_path, azimuth):
    pixels = np.full((1080, 2160, 3), 128, np.uint8)
    centre = round(1080 + 6 * azimuth)
    pixels[480:504, np.arange(centre - 12, centre + 12) % 2160] = 230, 0, 0
    photo = write_photo(tmp_path / "a.jpg", pixels, START, (47, 19), heading=30)
    (sign,) = tsr_jax.survey(photo, save_dir=tmp_path / "out")
    east, north = get_east_north(sign)
    assert abs(subtract_angles(30 + azimuth, math.degrees(math.atan2(east, north)))) < 0.5
    assert math.hypot(east, north) == pytest.approx(9, abs=1)
    assert sign.box == pytest.approx((centre - 12, 480, centre + 12, 504), abs=2)


def test_a_panoramic_video_tracks_a_sign_as_it_passes(tmp_path):
    frames = []
    for north in range(25):
        pixels, distance = np.full((960, 1920, 3), 128, np.uint8), math.hypot(3, 12 - north)
        x = 960 + round(math.atan2(3, 12 - north) * 960 / math.pi)
        half_side = round(0.35 / distance * 960 / math.pi)
        pixels[480 - half_side : 480 + half_side, x - half_side : x + half_side] = 230, 0, 0
        frames.append(pixels if north < 11 else np.full_like(pixels, 128))
    video = write_video(tmp_path / "a.mp4", frames[:14], rate=10)
    (sign,) = tsr_jax.survey(video, gpx=write_gpx(tmp_path / "a.gpx", make_northward_fixes()))
    assert get_east_north(sign) == pytest.approx((3, 12), abs=0.5)


@pytest.mark.parametrize("is_video", [False, True])
def test_an_upside_down_recording_is_rotated(tmp_path, detector, monkeypatch, is_video):
    def classify(pixels, proposals, classify=detector.classify):
        """Below the horizon, a sign is a less certain green one."""
        result = classify(pixels, proposals)
        result.logits[proposals.boxes[:, 1] > HEIGHT * 0.45] = 0, 3, 0
        return result

    monkeypatch.setattr(detector, "classify", classify)
    frames = [
        np.roll(frame, -30, 0)[::-1, ::-1].copy()
        for frame in render_drive(((RED, 3, 16), (RED, -3, 16)))
    ]
    if is_video:
        write_video(tmp_path / "a.mp4", frames)
    for index in () if is_video else range(20, 28):
        write_photo(tmp_path / f"{index}.jpg", frames[index])
    survey = tsr_jax.survey(tmp_path)
    assert {sign.class_id for sign in survey} == {RED} and "upside down" in survey.warnings[0]
    assert all(sign.box[1] > HEIGHT / 2 for sign in survey)


def test_bad_files_stop_nothing_and_a_truncated_video_is_reported(tmp_path, capsys, caplog):
    (tmp_path / "a.mp4").write_text("no video")
    (tmp_path / "a.jpg").write_text("no photo")
    video = write_video(tmp_path / "b.mp4", render_drive(seconds=3), flags="faststart")
    video.write_bytes(video.read_bytes()[:-400])
    assert main(["survey", "--format=jsonl", str(tmp_path), str(video)]) == 1
    assert [json.loads(line)["name"] for line in capsys.readouterr().out.splitlines()] == ["Stop"]
    for text in ("a.mp4 is not a video", "a.jpg is not", "b.mp4 is cut short"):
        assert text in caplog.text


def test_the_same_command_resumes_after_an_interrupt(tmp_path, detector, monkeypatch, capsys):
    for colour in (RED, BLUE):
        write_video(tmp_path / f"{colour}.mp4", render_drive([(colour, 3, 16)]))
    write_photo(tmp_path / "sign.jpg", render_scene([(GREEN, 1, 8)]))
    write_photo(tmp_path / "nothing.jpg", render_scene([]))
    expected = [(sign.name, sign.box, sign.confidence) for sign in tsr_jax.survey(tmp_path)]
    search_count, save_dir = detector.search_count, tmp_path / "out"

    def interrupt_at_blue(pixels, min_score, propose=detector.propose):
        if (pixels[..., BLUE] > 200).any():
            raise KeyboardInterrupt
        return propose(pixels, min_score)

    with monkeypatch.context() as patch:
        patch.setattr(detector, "propose", interrupt_at_blue)
        assert main(["survey", "--format=geojson", f"--save_dir={save_dir}", str(tmp_path)]) == 130
    (feature,) = json.loads(capsys.readouterr().out)["features"]
    assert (feature["properties"]["name"], feature["geometry"]) == (NAMES[RED], None)
    assert "interrupted" in (save_dir / "review.html").read_text(encoding="utf-8")
    for _ in range(2):
        signs = tsr_jax.survey(tmp_path, save_dir=save_dir)
        assert [(sign.name, sign.box, sign.confidence) for sign in signs] == expected
        assert detector.search_count == 2 * search_count

    write_video(tmp_path / "0.mp4", render_drive(TWINS))
    assert len(tsr_jax.survey(tmp_path, save_dir=save_dir)) == len(expected) + 1
    assert not tsr_jax.survey(tmp_path, save_dir=save_dir, threshold=0.99)


def test_a_full_save_dir_loses_no_result(tmp_path, gpx, monkeypatch, capsys, caplog):
    def fail_to_write(path, *_, **__):
        raise UserError(f"Cannot write {path}: No space left on device.")

    monkeypatch.setattr(result_cache, "write_bytes", fail_to_write)
    video = write_video(tmp_path / "a.mp4", render_drive())
    assert main(["survey", f"--gpx={gpx}", f"--save_dir={tmp_path / 'out'}", str(video)]) == 1
    assert "Stop" in capsys.readouterr().out and "No space left" in caplog.text


def test_a_page_that_is_not_a_surveys_is_kept(tmp_path):
    (tmp_path / "review.html").write_text("mine")
    with pytest.raises(UserError, match=r"review\.html"):
        tsr_jax.survey(write_photo(tmp_path / "a.jpg", render_scene([])), save_dir=tmp_path)
    assert (tmp_path / "review.html").read_text() == "mine"


def test_live_frames_give_each_sign_once_when_it_is_passed(detector):
    tracker, buffer, passed = tsr_jax.load_tracker(), np.empty((HEIGHT, WIDTH, 3), np.uint8), []
    for index, frame in enumerate(render_drive(((RED, 3, 16), (BLUE, -3, 40)), seconds=3)):
        buffer[:] = frame
        passed += [(sign.class_id, index / 30) for sign in tracker.update(buffer, index / 30)]
    ((class_id, time),) = passed
    assert class_id == RED and 1.2 < time < 2 and detector.search_count < 30
    with pytest.raises(UserError, match="time=1"):
        tracker.update(buffer, 1)
    assert [sign.class_id for sign in tracker.finish()] == [BLUE]
