"""Sparse optical flow between small frames: Shi-Tomasi corners and pyramidal Lucas-Kanade."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAME_SIDE = 416  # the longer side that frames should be reduced to
POINT_COUNT = 48  # matches kept for each pair of frames
_RADIUS, _LEVEL_COUNT, _CELL_COUNT = 4, 4, 96
_MIN_CORRELATION, _MIN_EIGENVALUE = 0.85, 2.0

type Pyramid = list[np.ndarray]


def build_pyramid(pixels: np.ndarray) -> Pyramid:
    """float32 gray images of uint8 RGB `pixels`, each half the size of the last."""
    levels = [pixels[..., 1].astype(np.float32)]
    while len(levels) < _LEVEL_COUNT and min(levels[-1].shape) >= 4:
        levels.append(_downsample(levels[-1]))
    return levels


def match_frames(previous: Pyramid | None, current: Pyramid | None) -> np.ndarray:
    """float32 [POINT_COUNT, 2, 2]: image points (see `geo.camera`) in both frames; NaN pads."""
    matches = np.full((POINT_COUNT, 2, 2), np.nan, np.float32)
    if previous is None or current is None or previous[0].shape != current[0].shape:
        return matches
    height, width = previous[0].shape
    if min(height, width) < 64 or not len(starts := _find_corners(previous[0])):
        return matches
    flow = np.tile(_estimate_shift(previous[2], current[2]) * 4, (len(starts), 1))
    for level in reversed(range(_LEVEL_COUNT)):
        scale = 2**level
        points = (starts + 0.5) / scale - 0.5
        flow, correlations = _refine_flow(previous[level], current[level], points, flow / scale)
        flow *= scale
    ends = starts + flow
    is_inside = ((ends >= _RADIUS) & (ends < np.array([width, height]) - _RADIUS - 1)).all(1)
    is_valid = is_inside & (correlations > _MIN_CORRELATION)
    lengths = np.hypot(*flow.T)
    if (lengths[is_valid] > 1).sum() >= 10:  # the hood and on-screen text move with the camera
        is_valid &= lengths > 0.15
    indices = np.flatnonzero(is_valid)
    indices = indices[np.argsort(-correlations[indices])[:POINT_COUNT]]
    pairs = np.stack([starts[indices], ends[indices]], 1)
    matches[: len(pairs)] = (pairs + 0.5 - np.array([width, height]) / 2) / width
    return matches


def _downsample(image: np.ndarray) -> np.ndarray:
    image = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    rows = image[::2] + image[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * 0.25


def _find_corners(image: np.ndarray) -> np.ndarray:
    """(x, y) [n, 2] of the strongest corner in each cell of a grid."""
    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, xy, yy = (_downsample(_downsample(product)) / 4 for product in (dx * dx, dx * dy, dy * dy))
    strength = ((xx + yy) / 2 - np.sqrt((xx - yy) ** 2 / 4 + xy * xy))[1:-1, 1:-1]
    side = max(round((strength.size / _CELL_COUNT) ** 0.5), 1)
    row_count, column_count = strength.shape[0] // side, strength.shape[1] // side
    cells = strength[: row_count * side, : column_count * side]
    cells = cells.reshape(row_count, side, column_count, side).swapaxes(1, 2)
    cells = cells.reshape(row_count, column_count, side * side)
    rows, columns = np.nonzero(cells.max(2) > _MIN_EIGENVALUE)
    y, x = np.divmod(cells.argmax(2)[rows, columns], side)
    return np.stack([columns * side + x, rows * side + y], 1).astype(np.float32) * 4 + 7


def _estimate_shift(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """The dominant (x, y) shift, by phase correlation: a turn exceeds the pyramid's range."""
    window = np.outer(*map(np.hanning, previous.shape))
    before, after = (np.fft.rfft2((image - image.mean()) * window) for image in (previous, current))
    cross = after * before.conj()
    surface = np.fft.irfft2(cross / (np.abs(cross) ** 0.7 + 1e-6), previous.shape)
    peak, shape = np.array(np.unravel_index(surface.argmax(), surface.shape)), previous.shape
    return ((peak + np.array(shape) // 2) % shape - np.array(shape) // 2)[::-1].astype(np.float32)


def _refine_flow(
    previous: np.ndarray, current: np.ndarray, points: np.ndarray, flow: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The refined `flow` [n, 2] of `points`, and the normalized correlation [n] of the patches."""
    bordered = _sample_patches(_build_windows(previous, _RADIUS + 1), points)
    template = _subtract_mean(bordered[:, 1:-1, 1:-1])
    dx = _subtract_mean(bordered[:, 1:-1, 2:] - bordered[:, 1:-1, :-2]) / 2
    dy = _subtract_mean(bordered[:, 2:, 1:-1] - bordered[:, :-2, 1:-1]) / 2
    gradients = np.stack([dx, dy], 1)
    hessians = gradients @ gradients.swapaxes(1, 2) + 20 * np.eye(2, dtype=np.float32)
    solver, windows = np.linalg.inv(hessians) @ gradients, _build_windows(current, _RADIUS)
    for _ in range(3):
        patches = _subtract_mean(_sample_patches(windows, points + flow))
        flow = flow + (solver @ (template - patches)[..., None])[..., 0].clip(-2, 2)
    norms = np.sqrt(np.vecdot(template, template) * np.vecdot(patches, patches))
    return flow, np.vecdot(template, patches) / (norms + 1e-3)


def _build_windows(image: np.ndarray, radius: int) -> np.ndarray:
    padded = np.pad(image, (radius, radius + 1), "edge")
    return sliding_window_view(padded, (2 * radius + 2,) * 2)


def _sample_patches(windows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Bilinear patches [n, side, side] centred on `points`."""
    points = points.clip(0, np.array(windows.shape[1::-1], np.float32) - 1)
    origins = points.astype(int)
    x, y = (points - origins).astype(np.float32).T[..., None, None]
    patches = windows[origins[:, 1], origins[:, 0]]
    patches = patches[:, :-1] + y * (patches[:, 1:] - patches[:, :-1])
    return patches[..., :-1] + x * (patches[..., 1:] - patches[..., :-1])


def _subtract_mean(patches: np.ndarray) -> np.ndarray:
    flat = patches.reshape(len(patches), -1)
    return flat - flat.mean(1, keepdims=True)
