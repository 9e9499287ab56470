"""Vectorized neighbor search on the globe. Positions are `[n, 2]` latitudes and longitudes."""

from itertools import product

import numpy as np

_EARTH_RADIUS = 6_371_000.0
_MIN_CELL_SIZE = 8.0  # meters; three cell indices of 21 bits then fit in one int64


def compute_offsets(origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return `[n, 2]` meters east and north from each origin to its nearby target."""
    east = (targets[..., 1] - origins[..., 1] + 180) % 360 - 180
    east = east * np.cos(np.radians(origins[..., 0]))
    return np.radians(np.stack([east, targets[..., 0] - origins[..., 0]], -1)) * _EARTH_RADIUS


def apply_offsets(origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the positions `offsets` meters east and north of `origins`."""
    east, north = np.degrees(offsets / _EARTH_RADIUS).T
    return origins + np.stack([north, east / np.cos(np.radians(origins[..., 0]))], -1)


def compute_bearings(offsets: np.ndarray) -> np.ndarray:
    """Return degrees clockwise from north for `[n, 2]` offsets east and north."""
    return np.degrees(np.arctan2(offsets[..., 0], offsets[..., 1]))


def compute_unit_vectors(bearings: np.ndarray) -> np.ndarray:
    """Return `[n, 2]` unit offsets east and north for bearings in degrees."""
    return np.stack([np.sin(np.radians(bearings)), np.cos(np.radians(bearings))], -1)


def compute_angles(bearings_a: np.ndarray, bearings_b: np.ndarray | float) -> np.ndarray:
    """Return the angles between bearings, from 0 to 180 degrees; 0 where either is NaN."""
    return np.nan_to_num(np.abs((bearings_a - bearings_b + 180) % 360 - 180))


class SpatialIndex:
    """A grid over Earth-centered coordinates, so poles and the date line need no special case.

    Positions that hold NaN have no neighbors.
    """

    def __init__(self, positions: np.ndarray, radius: float) -> None:
        self._radius, self._cell_size = radius, max(2 * radius, _MIN_CELL_SIZE)
        indices, points = _project_positions(positions)
        keys = _encode_cells(np.floor(points / self._cell_size))
        order = np.argsort(keys, kind="stable")
        self._keys, self._indices, self._points = keys[order], indices[order], points[order]

    def find_pairs(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the query index and the position index of every pair within the radius."""
        query_indices, points = _project_positions(queries)
        corners, pairs = np.floor(points / self._cell_size - 0.5), []
        for step in product((0, 1), repeat=3):
            keys = _encode_cells(corners + step)
            starts = np.searchsorted(self._keys, keys)
            rows, columns = expand_counts(np.searchsorted(self._keys, keys, "right") - starts)
            columns += starts[rows]
            is_near = np.square(points[rows] - self._points[columns]).sum(1) <= self._radius**2
            pairs.append((query_indices[rows[is_near]], self._indices[columns[is_near]]))
        rows, columns = np.concatenate(pairs, axis=1)
        return rows, columns


def expand_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every `(i, j)` with `j < counts[i]`, as two arrays."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def _project_positions(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    indices = np.flatnonzero(np.isfinite(positions).all(axis=1))
    latitude, longitude = np.radians(positions[indices]).T
    parallel = np.cos(latitude)
    axes = parallel * np.cos(longitude), parallel * np.sin(longitude), np.sin(latitude)
    return indices, _EARTH_RADIUS * np.stack(axes, axis=1)


def _encode_cells(cells: np.ndarray) -> np.ndarray:
    return cells.astype(np.int64) @ np.array([1 << 42, 1 << 21, 1])
