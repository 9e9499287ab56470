"""An image distance that is invariant to small affine warps, lighting and compression.

Signs of one class share their design, so a pixel difference cannot tell them from duplicates. Faint
detail such as background, dirt and shadows can, so local contrast is normalized.
"""

import functools

import numpy as np

_DESCRIPTOR_SIDE = 16  # pixels
_DETAIL_SIDE = 32
_ALIGNMENT_STEPS = 3  # Gauss-Newton iterations
_NOISE_FLOOR = 0.08  # detail below this fraction of the contrast is mostly compression noise
_MIN_CONTRAST = 2.0  # gray levels; an image with less matches nothing
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def compute_descriptors(images: np.ndarray) -> np.ndarray:
    """Return unit vectors whose dot products are the images' correlations."""
    middle = _blur(images @ _LUMA, _DESCRIPTOR_SIDE, 0.8)[:, 1:-1, 1:-1].reshape(len(images), -1)
    middle -= middle.mean(axis=1, keepdims=True)
    return middle / (np.linalg.norm(middle, axis=1, keepdims=True) + 1e-3)


def mirror_descriptors(descriptors: np.ndarray) -> np.ndarray:
    return descriptors.reshape(-1, _DESCRIPTOR_SIDE - 2, _DESCRIPTOR_SIDE - 2)[..., ::-1].reshape(
        descriptors.shape
    )


def compute_thumbnails(images: np.ndarray) -> np.ndarray:
    """Return uint8 [N, 64] thumbnails. Runs store them, so the algorithm is fixed."""
    parts = np.split(images, range(1024, len(images), 1024))
    small = np.concatenate([_blur(part @ _LUMA, 8, 0.5) for part in parts])
    return small.round().astype(np.uint8).reshape(len(images), 64)


def compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the distances of uint8 image pairs: 0 for duplicates, about 1 if unrelated."""
    gray = [_blur(images @ _LUMA, _DETAIL_SIDE, 0.8) for images in (first, second)]
    contrast = [each[:, 3:-3, 3:-3].std(axis=(1, 2), keepdims=True) for each in gray]
    fixed, moving = (each / (scale + 1e-3) for each, scale in zip(gray, contrast, strict=True))
    x, y = _align_affine(fixed, moving)
    moved = _sample_bilinear(moving, x, y)
    inside = (np.minimum(x, y) > 1.5) & (np.maximum(x, y) < _DETAIL_SIDE - 2.5)
    inside[:, :2] = inside[:, -2:] = inside[:, :, :2] = inside[:, :, -2:] = False
    a, b = (_normalize_local_contrast(each, inside.astype(np.float32)) for each in (fixed, moved))
    squares = [(each * each).sum(axis=(1, 2)) for each in (a - b, a, b)]
    distances = np.sqrt(squares[0] / (squares[1] + squares[2] + 1e-6))
    unusable = (np.minimum(*contrast).ravel() < _MIN_CONTRAST) | (inside.mean(axis=(1, 2)) < 0.5)
    return np.where(unusable, 1.0, distances + _compute_lighting_penalty(first, second))


def _compute_lighting_penalty(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Penalize differences in exposure and colour, which separate signs against a plain sky."""
    means = [each[:, 3:-3:2, 3:-3:2].mean(axis=(1, 2)) + 4 for each in (first, second)]
    ratio = np.log(means[0] / means[1])
    exposure, cast = np.abs(ratio.mean(axis=1)), np.ptp(ratio, axis=1)
    return np.minimum(0.3 * np.maximum(exposure - 0.25, 0) + np.maximum(cast - 0.04, 0), 0.08)


def _align_affine(fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates in `moving` of each pixel of `fixed`, under the best affine warp."""
    coarse = _blur(fixed, _DETAIL_SIDE, 1.0), _blur(moving, _DETAIL_SIDE, 1.0)
    y, x = np.mgrid[:_DETAIL_SIDE, :_DETAIL_SIDE].astype(np.float32)
    basis = np.stack([x / _DETAIL_SIDE - 0.5, y / _DETAIL_SIDE - 0.5, np.ones_like(x)])
    grid = np.s_[..., 4:-3:2, 4:-3:2]
    target, grid_basis = coarse[0][grid].reshape(len(fixed), 1, -1), basis[grid].reshape(3, -1)
    gradient_y, gradient_x = (
        g[grid].reshape(target.shape) for g in np.gradient(coarse[0], axis=(1, 2))
    )
    jacobian = np.concatenate(
        [gradient_x * grid_basis, gradient_y * grid_basis, target, np.ones_like(target)], axis=1
    )
    gram = jacobian @ jacobian.mT + 1e-3 * np.eye(8, dtype=np.float32)
    solver, motion = np.linalg.inv(gram)[:, :6] @ jacobian, np.zeros((len(fixed), 2, 3), np.float32)
    for _ in range(_ALIGNMENT_STEPS):
        shift = motion @ grid_basis
        sampled = _sample_bilinear(
            coarse[1], x[grid].ravel() + shift[:, 0], y[grid].ravel() + shift[:, 1]
        )
        motion -= (solver @ sampled[..., None]).reshape(motion.shape)
    shift = (motion @ basis.reshape(3, -1)).reshape(len(fixed), 2, *x.shape)
    return x + shift[:, 0], y + shift[:, 1]


def _sample_bilinear(gray: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = (each.clip(0, _DETAIL_SIDE - 1.001) for each in (x, y))
    left, top = np.floor(x), np.floor(y)
    starts = _DETAIL_SIDE**2 * np.arange(len(gray)).reshape(-1, *[1] * (x.ndim - 1))
    index, flat = starts + (top * _DETAIL_SIDE + left).astype(int), gray.ravel()
    x, y = x - left, y - top
    upper, lower = (
        flat[row] * (1 - x) + flat[row + 1] * x for row in (index, index + _DETAIL_SIDE)
    )
    return upper * (1 - y) + lower * y


def _normalize_local_contrast(gray: np.ndarray, inside: np.ndarray) -> np.ndarray:
    weight = _blur(inside, _DETAIL_SIDE, 2.0) + 1e-3
    fine = inside * (gray - _blur(gray * inside, _DETAIL_SIDE, 2.0) / weight)
    return fine / np.sqrt(_blur(fine * fine, _DETAIL_SIDE, 2.0) / weight + _NOISE_FLOOR**2)


def _blur(gray: np.ndarray, side: int, sigma: float) -> np.ndarray:
    weights = _build_gaussian_matrix(gray.shape[1], side, sigma)
    return weights @ gray @ weights.T


@functools.cache
def _build_gaussian_matrix(size: int, side: int, sigma: float) -> np.ndarray:
    """Return a matrix [side, size] that resizes, and blurs by `sigma` output pixels."""
    positions = (np.arange(size) + 0.5) * side / size - 0.5
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(side), positions) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # subnormal numbers are slow
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
