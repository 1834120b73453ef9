"""Optimizers and their learning rate schedule."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

WARMUP_STEPS = 20

Optimizers = Sequence[Optimizer]


def make_adam(parameters: Iterable[Tensor], lr: float, betas: tuple[float, float]) -> Optimizer:
    return torch.optim.Adam([{"params": list(parameters), "peak_lr": lr}], lr, betas, fused=True)


def get_parameters(*optimizers: Optimizer) -> list[Tensor]:
    return [p for o in optimizers for group in o.param_groups for p in group["params"]]


def set_learning_rates(optimizers: Optimizers, step_count: float, max_multiplier: float) -> None:
    """Warm up linearly with `step_count`, to at most `max_multiplier` times the peak rate."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = min(step_count / WARMUP_STEPS, 1, max_multiplier) * group["peak_lr"]


def split_kernels(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Return the 3×3 kernels with more than 3 channels, for `Muon`, and the other parameters."""
    kernels: list[Tensor] = []
    others: list[Tensor] = []
    for p in network.parameters():
        is_kernel = p.ndim == 4 and p.shape[2:] == (3, 3) and min(p.shape[:2]) > 3
        (kernels if is_kernel else others).append(p)
    return kernels, others


class Muon(Optimizer):
    """Steps along the orthogonalized momentum (Jordan et al., 2024), for convolution kernels.

    `lr` is the RMS of an update relative to the kernel's initial RMS. PyTorch's Muon accepts only
    matrices and always computes in bf16, which is very slow on a CPU without bf16 instructions.
    """

    def __init__(
        self, kernels: Iterable[Tensor], lr: float, momentum: float, dtype: torch.dtype
    ) -> None:
        peaks = [(k, lr * float(k.detach().square().mean().sqrt())) for k in kernels]
        groups = [{"params": [kernel], "lr": peak, "peak_lr": peak} for kernel, peak in peaks]
        super().__init__(groups or [{"params": [], "peak_lr": 0}], {})
        self.momentum, self.dtype = momentum, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(kernel)
                buffer = state["momentum_buffer"].lerp_(kernel.grad, 1 - self.momentum)
                nesterov = kernel.grad.lerp(buffer, self.momentum).permute(0, 2, 3, 1)
                direction = orthogonalize(nesterov.flatten(1), self.dtype)
                step_size = group["lr"] * math.sqrt(max(direction.shape))
                kernel.permute(0, 2, 3, 1).sub_(direction.view(nesterov.shape), alpha=step_size)


def orthogonalize(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Move the singular values towards 1 with four Newton–Schulz iterations."""
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
