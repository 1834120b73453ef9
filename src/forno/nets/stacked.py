"""The papers' baselines: StackGAN2 (Zhang et al., 2018) and AttnGAN (Xu et al., 2018).

Three stages each output an image, at a quarter, half and all of the size. CookGAN's networks are
StackGAN2's.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.errors import FornoError
from forno.nets import bert, damsm
from forno.nets.damsm import TextFeatures, WordEncoder
from forno.nets.generator import RESOLUTIONS
from forno.nets.retrieval import TextEncoder
from forno.runtime.device import Runtime

MIN_CHANNELS = 8
Text = Tensor | TextFeatures  # a sentence's feature, or that and its words'


@dataclass(frozen=True)
class StackedConfig:
    """`size=256` and `width=512` are the papers'."""

    size: int
    width: int
    label_count: int
    token_counts: tuple[int, ...] = ()  # of the retrieval text encoder; empty for AttnGAN
    z_dim: int = 100

    def __post_init__(self) -> None:
        counts = (self.width, self.label_count, self.z_dim, *self.token_counts)
        is_valid = self.size in RESOLUTIONS and len(self.token_counts) in (0, self.label_count)
        if not (is_valid and all(isinstance(n, int) and 1 <= n <= 10_000 for n in counts)):
            raise FornoError(f"These network sizes are out of range: {self}.")

    @property
    def has_attention(self) -> bool:
        return not self.token_counts

    @property
    def text_dim(self) -> int:
        return damsm.HIDDEN_SIZE if self.has_attention else bert.HIDDEN_SIZE

    @property
    def c_dim(self) -> int:
        return 100 if self.has_attention else 128

    @property
    def channels(self) -> list[int]:
        """The widths at 4, 8, 16, … px. They halve, except in AttnGAN's later stages."""
        levels = self.size.bit_length() - 2
        if self.has_attention:
            widths = [self.width >> min(level, levels - 3) for level in range(levels)]
        else:
            widths = [2 * self.width >> level for level in range(levels)]
        return [max(width, MIN_CHANNELS) for width in widths]

    @property
    def min_parameter_count(self) -> int:
        with torch.device("meta"):
            return sum(weight.numel() for weight in StackedGenerator(self).parameters())


def _make_conv_bn(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, kernel, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
    ]


def _make_glu(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(*_make_conv_bn(in_channels, 2 * out_channels), nn.GLU(1))


def _make_up(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2), *_make_glu(in_channels, out_channels))


