"""The networks of tsr_jax/models, under the same layer names, so that our weights load."""

from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from peers import pixels
from peers.device import DEVICE
from peers.job import Job

GLANCE_SIZE = 16


class LeNet(nn.Sequential):
    def __init__(self, job: Job) -> None:
        super().__init__()
        channels, size = input_channels(job), job.image_size
        for n, width in enumerate(job.conv_widths, 1):
            self.add_module(f"conv{n}", nn.Conv2d(channels, width, 5))
            self.add_module(f"pool{n}", nn.Sequential(nn.MaxPool2d(2), nn.ReLU(inplace=True)))
            channels, size = width, (size - 4) // 2
        self.add_module("flatten", nn.Flatten())
        features = channels * size**2
        for n, width in enumerate(job.dense_widths, 1):
            self.add_module(f"dense{n}", nn.Linear(features, width))
            self.add_module(f"drop{n}", nn.Sequential(nn.ReLU(True), nn.Dropout(job.dropout)))
            features = width
        self.add_module("head", nn.Linear(features, job.classes))

    def forward(self, x: Tensor, pose: Tensor | None = None) -> Tensor:
        x = x if pose is None else pixels.sample(x, pose, x.shape[2])
        return super().forward(x.to(memory_format=torch.channels_last))


class Zoom(nn.Sequential):
    def __init__(self, job: Job) -> None:
        super().__init__()
        channels, size = input_channels(job), GLANCE_SIZE
        for n, width in enumerate(job.zoom_widths, 1):
            self.add_module(f"block{n}", block(channels, width, stride=2 if n == 1 else 1))
            channels, size = width, (size - 2) // (2 if n == 1 else 1)
        self.add_module("flatten", nn.Flatten())
        self.add_module("warp", nn.Linear(channels * size**2, 5))

    def forward(self, x: Tensor, pose: Tensor) -> Tensor:
        out = 0.3 * torch.tanh(0.01 * super().forward(pixels.sample(x, pose, GLANCE_SIZE))).T
        return pixels.make_affine(out[0], out[1], torch.zeros_like(out[0]), out[4], out[2:4])


class ZoomNet(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.zoom = job, Zoom(job) if job.zoom_widths else None
        channels, self.blocks = input_channels(job), []
        for n, width in enumerate(job.conv_widths, 1):
            self.blocks.append(block(channels, width, 1, pool=n == job.pool_after))
            self.add_module(f"block{n}", self.blocks[-1])
            channels = width
        self.head = nn.Linear(channels, job.classes)

    def forward(self, x: Tensor, pose: Tensor | None = None) -> Tensor:
        warp = pixels.make_identity(x.shape[0]) if pose is None else pose
        if self.zoom is not None:
            warp = pixels.compose(warp, self.zoom(x, warp))
        x = pixels.sample(x, pixels.zoom_warp(warp, self.job.zoom), self.job.view_size)
        for layer in self.blocks:
            x = layer(x)
        return self.head(functional.dropout(x.mean((2, 3)), self.job.dropout, self.training))


def block(channels: int, width: int, stride: int, *, pool: bool = False) -> nn.Sequential:
    layers = OrderedDict(conv=nn.Conv2d(channels, width, 2 + stride, stride, bias=False))
    layers |= {"pool": nn.MaxPool2d(2)} if pool else {}
    layers |= {"norm": nn.BatchNorm2d(width, momentum=0.05), "relu": nn.ReLU(inplace=True)}
    return nn.Sequential(layers)


def input_channels(job: Job) -> int:
    return 3 if job.color == "rgb" else 1


def make_network(job: Job) -> nn.Module:
    network = {"lenet": LeNet, "zoomnet": ZoomNet}[job.network](job)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")  # LeCun's, like ours
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network.to(DEVICE, memory_format=torch.channels_last)


def fold_norms(network: nn.Module) -> None:
    """For inference: each BatchNorm that follows its convolution directly becomes part of it."""
    for layer in list(network.modules()):
        if hasattr(layer, "norm") and not hasattr(layer, "pool"):
            folded = nn.utils.fuse_conv_bn_eval(layer.conv, layer.norm)
            layer.conv, layer.norm = folded.to(memory_format=torch.channels_last), nn.Identity()


def load_flax_weights(network: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """`arrays` has keys such as params/body/block1/conv/kernel."""
    names = {"kernel": "weight", "scale": "weight", "bias": "bias"}
    names |= {"mean": "running_mean", "var": "running_var"}
    state = {}
    for key in arrays:
        if "/body/" in key:
            *layer, leaf = key.split("/")[2:]
            value = torch.from_numpy(arrays[key])
            order = (3, 2, 0, 1) if value.ndim == 4 else tuple(reversed(range(value.ndim)))
            state[".".join([*layer, names[leaf]])] = value.permute(order)
    network.load_state_dict(state)
