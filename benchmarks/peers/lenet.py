"""A LeNet recipe from start to end, with validation each epoch and all splits scored.

Its whole-process time on the gray recipe is T.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from peers import pixels
from peers.device import DEVICE
from peers.job import Job, Split, compute_accuracy, read_split, serve
from peers.networks import make_network


def preprocess_images(images: Tensor, job: Job) -> Tensor:
    """Once for the whole run: these recipes do not augment."""
    return torch.cat([pixels.preprocess(pixels.to_pixels(x), job) for x in images.split(256)])


def add_noisy_copies(split: Split, count: int) -> Split:
    rows = torch.randperm(len(split.labels))[:count]
    copies = split.images[rows] + 0.3 * torch.randn_like(split.images[rows])
    return Split(torch.cat([split.images, copies]), torch.cat([split.labels, split.labels[rows]]))


def train(job: Job) -> dict[str, Any]:
    splits = {}
    for name in ("train", "validation", "test"):
        images, labels = read_split(job, name)
        splits[name] = Split(preprocess_images(images, job), labels)
    images, labels = add_noisy_copies(splits["train"], job.noisy_copies)
    network = make_network(job)
    optimizer = torch.optim.Adam(network.parameters(), job.learning_rate, fused=True)
    history = []
    for _ in range(job.epochs):
        network.train()
        for rows in torch.randperm(len(labels), device=DEVICE).split(job.batch_size):
            logits = network(images.index_select(0, rows))
            functional.cross_entropy(logits, labels.index_select(0, rows)).backward()
            optimizer.step()
            optimizer.zero_grad()
        history.append(compute_accuracy(network.eval(), splits["validation"]))
        if 0 < job.stop_at_accuracy <= history[-1]:
            break
    scores = {name: compute_accuracy(network, split) for name, split in splits.items()}
    return {"accuracy": scores, "validation_by_epoch": history}


if __name__ == "__main__":
    serve(train)
