"""Inference rates: `detect` against its own ONNX file, and this checkout against another.

python benchmarks/inference.py --scenes_dir=GTSDB
python benchmarks/inference.py --scenes_dir=GTSDB --baseline=OTHER_CHECKOUT --data_dir=GTSRB

With --baseline, both checkouts run the same commands and weights in turns. With JAX_PLATFORMS
unset, a machine with an accelerator measures that.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timing
from PIL import Image

ROOT = Path(__file__).absolute().parents[1]
FRAME_SIZES = ((1280, 720), (1360, 800), (160, 96))


def compare_with_onnx(photos: list[Path], rounds: int) -> None:
    import jax

    import tsr_jax
    from tsr_jax.export.detector import make_runner, serialize

    detector, rows = tsr_jax.load_detector(), []
    for size in FRAME_SIZES:
        frames = [np.asarray(Image.open(photo).convert("RGB").resize(size)) for photo in photos]
        run_onnx = make_runner(serialize(detector, size, detector.model.threshold, unknown=False))
        calls: list[Callable[[], object]] = [
            lambda frames=frames: detector.detect(frames),
            lambda frames=frames: list(map(detector.find, frames)),
            lambda frames=frames, run=run_onnx: list(map(run, frames)),
        ]
        samples = [[measure_call(call) for call in calls] for _ in range(rounds + 1)]
        detect, find, onnx = 1000 * np.median(samples[1:], axis=0) / len(frames)
        times = (f"{each:.1f}" for each in (detect, find, onnx))
        rows.append(["{}x{}".format(*size), *times, f"{onnx / detect:.2f}x"])
    print(f"JAX on {jax.devices()[0].device_kind}")
    timing.print_table(["ms a frame", "`detect`", "`find`", "ONNX Runtime", "Speed-up"], rows)


def measure_call(call: Callable[[], object]) -> float:
    time.sleep(0.2)  # until the other runtime's threads have stopped spinning
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare_with_baseline(baseline: Path, data_dir: Path, photos: list[Path], rounds: int) -> None:
    from tsr_jax.config import DataConfig
    from tsr_jax.data import load_dataset

    weights = baseline / "tsr_jax/weights"
    classifier, detector = (weights / f"{name}.npz" for name in ("classifier", "detector"))
    train = ["train", f"--data_dir={data_dir}", "--noreport", "--workdir=run"]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        (crops := Path(scratch, "crops")).mkdir()
        images = load_dataset(DataConfig(data_dir=str(data_dir))).validation.images
        for index, pixels in enumerate(images[::2][:2000]):
            Image.fromarray(pixels).save(crops / f"{index}.png")
        commands = {
            "`lenet`, 5 epochs": [*train, "--flagfile=lenet", "--epochs=5"],
            "`fast`": [*train, "--flagfile=fast"],
            "`predict`": ["predict", f"--checkpoint={classifier}", "--nolocate", crops],
            "`detect`": [
                "detect",
                f"--checkpoint={detector}",
                f"--classifier={classifier}",
                *photos,
            ],
        }
        for name, command in commands.items():
            samples = [
                [
                    measure_cpu_seconds(root, command, Path(scratch, str(index)))
                    for index, root in enumerate((ROOT, baseline))
                ]
                for _ in range(rounds + 1)
            ]
            warm = map(statistics.median, zip(*samples[1:], strict=True))
            for state, (ours, theirs) in (("cold", samples[0]), ("warm", warm)):
                rows.append(
                    [f"{name}, {state}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
                )
                print(*rows[-1], file=sys.stderr)
    timing.print_table(["CPU seconds", "This checkout", "Baseline", "Ratio"], rows)


def measure_cpu_seconds(root: Path, command: list[object], cache_directory: Path) -> float:
    environment = {"PYTHONPATH": root, "TSR_CACHE_DIR": cache_directory}
    with tempfile.TemporaryDirectory() as working_directory:
        arguments = [sys.executable, "-m", "tsr_jax.main", *command]
        return timing.run_process(arguments, environment, Path(working_directory)).cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scenes_dir", type=Path, required=True, help="road photos")
    parser.add_argument("--baseline", type=Path, help="another checkout; needs --data_dir")
    parser.add_argument("--data_dir", type=Path, help="GTSRB")
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3, help="after one that warms the caches")
    flags = parser.parse_args()
    paths = sorted(flags.scenes_dir.absolute().rglob("*"), key=lambda path: (len(path.parts), path))
    photos = [path for path in paths if path.suffix in (".ppm", ".jpg", ".png")][: flags.frames]
    if not photos or bool(flags.baseline) != bool(flags.data_dir):
        parser.error("--scenes_dir must contain photos, and --baseline goes with --data_dir")
    print(f"{timing.describe_processor()}\n")
    if flags.baseline:
        compare_with_baseline(
            flags.baseline.absolute(), flags.data_dir.absolute(), photos, flags.rounds
        )
    else:
        compare_with_onnx(photos, flags.rounds)


if __name__ == "__main__":
    main()
