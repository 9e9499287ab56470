"""Calibrates each camera on all its recordings, and gives each track its sign's position."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsr_jax.geo import calibration, geodesy, odometry, triangulation
from tsr_jax.geo.calibration import Calibration
from tsr_jax.geo.camera import CameraModel
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.geo.odometry import VehiclePoses
from tsr_jax.geo.triangulation import VIEW_COUNT, Views
from tsr_jax.surveying.camera_paths import CameraPath, build_motion
from tsr_jax.surveying.search import SignTrack
from tsr_jax.surveying.transforms import ImageTransform
from tsr_jax.tracking.tracker import RECEDING_GROWTH

# Degrees across the longer side of an image whose tags do not say.
VIDEO_FIELD_OF_VIEW, PHOTO_FIELD_OF_VIEW = 90.0, 70.0
_MAX_SESSION_GAP = 900.0  # seconds between two videos, after which the camera may be remounted
_MAX_ROAD_BEND = math.radians(20)
_TURN_ERRORS = 0.1, 0.05  # further bias and noise of a GPS heading, per radian turned
# By the source of the heading: the bias and noise of the heading in degrees, and the noise of the
# position in metres.
_POSE_ERRORS = {
    "flow": (0.8, 0.25, 0.08),
    "track": (1.7, 0.8, 0.2),
    "photo": (8.0, 4.0, 0.8),
    "panorama": (4.0, 1.5, 0.3),
}


class SignLocation(NamedTuple):
    position: GeoPosition  # of the sign
    camera: GeoPosition  # at the best view, with the heading of the optical axis
    direction: float | None  # degrees
    covariance: np.ndarray  # [2, 2] north and east, relative to the GPS track
    gps_error: float
    lateral_offset: float | None  # see `TrackRecord`


class _Estimate(NamedTuple):
    position: complex
    covariance: np.ndarray
    direction: float  # radians
    lateral_offset: float


class LocatedPath(NamedTuple):
    path: CameraPath
    camera: CameraModel
    headings: np.ndarray  # [n] of the optical axis, in degrees
    locations: list[SignLocation | None]  # of `path.tracks`


def locate_signs(
    paths: Sequence[CameraPath], get_height: Callable[[SignTrack], float], flags: tuple[bool, bool]
) -> list[LocatedPath]:
    """In the order of `paths`, each of which has a known position.

    `get_height` gives a sign's typical height in metres. `flags` says whether the user gave the
    field of view and the yaw, which are then not estimated.
    """
    located = {}
    for group, yaw in _group_paths(paths):
        for result in _locate_group(group, _build_prior(group[0], yaw, *flags), get_height):
            located[result.path] = result
    return [located[path] for path in paths]


def _group_paths(paths: Sequence[CameraPath]) -> Iterator[tuple[list[CameraPath], float]]:
    """Paths of one camera in one mounting, with its approximate yaw in radians."""
    cameras = defaultdict(list)
    for path in paths:
        kind = path.matches is None, path.compass is None
        cameras[Path(path.name).parent, path.camera, path.size, kind].append(path)
    for members in cameras.values():
        members.sort(key=lambda path: np.nan_to_num(path.timestamps[0]))
        sessions: dict[int, list[CameraPath]] = {}
        guesses = list(map(_guess_quadrant, members))
        # A recording without evidence, such as one of a stop, faces as the one before it.
        quadrant = next((guess for guess in guesses if guess is not None), 0)
        for path, guess in zip(members, guesses, strict=True):
            quadrant = quadrant if guess is None else guess
            session = sessions.setdefault(quadrant, [])
            if session and path.timestamps[0] - session[-1].timestamps[-1] > _MAX_SESSION_GAP:
                yield session, quadrant * math.pi / 2
                session = sessions[quadrant] = []
            session.append(path)
        yield from ((session, index * math.pi / 2) for index, session in sessions.items())


def _guess_quadrant(path: CameraPath) -> int | None:
    """The yaw in quarter turns: by the optical flow, or else by whether signs grow or recede."""
    if path.compass is not None or path.camera.yaw is not None:
        return 0
    if path.matches is not None:
        camera = _build_prior(path, 0.0, False, False).camera
        if (yaw := odometry.estimate_mounting_yaw(camera, path.matches)) is not None:
            return round((yaw - camera.yaw) / (math.pi / 2)) % 4
    if path.camera.panorama or abs(path.growth) < -RECEDING_GROWTH / 2:
        return None
    return 2 if path.growth < 0 else 0


def _build_prior(
    path: CameraPath, yaw: float, has_fov_flag: bool, has_yaw_flag: bool
) -> Calibration:
    is_video, known = path.matches is not None, path.camera
    yaw_sigma = 1e-3 if has_yaw_flag else 0.25 if is_video else 0.05
    if path.compass is not None:
        yaw, yaw_sigma = 0.0, 1e-3
    elif known.yaw is not None:
        yaw = math.radians(known.yaw)
    if panorama := ImageTransform(panorama=known.panorama).build_panorama_camera(yaw):
        return calibration.build_prior(panorama, 0, yaw_sigma)
    if known.field_of_view:
        sigma = 1e-3 if has_fov_flag else 0.15 if is_video else 0.04
        camera = CameraModel(math.radians(known.field_of_view), 1 - known.is_fisheye, yaw)
        return calibration.build_prior(camera, sigma, yaw_sigma)
    half_angle = math.radians(VIDEO_FIELD_OF_VIEW if is_video else PHOTO_FIELD_OF_VIEW) / 2
    field_of_view = 2 * math.atan(math.tan(half_angle) * path.size[0] / max(path.size))
    camera = CameraModel(field_of_view, yaw=yaw)
    return calibration.build_prior(camera, 0.3 if is_video else 0.2, yaw_sigma)


def _locate_group(
    paths: list[CameraPath], prior: Calibration, get_height: Callable[[SignTrack], float]
) -> Iterator[LocatedPath]:
    fit, poses = _estimate_poses(paths, prior)
    rows = {
        (path, index): row
        for path in paths
        for index, track in enumerate(path.tracks)
        if (row := _collect_views(path, poses[path], track, get_height(track)))
    }
    estimates: dict[tuple[CameraPath, int], _Estimate] = {}
    if rows:
        views = Views(*map(np.array, zip(*rows.values(), strict=True)))
        fit = calibration.calibrate_from_signs(fit, views)
        views = triangulation.discard_inconsistent(fit.camera, views)
        positions, covariances = calibration.triangulate_with_uncertainty(fit, views)
        roads, offsets = np.transpose(
            [
                _find_road(path, poses[path], path.tracks[index], position)
                for (path, index), position in zip(rows, positions, strict=True)
            ]
        )
        directions = triangulation.estimate_directions(fit.camera, views, positions, roads)
        offsets *= -np.sign(np.cos(directions - roads))
        columns = map(_Estimate, positions, covariances, directions, offsets, strict=True)
        estimates = dict(zip(rows, columns, strict=True))
    for path in paths:
        locations = [
            _build_location(
                path,
                poses[path],
                track,
                fit.camera,
                estimates.get((path, index)) or get_height(track),
            )
            for index, track in enumerate(path.tracks)
        ]
        headings = np.degrees(poses[path].headings + fit.camera.yaw) % 360
        yield LocatedPath(path, fit.camera, headings, locations)


def _estimate_poses(
    paths: list[CameraPath], prior: Calibration
) -> tuple[Calibration, dict[CameraPath, VehiclePoses]]:
    """Photos keep their own poses. Videos refine both the calibration and the GPS track."""
    if paths[0].matches is None:
        headings = {path: path.courses if path.compass is None else path.compass for path in paths}
        return prior, {
            path: VehiclePoses(path.positions, values, np.zeros(len(values), bool), 0.0)
            for path, values in headings.items()
        }
    motions = list(map(build_motion, paths))
    noises = [odometry.estimate_gps_noise(each.times, each.positions) for each in motions]
    noise = float(np.average(noises, weights=[len(each.times) for each in motions]))
    fit = calibration.calibrate_from_motion(prior, motions, noise)
    poses = [odometry.fuse_poses(fit.camera, motion, noise) for motion in motions]
    drift = odometry.estimate_gps_drift(motions, poses)
    poses = [each._replace(gps_drift=drift) for each in poses]
    return fit, dict(zip(paths, poses, strict=True))


def _collect_views(
    path: CameraPath, poses: VehiclePoses, track: SignTrack, height: float
) -> tuple | None:
    """One row of `Views`; None if no view has a position and a heading."""
    views = np.array(track.views)
    positions = np.interp(views[:, 0], path.times, poses.positions)
    headings = np.angle(np.interp(views[:, 0], path.times, np.exp(1j * poses.headings)))
    is_usable, is_truncated = ~np.isnan(positions + headings), views[:, 6] > 0
    if (is_usable & ~is_truncated).sum() >= 2:
        is_usable &= ~is_truncated
    if not len(indices := np.flatnonzero(is_usable)):
        return None
    # Evenly in parallax, so that a stop or a long approach does not outweigh the near views.
    parallax = np.cumsum([0, *np.abs(np.diff(positions[indices])) * views[indices[1:], 5]])
    targets = np.linspace(0, parallax[-1], VIEW_COUNT)
    if len(indices) > VIEW_COUNT:
        indices = indices[np.unique(np.abs(parallax - targets[:, None]).argmin(1))]
    weights = np.where(is_truncated[indices], 0.2, 1.0)
    weights, indices = (
        np.pad(weights, (0, VIEW_COUNT - len(indices))),
        np.resize(indices, VIEW_COUNT),
    )
    if path.matches is None:
        source = "panorama" if path.camera.panorama else "photo"
    else:
        source = (
            "flow" if np.interp(views[:, 0], path.times, poses.is_visual).mean() > 0.8 else "track"
        )
    bias, noise, position_noise = _POSE_ERRORS[source]
    scale = max(poses.gps_noise, 1)
    bias, noise = math.radians(bias) * scale, math.radians(noise)
    if source == "track":  # a GPS course leads or lags the heading in a turn
        turn = np.ptp(np.unwrap(headings[is_usable]))
        bias, noise = (
            math.hypot(bias, _TURN_ERRORS[0] * turn),
            math.hypot(noise, _TURN_ERRORS[1] * turn),
        )
    errors = bias, noise, position_noise * scale
    return (
        views[indices, 1:5],
        views[indices, 5],
        weights,
        positions[indices],
        headings[indices],
        height,
        *errors,
    )


def _find_road(
    path: CameraPath, poses: VehiclePoses, track: SignTrack, position: complex
) -> tuple[float, float]:
    """The path's heading where it passes the sign, and the offset to its right; NaN in a turn."""
    window = slice(*np.searchsorted(path.times, [track.views[0][0] - 4, track.views[-1][0] + 4]))
    offsets = position - poses.positions[window]
    distances = np.nan_to_num(np.abs(offsets), nan=np.inf)
    # Not the very nearest point, which at a junction lies in the turn around the sign.
    delays = np.where(
        distances < distances.min() + 3, np.abs(path.times[window] - track.time), np.inf
    )
    index = delays.argmin()
    headings = (path.courses if path.matches is None else poses.headings)[window]
    nearby = headings[distances < distances.min() + 10]
    is_straight = (np.cos(nearby - headings[index]) > math.cos(_MAX_ROAD_BEND)).all()
    offset = (offsets[index] * np.exp(-1j * headings[index])).imag
    return headings[index], offset if is_straight else math.nan


