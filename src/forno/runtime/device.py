"""The device and precision that networks run with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from forno.errors import FornoError
from forno.runtime.cpu import retain_freed_memory

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Runtime:
    """The device, and the dtype of activations. Weights stay float32."""

    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device}, {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context for standard PyTorch layers."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device without blocking the host."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def select_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    """Choose the fastest device, and bf16 where that is is_bf16_faster."""
    if precision not in ("auto", "bf16", "float32"):
        raise FornoError(f"Unknown precision {precision!r}. Choose auto, bf16 or float32.")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
        device = "mps" if torch.backends.mps.is_available() else device
    try:
        resolved = torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise FornoError(f"The device {device!r} cannot be used: {error}") from error
    use_bf16 = precision == "bf16" or (precision == "auto" and _is_bf16_faster(resolved))
    return Runtime(resolved, torch.bfloat16 if use_bf16 else torch.float32)


def _is_bf16_faster(device: torch.device) -> bool:
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # Intel's bf16 is slower than its float32 without AMX, which some virtual machines hide.
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") and (cpu["amx_bf16"] or "Intel" not in cpu["cpu_name"]))


def run_without_mps(
    operator: Callable[..., torch.Tensor], *tensors: torch.Tensor, **options: Any
) -> torch.Tensor:
    """Call `operator`, on the CPU if `tensors` are on MPS. Gradients flow through the copies.

    It is for operators whose MPS kernels, forward or backward, some supported PyTorch lacks.
    """
    if not tensors[0].is_mps:
        return operator(*tensors, **options)
    return operator(*(tensor.cpu() for tensor in tensors), **options).to(tensors[0].device)


def configure_for_training(runtime: Runtime) -> None:
    """Tune the allocator and cuDNN for tensor shapes that repeat."""
    retain_freed_memory()
    if runtime.device.type == "cuda":
        torch.backends.cudnn.benchmark = True
