"""Renders a drive with turns and a stop, past signs whose positions and directions are known.

Horizontal positions are complex, north + east * 1j in metres, and angles are in radians.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from tsr_jax.drawing import draw_face

FRAME_RATE, CAMERA_HEIGHT, LEVER_ARM = 10, 1.4, 1.5
CLASS_IDS = (1, 2, 4, 9, 12, 13, 14, 17, 18, 25, 33, 35, 38, 15)


class Billboard(NamedTuple):
    position: complex
    direction: float  # where its face points
    elevation: float  # of its centre
    height: float
    face: Image.Image  # RGBA
    class_id: int = -1


class Drive(NamedTuple):
    positions: np.ndarray  # of the camera, at FRAME_RATE
    headings: np.ndarray
    billboards: list[Billboard]


def plan_drive(rng: np.random.Generator) -> Drive:
    """About 400 m in 54 s. Signs are 0.6 to 0.9 m high, and up to 35 degrees askew."""
    times = np.arange(0, 54, 1 / FRAME_RATE)
    knots = (0, 8, 11, 15, 18, 23, 27, 30, 33, 37, 41, 54)
    speeds = np.interp(times, knots, (12, 12, 6, 6, 11, 11, 0, 0, 5, 5, 12, 12))
    turns = np.interp(times, (11, 15, 33, 37, 44, 52), (0, 1.57, 1.57, 0, 0, 0.7))
    headings = rng.uniform(0, 6.28) + np.convolve(
        np.pad(turns, 5, "edge"), np.ones(11) / 11, "valid"
    )
    axle = np.cumsum(speeds * np.exp(1j * headings)) / FRAME_RATE
    distances, billboards = np.cumsum(speeds) / FRAME_RATE, []

    def find_roadside(distance: float, offset: float) -> tuple[complex, float]:
        index = min(np.searchsorted(distances, distance), len(times) - 1)
        return axle[index] + 1j * offset * np.exp(1j * headings[index]), headings[index] + math.pi

    for class_id, distance in zip(CLASS_IDS, np.linspace(35, distances[-1] - 10, 14), strict=True):
        offset = rng.uniform(2.5, 5) if rng.random() < 0.75 else -rng.uniform(4, 7)
        position, direction = find_roadside(distance, offset)
        direction += np.clip(rng.normal(0, 0.25), -0.6, 0.6)
        face = draw_face(class_id, rng)
        face = face.crop(face.getchannel("A").getbbox())
        size = rng.uniform(2, 2.8), rng.uniform(0.6, 0.9)
        billboards.append(Billboard(position, direction, *size, face, class_id))
    for distance in np.arange(0, distances[-1], 7):
        position, direction = find_roadside(distance, rng.choice([-1, 1]) * rng.uniform(11, 20))
        if np.abs(axle - position).min() > 10:
            face = Image.fromarray(_draw_texture(rng, 128, (60, 100, 60))).convert("RGBA")
            billboards.append(Billboard(position, direction, 3, 6, face))
    return Drive(axle + LEVER_ARM * np.exp(1j * headings), headings, billboards)


def build_fisheye_rays(width: int, height: int, field_of_view: float, yaw: float) -> np.ndarray:
    """[height, width, 3] of an equisolid lens, along the vehicle's forward, right and up axes."""
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, height / 2 - 0.5 - np.arange(height))
    radius = np.hypot(x, y)
    angle = 2 * np.arcsin(radius / (width / 2) * math.sin(field_of_view / 4))
    horizontal = (np.cos(angle) + 1j * np.sin(angle) * x / radius) * np.exp(1j * yaw)
    return np.stack([horizontal.real, horizontal.imag, np.sin(angle) * y / radius], -1)


