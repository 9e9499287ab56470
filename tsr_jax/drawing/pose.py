"""Where a template lands in an image: tilt, perspective and framing."""

import numpy as np
from PIL import Image


def sample_poses(rng: np.random.Generator, strength: np.ndarray) -> np.ndarray:
    """Homographies [N, 3, 3] that turn and skew the unit square about its centre.

    A strength [N] of 0 is a flat drawing, 0.5 a view from a car and 1 one from the pavement.
    """
    angle, shear, *tilt = rng.normal(size=(4, len(strength))).clip(-2.3, 2.3) * strength
    cos, sin = np.cos(0.085 * angle), np.sin(0.085 * angle)
    zero, one = np.zeros_like(angle), np.ones_like(angle)
    rows = [
        [cos, -sin, zero],
        [sin + 0.09 * shear, cos, zero],
        [0.11 * tilt[0], 0.09 * tilt[1], one],
    ]
    centring = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    return centring @ np.moveaxis(np.array(rows), -1, 0) @ np.linalg.inv(centring)


def sample_foreshortening(rng: np.random.Generator, count: int) -> np.ndarray:
    """Factors [N, 2] of width and height: a sign is often turned away, and sometimes overhead."""
    return 1 - (0.68, 0.35) * rng.random((count, 2)) ** (4, 8)


def compute_outline(template: Image.Image) -> np.ndarray:
    """Sixteen points [16, 2] of the template's convex hull, in the unit square."""
    mask = np.asarray(template.getchannel("A")) > 0
    rows = np.flatnonzero(mask.any(axis=1))
    left, right = mask[rows].argmax(axis=1), template.width - mask[rows, ::-1].argmax(axis=1)
    points = np.concatenate([left, right]) + 1j * (np.concatenate([rows, rows]) + 0.5)
    directions = np.exp(-2j * np.pi * np.arange(16) / 16)
    hull = points[(directions[:, None] * points).real.argmax(axis=1)]
    return np.stack([hull.real, hull.imag], axis=1) / template.size


def fit_poses(poses: np.ndarray, outlines: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Moves and stretches each pose so that its outline fills a box: left, top, right, bottom."""
    points = outlines @ poses[:, :, :2].swapaxes(1, 2) + poses[:, None, :, 2]
    points = points[..., :2] / points[..., 2:]
    low, high = points.min(axis=1), points.max(axis=1)
    scale = (boxes[:, 2:] - boxes[:, :2]) / (high - low)
    framing = np.tile(np.eye(3), (len(poses), 1, 1))
    framing[:, [0, 1], [0, 1]] = scale
    framing[:, :2, 2] = boxes[:, :2] - scale * low
    return framing @ poses


def warp_template(template: Image.Image, pose: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """The template on a transparent image, with `pose` taking the unit square to its pixels.

    Sampling is bilinear: shrink a template first if it would land at under half its size.
    """
    inverse = np.linalg.inv(pose) * [[template.width], [template.height], [1]]
    coefficients = (inverse / inverse[2, 2]).ravel()[:8].tolist()
    return template.transform(
        size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR
    )


def slant_template(template: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The template sheared and rolled, as a pedestrian sees it from below and from one side.

    The angles are in pixels, whereas `sample_poses` hardly tilts an oblong board.
    """
    shear, roll = rng.normal(size=2).clip(-2, 2) * (0.2, 6)
    rise = shear * template.width
    size = template.width, template.height + int(abs(rise)) + 1
    coefficients = 1, 0, 0, shear, 1, -max(rise, 0)
    sheared = template.transform(
        size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    rolled = sheared.rotate(roll, Image.Resampling.BILINEAR, expand=True)
    return rolled.crop(rolled.getbbox())


def pose_template(
    template: Image.Image, rng: np.random.Generator, size: tuple[int, int], strength: float = 0.6
) -> Image.Image:
    """The template in a random pose, as an RGBAn image of `size` that it fills to every edge."""
    double = (2 * size[0], 2 * size[1])
    template = template.reduce(max(1, template.width // max(double)))
    poses = sample_poses(rng, np.array([strength]))
    (pose,) = fit_poses(poses, compute_outline(template)[None], np.array([[0, 0, *double]]))
    return warp_template(template, pose, double).reduce(2)
