"""Mines hard negatives: a detector's boxes in photos that show no road sign there.

    python experiments/mine.py --drawings_dir=DIR --scenes_dir=GTSDB --shops=DIR --streets=DIR

Writes mined_notes.csv in --drawings_dir, where training reads it. docs/model-card.md names the
sources. A proposal that may be a real sign is labelled as doubtful, and counts neither way.
--round=2 takes a detector with a verifier to the remaining shop photos, for mined2_notes.csv.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gathering.sources import read_table

import tsr_jax
from tsr_jax.core import boxes
from tsr_jax.data.readers.drawings import COLUMNS, MAYBE_SIGN, NO_SIGN
from tsr_jax.data.readers.gtsdb import read_scenes
from tsr_jax.data.scene_splits import FRAMES
from tsr_jax.inference.detector import Detector, load_pixels
from tsr_jax.inference.proposal_generator import ProposalGenerator
from tsr_jax.training.tasks.streets import annotate_scenes

MIN_SCORE, MIN_VERIFIED_SCORE = 0.08, 0.1
# On a street, a proposal is doubtful from this score and this probability of a sign.
DOUBTFUL_SCORE, DOUBTFUL_PRESENCE = 0.2, 0.8
# The numbers of the shop photos in which a model's review of the proposals found a road sign.
# Those of the second round with a clear one are in shop_notes.csv, with its box.
SHOPS_WITH_SIGNS = Path(__file__).parent / "gathering" / "shops_with_signs.txt"


def select_shop_photos(directory: Path, is_first_round: bool) -> list[Path]:
    """Every third photo or the rest, outside the blocks of 100 that are held out to measure."""
    excluded = set(SHOPS_WITH_SIGNS.read_text().split())
    excluded |= {row["photo"] for row in read_table("shop_notes.csv")}
    return [
        path
        for path in sorted(directory.glob("*.jpg"))
        if int(path.stem) // 100 % 8 and (int(path.stem) % 3 == 0) == is_first_round
        if path.stem not in excluded and path.stat().st_size
    ]


def mine_photo(
    detector: Detector, generator: ProposalGenerator, path: Path, known: np.ndarray | None
) -> Iterator[list[object]]:
    """Boxes with their labels. `known` are a street's labelled boxes, and None for a shop."""
    pixels = load_pixels(path)
    proposals = generator.propose(pixels, MIN_SCORE)
    if known is None:
        # A box around the whole slide is no object. Easy negatives are thinned to a third.
        is_object = boxes.compute_areas(proposals.boxes) < 0.4 * pixels[..., 0].size
        is_hard = (proposals.confidences >= DOUBTFUL_SCORE) | (np.arange(len(proposals)) % 3 == 0)
        proposals = proposals[is_object & is_hard]
        is_doubtful = np.zeros(len(proposals), bool)
    else:
        proposals = proposals[~boxes.compute_nesting(proposals.boxes, known).any(1)]
        presence = detector.classifier.decide(detector.classify(pixels, proposals).logits).presence
        is_doubtful = (proposals.confidences >= DOUBTFUL_SCORE) & (presence > DOUBTFUL_PRESENCE)
    for box, doubtful in zip(proposals.boxes.round().astype(int), is_doubtful, strict=True):
        yield [*box, MAYBE_SIGN if doubtful else NO_SIGN]


def mine_first_round(detector: Detector, flags: argparse.Namespace) -> list[list[object]]:
    generator = ProposalGenerator(detector.model)
    scenes = [s for s in read_scenes(str(flags.scenes_dir)) if s.number in FRAMES["train"]]
    frames = annotate_scenes(scenes, str(flags.drawings_dir))
    jobs = [(path.absolute(), path, None) for path in select_shop_photos(flags.shops, True)]
    jobs += [(p.absolute(), p, np.zeros((0, 4))) for p in sorted(flags.streets.glob("*/*.jpg"))]
    for scene, frame in zip(scenes, frames, strict=True):
        jobs.append((scene.number, frame.path, frame.select_boxes(without=())))
    return [[key, *row] for key, *job in jobs for row in mine_photo(detector, generator, *job)]


def mine_second_round(detector: Detector, shops: Path) -> Iterator[list[object]]:
    for number, *row in map(dict.values, read_table("shop_notes.csv")):
        yield [shops.absolute() / f"{number}.jpg", *row]
    for path in select_shop_photos(shops, False):
        for box in detector.propose(load_pixels(path), MIN_VERIFIED_SCORE).boxes:
            yield [path.absolute(), *box.round().astype(int), NO_SIGN]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("drawings_dir", "scenes_dir", "shops", "streets"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--checkpoint", help="a detector; default: the bundled one")
    parser.add_argument("--round", type=int, choices=(1, 2), default=1)
    flags = parser.parse_args()
    output = flags.drawings_dir / ("mined_notes.csv" if flags.round == 1 else "mined2_notes.csv")
    output.unlink(missing_ok=True)
    detector = tsr_jax.load_detector(flags.checkpoint)
    if flags.round == 1:
        rows = mine_first_round(detector, flags)
    else:
        rows = list(mine_second_round(detector, flags.shops))
    with output.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])


if __name__ == "__main__":
    main()
