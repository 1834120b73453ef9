"""StyleGAN2's residual discriminator, and the conditional branch that the 2020 paper adds."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, starmap

import torch
from torch import Tensor, nn

from forno.nets.layers import EqualizedConv2d, EqualizedLinear, ModulatedConv

MINIBATCH_GROUP_SIZE = 4


class ResidualBlock(nn.Module):
    """Halves the size. The sum's 1/√2 is folded into both paths.

    With a `style_dim`, the first convolution is modulated by a style.
    """

    def __init__(self, in_channels: int, out_channels: int, style_dim: int = 0) -> None:
        super().__init__()
        self.conv = (
            ModulatedConv(in_channels, in_channels, 3, style_dim)
            if style_dim
            else EqualizedConv2d(in_channels, in_channels, 3)
        )
        make_conv = partial(EqualizedConv2d, in_channels, out_channels, gain=math.sqrt(0.5))
        self.down, self.skip = make_conv(3, down=True), make_conv(1, down=True, linear=True)

    def forward(self, x: Tensor, *style: Tensor) -> Tensor:
        return self.down(self.conv(x, *style)) + self.skip(x)


class ConditionalBranch(nn.Module):
    """Each layer takes the label embedding of the resolution of its output."""

    def __init__(self, channels: Sequence[int], embedding_dim: int) -> None:
        super().__init__()
        self.from_rgb = ModulatedConv(3, channels[-1], 1, embedding_dim)
        pairs = pairwise(reversed(channels))
        self.blocks = nn.ModuleList(ResidualBlock(*pair, embedding_dim) for pair in pairs)

    def forward(self, x: Tensor, embeddings: Sequence[Tensor]) -> Tensor:
        layers = [self.from_rgb, *self.blocks]
        for layer, embedding in zip(layers, reversed(embeddings), strict=True):
            x = layer(x, embedding)
        return x


def append_minibatch_std(x: Tensor) -> Tensor:
    """Add a channel that holds the standard deviation within each group of images."""
    batch_size, _, height, width = x.shape
    group_size = math.gcd(batch_size, MINIBATCH_GROUP_SIZE)
    grouped = x.to(torch.promote_types(x.dtype, torch.float32)).unflatten(0, (group_size, -1))
    variance = (grouped - grouped.mean(0)).square().mean(0)
    std = (variance + 1e-8).sqrt().mean((1, 2, 3), keepdim=True)
    joined = torch.cat([x, std.to(x.dtype).repeat(group_size, 1, height, width)], 1)
    return joined.contiguous(memory_format=torch.channels_last)


class Discriminator(nn.Module):
    """Maps each image to one logit. `channels` are the widths at 4, 8, 16, … px.

    An `embedding_dim` adds the conditional branch. The branches share one head.
    """

    def __init__(
        self, channels: Sequence[int], embedding_dim: int = 0, *, unconditional: bool = True
    ) -> None:
        super().__init__()
        if unconditional:
            self.from_rgb = EqualizedConv2d(3, channels[-1], 1)
            self.blocks = nn.Sequential(*starmap(ResidualBlock, pairwise(reversed(channels))))
        if embedding_dim:
            self.conditional = ConditionalBranch(channels, embedding_dim)
        self.conv = EqualizedConv2d(channels[0] + 1, channels[0], 3)
        self.dense = EqualizedLinear(16 * channels[0], channels[0], activate=True)
        self.out = EqualizedLinear(channels[0], 1)

    def forward(
        self, image: Tensor, dtype: torch.dtype | None = None, embeddings: Sequence[Tensor] = ()
    ) -> Tensor:
        """With the generator's `embeddings`, use the conditional branch."""
        x = image.to(dtype or image.dtype, memory_format=torch.channels_last)
        x = self.conditional(x, embeddings) if embeddings else self.blocks(self.from_rgb(x))
        x = self.conv(append_minibatch_std(x))
        return self.out(self.dense(x.flatten(1)).to(image.dtype)).squeeze(1)
