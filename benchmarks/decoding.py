"""Times `Video.sample` against decoding every frame.

Usage: python benchmarks/decoding.py [--quick] VIDEO

VIDEO is scaled to 4K H.265 twice: with B-frames, as phones write, and without, as dashcams do.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import av

from tsr_jax.io.video import Video

SEARCH_SIDE = 1920


def transcode(source: Path, target: Path, frame_count: int, b_frame_count: int) -> None:
    parameters = f"log-level=none:keyint=30:no-open-gop=1:bframes={b_frame_count}"
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream(
            "libx265", 30, {"preset": "ultrafast", "x265-params": parameters}
        )
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 3840, 2160, "yuv420p"
        for frame in islice(reader.decode(video=0), frame_count):
            writer.mux(stream.encode(frame.reformat(3840, 2160, "yuv420p")))
        writer.mux(stream.encode())


def decode_all(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].cctx.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def sample_frames(path: Path, interval: float) -> None:
    with Video(path) as video:
        for frame in video.sample(lambda _: interval):
            frame.to_rgb(SEARCH_SIDE)


def print_time(label: str, function: Callable[..., None], *arguments: object) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments)
    print(
        f"  {label}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--quick", action="store_true", help="use 2 s of the video, not 10")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for b_frame_count in (3, 0):
            path = Path(directory) / f"{b_frame_count}.mp4"
            transcode(arguments.video, path, 60 if arguments.quick else 300, b_frame_count)
            print(f"{b_frame_count} B-frames")
            print_time("every frame, no RGB", decode_all, path)
            for interval in (0.2, 1):
                print_time(f"RGB every {interval} s", sample_frames, path, interval)


if __name__ == "__main__":
    main()
