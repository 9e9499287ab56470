"""The PyTorch side of benchmarks/methods.py: `methods.py TASK ARRAYS.npz` prints JSON."""

import json
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

EPSILON, ATTACK_STEPS, BATCH_SIZE = 8 / 255, 2, 128  # as in examples/pgd.py and pgd.flags


class CenterCrop(nn.Module):
    """--scaling=standard, then --zoom=0.75 --view_size=24, which needs no interpolation."""

    def forward(self, x):
        x = functional.layer_norm(x, x.shape[1:], eps=1e-6)[:, :, 4:28, 4:28]
        return x.contiguous(memory_format=torch.channels_last)


def create_network(arrays):
    """Build the network of examples/pgd.flags, with the Flax variables in `arrays`."""

    def get_tensor(path):
        return torch.from_numpy(arrays[path])

    layers = [CenterCrop()]
    for index in range(1, 6):
        params, statistics = f"params/body/block{index}", f"batch_stats/body/block{index}/norm"
        kernel = get_tensor(f"{params}/conv/kernel").permute(3, 2, 0, 1)
        conv = nn.Conv2d(kernel.shape[1], len(kernel), 3, bias=False)
        norm = nn.BatchNorm2d(len(kernel), momentum=0.05)
        conv.weight.data = kernel.contiguous()
        norm.weight.data = get_tensor(f"{params}/norm/scale")
        norm.bias.data = get_tensor(f"{params}/norm/bias")
        norm.running_mean = get_tensor(f"{statistics}/mean")
        norm.running_var = get_tensor(f"{statistics}/var")
        layers += [conv, *([nn.MaxPool2d(2)] if index == 1 else []), norm, nn.ReLU(inplace=True)]
    head = nn.Linear(*arrays["params/body/head/kernel"].shape)
    head.weight.data = get_tensor("params/body/head/kernel").T.contiguous()
    head.bias.data = get_tensor("params/body/head/bias")
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    return network.to(memory_format=torch.channels_last)


def read_examples(arrays):
    images = torch.from_numpy(arrays["images"]).permute(0, 3, 1, 2).contiguous() / 255
    return images, torch.from_numpy(arrays["labels"]).long()


def time_training(arrays):
    network, (all_images, all_labels) = create_network(arrays), read_examples(arrays)
    optimizer, times = torch.optim.Adam(network.parameters(), fused=True), []
    for _ in range(int(arrays["step_count"]) + 1):
        rows = torch.randint(len(all_labels), (BATCH_SIZE,))
        images, labels = all_images[rows], all_labels[rows]
        low, high = (images - EPSILON).clamp_(min=0), (images + EPSILON).clamp_(max=1)
        x = torch.lerp(low, high, torch.rand_like(images))
        network.eval()
        for _ in range(ATTACK_STEPS):
            loss = functional.cross_entropy(network(x.requires_grad_()), labels)
            (gradient,) = torch.autograd.grad(loss, x)
            x = x.detach().add(gradient.sign_(), alpha=2 * EPSILON / ATTACK_STEPS).clamp_(low, high)
        network.train()
        optimizer.zero_grad()
        functional.cross_entropy(network(x), labels).backward()
        optimizer.step()
        times.append((time.perf_counter(), time.process_time()))
    return np.median(np.diff(times, axis=0), axis=0).tolist()


def run_attacks(arrays):
    """Return the accuracy when clean, under Foolbox's FGSM, and under its PGD-20."""
    import foolbox

    model = foolbox.PyTorchModel(create_network(arrays).eval(), bounds=(0, 1))
    images, labels = read_examples(arrays)
    batches = list(zip(images.split(BATCH_SIZE), labels.split(BATCH_SIZE), strict=True))
    counts = [sum(int((model(x).argmax(1) == y).sum()) for x, y in batches)]
    pgd = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=20)
    for attack in (foolbox.attacks.FGSM(), pgd):
        counts.append(sum(int((~attack(model, *b, epsilons=EPSILON)[2]).sum()) for b in batches))
    return [count / len(labels) for count in counts]


def run_resnet18(arrays):
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.inference_mode():
        return network((read_examples(arrays)[0] - mean) / std).tolist()


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    print(json.dumps(globals()[sys.argv[1]](dict(np.load(sys.argv[2])))))
