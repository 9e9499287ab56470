"""Data sets: readers, splits, leakage checks and the cache. The entry point is `load_dataset`."""

from tsr_jax.data.class_names import match_labels
from tsr_jax.data.dataset import Dataset, Split
from tsr_jax.data.load import load_dataset

__all__ = ["Dataset", "Split", "load_dataset", "match_labels"]
