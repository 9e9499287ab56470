"""Merges the records of one physical sign: fragments of a track, adjacent videos, and laps.

A record is compared with the centres of nearby clusters, so the time is linear in the records.
"""

import cmath
import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from tsr_jax.geo import geodesy
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.geo.triangulation import compute_error_radius
from tsr_jax.surveying.results import SurveyedSign, TrackRecord

MAX_DIRECTION_DIFFERENCE = 70.0  # degrees
# A direction can be far off in a turn. Two views from within this angle still show one face.
_MAX_VIEW_ANGLE = 50.0
PASS_DURATION = 15.0  # seconds; records of one recording that are closer belong to one pass
# Standard deviations in metres: of the GPS offset between two passes, of its change from sign to
# sign, and between two fragments of one pass.
_PASS_SIGMA, _DRIFT_SIGMA, _FRAGMENT_SIGMA = 3.6, 2.5, 0.6
_LATERAL_SIGMA = 1.6  # metres between offsets from the path; a twin across the road differs more
_MAX_COST = 3.7**2  # squared Mahalanobis distance
_CORRELATED_SHARE = 0.6  # of a pass's error, which more passes do not reduce
_CELL_SIZE = 80.0  # metres; no farther records are compared
_MAX_BATCH_SIZE, _BEAM_WIDTH = 16, 8


def merge_records(records: Sequence[TrackRecord]) -> list[TrackRecord]:
    """One record for each physical sign, in the order of `records`, which all have positions."""
    by_class = defaultdict(list)
    for index, record in enumerate(records):
        by_class[record.sign.class_id].append(_Cluster(index, record))
    merged: list[_Cluster] = []
    for clusters in by_class.values():
        passes = _merge_batches(_split_passes(clusters))
        merged += _merge_batches([cluster] for cluster in passes)  # now that the centres are known
    return [cluster.build_record() for cluster in sorted(merged, key=lambda each: each.index)]


