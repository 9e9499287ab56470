import re

import numpy as np
import pytest
from drives import METRE, START, make_northward_fixes, write_gpx
from hypothesis import given
from hypothesis import strategies as st

from tsr_jax.errors import UserError
from tsr_jax.geo.cleaning import build_trajectory
from tsr_jax.geo.gpx import read_gpx

T = START.timestamp()


def test_positions_are_interpolated_only_within_the_track(tmp_path):
    trajectory = read_gpx(write_gpx(tmp_path / "a.gpx", make_northward_fixes()))
    assert trajectory.interpolate(T + 0.25) == pytest.approx((47 + 2.5 * METRE, 19, 0), abs=1e-7)
    assert trajectory.interpolate(T - 60) is trajectory.interpolate(T + 60) is None


def test_gaps_are_bridged_only_where_the_path_is_known(tmp_path):
    tunnel = [(0, 47, 19), (200, 47.02, 19)]
    pause = [(230, 47.03, 19), (231, 47.03, 19.0001), (400, 47.03, 19.0001)]
    trajectory = read_gpx(write_gpx(tmp_path / "a.gpx", pause, tunnel, [(100, 0, 0)]))
    assert trajectory.interpolate(T + 100) is trajectory.interpolate(T + 215) is None
    assert trajectory.interpolate(T + 300) == pytest.approx((47.03, 19.0001, 90))
    assert [len(line) for line in trajectory.extract_polylines(T + 100, T + 300)] == [3]


def test_two_loggers_may_overlap_but_not_two_cars(tmp_path):
    write_gpx(tmp_path / "phone.gpx", make_northward_fixes())
    write_gpx(tmp_path / "watch.gpx", [(t, y, 19.0001) for t, y, _ in make_northward_fixes(0, 20)])
    assert read_gpx(tmp_path).interpolate(T + 15).latitude == pytest.approx(47 + 150 * METRE)
    write_gpx(tmp_path / "other car.gpx", [(t, y, 19.1) for t, y, _ in make_northward_fixes()])
    with pytest.raises(UserError, match=r"7\.6 km apart at the same time"):
        read_gpx(tmp_path)


def test_a_trajectory_crosses_the_date_line(tmp_path):
    trajectory = read_gpx(write_gpx(tmp_path / "a.gpx", [(0, -16, 179.9999), (4, -16, -179.9997)]))
    assert trajectory.interpolate(T + 2) == pytest.approx((-16, -179.9999, 90))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f'\r\n <?xml version="1.0"?>{text}\n\n'.encode("utf-8-sig"),
        lambda text: f'\n<?xml version="1.0" encoding="UTF-16"?>{text}'.encode("utf-16"),
        lambda text: text.encode() + bytes(4096),
        lambda text: text.replace("GPX/1/1", "GPX/1/0").replace("Z<", "<").encode(),
        lambda text: re.sub(
            r"T(\d\d)(\S*?)Z", lambda m: f"T{int(m[1]) + 2}{m[2]}.000+02:00", text
        ).encode(),
        lambda text: (
            text.replace("<time>", "<time>\n ")
            .replace("</trkpt>", "</trkpt><trkpt lat='1' lon='1'/>")
            .encode()
        ),
    ],
)
def test_a_track_saved_another_way_is_the_same(tmp_path, save):
    clean = write_gpx(tmp_path / "clean.xml", make_northward_fixes())
    (tmp_path / "other.GPX").write_bytes(save(clean.read_text()))
    assert (
        read_gpx(tmp_path).interpolate(T + 1.5) == read_gpx(clean).interpolate(T + 1.5) is not None
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("time>", "name>", "no track point with a time"),
        ('="47.', '="47,', "lat='47,0"),
        ("<trk>", "<trk", "is corrupt"),
        ("gpx", "kml", "not GPX, but 'kml'"),
    ],
)
def test_a_bad_track_names_the_cause(tmp_path, old, new, message):
    path = write_gpx(tmp_path / "a.gpx", make_northward_fixes())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        read_gpx(path)


@given(st.integers(0, 400), st.integers(0, 9), st.text('09.-+:eTZnaif<>"/ ', max_size=6))
def test_any_edit_gives_a_trajectory_or_a_user_error(tmp_path_factory, start, length, inserted):
    path = write_gpx(tmp_path_factory.getbasetemp() / "edited.gpx", make_northward_fixes(0, 4))
    text = path.read_text()
    path.write_text(text[:start] + inserted + text[start + length :])
    try:
        position = read_gpx(path).interpolate(T + 1.5)
    except UserError as error:
        assert "edited.gpx" in str(error)
    else:
        assert position is None or (abs(position.latitude) <= 90 and abs(position.longitude) <= 180)


