import os
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from time import sleep

import av
import numpy as np
import pytest
from drives import render_drive, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.errors import UserError
from tsr_jax.io.frames import FrameConverter
from tsr_jax.io.recordings import list_recordings
from tsr_jax.io.video import Video
from tsr_jax.io.video_writer import open_video_writer

FRAMES = render_drive(seconds=1)
NOISY_FRAMES = [
    frame // 2 + np.random.default_rng(0).integers(0, 60, frame.shape, np.uint8)
    for frame in render_drive(seconds=2)
]


def read_video(path):
    with Video(path) as video:
        frames = [(frame.time, frame.to_rgb()) for frame in video]
    return [time for time, _ in frames], np.array([pixels for _, pixels in frames]), video.damage


def truncate_file(path, fraction=0.6):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.MOV", {"codec": "libx265"}),
        ("deep.mov", {"codec": "libx265", "pix_fmt": "yuv420p10le"}),
        ("http:a.mp4", {"color_range": 2}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.m2ts", {}),
        ("a.avi", {}),
        ("a.flv", {}),
        ("fragments.mp4", {"flags": "frag_keyframe+empty_moov"}),
    ],
)
def test_every_frame_has_its_time_and_colours(tmp_path, name, options):
    times, pixels, damage = read_video(write_video(tmp_path / name, FRAMES, **options))
    assert (times, damage) == (pytest.approx(np.arange(30) / 30, abs=1e-3), None)
    assert np.abs(np.median(pixels[np.array(FRAMES) == 230]) - 230) <= 6
    assert np.abs(pixels.astype(int) - FRAMES).mean() < 3  # fast conversions round down


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_video_is_upright(tmp_path, degrees, mirrored):
    shown = np.flip(FRAMES[-2:], 2) if mirrored else FRAMES[-2:]
    stored = [np.ascontiguousarray(np.rot90(frame, -degrees // 90)) for frame in shown]
    _, pixels, _ = read_video(
        write_video(tmp_path / "a.mp4", stored, rotation=degrees, mirrored=mirrored)
    )
    assert (np.abs(pixels.astype(int) - FRAMES[-2:]) > 100).mean() < 1e-3


def test_anamorphic_pixels_become_square(tmp_path):
    narrow = [np.ascontiguousarray(frame[:, ::2]) for frame in FRAMES[-2:]]
    _, pixels, _ = read_video(
        write_video(tmp_path / "a.mp4", narrow, sample_aspect_ratio=Fraction(2))
    )
    assert (np.abs(pixels.astype(int) - FRAMES[-2:]) > 100).mean() < 1e-3


def test_the_white_of_a_phones_hdr_is_white(tmp_path):
    white = [np.full((64, 64, 3), 191, np.uint8)] * 2  # HLG has it at three quarters
    hlg = {"pix_fmt": "yuv420p10le", "color_trc": 18, "color_primaries": 9, "colorspace": 9}
    _, pixels, _ = read_video(write_video(tmp_path / "a.mov", white, codec="libx265", **hlg))
    assert pixels.min() > 240


def test_a_variable_frame_rate_is_read_and_written(tmp_path):
    uneven = [0, 0.02, 0.5, 0.55, 2]
    times, pixels, damage = read_video(write_video(tmp_path / "a.mp4", FRAMES[:5], times=uneven))
    assert (times, damage) == (pytest.approx(uneven), None)
    with open_video_writer(tmp_path / "b.mp4") as add:
        for time, frame in zip(times, pixels, strict=True):
            add(np.ascontiguousarray(frame[1:, 1:]), time, 29.97)
    times, copies, damage = read_video(tmp_path / "b.mp4")
    assert (times, damage) == (pytest.approx(uneven), None)
    assert np.abs(copies.astype(int) - pixels).mean() < 2


@pytest.mark.parametrize(
    ("name", "flags"),
    [("a.mp4", "faststart"), ("a.mp4", "frag_keyframe+empty_moov"), ("a.mkv", "")],
)
def test_a_cut_video_is_read_up_to_the_cut(tmp_path, name, flags):
    times, _, damage = read_video(
        truncate_file(write_video(tmp_path / name, NOISY_FRAMES, flags=flags), 0.4)
    )
    assert 10 <= len(times) < 40
    assert f"cut short after {times[-1]:.1f} s" in damage


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_video_without_its_index_is_read_with_its_neighbours_parameters(tmp_path, codec):
    path = write_video(tmp_path / "2.mov", NOISY_FRAMES, rate=25, codec=codec, sound=True)
    _, whole, _ = read_video(path)
    write_video(
        tmp_path / "2b.mov", [frame[:64, :64].copy() for frame in NOISY_FRAMES[:2]], codec=codec
    )
    with pytest.raises(UserError, match="cut short before its index"):
        read_video(truncate_file(path))
    write_video(tmp_path / "0.mov", FRAMES[:3], rate=25, codec=codec)
    times, pixels, damage = read_video(path)
    assert len(times) >= 25
    assert times[20] == pytest.approx(0.8, rel=0.1)
    assert np.array_equal(pixels[:25], whole[:25])
    assert "cut short" in damage


def test_a_video_without_its_index_is_read_alone_if_it_repeats_its_parameters(tmp_path):
    repeating = {"x264-params": "repeat-headers=1"}
    times, _, damage = read_video(
        truncate_file(write_video(tmp_path / "a.mp4", NOISY_FRAMES, encoder=repeating))
    )
    assert len(times) >= 25
    assert "cut short" in damage


def test_invalid_files_are_rejected(tmp_path):
    write_video(tmp_path / "other.ts", FRAMES[:2])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.ts\n")
    (tmp_path / "empty.mp4").touch()
    for name, message in {"list": "not a video", "empty": "is empty", "absent": "no file"}.items():
        with pytest.raises(UserError, match=message):
            read_video(tmp_path / f"{name}.mp4")
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.mp4")
        with pytest.raises(UserError, match="no file"):
            read_video(tmp_path / "pipe.mp4")


@pytest.fixture(scope="module")
def sample_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", FRAMES[:6], flags="faststart")


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), max_size=12), st.floats(0, 2)
)
def test_corruption_gives_frames_or_a_user_error(sample_video, changes, fraction):
    content = bytearray(sample_video.read_bytes())
    for offset, value in changes:
        content[offset % len(content)] = value
    damaged = sample_video.with_name("b.mp4")
    damaged.write_bytes(content[: int(fraction * len(content))])
    try:
        with Video(damaged) as video:
            frames = video.sample(lambda time: 0.05) if len(changes) % 2 else video
            times = [frame.time for frame in frames if frame.to_rgb().size]
    except UserError as error:
        assert "b.mp4" in str(error)
    else:
        assert times == sorted(set(times)) != []


