"""Evaluates a detector on images with boxes, in any format."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tsr_jax.core.detections import NO_CLASS, Detections
from tsr_jax.data.labels import LabelIndex, strip_variant
from tsr_jax.data.scene_loading import compute_image_digest, load_scenes
from tsr_jax.data.scenes import Scene, SceneSet
from tsr_jax.errors import UserError, format_items
from tsr_jax.evaluate.gtsdb import compute_group_scores
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.detector import Detector
from tsr_jax.inference.scene_detection import SceneDetections, detect_scenes
from tsr_jax.metrics.detection import BoxScores, GroundTruth, score_boxes
from tsr_jax.storage import trained_on


@dataclass(frozen=True)
class SceneEvaluation:
    """The scored split and its metrics. Class ids are those of the data."""

    data: SceneSet
    split: str
    scenes: Sequence[Scene]
    truths: Sequence[GroundTruth]
    detections: Sequence[Detections]
    scores: BoxScores
    notices: Sequence[str]

    def as_dict(self) -> dict[str, Any]:
        is_gtsdb = self.data.name == "gtsdb"
        groups = compute_group_scores(self.truths, self.detections) if is_gtsdb else {}
        scores = dataclasses.asdict(self.scores)
        return {"split": self.split, **groups, **scores, "notices": list(self.notices)}


def evaluate_scenes(
    detector: Detector,
    data_dir: str | Path,
    trained: Collection[int] = (),
    *,
    fall_back_to_train: bool = False,
    cached_detections: SceneDetections | None = None,
) -> SceneEvaluation:
    """Score the test split, or else the validation split, or else all images.

    Images whose digests are in `trained` are excluded, unless `fall_back_to_train` is set and no
    others remain.
    """
    data = load_scenes(data_dir)
    notices = list(data.notices)
    name, scenes = _select_split(data)
    unseen = [x for x in scenes if not trained or compute_image_digest(x) not in trained]
    if fall_back_to_train and not any(len(scene.boxes) for scene in unseen):
        name, scenes = "train", data.splits["train"]
    elif excluded_count := len(scenes) - len(unseen):
        notices.append(f"{excluded_count:,} images were trained on, so they are not scored.")
        name, scenes = "held-out" if name == "all" else name, unseen
    if not any(len(scene.boxes) for scene in scenes):
        hint = "Give photos with boxes that the model was not trained on."
        if data.name == "gtsdb":
            hint = "Give all of GTSDB, whose test frames are numbered 600 to 899."
        raise UserError(f"{data_dir} has no labelled {name} frames to score. {hint}")
    to_data, merged_ids = _match_classes(data, detector.classifier)
    truths = [GroundTruth(*(_relabel(x, merged_ids) for x in scene.truth)) for scene in scenes]
    used = np.unique(np.concatenate([truth.signs.class_ids for truth in truths]))
    if len(unmatched := np.setdiff1d(used, to_data)):
        names = [data.classes.names[label] for label in unmatched]
        if len(unmatched) == len(used):
            raise UserError(
                f"None of the data's classes ({format_items(names, 3)}) is among the model's "
                f"({format_items(detector.classifier.class_names, 3)}). Rename them, or train on "
                "them with --flagfile=boxes."
            )
        notices.append(
            f"The model lacks these classes, so they are left out: {format_items(names)}."
        )
        truths = [t._replace(signs=t.signs[~np.isin(t.signs.class_ids, unmatched)]) for t in truths]
    if cached_detections and all(scene.path in cached_detections for scene in scenes):
        detections = [cached_detections[scene.path] for scene in scenes]
    else:
        detections = detect_scenes(detector, scenes)
    detections = [_relabel(each, to_data) for each in detections]
    detections = [each[each.class_ids != NO_CLASS] for each in detections]
    scores = score_boxes(truths, detections, data.classes.names, detector.model.threshold)
    return SceneEvaluation(data, name, scenes, truths, detections, scores, notices)


def read_trained_digests(checkpoint: str | Path | None) -> set[int]:
    """Return the digests of the training images of a `boxes` run and its base models."""
    run = Path(checkpoint or "").expanduser()
    record = (
        trained_on.read_record(run) if checkpoint and (run / trained_on.FILE).is_file() else None
    )
    return set(record.digests.tolist()) if record else set()


def _relabel(detections: Detections, class_ids: np.ndarray) -> Detections:
    return dataclasses.replace(detections, class_ids=class_ids[detections.class_ids])


def _select_split(data: SceneSet) -> tuple[str, list[Scene]]:
    if data.name == "gtsdb" or any(len(scene.boxes) for scene in data.splits["test"]):
        return "test", data.splits["test"]
    if data.has_generated_validation:
        return "all", sorted(data.scenes, key=lambda scene: scene.number)
    return "validation", data.splits["validation"]


def _match_classes(data: SceneSet, classifier: Classifier) -> tuple[np.ndarray, np.ndarray]:
    """Match classes by name, meaning or code.

    Returns:
        The data class of each model class, or NO_CLASS; and the class that each data class is
        scored as, which merges the variants of one sign. Its last element maps NO_CLASS.
    """
    names, meanings = LabelIndex(data.classes.names), LabelIndex(data.classes.meanings)
    variants = LabelIndex(map(strip_variant, data.classes.names))
    to_data = np.full(len(classifier.class_names), NO_CLASS)
    merged_ids = np.append(np.arange(len(data.classes)), NO_CLASS)
    for class_id in classifier.expected_ids:
        name, meaning = classifier.class_names[class_id], classifier.classes.meanings[class_id]
        if name in data.classes.names:
            matches = names.find(name)
        else:
            texts = [text for text in (meaning, name, classifier.codes[class_id]) if text]
            candidates = (index.find(text) for text in texts for index in (variants, meanings))
            matches = next(filter(None, candidates), [])
        if matches:
            to_data[class_id] = merged_ids[matches] = matches[0]
    return merged_ids[to_data], merged_ids