@pytest.mark.parametrize("removed", [6, 21, 60])
@pytest.mark.parametrize("padding", [0, 512])
def test_a_cut_track_is_read_with_a_warning(tmp_path, removed, padding):
    path, warnings = write_gpx(tmp_path / "a.gpx", make_northward_fixes()), []
    path.write_bytes(path.read_bytes()[:-removed] + bytes(padding))
    assert len(read_gpx(path, warnings.append).times) == (14 if removed == 60 else 15)
    assert len(warnings) == 1 and "cut short" in warnings[0]


def build_from_metres(times, east, north):
    """The trajectory near 0.1 N 10 E, and its warnings."""
    fixes = np.column_stack([times, 0.1 + north * METRE, 10 + east * METRE, 0 * times])
    warnings = []
    return build_trajectory([fixes], "log", warnings.append), warnings


def sample_metres(trajectory, times):
    poses = trajectory.sample(times)
    return np.stack([poses.longitude - 10, poses.latitude - 0.1]) / METRE


@pytest.mark.parametrize("offset", [60, 400, 5000])
@pytest.mark.parametrize(
    "indices",
    [[40], [0], [99], [0, 1, 2], [1], [40, 42, 44], range(30, 38), range(20, 65), range(95, 100)],
)
def test_runs_of_impossible_fixes_are_dropped(indices, offset):
    times = np.arange(100.0)
    east = np.where(np.isin(times, indices), offset, 0)
    trajectory, warnings = build_from_metres(times, east, 14 * times)
    assert np.abs(sample_metres(trajectory, trajectory.times)[0]).max() < 0.01
    assert len(trajectory.times) >= 98 - len(indices)
    assert "impossible speed" in warnings[0]


@pytest.mark.parametrize("seed", range(20))
def test_scattered_outliers_do_not_move_the_trajectory(seed):
    rng, times = np.random.default_rng(seed), np.arange(300.0)
    errors = rng.normal(0, 1, (2, 300))
    for start in rng.integers(20, 280, 8):
        run = errors[:, start : start + rng.integers(1, 6)]
        angles = rng.uniform(0, 2 * np.pi, run.shape[1] if seed % 2 else 1)
        run += rng.uniform(100, 9000) * np.stack([np.cos(angles), np.sin(angles)])
    trajectory, _ = build_from_metres(times, errors[0], 20 * times + errors[1])
    assert np.abs(sample_metres(trajectory, times) - [0 * times, 20 * times]).max() < 8


def test_stale_fixes_in_a_tunnel_and_a_bad_fix_after_it_are_dropped():
    times = np.arange(100.0)
    frozen, _ = build_from_metres(times, 0 * times, 14 * np.where(abs(times - 50) < 15, 36, times))
    times = times[abs(times - 50) >= 15]
    stray, _ = build_from_metres(times, 500 * (times == 65), 14 * times)
    for trajectory in (frozen, stray):
        assert sample_metres(trajectory, [50, 65]).ravel() == pytest.approx([0, 0, 700, 910], abs=1)


@pytest.mark.parametrize("step", [0.1, 1, 5, 30])
def test_valid_driving_is_kept(step):
    fine = np.arange(0, 900, 0.1)
    speeds = np.clip(30 + 40 * np.sin(fine / 12), 0, 60)  # stops, and 216 km/h
    east, north = (np.cumsum(speeds * f(fine / 40)) / 10 for f in (np.sin, np.cos))
    noise = np.random.default_rng(0).normal(0, 2, (2, len(fine)))
    keep = slice(None, None, round(step * 10))
    trajectory, warnings = build_from_metres(
        fine[keep], *(np.stack([east, north]) + noise)[:, keep]
    )
    assert (warnings, trajectory.jumps) == ([], ())


def test_a_lasting_correction_is_kept_but_not_interpolated():
    times = np.arange(200.0)
    trajectory, warnings = build_from_metres(times, 60 * (times > 80), 14 * times)
    assert (warnings, trajectory.jumps) == ([], (80,))


def test_position_heading_and_speed_follow_a_turn():
    times, queries = np.arange(20.0), np.linspace(2, 17, 99)
    trajectory, _ = build_from_metres(times, 20 - 20 * np.cos(times / 3), 20 * np.sin(times / 3))
    expected = [20 - 20 * np.cos(queries / 3), 20 * np.sin(queries / 3)]
    assert np.abs(sample_metres(trajectory, queries) - expected).max() < 0.03
    poses = trajectory.sample(queries)
    assert poses.heading == pytest.approx(np.degrees(queries / 3), abs=0.3)
    assert poses.speed == pytest.approx(20 / 3, rel=0.02)


def test_the_heading_is_held_while_stationary():
    times = np.arange(120.0)
    jitter = np.random.default_rng(0).normal(0, 0.2, 120)
    trajectory, _ = build_from_metres(times, 10 * np.clip(times, 30, 60), jitter)
    assert trajectory.sample(times).heading == pytest.approx(90, abs=6)
