"""The Muon of tsr_jax/core/optimizers.py. torch.optim.Muon takes only matrices, not kernels."""

import torch
from torch import Tensor

MOMENTUM = 0.85
NEWTON_SCHULZ = ((4.08, -6.9, 2.93), (3.95, -6.3, 2.64), (3.3, -4.2, 1.6))


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})
        for kernel in kernels:
            self.state[kernel]["trace"] = torch.zeros_like(as_matrix(kernel))

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            gradient, trace = as_matrix(kernel.grad), self.state[kernel]["trace"]
            x = gradient.add(trace.mul_(MOMENTUM).add_(gradient), alpha=MOMENTUM)
            x /= x.norm() + 1e-10
            for a, b, c in NEWTON_SCHULZ:
                gram = x @ x.T
                x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
            kept = 1 - group["lr"] * group["weight_decay"]
            as_matrix(kernel).mul_(kept).sub_(x, alpha=group["lr"])


def as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel, with a row for each output."""
    return kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1)
