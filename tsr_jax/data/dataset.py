"""The data set types: uint8 images and their labels."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from tsr_jax.signs.classes import Classes


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # uint8 [N, size, size, 3], RGB
    labels: np.ndarray  # int32 [N], indices into `Dataset.class_names`
    tracks: np.ndarray | None = None  # int32 [N], equal for images of one physical sign

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray | slice) -> Split:
        tracks = None if self.tracks is None else self.tracks[indices]
        return Split(self.images[indices], self.labels[indices], tracks)

    def compute_digests(self) -> np.ndarray:
        """Return uint64 [N] hashes of the pixels. Runs store them, so the algorithm is fixed."""
        flat = self.images.reshape(len(self), np.prod(self.images.shape[1:]))
        words = flat.view("<u4") if flat.shape[1] % 4 == 0 else flat
        weights = np.frombuffer(hashlib.shake_128(b"").digest(8 * words.shape[1]), "<u8")
        return np.einsum("nk,k->n", words, weights | 1)  # several times faster than hashlib


@dataclass(frozen=True)
class Origin:
    """A data set before splitting, for evaluating a model that was trained on other data."""

    samples: Split  # including excluded images
    given_splits: np.ndarray  # the split that the source assigns to each image
    group_ids: np.ndarray  # equal for images of one sign, by file name or group
    labels: tuple[str, ...]  # each class's label in the data
    split_notices: tuple[str, ...]  # warnings that apply only to training
    is_benchmark: bool  # a benchmark, whose splits are never changed
    # The fingerprint and each split's indices in release 0.1.0, if its splits were different.
    legacy_splits: tuple[str, list[list[int]]] | None


@dataclass(frozen=True)
class Dataset:
    name: str  # safe in a directory name: "gtsrb", "drawn", or the source directory's name
    classes: Classes
    train: Split
    validation: Split | None
    test: Split | None
    fingerprint: str  # of the pixels, labels and splits; independent of the location
    notices: tuple[str, ...] = ()  # warnings to show before training
    leak: str = ""  # describes the near duplicates that are excluded from the metrics
    origin: Origin | None = None
    test_name: str = "test"  # differs if the source has no splits

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes.names

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "validation": self.validation, self.test_name: self.test}
        return {name: split for name, split in named.items() if split}

    def match_fingerprint(self, fingerprint: str) -> Dataset:
        """Return the data set with the splits of the run that stored `fingerprint`."""
        origin = self.origin
        if not (
            origin and origin.legacy_splits and fingerprint.startswith(origin.legacy_splits[0])
        ):
            return self
        train, validation, test = (
            origin.samples.take(np.array(r, int)) for r in origin.legacy_splits[1]
        )
        leak = (
            "This run keeps the splits of release 0.1.0, in which copies or neighbouring frames of "
            "training images inflate the metrics. Train in another --workdir for unbiased ones."
        )
        return replace(
            self,
            train=train,
            validation=validation or None,
            test=test or None,
            fingerprint=origin.legacy_splits[0],
            notices=(*(n for n in self.notices if not (self.leak and self.leak in n)), leak),
            leak=leak,
        )
