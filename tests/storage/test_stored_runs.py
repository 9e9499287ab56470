"""Run directories of each released format must open, answer as they did, and resume.

Never write tests/stored again: a change that fails here needs a migration.
"""

import json
import shutil
from pathlib import Path

import boxed_photos
import numpy as np
import pytest
import tiny_run

import tsr_jax
from tsr_jax.inference.detector import Detector
from tsr_jax.models.builtin import create_proposer
from tsr_jax.storage import model_format, runs

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", range(1, model_format.FORMAT + 1))
def test_a_stored_run_opens_predicts_and_resumes(version, tmp_path):
    workdir = shutil.copytree(STORED / f"format{version}", tmp_path / "run")
    actual = tsr_jax.load(workdir).probabilities(tiny_run.make_dataset().test.images[:4])
    expected = json.loads((STORED / f"format{version}.json").read_text())
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    before = runs.read_run(workdir)
    settings = before.config.to_dict()
    tiny_run.train(**settings | {"workdir": workdir, "epochs": 2, "cpu_devices": 0})
    first, second = runs.read_run(workdir).history
    assert first == before.history[0]
    assert second["loss"] < first["loss"]


def test_a_stored_boxes_run_finds_what_it_found():
    stored = tsr_jax.load_detector(STORED / "boxes")
    detector = Detector(stored.model, stored.classifier, exact=True)  # alike on any processor
    actual = detector.detect(boxed_photos.photo(100)[0])[0]
    expected = json.loads((STORED / "boxes.json").read_text(encoding="utf-8"))
    for sign, (name, box, confidence) in zip(
        sorted(actual, key=lambda sign: sign.box),
        sorted(expected, key=lambda row: row[1]),
        strict=True,
    ):
        assert (sign.name, sign.confidence) == (name, pytest.approx(confidence, abs=0.02))
        np.testing.assert_allclose(sign.box, box, atol=1)


def test_a_stored_detector_keeps_its_verifier_and_its_board_finder():
    model = tsr_jax.load_detector(STORED / "detector3.npz").model
    images = np.arange(48 * 48 * 3).reshape(1, 48, 48, 3).astype(np.uint8)
    actual = [
        create_proposer(each.config.model).apply(each.variables, images).ravel()
        for each in (model, model.verifier, model.board_finder)
    ]
    expected = json.loads((STORED / "detector3.json").read_text())
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_stored_model_with_a_guard_and_taught_signs_answers_as_it_did():
    classifier = tsr_jax.load(STORED / "taught2.npz")
    assert classifier.class_names == ("a", "b", "c", "sign 13", "sign 14")
    actual = classifier.compute_logits(tiny_run.make_dataset().test.images[:4])
    np.testing.assert_allclose(actual, json.loads((STORED / "taught2.json").read_text()), atol=1e-2)
