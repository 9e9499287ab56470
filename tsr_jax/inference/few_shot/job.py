"""Implements `tsr_jax.teach`: from a directory of images to a model file."""

import logging
from pathlib import Path
from typing import Any

from tsr_jax.data.support_set import list_support_set
from tsr_jax.errors import UserError, format_items
from tsr_jax.inference.classifier import Classifier
from tsr_jax.inference.few_shot.prototype_fitting import fit_prototypes
from tsr_jax.storage import model_files

log = logging.getLogger("tsr_jax")

MAX_WARNINGS = 50  # pairs grow with the square of the classes


def teach_directory(
    directory: Path,
    output: Path | None,
    checkpoint: model_files.ModelSource,
    alone: bool,
    network: Any,
) -> Classifier:
    if output and (output.suffix.lower() != ".npz" or output.is_dir()):
        raise UserError(f"--output={output} must be a file that ends in .npz.")
    support_set = list_support_set(directory)
    model, ambiguous_pairs = fit_prototypes(
        model_files.read_model(checkpoint, network=network), support_set, alone=alone
    )
    for pair in ambiguous_pairs[:MAX_WARNINGS]:
        log.warning(
            "'%s' and '%s' cannot be told apart. If they are one sign, put both in one directory.",
            *pair,
        )
    if matched := sorted(support_set.keys() - set(model.class_names)):
        log.info("Added to the base model's classes of these names: %s.", format_items(matched))
    if len(ambiguous_pairs) > MAX_WARNINGS:
        log.warning("%d more pairs cannot be told apart.", len(ambiguous_pairs) - MAX_WARNINGS)
    if output:
        model_files.write_model_file(model, output)
    return Classifier(model, locate=True)
