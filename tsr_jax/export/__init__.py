"""Exports a classifier as one file, which is verified against JAX before it is written."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tsr_jax.core.detections import NO_CLASS
from tsr_jax.errors import UserError
from tsr_jax.export.labels import resolve_labels_path, write_export
from tsr_jax.inference.classifier import Classifier
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.selection import Signs

TOLERANCE = 1e-4  # on probabilities
_VERIFICATION_BATCH = 128

# Each suffix's module, and the packages of the `export` extra that it needs.
_FORMATS = {
    ".onnx": ("onnx_file", ("onnx", "onnxruntime")),
    ".stablehlo": ("stablehlo_file", ("flatbuffers",)),
}

Runner = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # images to probabilities, known


@dataclass(frozen=True)
class Verification:
    count: int  # images on which the file matched JAX
    difference: float  # the largest between its probabilities and JAX's


def export(
    model: TrainedModel, output: Path, check_images: np.ndarray | None = None, signs: Signs = None
) -> Verification:
    """Write `model` as .onnx or .stablehlo, with its labels as .json beside it.

    Args:
        model: A classifier.
        output: The file to write; its suffix selects the format.
        check_images: uint8 [n, size, size, 3] on which it must match JAX; by default, synthetic.
        signs: The expected signs, as for `tsr_jax.load`.
    """
    output = Path(output).expanduser()
    if output.suffix.lower() not in _FORMATS:
        raise UserError(f"--output={output} must end in {' or '.join(_FORMATS)}.")
    module, _ = _FORMATS[output.suffix.lower()]
    require_packages(output.suffix.lower())
    resolve_labels_path(output)
    classifier = Classifier(model, signs=signs)
    file_format = importlib.import_module(f"{__name__}.{module}")
    content = file_format.serialize(classifier)
    images = _render_signs(classifier.input_size) if check_images is None else check_images
    result = verify(classifier, file_format.make_runner(content), images)
    write_export(output, content, classifier, image_size=classifier.input_size)
    return result


def require_packages(suffix: str) -> None:
    if missing := [name for name in _FORMATS[suffix][1] if not importlib.util.find_spec(name)]:
        raise UserError(f"This export needs more packages. Run: pip install {' '.join(missing)}")


def verify(classifier: Classifier, run: Runner, images: np.ndarray) -> Verification:
    """Raise unless `run` matches the classifier, except for ties at the threshold."""
    # A batch of one comes first, to show that the batch size is dynamic.
    batches = np.split(images, range(1, len(images), _VERIFICATION_BATCH))
    differences, changes = zip(
        *(_compare(classifier, run, batch) for batch in batches), strict=True
    )
    difference, changed = float(np.max(differences)), sum(changes)
    if changed or not difference <= TOLERANCE:
        raise UserError(
            f"Nothing was written: the file's probabilities differ from JAX's by {difference:.1e} "
            f"(limit {TOLERANCE:.0e}), and `known` on {changed} of {len(images):,} images. "
            "Check that the weights are finite, or try the other format."
        )
    return Verification(len(images), difference)


def _compare(classifier: Classifier, run: Runner, batch: np.ndarray) -> tuple[float, int]:
    """Return the largest difference in probability, and how often `known` differs."""
    scores, (probabilities, known), rule = (
        classifier.scores(batch),
        run(batch),
        classifier.decision_rule,
    )
    known_above, known_below = (
        replace(rule, threshold=threshold).decide(scores.logits).class_ids != NO_CLASS
        for threshold in (rule.threshold + TOLERANCE, rule.threshold - TOLERANCE)
    )
    # Probabilities this close already give the same class, up to a tie.
    changed = np.where(known, ~known_below, known_above).sum()
    return np.abs(probabilities - scores.probabilities).max(), int(changed)


def _render_signs(size: int) -> np.ndarray:
    from tsr_jax.drawing import NO_SIGN, draw_signs

    return draw_signs(np.arange(4 * (NO_SIGN + 1)) % (NO_SIGN + 1), size, seed=0)
