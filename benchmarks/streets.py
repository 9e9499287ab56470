"""Recall, naming accuracy and false positives of the bundled models on real street photos.

python benchmarks/streets.py --meanings=DIR --italy=DIR --vietnam=DIR --belgium=DIR --france=DIR
    --indonesia=DIR --roads=DIR --shops=DIR --zones=GTSDB --drawings_dir=DIR

Each set is optional. --meanings holds italy.csv and vietnam.csv, with the correct `meanings` of
each label. Signs under 20 pixels count neither way. With --peer_python and --peer_weights,
Panoramax's detector runs on the same photos, and our recall is given at its false positive rate.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import street_sets
import timing
from PIL import Image
from street_sets import Sample

import tsr_jax
from tsr_jax.core import boxes
from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.inference.detector import Detector, load_pixels
from tsr_jax.signs.catalogue import is_zone

MIN_SIZE, MIN_IOU = 20, 0.5
SETS = ("italy", "vietnam", "belgium", "france", "indonesia", "roads", "shops")


def count_outcomes(
    samples: Sequence[Sample], results: Sequence[Detections], meanings: Sequence[str | None] = ()
) -> Counter:
    counts = Counter()
    for sample, detections in zip(samples, results, strict=True):
        is_free = np.ones(len(detections), bool)
        ious = boxes.compute_iou(sample.boxes, detections.boxes)
        for box, expected, row in zip(sample.boxes, sample.meanings, ious, strict=True):
            class_id, is_found = NO_CLASS, (row * is_free).max(initial=0) >= MIN_IOU
            if is_found:
                index = (row * is_free).argmax()
                class_id, is_free[index] = detections.class_ids[index], False
            if boxes.compute_sizes(box).max() >= MIN_SIZE:
                counts.update(signs=1, found=int(is_found), nameable=int(bool(expected)))
                if expected and class_id != NO_CLASS:
                    counts.update(named=1, correct=int(meanings[class_id] in expected))
                counts.update(in_zone=int(not is_found and _is_in_zone(box, detections, meanings)))
        is_named = detections.class_ids[is_free] != NO_CLASS
        counts.update(unmatched=len(is_named), unmatched_named=int(is_named.sum()))
    return counts


def _is_in_zone(box: np.ndarray, detections: Detections, meanings: Sequence[str | None]) -> bool:
    """Whether `box` is the face of a detected zone board, which some sets label instead."""
    is_zone_board = [n != NO_CLASS and is_zone(meanings[n]) for n in detections.class_ids]
    return bool((boxes.compute_nesting(box[None], detections.boxes)[0] * is_zone_board).any())


def format_share(part: int, total: int) -> str:
    return f"{part / total:.1%}" if total else "-"


def detect_all(detector: Detector, samples: Sequence[Sample]) -> tuple[list[Detections], float]:
    """What `detect --unknown` lists, and the median seconds per photo."""
    results, durations = [], []
    for sample in samples:
        pixels = np.asarray(sample.transform(Image.fromarray(load_pixels(sample.path))))
        start = time.perf_counter()
        (signs,) = detector.detect(pixels, unknown=True)
        durations.append(time.perf_counter() - start)
        class_ids = [NO_CLASS if sign.class_id is None else sign.class_id for sign in signs]
        scores = [sign.confidence for sign in signs]
        results.append(Detections.from_boxes([sign.box for sign in signs], class_ids, scores))
    return results, float(np.median(durations))


def compare_with_peer(
    samples: Sequence[Sample], results: Sequence[Detections], flags: argparse.Namespace
) -> list[str]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump([str(sample.path) for sample in samples], file)
        file.flush()
        script = Path(__file__).parent / "peers" / "panoramax.py"
        process = timing.run_process([flags.peer_python, script, flags.peer_weights, file.name])
    output = json.loads(process.stdout.splitlines()[-1])
    peer = count_outcomes(samples, list(map(Detections.from_boxes, output["boxes"])))
    for threshold in np.linspace(0.6, 1, 81):
        ours = count_outcomes(
            samples, [each[each.confidences >= threshold] for each in results], flags.names
        )
        if ours["unmatched"] <= peer["unmatched"]:
            break
    return [
        f"{peer['unmatched'] / len(samples):.2f}",
        format_share(peer["found"], peer["signs"]),
        format_share(ours["found"], ours["signs"]),
        f"{1000 * output['seconds']:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in (*SETS, "meanings", "zones", "drawings_dir", "peer_python", "peer_weights"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--checkpoint", help="a detector; default: the bundled one")
    parser.add_argument("--classifier")
    parser.add_argument("--every", type=int, default=1, help="use every nth photo")
    parser.add_argument("--dusk", action="store_true", help="also Italy at a quarter of the light")
    flags = parser.parse_args()
    detector = tsr_jax.load_detector(flags.checkpoint, flags.classifier)
    flags.names = detector.classifier.classes.meanings
    sets = {
        name: list(getattr(street_sets, f"read_{name}")(directory, flags.meanings))[:: flags.every]
        for name in SETS
        if (directory := getattr(flags, name))
    }
    if flags.dusk:
        sets["italy at dusk"] = [
            s._replace(transform=street_sets.simulate_dusk) for s in sets["italy"]
        ]
    if flags.zones:
        sets["zones"] = list(street_sets.paste_zones(flags.zones, flags.drawings_dir))
    rows, peer_rows = [], []
    for name, samples in sets.items():
        results, seconds = detect_all(detector, samples)
        counts = count_outcomes(samples, results, flags.names)
        rows.append([
            name, len(samples), counts["signs"],
            format_share(counts["found"], counts["signs"]),
            format_share(counts["found"] + counts["in_zone"], counts["signs"]),
            format_share(counts["correct"], counts["nameable"]),
            format_share(counts["named"] - counts["correct"], counts["named"]),
            f"{counts['unmatched_named'] / len(samples):.3f}",
            f"{counts['unmatched'] / len(samples):.2f}",
        ])  # fmt: skip
        if flags.peer_weights and name in SETS:
            peer_rows.append(
                [name, *compare_with_peer(samples, results, flags), f"{1000 * seconds:.0f}"]
            )
    header = ["Set", "Photos", "Signs", "Recall", "With zones' faces", "Named right", "Wrong names"]
    timing.print_table([*header, "Unlabelled names per photo", "Unlabelled boxes per photo"], rows)
    if peer_rows:
        header = ["Set", "Unlabelled boxes per photo", "Peer's recall", "Our recall at that rate"]
        timing.print_table([*header, "Peer: ms", "Ours: ms"], peer_rows)


if __name__ == "__main__":
    main()
