"""timm's ResNet-18 in plain Flax, and a port of its ImageNet weights. Needs huggingface_hub.

python examples/resnet18.py resnet18.safetensors
tsr train --flagfile=examples/resnet18.flags --network=examples/resnet18.py:ResNet18 \
    --init_from=resnet18.safetensors --data_dir=GTSRB
"""

import re
import sys
from functools import partial

import numpy as np
from flax import linen as nn
from safetensors.numpy import load_file, save_file

MODEL = "timm/resnet18.a1_in1k"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
Conv = partial(nn.Conv, use_bias=False)


class Block(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x, train):
        norm = partial(nn.BatchNorm, not train, momentum=0.9)
        # PyTorch pads symmetrically; Flax's "SAME" does not at stride 2.
        y = Conv(self.width, (3, 3), self.stride, padding=1, name="conv1")(x)
        y = nn.relu(norm(name="bn1")(y))
        y = norm(name="bn2")(Conv(self.width, (3, 3), padding=1, name="conv2")(y))
        if self.stride > 1:
            x = Conv(self.width, (1, 1), self.stride, name="downsample_0")(x)
            x = norm(name="downsample_1")(x)
        return nn.relu(x + y)


class ResNet18(nn.Module):
    """Takes RGB in [0, 1], as --color=rgb --scaling=unit provide it."""

    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = Conv(64, (7, 7), 2, padding=3, name="conv1")((x - MEAN) / STD)
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9, name="bn1")(x))
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        for stage, width in enumerate((64, 128, 256, 512), 1):
            x = Block(width, 1 if stage == 1 else 2, name=f"layer{stage}_0")(x, train)
            x = Block(width, 1, name=f"layer{stage}_1")(x, train)
        return nn.Dense(self.num_classes, name="fc")(x.mean(axis=(1, 2)))


def convert_weights(tensors):
    """Convert PyTorch's names and layouts to Flax's."""
    converted = {}
    for name, tensor in tensors.items():
        layer, _, kind = re.sub(r"\.(\d)", r"_\1", name).replace(".", "/").rpartition("/")
        if kind == "weight" and tensor.ndim > 1:  # [out, in, ...] to [..., in, out]
            kernel = np.moveaxis(tensor, (0, 1), (-1, -2))
            converted[f"params/{layer}/kernel"] = np.ascontiguousarray(kernel)
        elif kind in ("weight", "bias"):
            converted[f"params/{layer}/{'scale' if kind == 'weight' else kind}"] = tensor
        elif kind.startswith("running_"):
            converted[f"batch_stats/{layer}/{kind.removeprefix('running_')}"] = tensor
    return converted


def download_weights():
    from huggingface_hub import hf_hub_download

    return convert_weights(load_file(hf_hub_download(MODEL, "model.safetensors")))


if __name__ == "__main__":
    save_file(download_weights(), sys.argv[1])
