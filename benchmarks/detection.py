"""The bundled detector's time a frame against YOLO26n's, and what GTSDB shares with GTSRB.

python benchmarks/detection.py --scenes_dir=GTSDB --peer_python=PEERS/bin/python
python benchmarks/detection.py --scenes_dir=GTSDB --data_dir=GTSRB --pairs=pairs.png
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import timing
from PIL import Image, ImageDraw

import tsr_jax
from tsr_jax.config import DataConfig
from tsr_jax.core import boxes
from tsr_jax.data import load_dataset
from tsr_jax.data.readers.gtsdb import Scene, read_scenes
from tsr_jax.data.scene_splits import split_scenes
from tsr_jax.io import images
from tsr_jax.io.resizing import resize_image

PEER = Path(__file__).parent / "peers/yolo_pass.py"
FRAME = (1280, 720)
TIMED_FRAMES, PAIRS_SHOWN = 60, 60


def compare_with_yolo(scenes: list[Scene], peer_python: Path, rounds: int = 3) -> None:
    """Both start from decoded pixels. Ours finds and names; the peer only runs its network."""
    detector = tsr_jax.load_detector()
    photos = (images.open_image(scene.path)[0] for scene in scenes[:TIMED_FRAMES])
    frames = [np.asarray(image.resize(FRAME)) for image in photos]
    detector.detect(frames)
    times: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(rounds):
            start = time.perf_counter()
            for frame in frames:
                detector.detect(frame)
            times["detect"].append((time.perf_counter() - start) / len(frames))
            peer = timing.run_process([peer_python, PEER, *FRAME], cwd=Path(directory))
            for name, seconds in json.loads(peer.stdout.splitlines()[-1]).items():
                times[name].append(seconds)
    took = {name: statistics.median(each) for name, each in times.items()}
    print(timing.describe_processor())
    rows = [(name, f"{1000 * t:.1f}", f"{t / took['detect']:.2f}x") for name, t in took.items()]
    timing.print_table(["", "ms a frame", "Against detect"], rows)


def embed_background(crops: np.ndarray) -> np.ndarray:
    """Unit vectors of the corners, where the background is: all signs of a class look alike."""
    steps = np.linspace(-1, 1, crops.shape[1])
    values = np.log(crops[:, np.hypot(steps, steps[:, None]) > 0.95] + 8.0)
    values = (values - values.mean(axis=1, keepdims=True)).reshape(len(values), -1)
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-9)


def render_closest_pairs(scenes: list[Scene], data_dir: str, output: Path) -> None:
    """Test signs, evenly spaced by similarity, above the closest GTSRB training image."""
    dataset = load_dataset(DataConfig(data_dir=data_dir))
    known = np.concatenate([dataset.train.images, dataset.validation.images])
    labels = np.concatenate([dataset.train.labels, dataset.validation.labels])
    vectors, pairs = embed_background(known), []
    for scene in scenes:
        frame, _ = images.open_image(scene.path)
        for box, label in zip(scene.boxes, scene.labels, strict=True):
            side = boxes.compute_sizes(box) + 1
            framed = boxes.make_boxes(
                boxes.compute_centres(box) + 0.5, side + 2 * np.maximum(boxes.MARGIN * side, 5)
            )
            crop = resize_image(frame, known.shape[1], tuple(framed))
            similarity = vectors[labels == label] @ embed_background(crop[None])[0]
            pairs.append((similarity.max(), crop, known[labels == label][similarity.argmax()]))
    pairs.sort(key=lambda pair: -pair[0])
    sheet = Image.new("RGB", (1500, 215 * PAIRS_SHOWN // 15), "white")
    for n, (similarity, *both) in enumerate(
        pairs[:: -(-len(pairs) // (PAIRS_SHOWN + 1))][:PAIRS_SHOWN]
    ):
        left, top = n % 15 * 100, n // 15 * 215
        sheet.paste(Image.fromarray(np.vstack(both)).resize((96, 192)), (left, top))
        ImageDraw.Draw(sheet).text((left, top + 194), f"{similarity:.3f}", "black")
    sheet.save(output)
    for limit in (0.9, 0.95, 0.98):
        print(f"{sum(pair[0] >= limit for pair in pairs)} of {len(pairs)} correlate at {limit}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes_dir", required=True)
    parser.add_argument("--peer_python", type=Path, help="has the peers; times the detector")
    parser.add_argument("--data_dir", help="GTSRB; looks for the test frames' signs in it")
    parser.add_argument("--pairs", type=Path, default=Path("pairs.png"))
    flags = parser.parse_args()
    if not (flags.peer_python or flags.data_dir):
        parser.error("give --peer_python, --data_dir or both")
    scenes = split_scenes(read_scenes(flags.scenes_dir))["test"]
    if flags.peer_python:
        compare_with_yolo(scenes, flags.peer_python)
    if flags.data_dir:
        render_closest_pairs(scenes, flags.data_dir, flags.pairs)


if __name__ == "__main__":
    main()