def build_panorama_rays(width: int, yaw: float) -> np.ndarray:
    angles = (np.arange(width) + 0.5) * 2 * np.pi / width
    azimuth, elevation = np.meshgrid(angles - np.pi + yaw, np.pi / 2 - angles[: width // 2])
    horizontal = np.cos(elevation) * np.exp(1j * azimuth)
    return np.stack([horizontal.real, horizontal.imag, np.sin(elevation)], -1)


def render_frames(drive: Drive, rays: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """uint8 RGB frames: textured ground, a distant skyline, and the billboards."""
    horizontal = (rays[..., 0] + 1j * rays[..., 1]).astype(np.complex64)
    slopes = (rays[..., 2] / np.abs(horizontal)).astype(np.float32)
    horizontal /= np.abs(horizontal)
    azimuths, is_ground = np.angle(horizontal), slopes < -0.04
    ground_points = horizontal[is_ground] * CAMERA_HEIGHT / -slopes[is_ground]
    texture = _draw_texture(rng, 1024, (105, 105, 100))
    sky = np.linspace(0, 1, 1024)[:, None, None] ** 0.4
    skyline = (texture * (1 - sky) + np.array([170, 200, 240]) * sky).astype(np.uint8)
    sky_rows = ((slopes + 0.04) * 1500).clip(0, 1023).astype(np.int32) * 1024
    atlas = np.concatenate([skyline, texture]).reshape(-1, 3)
    for position, heading in zip(drive.positions, drive.headings, strict=True):
        indices = sky_rows + (
            ((azimuths + heading + 20) * 1024 * 4 / np.pi).astype(np.int32) & 1023
        )
        points = ground_points * np.complex64(np.exp(1j * heading)) + np.complex64(
            position + 1e3 + 1e3j
        )
        rows, columns = ((16 * part).astype(np.int32) & 1023 for part in (points.real, points.imag))
        indices[is_ground] = 1024 * (1024 + rows) + columns
        frame = atlas.take(indices, axis=0)
        for board in sorted(drive.billboards, key=lambda each: -abs(each.position - position)):
            offset = (board.position - position) * np.exp(-1j * heading)
            normal = np.exp(1j * (board.direction - heading))
            if abs(offset) < 70:
                _draw_billboard(frame, board, offset, normal, horizontal, slopes)
        yield frame


def _draw_billboard(
    frame: np.ndarray,
    board: Billboard,
    offset: complex,
    normal: complex,
    horizontal: np.ndarray,
    slopes: np.ndarray,
) -> None:
    def intersect(region: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ranges, and the face's coordinates from -0.5 to 0.5."""
        rays = horizontal[region] * np.complex64(normal.conjugate())
        centre = complex(offset * normal.conjugate())
        ranges = centre.real / np.where(np.abs(rays.real) < 1e-6, 1e-6, rays.real)
        x = (centre.imag - ranges * rays.imag) / (
            board.height * board.face.width / board.face.height
        )
        return ranges, x, (board.elevation - CAMERA_HEIGHT - ranges * slopes[region]) / board.height

    ranges, x, y = intersect((slice(None, None, 8), slice(None, None, 8)))
    rows, columns = np.nonzero((ranges > 0) & (np.maximum(np.abs(x), np.abs(y)) < 0.7))
    if not len(rows):
        return
    region = tuple(
        slice(max(8 * each.min() - 8, 0), 8 * each.max() + 8) for each in (rows, columns)
    )
    ranges, x, y = intersect(region)
    mask = (ranges > 0) & (np.maximum(np.abs(x), np.abs(y)) < 0.5)
    side = int(np.clip(1.5 * mask.any(1).sum(), 4, 192))
    face = np.asarray(board.face.resize((side, side), Image.Resampling.BILINEAR))
    colours = face[
        ((y[mask] + 0.5) * side).astype(int) % side, ((x[mask] + 0.5) * side).astype(int) % side
    ]
    alpha = colours[:, 3:] / np.float32(255)
    is_front = (offset * normal.conjugate()).real < 0 or board.class_id < 0
    frame[region][mask] = (
        frame[region][mask] * (1 - alpha) + (colours[:, :3] if is_front else 120) * alpha
    )


def _draw_texture(rng: np.random.Generator, side: int, colour: tuple[int, int, int]) -> np.ndarray:
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side))) + 0.01
    spectrum = np.fft.fft2(rng.normal(size=(side, side))) * np.exp(-20 * frequencies) / frequencies
    noise = np.fft.ifft2(spectrum).real
    return (np.array(colour) + 22 * noise[..., None] / noise.std()).clip(0, 255).astype(np.uint8)
