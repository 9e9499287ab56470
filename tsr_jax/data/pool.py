"""Labelled images as a reader returns them, before label encoding and splitting."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import psutil

from tsr_jax.errors import UserError

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, EXCLUDED = range(4)
MAX_IMAGES = 5_000_000


@dataclass(frozen=True)
class Pool:
    images: np.ndarray  # uint8 [N, size, size, 3]
    names: Sequence[str]  # for messages
    labels: Sequence[str]
    splits: Sequence[int]  # TRAIN, VALIDATION or TEST
    tracks: Sequence[str] | None = None  # equal for images that must stay in one split
    classes: Sequence[str] = ()  # labels that exist even if no image has them
    groups: Sequence[str | None] | None = None  # the manifest's group column
    # Labels of sibling directories, which are always distinct classes. Defaults to `classes`.
    siblings: Sequence[Sequence[str]] | None = None
    is_gtsrb: bool = False  # known from the source, rather than inferred from the class sizes
    notices: list[str] = field(default_factory=list)
    external_stamps: dict[str, str] = field(
        default_factory=dict
    )  # of files outside the data directory


def allocate_images(count: int, size: int) -> np.ndarray:
    """Allocate uint8 [count, size, size, 3], or raise if that exceeds a limit."""
    needed, memory = count * size * size * 3, psutil.virtual_memory().total
    if count > MAX_IMAGES:
        raise UserError(f"The data has {count:,} images; the limit is {MAX_IMAGES:,}.")
    if needed > memory:
        raise UserError(
            f"{count:,} images at --image_size={size} need {needed / 1e9:.1f} GB of memory, "
            f"and there are {memory / 1e9:.1f} GB. Use fewer or smaller images."
        )
    return np.empty((count, size, size, 3), np.uint8)
