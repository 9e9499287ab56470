"""The images that a classifier trains on, and the order in which an epoch shows them."""

from dataclasses import dataclass

import numpy as np

from tsr_jax.config import Config
from tsr_jax.data.dataset import Split


@dataclass(frozen=True)
class Mixture:
    """Indices count through `real`, which may be too large to copy, and on through `extra`."""

    real: Split
    extra: Split | None
    sample_weights: np.ndarray  # how often an epoch shows each index, on average

    @property
    def size(self) -> int:
        return round(self.sample_weights.sum())

    def sample_indices(self, seed: int, epoch: int, *, shuffle: bool) -> np.ndarray:
        """Systematic sampling: each index is shown its `sample_weights`, rounded up or down."""
        rng = np.random.default_rng([seed, epoch])
        indices = rng.permutation(len(self.sample_weights))
        ends = np.cumsum(self.sample_weights[indices])
        points = (np.arange(self.size) + rng.random()) * (ends[-1] / self.size)
        chosen = indices[np.searchsorted(ends[:-1], points, side="right")]
        return rng.permutation(chosen) if shuffle else np.sort(chosen)

    def load_examples(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        images = self.real.images.take(indices, axis=0, mode="clip")
        labels = self.real.labels.take(indices, mode="clip")
        if self.extra is not None:
            is_extra = indices >= len(self.real)
            images[is_extra] = self.extra.images[indices[is_extra] - len(self.real)]
            labels[is_extra] = self.extra.labels[indices[is_extra] - len(self.real)]
        return {"images": images, "labels": labels}


def make_mixture(config: Config, real: Split, noisy: Split | None, drawn: Split | None) -> Mixture:
    extras = [split for split in (noisy, drawn) if split is not None]
    labels = real.labels if noisy is None else np.concatenate([real.labels, noisy.labels])
    sample_weights = np.bincount(labels)[labels] ** -float(config.augment.balance)
    sample_weights *= max(len(labels), config.training.min_epoch_size) / sample_weights.sum()
    if drawn is not None:
        share = config.augment.drawn_share + config.augment.unknown_share
        each = sample_weights.sum() * share / len(drawn)
        sample_weights = np.concatenate([sample_weights * (1 - share), np.full(len(drawn), each)])
    if len(extras) == 2:
        images, labels = zip(*((split.images, split.labels) for split in extras), strict=True)
        extras = [Split(np.concatenate(images), np.concatenate(labels))]
    return Mixture(real, extras[0] if extras else None, sample_weights)
