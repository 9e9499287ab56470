"""Whether `survey` lists each sign of real clips once, and its speed and memory on long videos.

python benchmarks/survey.py --clips=DIR [--parts=speed,4k,accuracy] [--minutes=3] [--quick]

DIR holds MP4 clips of one camera and labels.csv, with a row for each physical sign: its `path`,
the `meanings` that are right (none for a plate or a board), and whether it is `required`.
"""

import argparse
import csv
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import timing
from positions import START, write_track

import tsr_jax
from tsr_jax.io.video import Video
from tsr_jax.io.video_writer import open_video_writer

SURVEY = [sys.executable, "-m", "tsr_jax.main", "survey", "--format=jsonl"]
FRAME_RATE, SPEED = 30, 14  # frames and metres a second
PLATES_AND_BOARDS = ("complementary--", "information--")

# From a clip's frame count to the indices that are kept, or None for an occlusion; and their rate.
VARIANTS: dict[str, tuple[Callable[[int], list[int | None]], int]] = {
    "At 2 frames a second": (lambda count: [*range(0, count, 15)], 2),
    "With a stop of 4 s": (lambda count: sorted([*range(count), *[count // 2] * 120]), FRAME_RATE),
    "Occluded for 0.5 s": (
        lambda count: [None if abs(index - count // 2) < 8 else index for index in range(count)],
        FRAME_RATE,
    ),
}


def match_labels(
    meanings: Iterable[str], labels: list[dict[str, str]]
) -> Iterator[tuple[str, str]]:
    """For one clip, the outcome of each row and of each required sign. A label takes one row."""
    rows = Counter(meanings)
    for label in sorted(labels, key=lambda each: (each["required"] != "1", len(each["meanings"]))):
        if matched := next((each for each in label["meanings"].split() if rows[each]), None):
            rows[matched] -= 1
            yield "right" if label["required"] == "1" else "optional", matched
        elif label["required"] == "1":
            yield "missed", label["meanings"]
    labelled = {meaning for label in labels for meaning in label["meanings"].split()}
    plate_count = sum(not label["meanings"] for label in labels)
    for meaning in rows.elements():
        if meaning not in labelled and meaning.startswith(PLATES_AND_BOARDS) and plate_count:
            plate_count -= 1
            yield "plate", meaning
        else:
            yield "repeated" if meaning in labelled else "wrong", meaning


def score_clips(directory: Path, labels: list[dict[str, str]], title: str) -> list[object]:
    signs, counts = tsr_jax.survey(sorted(directory.glob("*.mp4"))).signs, Counter()
    for clip in sorted({label["path"] for label in labels}):
        meanings = [sign.meaning for sign in signs if Path(sign.path).name == clip]
        clip_labels = [label for label in labels if label["path"] == clip]
        for outcome, meaning in match_labels(meanings, clip_labels):
            counts[outcome] += 1
            if outcome not in ("right", "optional"):
                print(f"{title}, {clip}: {outcome} {meaning}", file=sys.stderr)
    recall = f"{counts['right']} of {counts['right'] + counts['missed']}"
    return [title, recall, len(signs), counts["repeated"], counts["wrong"]]


def write_variant(clip: Path, output: Path, variant: str) -> None:
    choose_indices, frame_rate = VARIANTS[variant]
    with Video(clip) as video, open_video_writer(output) as add_frame:
        frames = list(video)
        for count, index in enumerate(choose_indices(len(frames))):
            pixels = frames[index or 0].to_rgb()
            pixels = np.full_like(pixels, 90) if index is None else pixels
            add_frame(pixels, count / frame_rate, frame_rate)


def measure_accuracy(clips: Path, variants: Iterable[str]) -> None:
    with (clips / "labels.csv").open(encoding="utf-8") as file:
        labels = list(csv.DictReader(file))
    rows = [score_clips(clips, labels, "As recorded")]
    for variant in variants:
        with tempfile.TemporaryDirectory() as directory:
            for clip in clips.glob("*.mp4"):
                write_variant(clip, Path(directory, clip.name), variant)
            rows.append(score_clips(Path(directory), labels, variant))
    timing.print_table(["Clips", "Required, right", "Rows", "Repeated", "Wrong"], rows)


def concatenate_clips(clips: list[Path], output: Path, seconds: int) -> None:
    """Repeats the clips' packets as the camera encoded them."""
    with av.open(str(output), "w") as target:
        with av.open(str(clips[0])) as first:
            stream = target.add_stream_from_template(first.streams.video[0])
        for index, packet in enumerate(islice(_read_packets(cycle(clips)), seconds * FRAME_RATE)):
            packet.pts = packet.dts = round(index / FRAME_RATE / packet.time_base)
            packet.stream = stream
            target.mux(packet)


def _read_packets(clips: Iterable[Path]) -> Iterator[av.Packet]:
    for clip in clips:
        with av.open(str(clip)) as container:
            yield from (packet for packet in container.demux(video=0) if packet.size)


def write_straight_track(directory: Path) -> Path:
    return write_track(
        directory / "track.gpx", np.array([0, 3600]), np.array([0, 3600 * SPEED]), np.zeros(1)
    )


def measure_speed(clips: Path, directory: Path, seconds: int) -> None:
    """Whole processes, with the review page. The first starts with an empty compilation cache."""
    video, environment, rows = directory / "drive.mp4", {"TSR_CACHE_DIR": directory / "cache"}, []
    track = [f"--gpx={write_straight_track(directory)}", f"--start_time={START.isoformat()}"]
    runs = {"first run": (10, track), "with GPS": (seconds, track), "without": (seconds, [])}
    for index, (title, (duration, flags)) in enumerate(runs.items()):
        concatenate_clips(sorted(clips.glob("*.mp4")), video, duration)
        command = [*SURVEY, *flags, f"--save_dir={directory}/{index}", video]
        run = timing.run_process(command, environment)
        cells = f"{run.cpu_seconds:.1f}", f"{run.seconds:.1f}", f"{duration / run.seconds:.1f}x"
        rows.append([f"{duration} s, {title}", run.stdout.count("\n"), *cells, round(run.peak_mb)])
    print(timing.describe_processor())
    timing.print_table(["Video", "Signs", "CPU s", "Seconds", "Real time", "Peak MB"], rows)


def measure_4k(clips: Path, directory: Path, repeat_count: int) -> None:
    """Two seconds of a clip, enlarged and encoded like a camera's H.265, and then repeated."""
    short, video = directory / "short.mkv", directory / "4k.mp4"
    with av.open(str(clips / "3.mp4")) as source, av.open(str(short), "w") as target:
        options = {"preset": "ultrafast", "x265-params": "log-level=none:bframes=0:keyint=30"}
        stream = target.add_stream("libx265", FRAME_RATE, options)
        stream.cctx.width, stream.cctx.height, stream.cctx.bit_rate = 3840, 2160, 40_000_000
        for frame in islice(source.decode(video=0), 2 * FRAME_RATE):
            target.mux(stream.encode(frame.reformat(3840, 2160)))
        target.mux(stream.encode())
    concatenate_clips([short], video, 2 * repeat_count)
    keywords = {"gpx": write_straight_track(directory), "start_time": START}
    tsr_jax.survey(short, **keywords)  # compiles
    start = time.perf_counter()
    with Video(video) as frames:
        frame_count = sum(1 for _ in frames)
    middle = time.perf_counter()
    tsr_jax.survey(video, **keywords)
    decoding, surveying = (
        frame_count / (middle - start),
        frame_count / (time.perf_counter() - middle),
    )
    print(f"4K H.265: {surveying:.0f} frames/s, {surveying / decoding:.0%} of decoding alone")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--clips", type=Path, required=True)
    parser.add_argument("--parts", default="speed,4k,accuracy")
    parser.add_argument("--minutes", type=int, default=3, help="of the long video")
    parser.add_argument("--quick", action="store_true", help="short videos, and no variants")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if "speed" in flags.parts:  # first, since a child's peak memory is never less than ours
            measure_speed(flags.clips, Path(directory), 60 * (1 if flags.quick else flags.minutes))
        if "4k" in flags.parts:
            measure_4k(flags.clips, Path(directory), 3 if flags.quick else 15)
    if "accuracy" in flags.parts:
        measure_accuracy(flags.clips, () if flags.quick else VARIANTS)


if __name__ == "__main__":
    main()
