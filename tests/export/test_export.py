import dataclasses
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_models import NAMES, create_block_images, create_random_model, create_small_model

import tsr_jax
from tsr_jax.errors import UserError
from tsr_jax.export import TOLERANCE, export, verify
from tsr_jax.inference.classifier import Classifier
from tsr_jax.models import lenet
from tsr_jax.recipes import load_recipe

onnxruntime = pytest.importorskip("onnxruntime")

ROOT = Path(__file__).parents[2]
IMAGES = create_block_images(20)
RECIPES = [path.stem for path in sorted(ROOT.glob("experiments/*.flags"))]


@pytest.fixture(scope="module")
def classifier():
    """Says unknown to half of IMAGES."""
    threshold = np.median(Classifier(create_small_model()).probabilities(IMAGES).max(axis=1))
    return Classifier(dataclasses.replace(create_small_model(), threshold=float(threshold)))


def run_example(word, directory, monkeypatch, capsys):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    with monkeypatch.context() as patch:
        patch.chdir(directory)
        patch.setitem(sys.modules, "tsr_jax", None)
        exec(next(example for example in examples if word in example), {})
    return capsys.readouterr().out.strip().rsplit(" ", 1)


def list_distinct_recipes():
    configs = [load_recipe(name) for name in RECIPES]
    designs = {
        (c.model.network, c.input.scaling, bool(c.model.zoom_widths)): c
        for c in configs
        if c.model.task == "classify"
    }
    return [pytest.param(config, id=config.run.recipe) for config in designs.values()]


@pytest.mark.parametrize("config", list_distinct_recipes())
def test_the_shipped_networks_export_to_onnx(config, tmp_path):
    model = create_random_model(config, temperature=0.5, threshold=0.2)
    result = export(model, tmp_path / "model.onnx", IMAGES[:8])
    assert result.count == 8 and result.difference < TOLERANCE


def test_onnx_has_the_documented_interface(classifier, tmp_path, monkeypatch, capsys):
    export(classifier.model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [(v.name, v.type, v.shape) for v in session.get_inputs() + session.get_outputs()] == [
        ("images", "tensor(uint8)", ["N", 32, 32, 3]),
        ("probabilities", "tensor(float)", ["N", len(NAMES)]),
        ("known", "tensor(bool)", ["N"]),
    ]
    (known,) = session.run(["known"], {"images": IMAGES})
    assert known.tolist() == [p.class_id is not None for p in classifier.predict(IMAGES)]
    assert known.sum() == len(IMAGES) // 2

    for pixels in IMAGES[[known.argmax(), known.argmin()]]:
        image = Image.fromarray(pixels).resize((150, 90)).convert("RGBA")
        image.paste((255, 0, 0, 0), (0, 0, 9, 9))
        image.save(tmp_path / "sign.png")
        name, confidence = run_example("sign.png", tmp_path, monkeypatch, capsys)
        (expected,) = classifier.predict(tmp_path / "sign.png")
        assert (name, float(confidence)) == (
            expected.name,
            pytest.approx(expected.confidence, 1e-4),
        )


def test_stablehlo_runs_alone_and_names_no_local_path(classifier, tmp_path, monkeypatch, capsys):
    export(classifier.model, tmp_path / "model.stablehlo", IMAGES)
    (expected,) = classifier.predict(np.zeros((32, 32, 3), np.uint8))
    printed = run_example("stablehlo", tmp_path, monkeypatch, capsys)
    assert printed == [expected.top[0].name, str(expected.class_id is not None)]
    assert (
        str(Path(tsr_jax.__file__).parent).encode()
        not in (tmp_path / "model.stablehlo").read_bytes()
    )


@pytest.mark.parametrize(
    "corrupt",
    [lambda p, k: (p + 2 * TOLERANCE, k), lambda p, k: (p * np.nan, k), lambda p, k: (p, ~k)],
)
def test_the_check_catches_a_wrong_file(classifier, corrupt):
    with pytest.raises(UserError, match="Nothing was written"):
        verify(classifier, lambda images: corrupt(*classifier.scores(images)[1:]), IMAGES)


def test_a_failed_export_leaves_the_old_file(classifier, tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(UserError, match=r"\.onnx or \.stablehlo"):
        export(classifier.model, tmp_path / "model.tflite")
    monkeypatch.setattr(lenet.nn, "relu", lambda x: x * len(x))
    with pytest.raises(UserError, match=r"x\.shape\[0\]"):
        export(classifier.model, tmp_path / "model.onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
