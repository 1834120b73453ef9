"""Pretrained timm networks, and a frozen form of them that is fast to differentiate."""

import logging
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from forno.errors import FornoError, is_out_of_memory
from forno.imaging.conversion import resize_images
from forno.nets.layers import insert_zeros

DEFAULT_BACKBONE = "mobilenetv3_large_100.ra_in1k"

# timm warns that the classification head, which is never needed here, is unused.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)

WeightSource = bool | Path | str | None
"""A directory of `NAME.safetensors` files, None or True to download, or False for random ones."""


def find_missing_weights(name: str, weights: WeightSource) -> Path | None:
    """Return the path of the weights of `name`, if `weights` is a directory that lacks them."""
    path = _get_weights_path(name, weights)
    return None if path is None or path.exists() else path


def _get_weights_path(name: str, weights: WeightSource) -> Path | None:
    return Path(weights, f"{name}.safetensors") if weights and weights is not True else None


def create_timm_model(name: str, weights: WeightSource, **options: Any) -> Any:
    """Return `timm.create_model(name, **options)` with `weights`."""
    source = "downloaded"
    if path := _get_weights_path(name, weights):
        source = f"loaded from {path}"
        # With custom_load, older timm releases parse a ViT's file as a JAX checkpoint.
        options["pretrained_cfg_overlay"] = {"file": str(path), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=weights is not False, **options)
    except Exception as error:  # timm passes on whatever its downloader raises
        if is_out_of_memory(error):
            raise
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300).rstrip(":")
        raise FornoError(
            f"The backbone {name} could not be {source} ({cause}). To work offline, save its "
            f"timm weights as DIRECTORY/{name}.safetensors and pass --backbones DIRECTORY."
        ) from error


class Backbone(nn.Module):
    """Maps images of any size, resized to `input_size`, to the feature maps of `stages`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, input_size: int, stages: tuple[int, ...], weights: WeightSource = True
    ) -> None:
        super().__init__()
        if not timm.is_model(name) or ":" in name:  # a prefix would name a download source
            raise FornoError(f"timm has no backbone named {name!r}.")
        options: dict[str, Any] = {"features_only": True, "out_indices": stages}
        if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
            options["img_size"] = input_size
        network = create_timm_model(name, weights, **options)
        self.is_nhwc = getattr(network, "output_fmt", None) == "NHWC"
        self.network = network.to(memory_format=torch.channels_last)
        self.input_size, self.channels = input_size, list(network.feature_info.channels())
        self.frozen_dtype: torch.dtype | None = None
        for key, shift in (("mean", -1), ("std", 0)):  # from 0…1 to −1…1
            values = 2 * torch.tensor(timm.get_pretrained_cfg_value(name, key)) + shift
            self.register_buffer(key, values[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = (images - self.mean) / self.std
        if x.shape[-1] != self.input_size:
            x = resize_images(x, self.input_size)
        x = x.to(self.frozen_dtype or x.dtype).contiguous(memory_format=torch.channels_last)
        features = [f.permute(0, 3, 1, 2) if self.is_nhwc else f for f in self.network(x)]
        return [f.contiguous(memory_format=torch.channels_last) for f in features]

    def freeze(self, dtype: torch.dtype) -> Self:
        """Freeze the weights permanently, in `dtype`, with batch norms folded into convolutions."""
        self.eval()
        for parent in list(self.network.modules()):
            if hasattr(parent, "fused_attn") and self.mean.is_cpu:
                parent.fused_attn = False  # on a CPU, plain matmuls are 5× faster in bf16
            if _runs_children_in_order(parent):
                for (name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                    if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                        fused = fuse_conv_bn_eval(conv, norm)
                        setattr(parent, name, _Depthwise(fused) if _is_depthwise(fused) else fused)
                        setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
        self.network.to(dtype, memory_format=torch.channels_last).requires_grad_(False)
        self.frozen_dtype = dtype
        return self


def _runs_children_in_order(module: nn.Module) -> bool:
    """Only in these families is a norm known to follow the convolution declared before it."""
    family = type(module).__module__.rpartition(".")[2]
    return family in ("resnet", "mobilenetv3", "_efficientnet_blocks", "_features", "container")


def _is_depthwise(conv: nn.Conv2d) -> bool:
    padding = conv.kernel_size[0] // 2
    is_per_channel = conv.groups == conv.in_channels == conv.out_channels
    return is_per_channel and conv.padding == (padding, padding) and conv.dilation == (1, 1)


class _Depthwise(nn.Module):
    """A frozen depthwise convolution. On a CPU, PyTorch's own gradient is ten times slower."""

    flipped: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.register_buffer("flipped", conv.weight.detach().flip(2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return _DepthwiseFunction.apply(x, self) if x.is_cpu else self.conv(x)


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: _Depthwise) -> Tensor:
        ctx.layer, ctx.input_shape = layer, x.shape[2:]
        return layer.conv(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        conv = ctx.layer.conv
        grad = insert_zeros(grad, ctx.input_shape, conv.stride[0])
        return F.conv2d(grad, ctx.layer.flipped, padding=conv.padding, groups=conv.groups), None