def _build_location(
    path: CameraPath,
    poses: VehiclePoses,
    track: SignTrack,
    camera: CameraModel,
    estimate: _Estimate | float,
) -> SignLocation | None:
    """`estimate` is only the sign's typical height if no view has a heading."""
    times = [track.time, *(view[0] for view in reversed(track.views))]
    known = (index for index in map(path.find_index, times) if not np.isnan(path.positions[index]))
    if (index := next(known, None)) is None:
        return None
    anchor = GeoPosition(*path.coordinates[index].tolist())

    def to_global(position: complex) -> GeoPosition:
        offset = complex(position - path.positions[index])
        return geodesy.offset_position(anchor, offset.imag, offset.real)

    interpolated = complex(np.interp(track.time, path.times, path.positions))
    viewpoint = anchor if np.isnan(interpolated) else to_global(interpolated)
    if not np.isnan(heading := poses.headings[index] + camera.yaw):
        viewpoint = viewpoint._replace(heading=math.degrees(heading) % 360)
    # Smoothing removes a part of the noise.
    gps_error = math.hypot(max(path.gps_error, poses.gps_drift), 0.7 * poses.gps_noise)
    if not isinstance(estimate, _Estimate):  # the sign is somewhere on a circle around the camera
        distance = estimate / camera.measure_boxes(np.array(track.views)[:, 1:5])[2].max()
        covariance = (0.75 * distance) ** 2 * np.eye(2)
        return SignLocation(viewpoint, viewpoint, None, covariance, gps_error, None)
    offset = None if np.isnan(estimate.lateral_offset) else float(estimate.lateral_offset)
    position, direction = to_global(estimate.position), math.degrees(estimate.direction) % 360
    return SignLocation(position, viewpoint, direction, estimate.covariance, gps_error, offset)
