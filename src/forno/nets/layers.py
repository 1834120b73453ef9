"""StyleGAN2's layers, optimized for speed.

Weights are float32 with unit variance and are scaled when used (equalized learning rate).
Activations are channels-last, and their type decides the precision of each convolution.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.nets.conv_double_backward import conv2d
from forno.nets.convolution import convolve, is_eager_cpu_float32

SLOPE = 0.2
GAIN = math.sqrt(2)  # leaky ReLU commutes with it, so it is folded into weights and biases


def _make_filter(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    taps = torch.tensor([1.0, 3.0, 3.0, 1.0], dtype=dtype, device=device) / 8
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1)


# Cached tensors outlive the caller's inference mode.
_get_cached_filter = cache(torch.inference_mode(False)(_make_filter))


def _get_filter(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    make = _make_filter if torch.compiler.is_compiling() else _get_cached_filter
    return make(channels, dtype, device)


def insert_zeros(x: Tensor, shape: Sequence[int], stride: int) -> Tensor:
    """Upsample to `shape` by inserting zeros: the transpose of subsampling with `stride`."""
    if stride == 1:
        return _channels_last(x)
    result = x.new_zeros(len(x), *shape, x.shape[1]).permute(0, 3, 1, 2)
    result[:, :, ::stride, ::stride] = x
    return result


class _Blur(torch.autograd.Function):
    """The filter is symmetric, so every derivative is the same fast forward convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pad: int, stride: int) -> Tensor:
        ctx.pad, ctx.stride, ctx.shape = pad, stride, [n + 2 * pad - 3 for n in x.shape[2:]]
        kernel = _get_filter(x.shape[1], x.dtype, x.device)
        return F.conv2d(_channels_last(x), kernel, None, stride, pad, groups=x.shape[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        halves_size = (ctx.pad, ctx.stride) == (1, 2) and all(n % 2 for n in ctx.shape)
        if halves_size and is_eager_cpu_float32(grad):
            return _upsample_with_zero_padding(grad / 4), None, None
        return blur(insert_zeros(grad, ctx.shape, ctx.stride), 3 - ctx.pad), None, None


def blur(x: Tensor, pad: int, stride: int = 1) -> Tensor:
    """Filter with (1, 3, 3, 1) ÷ 8 along both axes, after padding with `pad` zeros."""
    return (blur_by_shifts if _is_compiling_for_cuda(x) else _Blur.apply)(x, pad, stride)


def _upsample_with_zero_padding(x: Tensor) -> Tensor:
    """`upsample` without `full_edges`, by the bilinear kernel, which multiplies no zeros."""
    x = F.interpolate(x, scale_factor=2, mode="bilinear")
    x[:, :, :: x.shape[2] - 1].mul_(0.75)
    x[..., :: x.shape[3] - 1].mul_(0.75)
    return x


def _is_compiling_for_cuda(x: Tensor) -> bool:
    """Whether torch.compile will fuse elementwise operations on `x` into GPU kernels."""
    return x.is_cuda and torch.compiler.is_dynamo_compiling()


def blur_by_shifts(x: Tensor, pad: int, stride: int) -> Tensor:
    """`blur` as sums, which a compiler fuses with adjacent operations."""
    x = F.pad(x, [pad] * 4)
    for axis in (2, 3):
        a, b, c, d = (x.narrow(axis, start, x.shape[axis] - 3) for start in range(4))
        x = (a + d + 3 * (b + c)) / 8
    return x[:, :, ::stride, ::stride]


def upsample(image: Tensor, full_edges: bool) -> Tensor:
    """Double the size by inserting zeros and blurring. StyleGAN2 lets the edges fade to gray."""
    if full_edges:  # the same filter
        return F.interpolate(image, scale_factor=2, mode="bilinear")
    channels = image.shape[1]
    taps = 4 * _get_filter(channels, image.dtype, image.device)
    return F.conv_transpose2d(image, taps, stride=2, padding=1, groups=channels)


def _make_kernel(in_channels: int, out_channels: int, kernel_size: int) -> nn.Parameter:
    weight = torch.randn(out_channels, in_channels, kernel_size, kernel_size)
    return nn.Parameter(weight.to(memory_format=torch.channels_last))


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _as_rows(maps: Tensor) -> Tensor:
    """Return N×pixels×channels. For channels-last maps, neither this nor `_as_maps` copies."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def _as_maps(rows: Tensor, shape: Sequence[int]) -> Tensor:
    return rows.unflatten(1, list(shape)).permute(0, 3, 1, 2)


class EqualizedLinear(nn.Module):
    """A linear layer whose effective learning rate is scaled by `lr_multiplier`."""

    def __init__(
        self, in_features: int, out_features: int, *, activate: bool = False, bias: float = 0,
        lr_multiplier: float = 1,
    ) -> None:  # fmt: skip
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_features, in_features) / lr_multiplier)
        self.bias = nn.Parameter(torch.full((out_features,), bias / lr_multiplier))
        self.activate = activate
        self.bias_gain = lr_multiplier * (GAIN if activate else 1)
        self.gain = self.bias_gain / math.sqrt(in_features)

    def forward(self, x: Tensor) -> Tensor:
        bias, weight = self.bias.to(x.dtype), self.weight.to(x.dtype)
        x = torch.addmm(bias, x, weight.T, beta=self.bias_gain, alpha=self.gain)
        return F.leaky_relu(x, SLOPE) if self.activate else x


class EqualizedConv2d(nn.Module):
    """A convolution times `gain`. Unless `linear`, it has a bias and an activation."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, *, down: bool = False,
        linear: bool = False, gain: float = 1,
    ) -> None:  # fmt: skip
        super().__init__()
        self.weight = _make_kernel(in_channels, out_channels, kernel_size)
        self.bias = None if linear else nn.Parameter(torch.zeros(out_channels))
        self.down, self.pad = down, kernel_size // 2
        self.bias_gain = gain * (1 if linear else GAIN)
        self.gain = self.bias_gain / math.sqrt(in_channels * kernel_size * kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        weight = (self.weight * self.gain).to(x.dtype)
        bias = None if self.bias is None else (self.bias * self.bias_gain).to(x.dtype)
        if self.down and self.pad:
            x = conv2d(blur(x, self.pad + 1), weight, bias, stride=2)
        elif self.down:  # a 1×1 kernel reads one pixel in four, so only those are blurred
            x = conv2d(blur(x, 1, stride=2), weight, bias)
        else:
            x = conv2d(x, weight, bias, padding=self.pad)
        return x if bias is None else F.leaky_relu_(x, SLOPE)


class ModulatedConv(nn.Module):
    """A modulated and demodulated convolution, without bias or activation.

    The style scales the input and demodulation scales the output. That equals StyleGAN2's
    per-image weights, and lets a whole batch share one ordinary convolution.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        style_dim: int,
        *,
        up: bool = False,
    ) -> None:
        super().__init__()
        self.affine = EqualizedLinear(style_dim, in_channels, bias=1)
        self.weight = _make_kernel(in_channels, out_channels, kernel_size)
        if up:  # stored as a transposed convolution reads it, which saves a slow copy
            self.weight.data = _channels_last(self.weight.data.transpose(0, 1)).transpose(0, 1)
        self.up, self.gain = up, 1 / math.sqrt(in_channels * kernel_size * kernel_size)
        self._cache: tuple[object, Tensor, Tensor] | None = None

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return _as_maps(self._convolve(x, style, 1), x.shape[2:])

    def _convolve(self, x: Tensor, style: Tensor, gain: float) -> Tensor:
        """Return N×pixels×channels."""
        weight, scale = self.weight, self.affine(style) * self.gain
        is_frozen = weight.is_cpu and not (self.training or weight.requires_grad)
        is_frozen = is_frozen and not (torch.compiler.is_compiling() or weight.is_inference())
        prepare = self._get_cached_weights if is_frozen else self._prepare_weights
        kernels, squares = prepare(x.dtype)
        gain *= 4 if self.up else 1  # zero insertion leaves three in four pixels empty
        demodulation = gain * torch.rsqrt(scale.square() @ squares.T + 1e-8)
        is_one_large_image = len(x) == 1 and x.numel() > 2 * weight.numel()
        if is_frozen and not scale.requires_grad and is_one_large_image:
            # For one image, the kernels have fewer elements to scale than the activations.
            modulated = weight * (demodulation.T * scale)[..., None, None]
            return self._apply_kernels(x, modulated.to(x.dtype))
        x = self._apply_kernels(x * scale.to(x.dtype)[..., None, None], kernels)
        return x * demodulation.to(x.dtype)[:, None]

    def _apply_kernels(self, x: Tensor, kernels: Tensor) -> Tensor:
        if self.up:
            x = blur(convolve(x, kernels.transpose(0, 1), stride=2, transposed=True), 1)
        else:
            x = conv2d(x, kernels, padding=kernels.shape[-1] // 2)
        return _as_rows(x)

    def _get_cached_weights(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return `_prepare_weights` of frozen weights, cached until they change."""
        key, cached = (self.weight.data_ptr(), self.weight._version, dtype), self._cache
        if cached is None or cached[0] != key:
            with torch.inference_mode(False):  # they outlive the caller's mode
                cached = self._cache = (key, *self._prepare_weights(dtype))
        return cached[1:]

    def _prepare_weights(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        return self.weight.to(dtype), self.weight.square().sum((2, 3))


class StyledConv(ModulatedConv):
    """A modulated and demodulated 3×3 convolution, with noise, bias and activation."""

    def __init__(
        self, in_channels: int, out_channels: int, style_dim: int, *, up: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, 3, style_dim, up=up)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.noise_strength = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor, style: Tensor, noise: Tensor) -> Tensor:  # type: ignore[override]
        shift = GAIN * torch.stack([self.noise_strength.expand_as(self.bias), self.bias])
        x = self._convolve(x, style, GAIN)
        noise_rows, shift = _as_rows(noise).to(x.dtype), shift.to(x.dtype)
        if x.is_cpu:  # one thin matmul: adding each across a few bf16 channels is ten times slower
            x.baddbmm_(F.pad(noise_rows, (0, 1), value=1), shift.expand(x.shape[0], -1, -1))
        else:
            x = torch.addcmul(x, noise_rows, shift[0]).add_(shift[1])
        return _as_maps(F.leaky_relu_(x, SLOPE), noise.shape[2:])


class _ProjectToPlanes(torch.autograd.Function):
    """N×3×C weights times N×pixels×C rows, in the operand orders that MKL is fastest with."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(weights, rows)
        return weights.contiguous() @ rows.mT

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        weights, rows = ctx.saved_tensors
        return grad @ rows, grad.mT @ weights


class ToRGB(nn.Module):
    """A modulated 1×1 convolution to RGB, whose output has the weights' precision."""

    def __init__(self, in_channels: int, style_dim: int) -> None:
        super().__init__()
        self.affine = EqualizedLinear(style_dim, in_channels, bias=1)
        self.weight = _make_kernel(in_channels, 3, 1)
        self.bias = nn.Parameter(torch.zeros(3))
        self.gain = 1 / math.sqrt(in_channels)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        weights = (self.affine(style) * self.gain)[:, :, None] * self.weight.flatten(1).T
        rows = _as_rows(x)
        if _is_compiling_for_cuda(x):
            rgb = torch.stack([(rows * weight[:, None]).sum(2) for weight in weights.unbind(2)], 2)
        elif is_eager_cpu_float32(x):
            rgb = _ProjectToPlanes.apply(weights.mT, rows).mT
        else:
            rgb = rows @ weights.to(x.dtype)
        return _as_maps(rgb, x.shape[2:]) + self.bias[:, None, None]
