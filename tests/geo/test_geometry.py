"""Calibration, odometry and triangulation, on a simulated drive through a cloud of points."""

import numpy as np
import pytest

from tsr_jax.geo import calibration, odometry, triangulation
from tsr_jax.geo.camera import CameraModel, wrap_angle
from tsr_jax.geo.triangulation import VIEW_COUNT, Views
from tsr_jax.tracking import optical_flow

FIELD_OF_VIEW, YAW = np.radians(140), np.radians(10)
TIMES = np.arange(0, 30, 0.2)
HEADINGS = np.interp(TIMES, (6, 11, 18, 23), (1, 2.5, 2.5, 1))
POSITIONS = 1.2 * np.exp(1j * HEADINGS)
POSITIONS[1:] += np.cumsum(1.6 * np.exp(0.5j * (HEADINGS[1:] + HEADINGS[:-1])))
CAMERA = CameraModel(FIELD_OF_VIEW, 0, YAW)


def project_points(points, elevations, index, yaw=YAW):
    """Through an equidistant fisheye, written independently of `CameraModel`."""
    offsets = (points - POSITIONS[index]) * np.exp(-1j * (HEADINGS[index] + yaw))
    radius = np.hypot(offsets.imag, elevations)
    scale = np.arctan2(radius, offsets.real) / FIELD_OF_VIEW / radius
    return np.stack([offsets.imag * scale, -elevations * scale], -1)


def simulate_motion(rng, yaw=YAW, gps_noise=0.3):
    matches = []
    for index in range(len(TIMES) - 1):
        angles = HEADINGS[index] + yaw + rng.uniform(-1, 1, 48)
        points = POSITIONS[index] + rng.uniform(8, 40, 48) * np.exp(1j * angles)
        elevations = rng.uniform(-1.5, 5, 48)
        pair = np.stack([project_points(points, elevations, index + n, yaw) for n in (0, 1)], 1)
        pair[:, 1] += rng.normal(0, 4e-4, (48, 2)) * np.where(np.arange(48) < 5, 30, 1)[:, None]
        matches.append(pair)
    errors = np.interp(TIMES, np.arange(31), rng.normal(0, gps_noise, (31, 2)) @ [1, 1j])
    positions = POSITIONS + errors
    return odometry.Motion(TIMES, positions, np.angle(np.gradient(positions)), np.float32(matches))


def simulate_views(rng, count, scatter=0.0):
    """Signs beside the path that face the traffic, with `scatter` radians of deviation."""
    indices = rng.integers(VIEW_COUNT + 3, len(TIMES), count)
    points = POSITIONS[indices] + 1j * rng.choice([-5, 4], count) * np.exp(1j * HEADINGS[indices])
    directions = HEADINGS[indices] + np.pi + scatter * rng.choice([-1, 1], count)
    heights, frames = (
        0.7 * np.exp(rng.normal(0, 0.15, count)),
        indices[:, None] - 18 + np.arange(VIEW_COUNT),
    )
    circle = heights[:, None, None] / 2 * np.exp(1j * np.linspace(0, 2 * np.pi, 32))
    outline = points[:, None, None] + 1j * np.exp(1j * directions)[:, None, None] * circle.real
    projected = project_points(outline, 1 + circle.imag, frames[..., None])
    boxes = np.concatenate([projected.min(2), projected.max(2)], -1)
    boxes += rng.normal(0, 0.025, boxes.shape) * (boxes[..., 3:] - boxes[..., 1:2])
    is_facing = np.cos(np.angle(POSITIONS[frames] - points[:, None]) - directions[:, None]) > 0.3
    weights = 1.0 * (is_facing & (np.abs(boxes).max(2) < 0.5))
    errors = (np.full(count, value) for value in (0.7, 0.014, 0.004, 0.08))
    pixel_heights = 1920 * (boxes[..., 3] - boxes[..., 1])
    views = Views(boxes, pixel_heights, weights, POSITIONS[frames], HEADINGS[frames], *errors)
    return views, points, directions


@pytest.mark.parametrize("yaw", [10, -15, 170])
def test_the_lens_and_its_yaw_are_estimated_from_the_flow(yaw):
    motion = simulate_motion(np.random.default_rng(0), np.radians(yaw))
    guess = odometry.estimate_mounting_yaw(CameraModel(np.pi / 2), motion.matches)
    start = CameraModel(np.pi / 2, yaw=round(guess / (np.pi / 2)) * np.pi / 2)
    prior = calibration.build_prior(start, 0.3, 0.25)
    camera = calibration.calibrate_from_motion(prior, [motion], 0.3).camera
    assert np.degrees(camera.field_of_view) == pytest.approx(140, abs=10)
    assert abs(wrap_angle(camera.yaw - np.radians(yaw))) < np.radians(2)
    assert camera.rectilinearity < 0.25


