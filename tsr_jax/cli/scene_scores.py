"""Prints the detection metrics of `tsr evaluate`."""

import json
import logging
from pathlib import Path
from typing import Any

from tsr_jax.cli.output import format_percent, print_table
from tsr_jax.evaluate.scenes import evaluate_scenes, read_trained_digests
from tsr_jax.inference.detector import Detector


def print_scene_scores(
    detector: Detector, checkpoint: str | None, data_dir: str, output_format: str, save_dir: str
) -> None:
    result = evaluate_scenes(detector, data_dir, trained=read_trained_digests(checkpoint))
    log = logging.getLogger("tsr_jax")
    for notice in result.notices:
        log.warning(notice)
    if output_format == "json":
        print(json.dumps(result.as_dict()))
    else:
        _print_tables(result.as_dict())
    if save_dir:
        from tsr_jax.report.scene_sheets import build_error_sheets, save_sheets  # needs matplotlib

        log.info("Saved %s and %s.", *save_sheets(build_error_sheets(result), Path(save_dir)))


def _print_tables(scores: dict[str, Any]) -> None:
    fractions = ("ap50", "ap50_95", "precision", "recall")
    print_table(
        [f"Class ({scores['split']})", "Signs", "AP50", "AP50-95", "Precision", "Recall"],
        (
            [f"{row['class_id']:3} {row['name']}", f"{row['count']:,}"]
            + [format_percent(row[key], 1) for key in fractions]
            for row in scores["classes"]
        ),
    )
    if "average_precision" in scores:
        standard, official = (
            scores[f"{rule}average_precision"] | {"mean": scores[f"{rule}mean_average_precision"]}
            for rule in ("", "official_")
        )
        print()
        print_table(
            ["Group", "Average precision", "At the official 0.6"],
            (
                [name, format_percent(standard[name]), format_percent(official[name])]
                for name in standard
            ),
        )
    map50, map50_95 = (format_percent(scores[key]) for key in ("map50", "map50_95"))
    print(
        f"\nmAP50 is {map50} and mAP50-95 {map50_95}, on "
        f"{scores['signs']:,} signs in {scores['frames']:,} frames. At a threshold of "
        f"{scores['threshold']:.2f}, precision is {format_percent(scores['precision'])} and recall "
        f"{format_percent(scores['recall'])}."
    )
