"""Identifies a user's code across runs, without JAX."""

from typing import Any, NamedTuple, Self

_KEYS = {"file": "file_digest", "maths": "trace_digest", "libraries": "versions"}  # stored: field


class Fingerprint(NamedTuple):
    file_digest: str | None  # None for code that was given as an object
    trace_digest: str  # of its jaxpr
    versions: str  # of the libraries that traced it; other versions give another jaxpr

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, field) for key, field in _KEYS.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**{field: stored[key] for key, field in _KEYS.items()})

    def matches_trace(self, other: Self) -> bool:
        """False if the two are known to compute different functions."""
        return self.trace_digest == other.trace_digest or self.versions != other.versions

    def matches_file(self, other: Self) -> bool:
        """False if the two are known to have different source text."""
        digests = self.file_digest, other.file_digest
        return digests[0] == digests[1] or None in digests
