"""What a model's or a data set's classes are."""

from dataclasses import dataclass
from typing import Any, Self

from tsr_jax.signs.gtsrb import GTSRB_MEANINGS, GTSRB_NAMES


@dataclass(frozen=True)
class Classes:
    """Both are in the order of the class ids."""

    names: tuple[str, ...]
    meanings: tuple[str | None, ...]  # Mapillary's labels; None for a class of the user's own

    @classmethod
    def from_names(cls, names: tuple[str, ...]) -> Self:
        """Classes of which nothing is known but their names."""
        return cls(tuple(names), (None,) * len(names))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Reads what `as_dict` gives, and format 1, which knew only GTSRB's meanings."""
        names = tuple(stored["class_names"])
        if "meanings" in stored:
            return cls(names, tuple(stored["meanings"]))
        return cls(names, GTSRB_MEANINGS) if stored["gtsrb_classes"] else cls.from_names(names)

    def to_dict(self) -> dict[str, Any]:
        return {"class_names": list(self.names), "meanings": list(self.meanings)}

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_gtsrb(self) -> bool:
        """Whether these are exactly GTSRB's 43, so that what fits only GTSRB applies."""
        return self.meanings == GTSRB_MEANINGS


GTSRB = Classes(GTSRB_NAMES, GTSRB_MEANINGS)
