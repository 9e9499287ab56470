"""Selects the images of a data set that a model was not trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tsr_jax.config import DataConfig
from tsr_jax.data import Dataset, Split, load_dataset, match_labels
from tsr_jax.data.leakage import describe_leak, exclude_trained, find_leaks
from tsr_jax.data.pool import EXCLUDED, TEST, TRAIN, VALIDATION
from tsr_jax.data.splits import NoTracksError
from tsr_jax.errors import UserError, format_items
from tsr_jax.inference.classifier import Classifier
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes
from tsr_jax.storage import runs, trained_on


def load_evaluation_dataset(classifier: Classifier, data: DataConfig) -> Dataset:
    """Load `data` at the classifier's input size, restricted to its selected classes.

    A run's own data is split as for training. Other data keeps its given splits, or is one split.
    """
    dataset = _load_splits(classifier.model, data, classifier.classes)
    present = np.concatenate([split.labels for split in dataset.splits.values()])
    if not len(others := np.setdiff1d(present, classifier.expected_ids)):
        return dataset
    names = format_items([dataset.class_names[label] for label in others])
    if np.isin(present, others).all():
        raise UserError(f"--signs expects none of the data's classes ({names}). Leave it out.")
    train, validation, test = (
        split and _select_samples(split, ~np.isin(split.labels, others))
        for split in (dataset.train, dataset.validation, dataset.test)
    )
    assert train is not None
    notices = (*dataset.notices, f"--signs does not expect these, so they are left out: {names}.")
    return replace(
        dataset, train=train, validation=validation or None, test=test or None, notices=notices
    )


def _load_splits(model: TrainedModel, data: DataConfig, classes: Classes) -> Dataset:
    run_data, directory = model.config.data, model.config.run.workdir
    run = runs.read_run(directory) if runs.is_run(directory) else None
    record = trained_on.read_record(Path(directory)) if run else None
    has_table = run_data.class_names.casefold() not in ("", "gtsrb")
    source_labels = record.labels if record and has_table else ()
    if not data.class_names or data.class_names == run_data.class_names:
        is_missing = has_table and not Path(run_data.class_names).expanduser().is_file()
        unneeded = is_missing or (source_labels and not data.class_names)
        data = replace(data, class_names="" if unneeded else run_data.class_names)
    data = replace(data, image_size=run_data.image_size, split=run_data.split, fold=run_data.fold)
    try:
        dataset = load_dataset(data)
    except NoTracksError:  # so this is other data
        dataset = load_dataset(replace(data, fold=0))
    if run and trained_on.is_own_data(run, dataset):
        dataset = dataset.match_fingerprint(run.environment["fingerprint"])
        if len(dataset.classes) == len(model.classes):
            dataset = replace(dataset, classes=model.classes)
        dataset = match_labels(dataset, classes)
        return exclude_trained(dataset, record.inherited) if record else dataset
    if run and not record and _is_same_directory(data, run.config.data):
        raise UserError(
            f"The data in {data.data_dir} has changed since {directory} was trained, and the run "
            "does not record its training images. Give --data_dir a directory of only new "
            "images, or train again in another --workdir."
        )
    source_labels = () if data.class_names else source_labels[: len(classes)]
    dataset = match_labels(dataset, classes, source_labels)
    assert dataset.origin is not None
    if dataset.origin.is_benchmark:
        return exclude_trained(dataset, record.digests) if record else dataset
    if run and record:
        is_same = _is_same_directory(data, run.config.data)
        run_dataset = None if is_same else trained_on.load_run_dataset(run)
        external = _select_trained_images(run_dataset, record, classes)
        return _restore_given_splits(dataset, record.includes(dataset.origin.samples), external)
    dataset = _restore_given_splits(dataset, np.zeros(len(dataset.origin.samples), bool), None)
    unknown = "This model does not record its training images, so any that are here count too."
    return replace(dataset, notices=(*dataset.notices, unknown))


def _is_same_directory(data: DataConfig, run_data: DataConfig) -> bool:
    paths = {Path(each.data_dir).expanduser().resolve() for each in (data, run_data)}
    return bool(data.data_dir and run_data.data_dir) and len(paths) == 1


def _select_trained_images(
    run_dataset: Dataset | None, record: trained_on.TrainedOn, classes: Classes
) -> Split | None:
    """Return the training images that remain in the run's data, with the model's class ids."""
    if run_dataset is None or run_dataset.origin is None:
        return None
    ids = {label: class_id for class_id, label in enumerate(record.labels[: len(classes)])}
    mapping = np.array([ids.get(label, -1) for label in run_dataset.origin.labels], np.int32)
    samples = run_dataset.origin.samples
    trained = np.isin(samples.compute_digests(), record.digests)
    return Split(samples.images, mapping[samples.labels]).take(np.flatnonzero(trained))


def _restore_given_splits(
    dataset: Dataset, trained: np.ndarray, external_images: Split | None
) -> Dataset:
    assert dataset.origin is not None
    samples, given_splits = dataset.origin.samples, dataset.origin.given_splits
    splits, name, known = given_splits.copy(), "test", samples.labels >= 0
    if (given_splits == TRAIN).all():
        splits[:], name = TEST, "unseen" if trained.any() else "all"
    elif VALIDATION not in given_splits and trained[given_splits == TRAIN].any():
        splits[given_splits == TRAIN] = VALIDATION
    splits[~known] = EXCLUDED
    sizes = np.bincount(splits[~trained], minlength=EXCLUDED)
    moved = int((trained & known & (splits != TRAIN) & (given_splits != TRAIN)).sum())
    # The data's own training split is no source of leaks, unless this model trained on it.
    roles = np.where(trained, TRAIN, np.where(splits == TRAIN, EXCLUDED, splits))
    leaks = _find_leaked_indices(samples, dataset.origin.group_ids, roles, external_images)
    leak = describe_leak(np.bincount(splits[leaks], minlength=EXCLUDED), sizes, "new ")
    splits[leaks], splits[trained & known] = EXCLUDED, TRAIN
    notices = [notice for notice in dataset.notices if notice not in dataset.origin.split_notices]
    if count := moved or (name == "unseen" and int((trained & known).sum())):
        notices.append(f"The model was trained on {count:,} of the images; they count as train.")
    if not (splits < EXCLUDED).any():
        raise UserError(f"{leak} None is left to score. Give other images.")
    train, validation, test = (
        _select_samples(samples, splits == s) for s in (TRAIN, VALIDATION, TEST)
    )
    return replace(
        dataset,
        train=train,
        validation=validation or None,
        test=test or None,
        test_name=name,
        leak=leak,
        notices=(*notices, leak) if leak else tuple(notices),
    )


def _find_leaked_indices(
    samples: Split, group_ids: np.ndarray, roles: np.ndarray, external_images: Split | None
) -> list[int]:
    if external_images:
        parts = samples, external_images
        samples = Split(
            np.concatenate([part.images for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )
        group_ids = np.concatenate([group_ids, -1 - np.arange(len(external_images))])
        roles = np.concatenate([roles, np.full(len(external_images), TRAIN)])
    return list(find_leaks(samples, group_ids, roles))


def _select_samples(samples: Split, mask: np.ndarray) -> Split:
    indices = np.flatnonzero(mask)
    is_contiguous = len(indices) and indices[-1] - indices[0] == len(indices) - 1  # needs no copy
    return samples.take(slice(indices[0], indices[-1] + 1) if is_contiguous else indices)
