"""Each command and Python call on 1, 1,000 and 10,000 items, with 43 classes and with 5,000.

python benchmarks/wide.py [--commands predict teach] [--calls] [--classes 43] [--sizes 1 1000]

It draws its own small inputs. A larger job is left out if it would take over --limit seconds.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import timing

HERE = Path(__file__).absolute().parent
# What an item is, the input that holds the items, and the command line.
COMMANDS = {
    "predict": ("crop", "crops", "predict --checkpoint={model} {items}"),
    "detect": ("photo", "photos", "detect --classifier={model} {items}"),
    "survey": ("frame", "video", "survey --classifier={model} {items}"),
    "teach": ("crop", "crops", "teach --checkpoint={model} --output={out}.npz {items}"),
    "boxes": ("photo", "boxes", "train --flagfile=boxes --data_dir={items} --workdir={out}"),
    "evaluate": ("crop", "crops", "evaluate --checkpoint={model} --data_dir={items}"),
    "report": (
        "crop",
        "crops",
        "report --checkpoint={model} --data_dir={items} --output={out}.html",
    ),
    "export": (
        "crop",
        "crops",
        "export --checkpoint={model} --data_dir={items} --output={out}.onnx",
    ),
}
CALLS = ("predict", "detect", "survey", "teach", "onnx", "stablehlo")
MIN_ITEM_COUNTS = {"boxes": 8}  # items that a command accepts
# Few steps, so that the row shows what grows with the photos and the classes.
SHORT_TRAINING = ["--proposer_patches=640", "--min_epoch_size=640", "--epochs=1", "--noreport"]


class Benchmark:
    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.flags, self.scratch, self.runs = flags, scratch, 0
        self.skipped_sizes: dict[tuple[str, int], int] = {}  # the size from which, for each row

    def get_input(self, name: str) -> Path:
        if not (path := self.flags.inputs / name).exists():
            timing.run_process([sys.executable, HERE / "wide_inputs.py", path])
        return path

    def get_items(self, name: str, count: int, classes: int) -> Path:
        match COMMANDS[name][1]:
            case "video":
                return self.get_input(f"video-{count}.mp4")
            case "photos":
                return self.get_input(f"photos-{count}-43")
            case "boxes":
                return self.get_input(f"photos-{max(count, MIN_ITEM_COUNTS[name])}-{classes}")
            case _:
                return self.get_input(f"crops-{count}-{classes}")

    def get_cache_directory(self, name: str, classes: int) -> Path:
        return self.scratch / f"cache-{name}-{classes}"

    def run(self, name: str, count: int, classes: int) -> timing.Process:
        self.runs += 1
        paths = {
            "model": self.get_input(f"model-{classes}.npz"),
            "items": self.get_items(name, count, classes),
            "out": self.scratch / f"out{self.runs}",
        }
        words = [word.format(**paths) for word in COMMANDS[name][2].split()]
        words += SHORT_TRAINING if name == "boxes" else []
        done = timing.run_tsr(words, self.get_cache_directory(name, classes))
        figures = f"{done.seconds:.1f} s, {done.cpu_seconds:.1f} s of CPU, {done.peak_mb:,.0f} MB"
        print(f"{name}, {classes} classes, {count}: {figures}", file=sys.stderr)
        return done

    def measure_command(self, name: str, classes: int) -> list[object]:
        first, *larger = self.flags.sizes
        runs = [self.run(name, first, classes) for _ in ("cold", "warm")]
        done = first
        for count in larger:
            base, last = runs[1].seconds, runs[-1].seconds
            if base + (last - base) * count / done > self.flags.limit and done > first:
                self.skipped_sizes[name, classes] = count
                break
            runs.append(self.run(name, count, classes))
            done = count
        blank = ["-"] * (len(larger) + 2 - len(runs))
        seconds, peaks = [f"{r.seconds:.1f}" for r in runs], [f"{r.peak_mb:,.0f}" for r in runs[1:]]
        return [f"`{name}`", COMMANDS[name][0], f"{classes:,}", *seconds, *blank, *peaks, *blank]

    def measure_call(self, name: str, classes: int) -> list[object]:
        model, skipped_size = (
            self.get_input(f"model-{classes}.npz"),
            self.skipped_sizes.get((name, classes)),
        )
        sizes = [
            n
            for n in (self.flags.sizes[0], *self.flags.sizes)
            if not skipped_size or n < skipped_size
        ]
        if name in COMMANDS:
            inputs: list[object] = [self.get_items(name, count, classes) for count in sizes]
        else:
            inputs, file = [*sizes], self.scratch / f"{classes}.{name}"
            export = ["export", f"--checkpoint={model}", f"--output={file}"]
            timing.run_tsr(export, self.get_cache_directory("export", classes))
            model = file
        command = [sys.executable, HERE / "wide_calls.py", name, model, *inputs]
        done = timing.run_process(
            command, {"TSR_CACHE_DIR": self.get_cache_directory(name, classes)}
        )
        print(f"{name} in Python, {classes} classes: {done.stdout}", end="", file=sys.stderr)
        seconds = [
            f"{float(each):.2g}" if float(each) < 1 else f"{float(each):.1f}"
            for each in done.stdout.split()
        ]
        seconds += ["-"] * (len(self.flags.sizes) + 1 - len(seconds))
        return [f"`{name}`", f"{classes:,}", *seconds, f"{done.peak_mb:,.0f}"]

    def print_rows(
        self, header: list[str], names: list[str], row: Callable[..., list[object]]
    ) -> None:
        if rows := [row(name, classes) for name in names for classes in self.flags.classes]:
            timing.print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--commands", nargs="*", choices=COMMANDS, default=list(COMMANDS))
    add("--calls", nargs="*", choices=CALLS, default=CALLS)
    add("--classes", nargs="+", type=int, default=[43, 5000])
    add("--sizes", nargs="+", type=int, default=[1, 1000, 10_000])
    add("--limit", type=float, default=60)
    add("--inputs", type=Path, help="keep the inputs here, for the next run")
    flags = parser.parse_args()
    print(f"{timing.describe_processor()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        flags.inputs = (flags.inputs or Path(scratch)).absolute()
        flags.inputs.mkdir(exist_ok=True)
        bench, sizes = Benchmark(flags, Path(scratch)), [f"{size:,}" for size in flags.sizes]
        seconds, peaks = [f"{size}: s" for size in sizes], [f"{size}: MB" for size in sizes]
        header = ["Command", "Item", "Classes", f"{sizes[0]}, cold: s", *seconds, *peaks]
        bench.print_rows(header, flags.commands, bench.measure_command)
        header = ["In Python", "Classes", f"Load and {sizes[0]}: s", *seconds, "MB"]
        bench.print_rows(header, flags.calls, bench.measure_call)


if __name__ == "__main__":
    main()
