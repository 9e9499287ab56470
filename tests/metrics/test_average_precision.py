"""Average precision, against pycocotools and by GTSDB's rules."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tsr_jax.core import boxes
from tsr_jax.core.detections import Detections
from tsr_jax.evaluate.gtsdb import compute_group_scores
from tsr_jax.metrics.average_precision import FrameBoxes, compute_average_precision
from tsr_jax.metrics.detection import GroundTruth


def make_random_frame(rng):
    true = boxes.make_boxes(rng.uniform(30, 150, (rng.integers(1, 5), 2)), rng.uniform(20, 50))
    results = true[rng.integers(len(true), size=rng.integers(1, 8))]
    return FrameBoxes(true, results + rng.uniform(-8, 8, results.shape), rng.random(len(results)))


def compute_coco_precision(frames):
    def entry(number, box):
        return {"image_id": number, "category_id": 1, "bbox": [*box[:2], *boxes.compute_sizes(box)]}

    true = [entry(n, box) for n, frame in enumerate(frames) for box in frame.ground_truth]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(frames))],
        "categories": [{"id": 1}],
        "annotations": [e | {"id": n, "area": 1, "iscrowd": 0} for n, e in enumerate(true, 1)],
    }
    truth.createIndex()
    results = [
        entry(n, box) | {"score": confidence}
        for n, frame in enumerate(frames)
        for box, confidence in zip(frame.detections, frame.scores, strict=True)
    ]
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][0, :, 0, 0, -1].mean()  # overlap 0.5, all sizes


@pytest.mark.parametrize("seed", range(8))
def test_average_precision_is_that_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    frames = [make_random_frame(rng) for _ in range(12)]
    assert 0 < compute_average_precision(frames) < 1
    assert compute_average_precision(frames) == pytest.approx(
        compute_coco_precision(frames), abs=1e-9
    )


def test_gtsdbs_groups_forgive_a_wrong_class_and_its_official_overlap_is_stricter():
    true = np.array([[0, 0, 20, 20], [50, 0, 70, 20], [100, 0, 120, 20]], float)
    loose = true + np.array([[0, 0, 0, 0], [0, 0, 0, 0], [6, 0, 6, 0]])
    results = Detections.from_boxes(loose, np.array([1, 3, 38]), np.array([0.9, 0.8, 0.2]))
    result = compute_group_scores(
        [GroundTruth(Detections.from_boxes(true, [1, 2, 38]), Detections.from_boxes([]))], [results]
    )
    assert result["average_precision"] == {"prohibitory": 1, "mandatory": 1}
    assert result["official_average_precision"] == {"prohibitory": 1, "mandatory": 0}
