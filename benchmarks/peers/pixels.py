"""Preprocessing and warps, as in tsr_jax/core, on [batch, 3, size, size]."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from peers.device import DEVICE, get_constant
from peers.job import Job


def to_pixels(images: Tensor) -> Tensor:
    """Planar, since arithmetic on three interleaved channels does not vectorise."""
    return images.permute(0, 3, 1, 2).contiguous().float().mul_(1 / 255)


def compute_luma(x: Tensor) -> Tensor:
    return (0.299 * x[:, 0:1]).add_(x[:, 1:2], alpha=0.587).add_(x[:, 2:3], alpha=0.114)


def compute_image_mean(x: Tensor) -> Tensor:
    return x.mean((1, 2, 3), keepdim=True)


def standardize(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[1:], eps=1e-6)


def preprocess(x: Tensor, job: Job) -> Tensor:
    if job.scaling == "local":
        return normalize_local_contrast(x)[:, : 3 if job.color == "rgb" else 1]
    x = compute_luma(x) if job.color == "gray" else x
    return {"standard": standardize, "unit": lambda x: x}[job.scaling](x)


def normalize_local_contrast(x: Tensor) -> Tensor:
    gray, sigma = compute_luma(x), int(x.shape[2]) / 10
    mean = apply_gaussian_blur(gray, sigma)
    detail = gray - mean
    spread = (apply_gaussian_blur(detail * detail, sigma) + 1e-6).sqrt()
    contrast = detail / (spread + (0.3 * compute_image_mean(spread) + 0.004))
    return torch.cat([contrast, (x[:, ::2] - gray) * (2 / (mean + 0.04))], 1)


def apply_gaussian_blur(x: Tensor, sigma: float) -> Tensor:
    weights = _get_blur_weights(int(x.shape[2]), sigma)
    return weights @ (x @ weights.T)


@functools.cache
@torch.inference_mode(False)
def _get_blur_weights(size: int, sigma: float) -> Tensor:
    bell = torch.exp(-0.5 * ((torch.arange(size) - torch.arange(size)[:, None]) / sigma) ** 2)
    bell = torch.where(bell < 1e-6, 0, bell)
    return (bell / bell.sum(1, keepdim=True)).to(DEVICE)


def make_affine(
    scale: Tensor, aspect: Tensor, shear: Tensor, angle: Tensor, shift: Tensor
) -> Tensor:
    """[batch, 2, 3], from output to source coordinates."""
    wide, high = (scale + aspect / 2).exp(), (scale - aspect / 2).exp()
    cos, sin = angle.cos(), angle.sin()
    across = [wide * cos, high * (shear * cos - sin), shift[0]]
    down = [wide * sin, high * (shear * sin + cos), shift[1]]
    return torch.stack(across + down, 1).view(-1, 2, 3)


def make_identity(batch: int) -> Tensor:
    return get_constant(1.0, 0.0, 0.0, 0.0, 1.0, 0.0).view(2, 3).expand(batch, 2, 3)


def zoom_warp(warp: Tensor, share: float) -> Tensor:
    return warp * get_constant(share, share, 1.0)


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    return outer[:, :, :2] @ inner + outer * get_constant(0.0, 0.0, 1.0)


@functools.cache
@torch.inference_mode(False)
def get_pixel_centres(size: int) -> Tensor:
    return (torch.arange(size, device=DEVICE) + 0.5) * (2 / size) - 1


@functools.cache
@torch.inference_mode(False)
def _get_grid_points(size: int) -> Tensor:
    xs, ys = torch.meshgrid(get_pixel_centres(size), get_pixel_centres(size), indexing="xy")
    return torch.stack([xs, ys, torch.ones_like(xs)]).view(3, -1)


@torch.autocast(DEVICE.type, enabled=False)
def sample(x: Tensor, warp: Tensor, size: int) -> Tensor:
    """Bilinear, and channels-last for the convolution that follows."""
    grid = (
        (warp.float() @ _get_grid_points(size))
        .view(-1, 2, size, size)
        .permute(0, 2, 3, 1)
        .contiguous()
    )
    seen = functional.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)
    return seen.contiguous(memory_format=torch.channels_last)