def encode_video(path, codec, frames, rate=25, format_name=None, **options):
    with av.open(str(path), "w", format_name) as container:
        stream = container.add_stream(codec, rate, options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def test_videos_in_other_containers_are_listed_and_read(tmp_path, caplog):
    codecs = {"a.mpg": "mpeg2video", "b.wmv": "wmv2", "c.flv": "flv", "d.avi": "libx264"}
    codecs |= {"e.h264": "libx264", "f.avi": "mpeg4", "g.vob": "mpeg2video"}
    paths = [encode_video(tmp_path / name, codec, FRAMES) for name, codec in codecs.items()]
    paths.append(encode_video(tmp_path / "no_suffix", "libx264", FRAMES, format_name="mp4"))
    encode_video(tmp_path / "preview.LRV", "libx264", FRAMES[:2], format_name="mp4")
    (tmp_path / "other.rm").write_bytes(b"unsupported")
    assert list_recordings([tmp_path]) == paths
    assert "other.rm" in caplog.text
    for path in paths:
        times, _, damage = read_video(path)
        assert (times, damage) == (pytest.approx(np.arange(30) / 25, abs=1e-3), None), path


@pytest.mark.parametrize("name", ["GS010001.360", "VID_001.insv"])
def test_a_raw_panorama_says_how_to_convert_it(tmp_path, name):
    encode_video(tmp_path / name, "libx264", FRAMES[:2], format_name="mp4")
    (path,) = list_recordings([tmp_path])
    with pytest.raises(UserError, match=r"equirectangular MP4 .* with (GoPro Player|Insta360)"):
        Video(path)


def test_interlaced_frames_are_not_woven(tmp_path):
    woven = np.zeros((96, 160, 3), np.uint8)
    woven[::2, 20:60] = woven[1::2, 100:140] = 200  # a square that moved between the fields
    path = encode_video(tmp_path / "a.mts", "libx264", [woven] * 4, flags="+ildct+ilme", crf="5")
    _, pixels, _ = read_video(path)
    assert pixels.shape == (4, 96, 160, 3)
    assert pixels[:, :, 25:55].min() > 180
    assert pixels[:, :, 105:135].max() < 20


@pytest.mark.parametrize(("name", "packet_size"), [("a.ts", 188), ("a.m2ts", 192)])
@pytest.mark.parametrize("remainder", [0, 77])
def test_a_cut_transport_stream_is_reported(tmp_path, name, packet_size, remainder):
    path = write_video(tmp_path / name, NOISY_FRAMES[:12])
    path.write_bytes(path.read_bytes()[: 30 * packet_size + remainder])
    assert "cut short" in read_video(path)[2]


RAMP = [np.roll(NOISY_FRAMES[0][:64, :64] // 2, index, 1) + np.uint8(index) for index in range(150)]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "30"}),
        ("open.ts", "libx264", {"x264-params": "open-gop=1:keyint=30:b-adapt=0"}),
        ("open.mp4", "libx265", {"x265-params": "log-level=none:keyint=30:b-adapt=0"}),
        ("layers.mkv", "libx265", {"x265-params": "log-level=none:keyint=30:temporal-layers=3"}),
        ("a.mov", "mjpeg", {}),
        ("a.avi", "libx264", {}),
    ],
)
def test_sampled_frames_equal_those_of_a_full_decode(tmp_path, name, codec, options):
    path = encode_video(tmp_path / name, codec, RAMP, **options)
    times, pixels, _ = read_video(path)
    for interval in (0, 0.2, 0.9, 2.9, np.inf):
        with Video(path) as video:
            frames = list(video.sample(lambda time, interval=interval: interval))
        indices = [frame.index for frame in frames]
        assert (indices[0], indices[-1], video.damage) == (0, 149, None)
        assert [frame.is_last for frame in frames] == [index == 149 for index in indices]
        assert [frame.time for frame in frames] == pytest.approx(np.take(times, indices))
        assert np.array_equal([frame.to_rgb() for frame in frames], pixels[indices])
        steps = np.diff(np.take(times, indices))[:-1]
        assert np.allclose(steps, max(interval, 0.04), rtol=0.3, atol=0.001)


@pytest.mark.parametrize(
    "options", [{}, {"rotation": 90}, {"codec": "libx265", "pix_fmt": "yuv420p10le"}]
)
def test_a_crop_equals_that_part_of_the_frame(tmp_path, options):
    with Video(write_video(tmp_path / "a.mp4", FRAMES[20:22], **options)) as video:
        frame, _ = video
    assert video.size == frame.size
    for left, top, right, bottom in [(0, 0, 400, 400), (33, 17, 170, 179), (171, 51, 999, 120)]:
        expected = frame.to_rgb()[top:bottom, left:right]
        assert np.abs(frame.crop((left, top, right, bottom)).astype(int) - expected).mean() < 1
    assert frame.crop((-9, -9, -1, -1)).size == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_range": 2},
        {"colorspace": 1, "rotation": 90},
        {"codec": "libx265", "pix_fmt": "yuv420p10le", "color_trc": 18, "color_primaries": 9},
    ],
)
def test_a_reduced_frame_keeps_its_colours(tmp_path, options):
    flat = [np.full((96, 160, 3), (200, 30, 90), np.uint8)] * 2
    with Video(write_video(tmp_path / "a.mov", flat, **options)) as video:
        frame, _ = video
    for max_side in (80, 45):
        reduced = frame.to_rgb(max_side)
        assert max(reduced.shape) == max_side
        assert np.abs(reduced.astype(int) - frame.to_rgb()[9, 9]).max() <= 3


def test_two_threads_never_convert_one_frame_at_once(tmp_path, monkeypatch):
    """FFmpeg can abort the process if they do."""
    with Video(write_video(tmp_path / "a.mp4", FRAMES)) as video:
        frame = next(iter(video))
    events = []

    def record_conversion(*_):
        events.append("start")
        sleep(0.01)
        events.append("end")

    monkeypatch.setattr(FrameConverter, "convert", record_conversion)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(frame.to_rgb, [100] * 4))
    assert events == ["start", "end"] * 4
