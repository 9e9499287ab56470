"""The whole detector as one ONNX file, which must list what `detect` lists."""

import dataclasses
import json
from pathlib import Path

import boxed_photos
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from small_models import create_random_model

import tsr_jax
from tsr_jax.config import Config
from tsr_jax.core.detections import Detections
from tsr_jax.drawing import draw_face
from tsr_jax.errors import UserError
from tsr_jax.export.detector import make_runner, render_frames, serialize, verify
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.detector import Detector
from tsr_jax.main import main
from tsr_jax.storage import model_files

STORED = Path(__file__).parents[1] / "stored"


def assert_export_matches(detector, frames, min_score, unknown):
    """Returns how many signs were compared."""
    run, count = make_runner(serialize(detector, None, min_score, unknown)), 0
    exact = Detector(detector.model, detector.classifier, exact=True)
    for frame in frames:
        expected, actual = exact.find(frame, min_score, unknown), run(frame)
        assert (np.diff(actual.confidences) <= 0).all()
        expected, actual = (x[np.lexsort(x.boxes.round().T)] for x in (expected, actual))
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.6)  # the file rounds
        np.testing.assert_array_equal(actual.class_ids, expected.class_ids)
        np.testing.assert_allclose(actual.confidences, expected.confidences, atol=2e-3)
        count += len(expected)
    return count


def test_the_command_writes_the_bundled_detector_and_its_labels(tmp_path, capsys):
    file = tmp_path / "signs.onnx"
    assert main(["export", "--frame_size=331x205", "--signs=gtsrb", f"--output={file}"]) == 0
    assert "and 0 more" in capsys.readouterr().out
    session, frame = onnxruntime.InferenceSession(file), Image.new("RGB", (331, 205), "#a9c4dd")
    nothing = session.run(["boxes", "class_ids", "confidences"], {"image": np.asarray(frame)})
    assert [array.shape for array in nothing] == [(0, 4), (0,), (0,)]
    face = draw_face(14, np.random.default_rng(1), 256)
    face = face.crop(face.getbbox()).resize((60, 60))
    frame.paste(face, (250, 30), face)
    (box,), (class_id,), (confidence,) = session.run(None, {"image": np.asarray(frame)})
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    assert (names[class_id], len(names)) == ("Stop", 43) and confidence > 0.7
    np.testing.assert_allclose(box, (250, 30, 310, 90), atol=10)
    labels = json.loads(file.with_suffix(".json").read_bytes())
    assert (labels["class_names"], labels["frame_size"]) == (names, [331, 205])
    assert (labels["values"][1], labels["units"][1], labels["values"][14]) == (30, "km/h", None)


@pytest.mark.parametrize("content", ['{"class_names": []}', "[]", "text"])
def test_another_json_file_is_not_overwritten(content, tmp_path, capsys):
    (tmp_path / "signs.json").write_text(content)
    assert main(["export", "--frame_size=any", f"--output={tmp_path / 'signs.onnx'}"]) != 0
    assert "would overwrite" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]


def test_a_taught_model_with_every_doubtful_and_unknown_box(tmp_path):
    for name, label in {"halt": 14, "give way": 13}.items():
        draw_face(label, np.random.default_rng(0), 128).save(tmp_path / f"{name}.png")
    assert main(["teach", "--alone", f"--output={tmp_path / 'mine.npz'}", str(tmp_path)]) == 0
    detector = tsr_jax.load_detector(tmp_path / "mine.npz")
    assert (
        assert_export_matches(
            detector, list(render_frames([(301, 222)] * 4)), min_score=0, unknown=True
        )
        > 20
    )


@pytest.mark.parametrize("magnify", [1, 2])
def test_a_boxes_run(magnify):
    stored = tsr_jax.load_detector(STORED / "boxes")
    proposer = dataclasses.replace(
        stored.model, config=stored.model.config.replace(magnify=magnify)
    )
    frames = [np.asarray(boxed_photos.photo(seed)[0]) for seed in range(50, 60)]
    frames += [
        frames[0][:height, :width] for height, width in ((1, 1), (7, 190), (57, 58), (96, 29))
    ]
    assert (
        assert_export_matches(Detector(proposer, stored.classifier), frames, 0.3, unknown=False)
        > 15
    )


def test_a_proposer_with_the_strides_of_release_0_1_0():
    shape = {
        "conv_widths": (4,) * 5,
        "conv_sizes": (4, 3, 2, 3, 3),
        "conv_strides": (4, 1, 2, 1, 1),
    }
    proposer = boxed_photos.random_proposer(**shape)
    rng = np.random.default_rng(0)
    proposer.variables["params"]["head"] = rng.normal(0, 3, (4, 5)).astype(np.float32)
    proposer.variables["params"]["bias"] = np.zeros(5, np.float32)
    detector = Detector(
        proposer, Classifier(create_random_model(Config().replace(conv_widths=(4,))))
    )
    frame = rng.integers(0, 256, (45, 70, 3), np.uint8)
    assert assert_export_matches(detector, [frame], min_score=0, unknown=True) > 3


def test_a_verifier_and_a_board_finder_are_exported():
    stored = tsr_jax.load_detector(STORED / "boxes")
    shape = {"conv_widths": (6, 5), "conv_sizes": (8, 6), "conv_strides": (8, 1)}
    verifier = boxed_photos.random_proposer(**shape)
    verifier.variables["params"]["head"] = (
        np.random.default_rng(0).normal(0, 0.1, (5, 5)).astype("f")
    )
    verifier.variables["params"]["bias"][0] = 2
    detector = Detector(
        dataclasses.replace(stored.model, verifier=verifier, board_finder=verifier),
        stored.classifier,
    )
    frames = [np.asarray(boxed_photos.photo(seed)[0]) for seed in range(50, 55)]
    assert not np.isin(
        detector.propose(frames[0]).confidences, stored.propose(frames[0]).confidences
    ).any()
    frames.append(np.zeros_like(frames[0]))
    assert assert_export_matches(detector, frames, 0.1, unknown=False) > 5


def test_a_file_that_differs_is_refused_unless_the_sign_is_at_the_threshold():
    signs = Detections.from_boxes([[0, 0, 20, 20], [50, 0, 70, 20]], [3, 4], [0.9, 0.51])
    result = verify(lambda _: signs, lambda _: signs[:1], [None], min_score=0.5)
    assert (result.expected_count, result.matched_count, result.extra_count) == (2, 1, 0)
    for changed in ({"class_ids": [5, 4]}, {"boxes": signs.boxes + 3}, {"confidences": [0.8, 0.5]}):
        other = dataclasses.replace(signs, **{name: np.array(x) for name, x in changed.items()})
        with pytest.raises(UserError, match="Nothing was written"):
            verify(lambda _: signs, lambda _, other=other: other, [None], min_score=0.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--frame_size=720p"], "WIDTHxHEIGHT"),
        (["--frame_size=0x720"], "from 16 to 8192"),
        (["--frame_size=100000x720"], "from 16 to 8192"),
        (["--frame_size=64x64", "--output=a.stablehlo"], "must end in .onnx"),
        (["--frame_size=64x64", "--threshold=nan"], "threshold"),
        (["--unknown"], "need --frame_size"),
        ([f"--checkpoint={model_files.DETECTOR}"], "--frame_size=1280x720"),
    ],
)
def test_a_bad_request_writes_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--output=a.onnx", *flags]) != 0
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
