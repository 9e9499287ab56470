"""The peers run on a GPU if there is one. CUDA_VISIBLE_DEVICES= keeps both sides on the CPU."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


def get_name() -> str:
    return torch.cuda.get_device_name() if ON_GPU else "CPU"


@functools.cache
@torch.inference_mode(False)
def get_constant(*values: float) -> Tensor:
    """Made once, since a copy to the GPU would make it wait."""
    return torch.tensor(values, device=DEVICE)


def sample_uniform(*shape: int, low: float = 0.0) -> Tensor:
    return torch.empty(shape, device=DEVICE).uniform_(low, 1)


def use_precision(precision: str) -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, precision == "bfloat16", cache_enabled=False)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def capture_graph[Result](call: Callable[[], Result]) -> Callable[[], Result]:
    """`call` as a CUDA graph: one launch, and no Python between its kernels."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        result = call()

    def replay() -> Result:
        graph.replay()
        return result

    return replay
