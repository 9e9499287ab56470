"""`detect` and `survey` on a video, with the bundled models."""

import csv
import io
import json

import numpy as np
import pytest
from drives import write_video
from PIL import Image, ImageDraw

import tsr_jax
from tsr_jax.io.video import Video
from tsr_jax.main import main

STOP, FRAMES, SKY = 14, 8, (120, 130, 140)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A stop sign comes closer."""
    sign, frames = Image.new("RGB", (200, 200), SKY), []
    draw = ImageDraw.Draw(sign)
    draw.regular_polygon((100, 100, 100), 8, fill="#c1121c", outline="white", width=6)
    draw.text((100, 100), "STOP", "white", anchor="mm", font_size=60, stroke_width=2)
    for row in range(FRAMES):
        frame = Image.new("RGB", (320, 180), SKY)
        frame.paste(sign.resize((56 + 3 * row,) * 2), (180 + 5 * row, 50 - 3 * row))
        frames.append(np.asarray(frame))
    path = tmp_path_factory.mktemp("drive") / "a.mp4"
    return write_video(path, frames, rate=10, tags={"location": "+47.5+019.0/"})


def test_detect_answers_for_each_frame_and_saves_a_bare_copy(video, capsys):
    for copy in (video.with_name("a-2.mp4"), video.with_name("a-3.mp4")):
        assert (
            main(["detect", f"--save_dir={video.parent}", "--format=csv", str(video.parent)]) == 0
        )
        rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
        assert [(row["frame"], row["time"], row["name"], row["annotated"]) for row in rows] == [
            (str(frame), str(frame / 10), "Stop", str(copy)) for frame in range(FRAMES)
        ]
    with Video(copy) as annotated:
        frames = [frame.to_rgb().astype(int) for frame in annotated]
    assert len(frames) == FRAMES
    assert all((pixels[..., 1] - pixels[..., 0] > 120).any() for pixels in frames)  # a green box
    assert b"loci" in video.read_bytes() and b"loci" not in copy.read_bytes()


def test_in_python_a_video_is_its_frames_and_is_never_written_over(video):
    detector, before = tsr_jax.load_detector(), video.read_bytes()
    assert [[sign.class_id for sign in signs] for signs in detector.detect(video)] == [
        [STOP]
    ] * FRAMES
    (failure,) = detector.stream_video(video, annotated=video)
    assert "exists already" in failure.error
    assert video.read_bytes() == before


def test_survey_lists_the_sign_once_with_its_national_code(video, capsys):
    assert main(["survey", "--signs=DE", "--format=jsonl", str(video)]) == 0
    sign = json.loads(capsys.readouterr().out)
    assert (sign["meaning"], sign["code"], sign["frame"]) == ("regulatory--stop", "DE:206", 7)
