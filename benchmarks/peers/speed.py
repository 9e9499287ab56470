"""How fast PyTorch trains and runs one of our networks, in each way that a user might choose."""

from collections.abc import Callable
from typing import Any

import numpy as np
import timing
import torch
from torch import Tensor, nn
from torch.nn import functional

from peers import augment, device, pixels
from peers.device import DEVICE, ON_GPU
from peers.job import Job, Split, compute_accuracy, read_split, serve
from peers.lenet import preprocess_images
from peers.muon import Muon
from peers.networks import fold_norms, load_flax_weights, make_network

STEP_SAMPLE = 8192  # images that the timed steps draw from
QUEUED_STEPS = 20 if ON_GPU else 1  # between two waits for the device


def make_step(network: nn.Module, train: Split, job: Job) -> Callable[[], None]:
    """A recipe that does not augment has its images preprocessed once, off the clock."""
    augments = any((job.flip, job.rescale, job.rotate, job.shift, job.light))
    inner = [p for p in network.parameters() if p.ndim == 4 and p.shape[1] > 3]
    inner = inner if job.optimizer == "muon" else []
    rest = [p for p in network.parameters() if all(p is not kernel for kernel in inner)]
    decay = job.weight_decay
    optimizers = [torch.optim.AdamW(rest, weight_decay=decay, fused=True, capturable=job.graph)]
    optimizers += [Muon(inner, job.muon_learning_rate, decay)] if inner else []
    images = train.images if augments else preprocess_images(train.images, job)
    mirrors = torch.tensor(job.mirrors, device=DEVICE)

    def step() -> None:
        rows = torch.randint(len(images), (job.batch_size,), device=DEVICE)
        x, labels, pose = images.index_select(0, rows), train.labels.index_select(0, rows), None
        if augments:
            x, labels = augment.flip(pixels.to_pixels(x), labels, mirrors, job.flip)
            x, pose = (
                pixels.preprocess(augment.apply_photometric(x, job), job),
                augment.sample_warps(len(x), job),
            )
        with device.use_precision(job.precision):
            logits = network(x, pose).float()
        functional.cross_entropy(logits, labels, label_smoothing=job.label_smoothing).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def tune_thread_count(call: Callable[[], object], job: Job) -> tuple[float, int]:
    """Seconds a call, and the thread count, which stays set."""
    times = []
    for threads in {1} if ON_GPU else {1, job.threads}:
        torch.set_num_threads(threads)
        times.append((timing.measure_median_seconds(call, job.seconds), threads))
    torch.set_num_threads(min(times)[1])
    return min(times)


def measure_training(job: Job) -> dict[str, Any]:
    """Images a second over an epoch with its validation, as our run's history counts them."""
    train, validation = read_split(job, "train"), read_split(job, "validation")
    rows = torch.randperm(len(train.labels))[:STEP_SAMPLE]
    train = Split(train.images[rows], train.labels[rows])
    validation = Split(preprocess_images(validation.images, job), validation.labels)
    network = make_network(job)
    step = make_step(network, train, job)

    def measure(precision: str) -> tuple[float, float, int, str]:
        job.precision = precision  # which the step reads
        network.train()
        one = device.capture_graph(step) if job.graph else step

        def run_steps() -> None:
            for _ in range(QUEUED_STEPS):
                one()
            if ON_GPU:
                torch.cuda.synchronize()

        seconds, threads = tune_thread_count(run_steps, job)
        network.eval()
        with device.use_precision(job.precision):
            validating = min(
                timing.measure_seconds(lambda: compute_accuracy(network, validation)) for _ in "12"
            )
        return seconds / QUEUED_STEPS / job.batch_size, validating, threads, job.precision

    results = [measure(precision) for precision in job.precisions]
    each, _, threads, precision = min(results)
    each += min(result[1] for result in results) / job.epoch_size
    return {"images_per_second": 1 / each, "threads": threads, "precision": precision}


class Classifier(nn.Module):
    """uint8 images to probabilities, like our own `probabilities`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.network = job, make_network(job)

    def compute_logits(self, images: Tensor) -> Tensor:
        return self.network(pixels.preprocess(pixels.to_pixels(images), self.job))

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_logits(images).float().softmax(1)


@torch.inference_mode()
def measure_inference(job: Job) -> dict[str, Any]:
    """From the host's memory and back, as ours is timed."""
    device.allow_tf32(False)
    classifier, reference = Classifier(job).eval(), np.load(job.reference)
    load_flax_weights(classifier.network, reference)
    fold_norms(classifier.network)
    images = torch.from_numpy(reference["images"])
    logits = classifier.compute_logits(images.to(DEVICE)).cpu().numpy()
    if not (difference := float(np.abs(logits - reference["logits"]).max())) < 1e-2:
        raise SystemExit(f"Logits differ from ours by {difference}: update peers/networks.py.")

    def measure_fastest(batch: Tensor, precision: str) -> float:
        def run_eager(batch: Tensor) -> Tensor:
            with device.use_precision(precision):
                return classifier(batch)

        if not job.graph:
            return tune_thread_count(lambda: run_eager(batch.to(DEVICE)).cpu(), job)[0]
        slot = batch.to(DEVICE)
        replay = device.capture_graph(lambda: run_eager(slot))
        return tune_thread_count(lambda: (slot.copy_(batch), replay().cpu()), job)[0]

    job.seconds /= 2  # for each of up to eight timings
    return {
        "seconds": {
            p: {n: measure_fastest(images[:n], p) for n in (1, 256)} for p in job.precisions
        }
    }


if __name__ == "__main__":
    parts = {"training": measure_training, "inference": measure_inference}
    serve(lambda job: parts[job.part](job))