def _concat_tiled(x: Tensor, vector: Tensor) -> Tensor:
    tiled = vector.to(x.dtype)[..., None, None].expand(-1, -1, *x.shape[2:])
    return torch.cat([x, tiled], 1).contiguous(memory_format=torch.channels_last)


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(*_make_glu(width, width), *_make_conv_bn(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _TiledStage(nn.Module):
    """StackGAN2's later stage, which concatenates c to every pixel."""

    def __init__(self, in_channels: int, out_channels: int, config: StackedConfig) -> None:
        super().__init__()
        join, residuals = (
            _make_glu(in_channels + config.c_dim, in_channels),
            map(_Residual, [in_channels] * 2),
        )
        self.layers = nn.Sequential(join, *residuals, _make_up(in_channels, out_channels))

    def forward(self, x: Tensor, c: Tensor, text: Text) -> Tensor:
        return self.layers(_concat_tiled(x, c))


class _AttentionStage(nn.Module):
    """AttnGAN's later stage, in which each pixel attends to the words."""

    def __init__(self, in_channels: int, out_channels: int, config: StackedConfig) -> None:
        super().__init__()
        self.project = nn.Linear(config.text_dim, in_channels, bias=False)
        self.layers = nn.Sequential(
            *map(_Residual, [2 * in_channels] * 2), _make_up(2 * in_channels, out_channels)
        )

    def forward(self, x: Tensor, c: Tensor, text: TextFeatures) -> Tensor:
        words, pixels = self.project(text.words), x.flatten(2).mT
        context = (pixels @ words.mT + text.attention_bias[:, None]).softmax(2) @ words
        return self.layers(torch.cat([pixels, context], 2).mT.unflatten(2, x.shape[2:]))


class GeneratorStages(nn.Module):
    """The part of a baseline's generator that the discriminators train."""

    def __init__(self, config: StackedConfig) -> None:
        super().__init__()
        channels, stage = config.channels, _AttentionStage if config.has_attention else _TiledStage
        self.conditioning_augmentation = nn.Sequential(
            nn.Linear(config.text_dim, 4 * config.c_dim), nn.GLU()
        )
        self.start = nn.Sequential(
            nn.Linear(config.c_dim + config.z_dim, 32 * channels[0], bias=False),
            nn.BatchNorm1d(32 * channels[0]),
            nn.GLU(),
            nn.Unflatten(1, (channels[0], 4, 4)),
        )
        self.first = nn.Sequential(*(_make_up(*pair) for pair in pairwise(channels[:-2])))
        self.later = nn.ModuleList(stage(*pair, config) for pair in pairwise(channels[-3:]))
        self.heads = nn.ModuleList(nn.Conv2d(c, 3, 3, padding=1, bias=False) for c in channels[-3:])

    def forward(self, z: Tensor, text: Text, noise: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the three images, and the mean and log variance of c, which `noise` samples."""
        sentence = text.sentence if isinstance(text, TextFeatures) else text
        mean, log_variance = self.conditioning_augmentation(sentence).to(z.dtype).chunk(2, 1)
        c = mean + noise * (log_variance / 2).exp()
        x = self.start(torch.cat([c, z], 1)).contiguous(memory_format=torch.channels_last)
        maps = [self.first(x)]
        for stage in self.later:
            maps.append(stage(maps[-1], c, text))
        images = [head(x).to(z.dtype).tanh() for head, x in zip(self.heads, maps, strict=True)]
        return images, mean, log_variance


class StackedGenerator(nn.Module):
    """A baseline with its text encoder, called as `Generator` is. Its latent w is z itself."""

    w_avg: Tensor

    def __init__(self, config: StackedConfig) -> None:
        super().__init__()
        self.config = config
        self.text = (
            TextEncoder(config.token_counts)
            if config.token_counts
            else WordEncoder(config.label_count)
        )
        self.stages = GeneratorStages(config).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("w_avg", torch.zeros(config.z_dim))

    def map_latents(self, z: Tensor) -> Tensor:
        return z

    def update_w_avg(self) -> None:
        """The mean of z is known to be zero."""

    def sample_noise(self, count: int, rng: torch.Generator) -> list[Tensor]:
        """Return the noise for c. Once trained, StackGAN2 takes c's mean instead."""
        noise = torch.randn(count, self.config.c_dim, generator=rng, device=rng.device)
        return [noise * self.config.has_attention]

    def forward(
        self,
        w: Tensor,
        labels: Tensor,
        noise: list[Tensor],
        view: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        text = self.text(labels)
        with Runtime(w.device, dtype or w.dtype).autocast():
            return self.stages(w, text, *noise)[0][-1]


class StageDiscriminator(nn.Module):
    """The discriminator for one stage's images, of `size` pixels, with its two heads."""

    def __init__(self, size: int, width: int, condition_dim: int) -> None:
        super().__init__()
        depth = size.bit_length() - 3
        extra_depth = max(0, depth - 4)  # above 64 px, the width grows further and then shrinks
        down_widths = [
            max((width << extra_depth) >> n, MIN_CHANNELS) for n in reversed(range(depth))
        ]
        flat_widths = [max(width << n, MIN_CHANNELS) for n in reversed(range(extra_depth + 1))]
        blocks: list[list[nn.Module]] = [[nn.Conv2d(3, down_widths[0], 4, 2, 1, bias=False)]]
        blocks += [_make_conv_bn(*pair, 4, 2) for pair in pairwise(down_widths)]
        blocks += [_make_conv_bn(*pair) for pair in pairwise(flat_widths)]
        self.body = nn.Sequential(*(nn.Sequential(*b, nn.LeakyReLU(0.2)) for b in blocks))
        self.fuse = nn.Sequential(*_make_conv_bn(flat_widths[-1] + condition_dim, flat_widths[-1]))
        self.unconditional_head = nn.Conv2d(flat_widths[-1], 1, 4)
        self.conditional_head = nn.Conv2d(flat_widths[-1], 1, 4)

    def forward(self, images: Tensor) -> Tensor:
        """Return the 4×4 features that both heads read."""
        return self.body(images.contiguous(memory_format=torch.channels_last))

    def unconditional(self, features: Tensor) -> Tensor:
        return self.unconditional_head(features).flatten().to(self.unconditional_head.weight.dtype)

    def conditional(self, features: Tensor, condition: Tensor) -> Tensor:
        fused = F.leaky_relu(self.fuse(_concat_tiled(features, condition)), 0.2)
        return self.conditional_head(fused).flatten().to(self.conditional_head.weight.dtype)


@torch.no_grad()
def init_orthogonal_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape)))
            if layer.bias is not None:
                layer.bias.zero_()
