"""Splits scenes: GTSDB by frame number, and other sets by runs of consecutive images."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from tsr_jax.data.scenes import Scene

FRAMES = {"train": range(500), "validation": range(500, 600), "test": range(600, 900)}
MAX_RUN_LENGTH = 25
HOLD_OUT_EVERY = 10  # runs
_AUGMENTED = re.compile(r"\.rf\.[0-9a-f]+\.\w+$")  # Roboflow's copies of one photo differ in this


def split_scenes(scenes: Sequence[Scene]) -> dict[str, list[Scene]]:
    """Split GTSDB's frames by number. The official test set starts at 600."""
    return {
        name: [scene for scene in scenes if scene.number in numbers]
        for name, numbers in FRAMES.items()
    }


def hold_out_runs(
    scenes: Sequence[Scene], every: int = HOLD_OUT_EVERY
) -> tuple[list[Scene], list[Scene]]:
    """Return the training scenes, and about one in `every` as validation, deterministically.

    Consecutive images often show one sign, so whole runs are held out, but never most of a class.
    """
    originals = [
        list(copies)
        for _, copies in itertools.groupby(scenes, lambda s: _AUGMENTED.sub("", str(s.path)))
    ]
    length = min(
        max(len(originals) // (4 * every), min(len(originals) // every, 5), 1), MAX_RUN_LENGTH
    )
    runs = [
        list(itertools.chain(*run)) for run in itertools.batched(originals, length, strict=False)
    ]
    totals, taken = _count_labels(scenes), Counter[int]()
    kept: list[Scene] = []
    held_out: list[Scene] = []
    pending_count = 0
    for index, run in enumerate(reversed(runs)):
        pending_count += index % every == 0
        counts = _count_labels(run)
        if pending_count and all(
            2 * (taken[label] + counts[label]) <= totals[label] for label in counts
        ):
            pending_count -= 1
            taken += counts
            held_out += reversed(run)
        else:
            kept += reversed(run)
    return kept[::-1], held_out[::-1]


def _count_labels(scenes: Sequence[Scene]) -> Counter[int]:
    return Counter(label for scene in scenes for label in scene.labels.tolist())
