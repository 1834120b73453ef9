"""Select the faster of PyTorch's convolution and Winograd's, for each pass.

The thresholds were measured in float32 on AVX2, where oneDNN's channels-last weight gradient
has about half the FLOP/s of its forward pass. Other devices and dtypes use PyTorch's.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from forno.nets import winograd

IS_WINOGRAD_SUPPORTED = (
    torch.backends.cpu.get_cpu_capability() == "AVX2" and torch.backends.mkl.is_available()
)
# By stride: the minimum channel count, and tile count in the batch, that repay the transforms.
OUTPUT_THRESHOLDS = {1: (64, 64), 2: (128, 64)}
WEIGHT_GRADIENT_THRESHOLDS = {1: (32, 32), 2: (32, 64)}
MAX_TILES_PER_IMAGE = 66**2  # a padded 256 px map, whose index tables take about 60 MB


def is_eager_cpu_float32(x: Tensor) -> bool:
    """Whether operations on `x` run in float32 on a CPU, and are not being traced."""
    if torch.compiler.is_compiling():
        return False
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0,
    transposed: bool = False,
) -> Tensor:  # fmt: skip
    """`F.conv2d`, or `F.conv_transpose2d` if `transposed`."""
    if _supports_winograd(x, weight, stride, padding, transposed):
        channel_count = min(weight.shape[:2])
        tile_count = len(x) * _count_tiles(x, stride, transposed)
        for_output, for_weight = (
            channel_count >= thresholds[stride][0] and tile_count >= thresholds[stride][1]
            for thresholds in (OUTPUT_THRESHOLDS, WEIGHT_GRADIENT_THRESHOLDS)
        )
        if for_output or (for_weight and weight.requires_grad):
            return _WinogradConvolution.apply(x, weight, bias, stride, transposed, for_output)
    return (F.conv_transpose2d if transposed else F.conv2d)(x, weight, bias, stride, padding)


def _count_tiles(x: Tensor, stride: int, transposed: bool) -> int:
    height, width = (winograd.count_tiles(n if transposed else n // stride) for n in x.shape[2:])
    return height * width


def _supports_winograd(
    x: Tensor, weight: Tensor, stride: int, padding: int, transposed: bool
) -> bool:
    return (
        IS_WINOGRAD_SUPPORTED
        and is_eager_cpu_float32(x)
        and weight.shape[2:] == (3, 3)
        and (stride, padding) in ((1, 1), (2, 0))
        and (transposed or all((n - 1) % stride == 0 for n in x.shape[2:]))
        and _count_tiles(x, stride, transposed) <= MAX_TILES_PER_IMAGE
    )


class _WinogradConvolution(torch.autograd.Function):
    """Without `for_output`, only the weight gradient uses Winograd's algorithm."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, transposed: bool,
        for_output: bool,
    ) -> Tensor:  # fmt: skip
        ctx.save_for_backward(x, weight)
        padding = 2 - stride
        ctx.options = stride, padding, transposed, for_output
        if not for_output:
            direct = F.conv_transpose2d if transposed else F.conv2d
            return direct(x, weight, bias, stride, padding)
        y, _ = winograd.convolve(x, weight, stride, transposed, bias=bias)
        assert y is not None
        return y.detach()  # autograd forbids in-place activations on a view

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding, transposed, for_output) = ctx.saved_tensors, ctx.options
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        input_grad = weight_grad = None
        if needs_weight and torch.is_grad_enabled():  # `create_graph` needs a differentiable one
            large, small = (grad, x) if transposed else (x, grad)
            weight_grad = conv2d_weight(large, weight.shape, small, stride, padding)
        elif needs_weight:
            input_grad, weight_grad = winograd.convolve(
                grad, weight, stride, not transposed, needs_output=needs_input and for_output,
                cotangent=x,
            )  # fmt: skip
        if needs_input and input_grad is None:
            input_grad = convolve(grad, weight, None, stride, padding, not transposed)
        bias_grad = grad.sum((0, 2, 3)) if needs_bias else None
        return input_grad, weight_grad, bias_grad, None, None, None