class _Cluster:
    """Positions are in metres from the first record's, as north + east * 1j."""

    def __init__(self, index: int, record: TrackRecord) -> None:
        assert record.sign.position
        self.index, self.records, self.origin = index, [record], record.sign.position
        (north, cross), (_, east) = record.covariance
        self.weight = 1 / (north + east + 2 * record.gps_error**2 + 0.01)
        self.centre, self.covariance = 0j, np.array([north, cross, east])
        direction, self.lateral_offset = record.sign.direction, record.lateral_offset
        self.direction = (
            0j if direction is None else cmath.rect(self.weight, math.radians(direction))
        )
        self.view = _compute_view_direction(record.sign) * self.weight
        first, last = (int(3 * time // PASS_DURATION) for time in record.time_span)
        self.time_bins = {(record.recording, index) for index in range(first, last + 1)}

    def absorb(self, other: _Cluster) -> None:
        self.weight += other.weight
        share = other.weight / self.weight
        self.centre += share * self.compute_offset(other)
        self.covariance += share * (other.covariance - self.covariance)
        self.direction += other.direction
        self.view += other.view
        if self.lateral_offset is None:
            self.lateral_offset = other.lateral_offset
        elif other.lateral_offset is not None:
            self.lateral_offset += share * (other.lateral_offset - self.lateral_offset)
        self.index = min(self.index, other.index)
        self.records += other.records
        self.time_bins |= other.time_bins

    def compute_offset(self, other: _Cluster) -> complex:
        east, north = geodesy.compute_displacement(self.origin, other.origin)
        return complex(north, east) + other.centre - self.centre

    def compute_cost(self, other: _Cluster, sigma: float, shift: complex = 0j) -> float:
        """Up to `_MAX_COST` for one sign, if their tracks differ by `shift` +- `sigma`."""
        if _compute_angle(self.direction, other.direction) > MAX_DIRECTION_DIFFERENCE and not (
            self.view and other.view and _compute_angle(self.view, other.view) < _MAX_VIEW_ANGLE
        ):
            return math.inf
        offset, (north, cross, east) = (
            self.compute_offset(other),
            self.covariance + other.covariance,
        )
        lateral_variance = _LATERAL_SIGMA**2 + min(north, east)
        north, east, offset = north + sigma**2, east + sigma**2, offset - shift
        cost = (
            east * offset.real**2 - 2 * cross * offset.real * offset.imag + north * offset.imag**2
        )
        cost /= north * east - cross**2
        if self.lateral_offset is not None and other.lateral_offset is not None:
            is_same_side = self.lateral_offset * other.lateral_offset > 0  # from any lane
            difference = (self.lateral_offset - other.lateral_offset) / (2 if is_same_side else 1)
            cost += difference**2 / lateral_variance
        return cost

    def shares_pass(self, other: _Cluster) -> bool:
        fewer, more = sorted((self.time_bins, other.time_bins), key=len)
        return any((name, index + step) in more for name, index in fewer for step in range(-3, 4))

    def compute_cell(self) -> list[int]:
        """In a grid of cubes around the globe, which has no seam and no poles."""
        north, east = math.radians(self.origin.latitude), math.radians(self.origin.longitude)
        axes = math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)
        return [int(math.degrees(axis) * geodesy.METRES_PER_DEGREE // _CELL_SIZE) for axis in axes]

    def build_record(self) -> TrackRecord:
        """The largest view with the most frequent reading, at the fused position."""
        if len(self.records) == 1:
            return self.records[0]
        signs = [record.sign for record in self.records]
        values: Counter[float | None] = Counter(s.value for s in signs if s.value is not None)
        plate_counts = Counter(len(sign.plates) for sign in signs if sign.plates)

        def rank_record(record: TrackRecord) -> tuple[int, bool, float]:
            sign = record.sign
            has_plates = 3 * plate_counts[len(sign.plates)] >= len(signs)
            return values[sign.value], has_plates, (sign.box[3] - sign.box[1]) / record.size[0]

        best = max(self.records, key=rank_record)
        position, error = self._fuse_positions()
        sign = dataclasses.replace(
            best.sign,
            latitude=round(position.latitude, 7),
            longitude=round(position.longitude, 7),
            position_error=round(error, 1),
            direction=round(math.degrees(cmath.phase(self.direction)) % 360, 1) % 360
            if self.direction
            else None,
            sightings=sum(sign.sightings for sign in signs),
            first_seen=min(filter(None, (sign.first_seen for sign in signs)), default=None),
            last_seen=max(filter(None, (sign.last_seen for sign in signs)), default=None),
        )
        return dataclasses.replace(best, sign=sign, passes=tuple(self.records))

    def _fuse_positions(self) -> tuple[GeoPosition, float]:
        """The inverse-covariance mean, and its 95% radius."""
        positions = (record.sign.position or self.origin for record in self.records)
        points = np.array([geodesy.compute_displacement(self.origin, each) for each in positions])
        points = points[:, ::-1]
        covariances = np.array([record.covariance for record in self.records])
        gps_variances = np.array([record.gps_error**2 + 0.01 for record in self.records])
        # One pass has one GPS error, which must not hide how precise each of its bearings is.
        is_one_pass = len({record.recording for record in self.records}) == 1
        shared = gps_variances.mean() * (1 if is_one_pass else _CORRELATED_SHARE**2)
        own = np.full_like(gps_variances, 0.1) if is_one_pass else gps_variances
        precisions = np.linalg.inv(covariances + own[:, None, None] * np.eye(2))
        covariance = np.linalg.inv(precisions.sum(0))
        mean = covariance @ np.matvec(precisions, points).sum(0)
        misfit = np.vecdot(points - mean, np.matvec(precisions, points - mean)).sum()
        covariance *= max(misfit / (2 * len(points) - 2), 1)
        shared += _CORRELATED_SHARE**2 * np.linalg.eigvalsh(covariances).mean(1).min()
        position = geodesy.offset_position(self.origin, float(mean[1]), float(mean[0]))
        return position, float(compute_error_radius(covariance + shared * np.eye(2)))


def _compute_view_direction(sign: SurveyedSign) -> complex:
    """A unit vector from the sign to the camera at its best view; 0 if unknown."""
    if not sign.position or sign.camera_latitude is None or sign.camera_longitude is None:
        return 0j
    camera = GeoPosition(sign.camera_latitude, sign.camera_longitude)
    east, north = geodesy.compute_displacement(sign.position, camera)
    return complex(north, east) / (math.hypot(north, east) or 1)


def _compute_angle(first: complex, second: complex) -> float:
    """Degrees between two directions; 0 if either is unknown."""
    return math.degrees(abs(cmath.phase(first / second))) if first and second else 0.0


def _split_passes(clusters: list[_Cluster]) -> Iterator[list[_Cluster]]:
    """Batches of one recording's successive signs, each with its fragments joined."""
    clusters.sort(key=lambda each: (each.records[0].recording, each.records[0].time_span))
    for _, group in groupby(clusters, key=lambda each: each.records[0].recording):
        batch: list[_Cluster] = []
        end = -math.inf
        for cluster in group:
            first, last = cluster.records[0].time_span
            if first - end > PASS_DURATION or len(batch) == _MAX_BATCH_SIZE:
                yield batch
                batch = []
            end = max(end, last)
            costs = {
                earlier: earlier.compute_cost(cluster, _FRAGMENT_SIGMA)
                for earlier in batch
                if earlier.records[-1].time_span[1] < first  # signs seen together are distinct
            }
            if costs and min(costs.values()) <= _MAX_COST:
                min(costs, key=costs.__getitem__).absorb(cluster)
            else:
                batch.append(cluster)
        yield batch


class _Assignment(NamedTuple):
    cost: float = 0.0
    targets: tuple[_Cluster | None, ...] = ()  # None starts a new cluster
    shift: complex = 0j  # the estimated GPS offset of the pass
    shift_variance: float = _PASS_SIGMA**2

    def extend(self, cluster: _Cluster, target: _Cluster | None) -> _Assignment:
        if target is None:
            return self._replace(cost=self.cost + _MAX_COST, targets=(*self.targets, None))
        variance = self.shift_variance + _DRIFT_SIGMA**2
        cost = target.compute_cost(cluster, math.sqrt(variance), self.shift)
        gain = self.shift_variance / (variance + (cluster.covariance + target.covariance).max())
        shift = self.shift + gain * (target.compute_offset(cluster) - self.shift)
        return _Assignment(
            self.cost + cost, (*self.targets, target), shift, (1 - gain) * self.shift_variance
        )


def _merge_batches(batches: Iterator[list[_Cluster]]) -> list[_Cluster]:
    """Assigns each batch to the clusters so far, by a beam search for the least total cost.

    The signs of a batch share one GPS offset. Matched one by one, a row of equal signs would shift
    by one whenever the GPS is off along the road.
    """
    grid: dict[tuple[int, ...], list[_Cluster]] = defaultdict(list)
    for batch in batches:
        beam = [_Assignment()]
        for cluster in batch:
            cells = product(*(range(index - 1, index + 2) for index in cluster.compute_cell()))
            targets = [
                target
                for cell in cells
                for target in grid.get(cell, ())
                if target.compute_cost(cluster, math.hypot(_PASS_SIGMA, _DRIFT_SIGMA)) < _MAX_COST
                and not target.shares_pass(cluster)
            ]
            extended = (
                assignment.extend(cluster, target)
                for assignment, target in product(beam, [*targets, None])
                if target is None or target not in assignment.targets
            )
            beam = sorted(extended, key=lambda assignment: assignment.cost)[:_BEAM_WIDTH]
            beam = [each for each in beam if each.cost < beam[0].cost + _MAX_COST]
        for cluster, assigned in zip(batch, beam[0].targets, strict=True):
            if assigned:
                assigned.absorb(cluster)
            else:
                grid[tuple(cluster.compute_cell())].append(cluster)
    return [cluster for clusters in grid.values() for cluster in clusters]