@pytest.mark.parametrize(("noise", "max_degrees"), [(0.3, 1), (2, 4)])
def test_the_flow_corrects_the_gps_heading(noise, max_degrees):
    motion = simulate_motion(np.random.default_rng(1), gps_noise=noise)
    estimate = odometry.estimate_gps_noise(motion.times, motion.positions)
    assert 0.6 * noise < estimate < 2 * noise
    poses = odometry.fuse_poses(CAMERA, motion, estimate)
    fused, raw = (np.abs(wrap_angle(each - HEADINGS)) for each in (poses.headings, motion.courses))
    assert np.degrees(np.median(fused)) < max_degrees < np.degrees(np.median(raw))
    assert np.abs(poses.positions - POSITIONS).mean() < np.abs(motion.positions - POSITIONS).mean()


@pytest.mark.parametrize(("amplitude", "limits"), [(0, (0, 1)), (3, (2, 5))])
def test_a_wandering_receiver_gets_a_larger_error(amplitude, limits):
    motion = simulate_motion(np.random.default_rng(1), gps_noise=0.1)
    motion = motion._replace(positions=motion.positions + amplitude * np.exp(0.7j * TIMES))
    drift = odometry.estimate_gps_drift([motion], [odometry.fuse_poses(CAMERA, motion, 0.3)])
    assert limits[0] <= drift <= limits[1]


def test_without_flow_the_gps_course_is_smoothed():
    motion = simulate_motion(np.random.default_rng(1))
    motion = motion._replace(matches=motion.matches * np.nan)
    headings = odometry.fuse_poses(CAMERA, motion, 0.3).headings
    assert np.abs(headings - HEADINGS).mean() < np.abs(wrap_angle(motion.courses - HEADINGS)).mean()


def test_signs_are_triangulated_within_their_stated_error():
    views, points, _ = simulate_views(np.random.default_rng(2), 200)
    result = triangulation.triangulate(CAMERA, views)
    errors = np.abs(result.positions - points)
    assert np.median(errors) < 0.15
    assert np.mean(errors < triangulation.compute_error_radius(result.covariances)) > 0.93


def test_the_lens_is_estimated_from_signs_alone():
    views, points, _ = simulate_views(np.random.default_rng(3), 30)
    prior = calibration.build_prior(CameraModel(np.pi / 2), 0.3, 0.25)
    camera = calibration.calibrate_from_signs(prior, views).camera
    assert np.median(np.abs(triangulation.triangulate(camera, views).positions - points)) < 0.4


def test_the_direction_follows_the_foreshortening():
    views, points, directions = simulate_views(np.random.default_rng(4), 60, np.radians(30))
    estimates = triangulation.estimate_directions(CAMERA, views, points, views.headings[:, -1])
    assert np.degrees(np.median(np.abs(wrap_angle(estimates - directions)))) < 12


def test_a_sign_that_moves_with_the_camera_gets_a_near_position_and_a_large_error():
    views, _, _ = simulate_views(np.random.default_rng(5), 1)
    boxes = np.broadcast_to([-0.02, -0.02, 0.02, 0.02], views.boxes.shape)
    straight = 2.0 * np.arange(VIEW_COUNT)[None] + 0j
    views = views._replace(boxes=boxes, positions=straight, headings=0 * straight.real - YAW)
    result = triangulation.triangulate(CAMERA, triangulation.discard_inconsistent(CAMERA, views))
    assert np.abs(result.positions - straight).min() < 10
    assert triangulation.compute_error_radius(result.covariances) > 3


@pytest.mark.parametrize("ratio", [0.01, 0.5, 0.8, 1])
def test_the_error_radius_holds_95_percent(ratio):
    samples = np.random.default_rng(0).normal(size=(50_000, 2)) * [2, 2 * ratio]
    radius = triangulation.compute_error_radius(np.diag([4, 4 * ratio**2]))
    assert np.mean(np.hypot(*samples.T) < radius) == pytest.approx(0.95, abs=0.006)


@pytest.mark.parametrize("shift", [0, 3, 45])
def test_optical_flow_measures_a_shift(shift):
    noise = np.random.default_rng(0).uniform(0, 255, (60, 120))
    image = np.kron(noise, np.ones((4, 4)))
    image = np.uint8((image + np.roll(image, 1, 0) + np.roll(image, 1, 1)) / 3)[..., None].repeat(
        3, 2
    )
    pyramids = (optical_flow.build_pyramid(image[:, start : start + 416]) for start in (shift, 0))
    matches = optical_flow.match_frames(*pyramids)
    assert np.median(416 * (matches[:, 1] - matches[:, 0]), 0) == pytest.approx([shift, 0], abs=0.1)
