"""`boxes` against YOLO26n from scratch for the same time, and the exported detector.

python benchmarks/boxes.py --indonesia=road-signs-2 --italy=ITALY --peer_python=PEERS/bin/python
python benchmarks/boxes.py --scenes_dir=GTSDB

The peers send telemetry, so give them no network, for example with `unshare -n`.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import timing

import tsr_jax
from tsr_jax.core.detections import Detections
from tsr_jax.data.readers import yolo
from tsr_jax.data.scene_loading import load_scenes
from tsr_jax.data.scenes import Scene, SceneSet
from tsr_jax.export import detector as exporting
from tsr_jax.inference.scene_detection import detect_scenes
from tsr_jax.io.images import open_image
from tsr_jax.metrics.detection import score_boxes

PEER = Path(__file__).parent / "peers/yolo_training.py"
RUN_LENGTH, MIN_BOX_COUNT = 25, 20  # of neighbouring images; of a class that is scored


def write_yolo(splits: dict[str, list[Scene]], names: Collection[str], directory: Path) -> Path:
    for split, scenes in splits.items():
        (directory / split).mkdir(parents=True)
        for scene in scenes:
            copy = Path(shutil.copy(scene.path, directory / split))
            size = open_image(copy, min_size=1)[1]
            copy.with_suffix(".txt").write_text(yolo.format_labels(scene.truth.signs, size))
    (directory / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    return directory


def hold_out_runs(data_dir: str, directory: Path, fold: int) -> Path:
    """Every third run of neighbouring images becomes the test split."""
    data, splits = load_scenes(data_dir), {"train": [], "test": []}
    for scene in data.scenes:
        splits["test" if scene.number // RUN_LENGTH % 3 == fold else "train"].append(scene)
    return write_yolo(splits, data.classes.names, directory)


def score_detections(data: SceneSet, detections: list[Detections]) -> list[str]:
    counts = Counter(label for scene in data.scenes for label in scene.labels.tolist())
    truths = [scene.truth for scene in data.splits["test"]]
    rows = score_boxes(truths, detections, data.classes.names, 0.5).classes
    rows = [row for row in rows if row.count and counts[row.class_id] >= MIN_BOX_COUNT]
    means = np.mean([(row.ap50, row.ap50_95) for row in rows], axis=0)
    return [str(len(rows)), *(f"{100 * mean:.1f}" for mean in means)]


def compare_with_peer(
    name: str, data_dir: Path, directory: Path, flags: argparse.Namespace
) -> list[list]:
    """Ours is the whole command with an empty cache. The peer trains for as long."""
    data, run = load_scenes(data_dir), directory / "run"
    given = [f"--data_dir={data_dir}", f"--workdir={run}", f"--seed={flags.seed}"]
    ours = timing.run_tsr(["train", "--flagfile=boxes", *given], directory / "cache")
    detections = detect_scenes(tsr_jax.load_detector(run), data.splits["test"])
    head = [name, f"{len(data.splits['train']):,}"]
    rows = [[*head, "boxes", f"{ours.seconds:.0f}", *score_detections(data, detections)]]
    print(*rows[0], flush=True)  # as the peer takes minutes more
    if flags.peer_python:
        splits = {split: data.splits[split] for split in ("train", "test")}
        copy = write_yolo(
            splits | {"val": splits["train"][:2]}, data.classes.names, directory / "yolo"
        )
        timing.run_process([flags.peer_python, PEER, ours.seconds], cwd=copy)
        predictions = json.loads((copy / "found.json").read_text())
        detections = [
            Detections.from_boxes(*predictions[scene.path.name]) for scene in splits["test"]
        ]
        rows.append(
            [
                *head,
                "YOLO26n, not pretrained",
                f"{ours.seconds:.0f}",
                *score_detections(data, detections),
            ]
        )
    return rows


def compare_with_export(scenes_dir: str) -> None:
    """The bundled detector and its ONNX file, on GTSDB's test frames."""
    detector, scenes = tsr_jax.load_detector(), load_scenes(scenes_dir).splits["test"]
    frames, min_score = (
        [np.asarray(open_image(s.path)[0]) for s in scenes],
        detector.resolve_threshold(None),
    )
    content = exporting.serialize(detector, frames[0].shape[1::-1], min_score, unknown=False)
    sides = {"detect": detector.find, "ONNX Runtime": exporting.make_runner(content)}
    print(exporting.verify(*sides.values(), frames, min_score), f"{len(content) / 1e6:.1f} MB")
    rows = []
    for name, search in sides.items():
        seconds = statistics.median(
            timing.measure_seconds(partial(search, x)) for x in frames[:100]
        )
        rows.append([name, f"{1000 * seconds:.1f}"])
    timing.print_table(["", "ms a frame"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--indonesia", type=Path, help="Roboflow 100's road signs")
    parser.add_argument("--italy", help="darknet labels with no splits")
    parser.add_argument("--peer_python", type=Path, help="has ultralytics")
    parser.add_argument("--scenes_dir", help="GTSDB, for the exported detector")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fold", type=int, default=2, help="which third of Italy is held out")
    flags, rows = parser.parse_args(), []
    print(timing.describe_processor())
    with tempfile.TemporaryDirectory() as scratch:
        if flags.italy:
            data_dir = hold_out_runs(flags.italy, Path(scratch, "photos"), flags.fold)
            rows += compare_with_peer("Italy", data_dir, Path(scratch, "italy"), flags)
        if flags.indonesia:
            rows += compare_with_peer(
                "Indonesia", flags.indonesia, Path(scratch, "indonesia"), flags
            )
    if rows:
        header = ["Set", "Photos", "Trained by", "Seconds", "Classes", "mAP50", "mAP50-95"]
        timing.print_table(header, rows)
    if flags.scenes_dir:
        compare_with_export(flags.scenes_dir)


if __name__ == "__main__":
    main()
