"""How a driver talks to a peer: settings as JSON in the one argument, results as JSON on stdout."""

import json
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from peers import device

Job = SimpleNamespace
SCORING_BATCH = 256


class Split(NamedTuple):
    images: Tensor  # uint8 [N, size, size, 3], or whatever the peer has made of them
    labels: Tensor


def serve(work: Callable[[Job], dict[str, Any]]) -> None:
    job = Job(**json.loads(sys.argv[1]))
    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    torch.backends.cudnn.benchmark = True
    device.allow_tf32(True)
    torch.manual_seed(job.seed)
    print(json.dumps(work(job) | {"torch": torch.__version__, "device": device.get_name()}))


def read_split(job: Job, name: str) -> Split:
    with np.load(job.arrays) as arrays:
        images, labels = arrays[f"{name}_images"], arrays[f"{name}_labels"]
    pair = torch.from_numpy(images), torch.from_numpy(labels).long()
    return Split(*(each.to(device.DEVICE) for each in pair))


@torch.inference_mode()
def compute_accuracy(forward: Callable[[Tensor], Tensor], split: Split) -> float:
    answers = [forward(batch).argmax(1) for batch in split.images.split(SCORING_BATCH)]
    return (torch.cat(answers) == split.labels).sum().item() / len(split.labels)
