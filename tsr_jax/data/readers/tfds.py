"""Image classification sets of tensorflow-datasets, by name, without TensorFlow."""

import contextlib
import functools
import importlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from filelock import FileLock

from tsr_jax.config import DataConfig
from tsr_jax.data.listing import parse_split_name
from tsr_jax.data.pool import Pool, allocate_images
from tsr_jax.data.readers.gtsrb_builder import Gtsrb
from tsr_jax.errors import UserError
from tsr_jax.io import images
from tsr_jax.io.atomic_write import remove_atomically
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.io.resizing import compute_draft_size, resize_image

_CHUNK_SIZE = 512


class _Record(NamedTuple):
    split: int
    name: str
    label: str
    track: str | None
    row: int


def read_catalog(config: DataConfig) -> Pool:
    # By default, TFDS queries Google Cloud Storage for every data set.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    try:
        # TFDS prints its progress, and standard output is for results.
        with FileLock(get_cache_dir() / "tfds.lock"), contextlib.redirect_stdout(sys.stderr):
            if config.dataset == "gtsrb":
                return _read_gtsrb(config)
            builder = tfds.builder(
                config.dataset, data_dir=_get_data_dir(), file_format=_select_file_format()
            )
            return _read_builder(builder, config.image_size)
    except UserError:
        raise
    except tfds.core.registered.DatasetNotFoundError as error:
        raise UserError(
            f"--dataset={config.dataset} is not gtsrb, drawn or a tensorflow-datasets name. "
            "For a directory, use --data_dir."
        ) from error
    except Exception as error:  # third-party builders raise any exception
        if library := _find_missing_library(error):
            raise UserError(
                f"--dataset={config.dataset} needs {library}, which is not installed. Install it "
                "and try again: what was downloaded is kept. Or use --data_dir."
            ) from error
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"tensorflow-datasets cannot read --dataset={config.dataset} ({cause}). "
            f"Try again, or use --data_dir. What it has prepared is in {_get_data_dir()}."
        ) from error


def _find_missing_library(error: BaseException | None) -> str | None:
    """TFDS imports lazily, and wraps the failure in errors of its own."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            library = error.name.partition(".")[0]
            return "TensorFlow" if library == "tensorflow" else library
        error = error.__cause__ or error.__context__
    return None


def _select_file_format() -> str:
    """Prefer array_record, which is Linux-only, to Parquet. Neither needs TensorFlow."""
    try:
        importlib.import_module("array_record.python.array_record_module")
    except ImportError:
        return "parquet"
    return "array_record"


def _get_data_dir() -> str:
    return os.environ.get("TFDS_DATA_DIR") or str(get_cache_dir() / "tfds")


def _read_gtsrb(config: DataConfig) -> Pool:
    directory = get_cache_dir() / "tfds"
    builder = functools.partial(
        Gtsrb, mirror=config.mirror, data_dir=directory, file_format=_select_file_format()
    )
    if (directory / Gtsrb.name).exists():
        with contextlib.suppress(Exception):  # damaged records are made again from the zips
            if (earlier := builder()).is_prepared():
                return _read_builder(earlier, config.image_size)
        remove_atomically(directory / Gtsrb.name)
    return _read_builder(builder(), config.image_size)


def _get_feature_names(builder: Any) -> tuple[str, str]:
    features, keys = builder.info.features, builder.info.supervised_keys or ("image", "label")
    pixel_ids = (tfds.features.Image, tfds.features.ClassLabel)
    pairs = zip(keys, pixel_ids, strict=False)
    if not all(key in list(features) and isinstance(features[key], kind) for key, kind in pairs):
        raise UserError(f"--dataset={builder.name} is not a set of images with one label each.")
    return keys[0], keys[1]


def _read_builder(builder: Any, size: int) -> Pool:
    image_key, label_key = _get_feature_names(builder)  # rejects other data before it is downloaded
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    gtsrb = isinstance(builder, Gtsrb)
    classes = builder.info.features[label_key].names
    classes = [str(label) for label in range(len(classes))] if gtsrb else classes
    splits = {name: parse_split_name(name) for name in builder.info.splits}
    used = {name: split for name, split in splits.items() if split is not None}
    pixels = allocate_images(sum(builder.info.splits[name].num_examples for name in used), size)
    records: list[_Record] = []
    for split_name, split in used.items():
        for index, example in enumerate(_iterate_examples(builder, split_name, image_key)):
            if example[label_key] >= 0:  # hidden test labels are -1
                name = _decode_text(example.get("file_name")) or f"{split_name}[{index:09d}]"
                content = io.BytesIO(example[image_key])
                image, _ = images.decode_image(content, name, compute_draft_size(size))
                pixels[len(records)] = resize_image(image, size)
                label, track = classes[example[label_key]], _decode_text(example.get("track"))
                records.append(_Record(split, name, label, track, len(records)))
    if not records:
        raise UserError(
            f"--dataset={builder.name} has no labelled train, validation or test split."
        )
    if gtsrb:  # TFDS shuffles; in this order the data set equals that of the zips
        records.sort()
        pixels = pixels[np.array([record.row for record in records])]
    unused = ", ".join(sorted(splits.keys() - used.keys()))
    return Pool(
        images=pixels[: len(records)],
        names=[record.name for record in records],
        labels=[record.label for record in records],
        splits=[record.split for record in records],
        tracks=[record.track or record.name for record in records] if records[0].track else None,
        classes=classes,
        is_gtsrb=gtsrb,
        notices=[f"These splits are not used: {unused}."] if unused else [],
    )


def _iterate_examples(builder: Any, split: str, image_key: str) -> Iterator[dict[str, Any]]:
    """Yield examples with encoded images, so that they are decoded like any other file."""
    source = builder.as_data_source(split, decoders={image_key: tfds.decode.SkipDecoding()})
    if _select_file_format() == "parquet":  # whose reader would copy the whole table for each batch
        yield from source
        return
    for start in range(0, len(source), _CHUNK_SIZE):
        yield from source.__getitems__(range(start, min(start + _CHUNK_SIZE, len(source))))


def _decode_text(value: Any) -> str | None:
    return value.decode() if isinstance(value, bytes) else None
