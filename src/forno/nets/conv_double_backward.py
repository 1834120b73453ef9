"""A convolution whose second derivative is fast, for R1.

PyTorch's own computes the weight gradient by convolving with a kernel as large as the image.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from forno.nets.convolution import convolve

_is_enabled = ContextVar("double_backward", default=False)


@contextmanager
def enable_double_backward() -> Iterator[None]:
    """Declare that the gradients of `conv2d` calls in this block will be differentiated."""
    token = _is_enabled.set(True)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0
) -> Tensor:
    """`F.conv2d`, for a `stride` that leaves no remainder."""
    if torch.compiler.is_compiling() or not _is_enabled.get():
        return convolve(x, weight, bias, stride, padding)
    y = convolve(x.detach(), weight, bias, stride, padding)
    return _AttachInputGradient.apply(y, x, weight, stride, padding)


class _AttachInputGradient(torch.autograd.Function):
    """Gives `x` its gradient as a transposed convolution, whose own derivatives are ordinary."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, weight: Tensor, *geometry: int) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.mark_dirty(y)  # or it would count as a view, which no activation may overwrite
        ctx.geometry = geometry
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        stride, padding = ctx.geometry
        input_grad = convolve(grad, ctx.saved_tensors[0], None, stride, padding, transposed=True)
        return grad, input_grad, None, None, None
