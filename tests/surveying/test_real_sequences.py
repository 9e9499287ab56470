"""The bundled models on real recordings: TSR_SEQUENCES is a directory of videos or of photos."""

import os
from collections import Counter
from pathlib import Path

import pytest

import tsr_jax

MIN_CONFIDENCE, MIN_SIDE = 0.9, 24
MIN_FRAME_COUNT, MIN_PHOTO_COUNT = 10, 2  # a third of a second of video
ROOT = os.environ.get("TSR_SEQUENCES")
RECORDINGS = (sorted(Path(ROOT).glob("*.mp4")) or [Path(ROOT)]) if ROOT else []


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_a_sign_that_detect_names_repeatedly_is_listed(path):
    counts = Counter()
    for signs in tsr_jax.load_detector().detect(path, threshold=MIN_CONFIDENCE):
        counts.update({sign.meaning for sign in signs if sign.box[3] - sign.box[1] >= MIN_SIDE})
    min_count = MIN_PHOTO_COUNT if path.is_dir() else MIN_FRAME_COUNT
    expected = {meaning for meaning, count in counts.items() if count >= min_count}
    assert expected <= {sign.meaning for sign in tsr_jax.survey(path)}
