"""Associates the signs of two surveys by position, direction and class."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tsr_jax.geo import spatial_index as spatial
from tsr_jax.surveying.results import SurveyedSign

# Meters between two estimates of one sign. Their `position_error` sets the gate in this range.
MIN_GATE, MAX_GATE = 16.0, 50.0
REPLACEMENT_GATE = 0.8  # fraction of the gate within which another class replaces a sign
MAX_DIRECTION_DIFFERENCE = 70.0  # degrees
TWIN_SEPARATION = 5.0  # meters across the road between two signs that are not the same
BIAS_RADIUS = 120.0  # meters over which GPS error is taken to be correlated


@dataclass(frozen=True)
class SignArrays:
    """The geometry of n signs. Unknown values are NaN."""

    positions: np.ndarray  # [n, 2]
    cameras: np.ndarray  # [n, 2]
    errors: np.ndarray
    directions: np.ndarray
    headings: np.ndarray

    @classmethod
    def from_signs(cls, signs: Iterable[SurveyedSign]) -> Self:
        rows = [
            (
                *(sign.latitude, sign.longitude, sign.camera_latitude, sign.camera_longitude),
                *(sign.position_error, sign.direction, sign.heading),
            )
            for sign in signs
        ]
        table = np.array(rows, float).reshape(-1, 7)
        return cls(table[:, :2], table[:, 2:4], np.nan_to_num(table[:, 4]), *table[:, 5:].T)

    @property
    def travel_headings(self) -> np.ndarray:
        """Of the traffic that each sign addresses: the camera's, unless it looked elsewhere."""
        opposite = self.directions + 180
        use_camera = np.isfinite(self.headings) & (
            spatial.compute_angles(self.headings, opposite) < 30
        )
        return np.where(use_camera, self.headings, opposite)

    @property
    def lateral_offsets(self) -> np.ndarray:
        """Meters to the right of the camera's path. GPS error cancels in this difference."""
        right = spatial.compute_unit_vectors(self.travel_headings + 90)
        return (spatial.compute_offsets(self.cameras, self.positions) * right).sum(axis=1)


def get_family(sign: SurveyedSign) -> str:
    """Return the sign's meaning without a value, or else its name."""
    return re.sub(r"-\d+$", "", sign.meaning) if sign.meaning else sign.name.casefold()


def is_same_class(a: SurveyedSign, b: SurveyedSign) -> bool:
    """Compare class and value. A value that was not read contradicts nothing."""
    if not (a.meaning and b.meaning):
        if a.name.casefold() != b.name.casefold():
            return False
    elif a.meaning != b.meaning:
        has_bare_meaning = get_family(a) in (a.meaning, b.meaning)
        if get_family(a) != get_family(b) or not (has_bare_meaning or (a.value and b.value)):
            return False
    if a.value is None or b.value is None:
        return True
    return math.isclose(a.value, b.value, abs_tol=0.005) and (
        a.unit == b.unit or None in (a.unit, b.unit)
    )


def assign_greedily(candidates: Iterable[tuple[float, int, int]]) -> dict[int, int]:
    """Return a one-to-one map from `(cost, key, value)` candidates, the cheapest first."""
    matches: dict[int, int] = {}
    assigned = set()
    for _, key, value in sorted(candidates):
        if key not in matches and value not in assigned:
            matches[key] = value
            assigned.add(value)
    return matches


def find_candidates(
    new_signs: Sequence[SurveyedSign], old_signs: Sequence[SurveyedSign]
) -> list[tuple[float, int, int]]:
    """Return `(cost, new index, old index)` for the pairs that may stand at one spot.

    A pair of the same class and value costs under 1, and any other pair over 1.
    """
    new, old = SignArrays.from_signs(new_signs), SignArrays.from_signs(old_signs)
    rows, columns = spatial.SpatialIndex(old.positions, MAX_GATE).find_pairs(new.positions)
    offsets = spatial.compute_offsets(old.positions[columns], new.positions[rows])
    gates = np.clip(1.3 * np.hypot(new.errors[rows], old.errors[columns]), MIN_GATE, MAX_GATE)
    angles = spatial.compute_angles(new.directions[rows], old.directions[columns])
    new_sides, old_sides = new.lateral_offsets[rows], old.lateral_offsets[columns]
    across = np.nan_to_num(np.abs(new_sides - old_sides))
    is_twin = (new_sides * old_sides < 0) & (across > TWIN_SEPARATION) & (angles < 30)
    is_possible = (angles <= MAX_DIRECTION_DIFFERENCE) & ~is_twin
    is_possible &= np.hypot(*offsets.T) <= 1.5 * gates
    rows, columns, offsets, gates, angles, across = (
        array[is_possible] for array in (rows, columns, offsets, gates, angles, across)
    )
    pairs = [(new_signs[i], old_signs[j]) for i, j in zip(rows, columns, strict=True)]
    is_same = np.array([is_same_class(*pair) for pair in pairs], bool)
    is_related = np.array([get_family(a) == get_family(b) for a, b in pairs], bool)

    bias = _estimate_bias(new.positions, rows[is_same], columns[is_same], offsets[is_same])
    distances = np.hypot(*(offsets - bias[rows]).T)
    is_near = np.minimum(distances, np.hypot(*offsets.T)) <= gates * np.where(
        is_related, 1, REPLACEMENT_GATE
    )
    mismatch = np.hypot(distances, across / 2) + angles / 20
    costs = mismatch / (mismatch + MIN_GATE) + ~is_same * (2 - 0.2 * is_related)
    return list(zip(*(array[is_near].tolist() for array in (costs, rows, columns)), strict=True))


def _estimate_bias(
    positions: np.ndarray, rows: np.ndarray, columns: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return `[n, 2]` GPS offsets between the surveys, from each sign's unambiguous neighbors."""
    is_unique = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    rows, offsets = rows[is_unique], offsets[is_unique]
    signs, neighbors = spatial.SpatialIndex(positions[rows], BIAS_RADIUS).find_pairs(positions)
    distances = np.hypot(*spatial.compute_offsets(positions[signs], positions[rows[neighbors]]).T)
    weights = (signs != rows[neighbors]) / (1 + (distances / 25) ** 2)
    sums = [np.bincount(signs, weights * axis, len(positions)) for axis in offsets[neighbors].T]
    prior_weight = 0.3  # shrinks the estimate towards no bias
    return np.stack(sums, 1) / (np.bincount(signs, weights, len(positions)) + prior_weight)[:, None]
