"""The changes of tsr_jax/core/augment.py, a batch at a time."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from peers import pixels
from peers.device import ON_GPU, get_constant, sample_uniform
from peers.job import Job


def apply_photometric(x: Tensor, job: Job) -> Tensor:
    """Overwrites `x`."""
    for change, probability in (
        (add_occlusion, job.occlusion),
        (add_occlusion, job.occlusion),
        (add_shadow, job.shadow),
        (add_motion_blur, job.smear),
        (add_glare, job.glare),
        (add_blur, job.blur),
        (add_noise, job.noise),
    ):
        if probability:
            x = apply_where(sample_uniform(len(x)) < probability, change, x)
    return relight(x, job.light) if job.light else x


def apply_where(chosen: Tensor, change: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A CPU changes only the chosen images. A GPU would have to wait for their number."""
    if ON_GPU:
        return torch.where(chosen[:, None, None, None], change(x.clone()), x)
    rows = chosen.nonzero()[:, 0]
    return x.index_copy_(0, rows, change(x.index_select(0, rows))) if len(rows) else x


def sample_warps(batch: int, job: Job) -> Tensor:
    u = sample_uniform(6, batch, low=-1)
    scale, aspect, shear = job.rescale * u[0], 2 * job.skew * u[1], job.skew * u[2]
    return pixels.make_affine(scale, aspect, shear, job.rotate * u[3], 2 * job.shift * u[4:])


def flip(x: Tensor, labels: Tensor, mirrors: Tensor, probability: float) -> tuple[Tensor, Tensor]:
    """`mirrors` has the label of each class's mirror image, or -1. Overwrites `x`."""
    chosen = (sample_uniform(len(x)) < probability) & (mirrors[labels] >= 0)
    return apply_where(chosen, lambda x: x.flip(3), x), torch.where(chosen, mirrors[labels], labels)


def add_occlusion(x: Tensor) -> Tensor:
    xs, u = pixels.get_pixel_centres(x.shape[2]), _sample_uniform(5, x)
    across = (xs - (1.2 * u[0] - 0.6)) / (0.06 + 0.24 * u[1])
    down = (xs[:, None] - (1.2 * u[2] - 0.6)) / (0.06 + 0.24 * u[3])
    color = pixels.compute_image_mean(x) * 2 * u[4] * (0.7 + 0.6 * sample_uniform(len(x), 3, 1, 1))
    return x.lerp_(color.clamp_(max=1), (across**2 + down**2 < 1).float())


def add_shadow(x: Tensor) -> Tensor:
    xs, u = pixels.get_pixel_centres(x.shape[2]), _sample_uniform(5, x)
    angle = 2 * math.pi * u[0]
    distance = xs * angle.cos() + (xs[:, None] * angle.sin() + (1.2 * u[1] - 0.6))
    inside = torch.minimum(distance, 0.2 + 2 * u[2] ** 2 - distance)
    return x.mul_(1 - (0.3 + 0.45 * u[3]) * (0.5 + inside * (3 + 15 * u[4])).clamp_(0, 1))


def add_motion_blur(x: Tensor) -> Tensor:
    weights = _sample_uniform(5, x) ** 2
    weights[2] += 0.1
    wide = torch.nn.functional.pad(x, (2, 2, 0, 0), "replicate")
    return sum(w * wide[..., n : n + x.shape[3]] for n, w in enumerate(weights / weights.sum(0)))


def add_glare(x: Tensor) -> Tensor:
    return x.mul_(1 + 3 * _sample_uniform(1, x)[0] ** 2).clamp_(max=1)


def add_blur(x: Tensor) -> Tensor:
    return x.lerp_(
        pixels.apply_gaussian_blur(x, x.shape[2] / 28), 0.4 + 0.6 * _sample_uniform(1, x)[0]
    )


def add_noise(x: Tensor) -> Tensor:
    grain = sample_uniform(len(x), 1, *x.shape[2:], low=-1) * (0.15 * _sample_uniform(1, x)[0])
    return x.addcmul_(grain, x + 0.05).clamp_(0, 1)


def relight(x: Tensor, strength: float) -> Tensor:
    ranges = strength * get_constant(0.5, 0.7, 0.2, 0.2, 0.2)
    factors = (ranges * sample_uniform(len(x), 5, low=-1)).exp_()[:, :, None, None]
    saturation, bend, cast = factors.split([1, 1, 3], dim=1)
    gray = pixels.compute_luma(x).mul_(1 - saturation)
    x = x.mul_(saturation).add_(gray).mul_(cast).clamp_(0, 1)
    return x.div_((x * (1 - 1 / bend)).add_(1 / bend))


def _sample_uniform(count: int, x: Tensor) -> Tensor:
    return sample_uniform(count, len(x), 1, 1, 1)
