"""GTSRB for tensorflow-datasets, which has none. Importing this module registers `gtsrb`."""

import io
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

from tsr_jax.data.download import download_gtsrb
from tsr_jax.data.file_tree import list_files
from tsr_jax.data.listing import Entry
from tsr_jax.data.pool import TEST, TRAIN
from tsr_jax.data.readers.official import list_official
from tsr_jax.io.images import MAX_FILE_BYTES
from tsr_jax.signs.gtsrb import GTSRB_NAMES


class Gtsrb(tfds.core.GeneratorBasedBuilder):
    """The official images at their own size. Validation is held out later, by track."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, mirror: str = "", **options: Any) -> None:
        self._mirror = mirror
        super().__init__(**options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(names=GTSRB_NAMES),
            "file_name": tfds.features.Text(),
            "track": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="The German Traffic Sign Recognition Benchmark (Stallkamp et al., 2012).",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        # Not through dl_manager, which has no timeout and leaves cut downloads on the disk.
        listing = list_official(list_files(download_gtsrb(self._mirror)))
        assert listing
        return {
            name: self._generate_examples([e for e in listing.entries if e.split == split])
            for name, split in (("train", TRAIN), ("test", TEST))
        }

    def _generate_examples(self, entries: list[Entry]) -> Iterator[tuple[str, dict[str, Any]]]:
        for entry in entries:
            file = entry.file
            example = {
                "image": io.BytesIO(file.read(MAX_FILE_BYTES)),
                "label": int(entry.label),
                "file_name": file.member,
                "track": entry.track or file.member,
            }
            yield file.member, example
