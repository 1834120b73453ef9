"""The MPG generator: StyleGAN2 with one label encoder for each scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.errors import FornoError
from forno.imaging.geometry import (
    COORDINATE_CHANNELS,
    Crop,
    make_coordinate_map,
    sample_central_view,
)
from forno.nets.layers import EqualizedConv2d, EqualizedLinear, StyledConv, ToRGB, upsample
from forno.nets.prior import CODE_SIZE, RANK, CodeInputs, CodePrior

RESOLUTIONS = (32, 64, 128, 256, 512, 1024)
COORDINATE_BLOCK_COUNT = 3  # up to 16 px: finer blocks only add detail
FIRST_PADDED_BLOCK = 5  # from 128 px, where zero padding leaves a persistent edge artifact
OBJECT_NOISE_SHAPE = (8, 12, 12)  # C×H×W noise in object coordinates, which moves with the view
_SIZE_LIMITS = {"z_dim": (1, 4096), "embedding_dim": (1, 4096)}
_SIZE_LIMITS |= {
    "label_count": (0, 10_000),
    "mapping_layers": (0, 64),
    "prior_components": (0, 256),
}

EncoderKind = Literal["many", "one", "cat_z"]
"""A label encoder for each scale; one for all; or one whose embedding is mapped along with z."""


@dataclass(frozen=True)
class GeneratorConfig:
    """The defaults and `channels=(512, 512, 512, 512, 512, 256, 128)` are the papers'."""

    channels: tuple[int, ...]  # at 4, 8, 16, … px
    label_count: int
    z_dim: int = 256
    embedding_dim: int = 256
    mapping_layers: int = 8  # with none, w is z
    mapping_lr_multiplier: float = 0.01
    has_coordinate_map: bool = False  # the view is input as a coordinate map, not as labels
    encoder: EncoderKind = "many"
    full_edges: bool = False  # keep zero padding out of the colors and the fine blocks
    prior_components: int = 0  # of the code prior; with 0, the generator has no code input

    def __post_init__(self) -> None:
        if self.size not in RESOLUTIONS:
            raise FornoError(f"The image size must be one of {RESOLUTIONS}, not {self.size}.")
        if self.encoder not in get_args(EncoderKind):
            raise FornoError(f"encoder must be in {get_args(EncoderKind)}, not {self.encoder!r}.")
        limits = [("channels", count, 1, 4096) for count in self.channels]
        limits += [(name, getattr(self, name), *pair) for name, pair in _SIZE_LIMITS.items()]
        for name, value, low, high in limits:
            if not low <= value <= high:
                raise FornoError(f"{name} is out of range: expected {low} to {high}, got {value}.")

    @property
    def size(self) -> int:
        return 2 << len(self.channels)

    @property
    def min_parameter_count(self) -> int:
        """A lower bound on the parameter count, within a small factor of it."""
        style = self.embedding_dim + self.z_dim
        blocks = sum(c * (9 * c + style) for c in self.channels)
        encoders = self.encoders * self.label_count * self.embedding_dim
        prior = self.prior_components and (self.prior_components + self.label_count) * CODE_SIZE
        return blocks + encoders + prior + self.mapping_layers * self.mapping_dim**2

    @property
    def encoders(self) -> int:
        return len(self.channels) if self.encoder == "many" else 1

    @property
    def mapping_dim(self) -> int:
        return self.z_dim + self.embedding_dim * (self.encoder == "cat_z")


class SynthesisBlock(nn.Module):
    """The layers of one resolution. The first block does not upsample."""

    def __init__(
        self, in_channels: int | None, out_channels: int, style_dim: int, has_coordinates: bool
    ) -> None:
        super().__init__()
        self.up = StyledConv(in_channels, out_channels, style_dim, up=True) if in_channels else None
        map_channels = COORDINATE_CHANNELS + OBJECT_NOISE_SHAPE[0]
        self.coordinate_conv = (
            EqualizedConv2d(map_channels, out_channels, 1, linear=True, gain=0.5)
            if has_coordinates
            else None
        )
        self.conv = StyledConv(out_channels, out_channels, style_dim)
        self.to_rgb = ToRGB(out_channels, style_dim)


class Generator(nn.Module):
    """Maps latents, labels and noise to N×3×size×size images, in about [−1, 1]."""

    w_avg: Tensor  # the mean latent, for truncation

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config = config
        z_dim, channels = config.z_dim, config.channels
        shape, lr_multiplier = (config.mapping_dim,) * 2, config.mapping_lr_multiplier
        make_layer = partial(EqualizedLinear, *shape, activate=True, lr_multiplier=lr_multiplier)
        self.mapping = nn.Sequential(*(make_layer() for _ in range(config.mapping_layers)))
        # Without attributes the encoders read one constant zero.
        self.encoders = nn.ModuleList(
            nn.Linear(max(config.label_count, 1), config.embedding_dim)
            for _ in range(config.encoders)
        )
        self.constant = nn.Parameter(torch.randn(1, channels[0], 4, 4))
        self.blocks = nn.ModuleList(
            SynthesisBlock(
                channels[level - 1] if level else None,
                width,
                config.embedding_dim + z_dim,
                config.has_coordinate_map and level < COORDINATE_BLOCK_COUNT,
            )
            for level, width in enumerate(channels)
        )
        count = config.prior_components
        self.prior = CodePrior(count, config.label_count) if count else None
        self.code_inputs = CodeInputs(channels, z_dim) if count else None
        self.num_ws = 2 * len(channels)
        self.register_buffer("w_avg", torch.zeros(z_dim))

    def map_latents(self, z: Tensor) -> Tensor:
        """Map normal samples z to latents w, both N×z_dim.

        With `cat_z` the mapping needs the labels, so it runs in `forward` and w is z.
        """
        return z if self.config.encoder == "cat_z" else self._run_mapping(z)

    def truncate(
        self, w: Tensor, noise: Sequence[Tensor], truncation: float
    ) -> tuple[Tensor, list[Tensor]]:
        """Move `w` towards its mean, and any code towards the mean of its component."""
        noise, index = list(noise), -1 - self.config.has_coordinate_map
        if self.prior:
            z, selection = noise[index][:, :RANK], noise[index][:, RANK:]
            noise[index] = torch.cat([truncation * z, selection], 1)
        return self.w_avg.lerp(w, truncation), noise

    def select_labels(self, labels: Tensor) -> Tensor:
        """Return the first `label_count` columns, or one column of zeros if there are none."""
        count = self.config.label_count
        return labels[:, :count] if count else labels.new_zeros(labels.shape[0], 1)

    def embed_labels(self, labels: Tensor) -> list[Tensor]:
        """Return the label embedding t of each scale, from 4 px up."""
        labels = self.select_labels(labels).to(self.w_avg)
        embeddings = [F.relu(encoder(labels)) for encoder in self.encoders]
        return embeddings * (len(self.blocks) // len(embeddings))

    @torch.no_grad()
    def update_w_avg(self) -> None:
        z = torch.randn(4096, self.config.z_dim, generator=torch.Generator().manual_seed(0))
        self.w_avg.copy_(self.map_latents(z.to(self.w_avg)).mean(0))

    def mix_styles(self, first: Tensor, second: Tensor, crossover: int | Tensor) -> Tensor:
        """Return N×num_ws×z_dim latents: `first` before the index `crossover`, then `second`."""
        early = torch.arange(self.num_ws, device=first.device)[:, None] < crossover
        return torch.where(early, first[:, None], second[:, None])

    def sample_noise(
        self, batch_size: int, rng: torch.Generator, size: int | None = None
    ) -> list[Tensor]:
        """Return a map for each convolution up to `size`, then any prior and object noise."""
        resolutions = [4 << (index // 2) for index in range(1, 2 * self._count_blocks(size))]
        # These are sampled first, so that a seed keeps its layout at every size.
        layout: list[tuple[int, ...]] = [(RANK + self.config.prior_components,)] * bool(self.prior)
        layout += [OBJECT_NOISE_SHAPE] * self.config.has_coordinate_map
        shapes = layout + [(1, resolution, resolution) for resolution in resolutions]
        maps = [torch.randn(batch_size, *s, generator=rng, device=rng.device) for s in shapes]
        return maps[len(layout) :] + maps[: len(layout)]

    def forward(
        self, w: Tensor, labels: Tensor, noise: Sequence[Tensor], *options: Any, **named: Any
    ) -> Tensor:
        """Return the last image of `forward_rgb_outputs`."""
        return self.forward_rgb_outputs(w, labels, noise, *options, **named)[-1]

    def forward_rgb_outputs(
        self,
        w: Tensor,
        labels: Tensor,
        noise: Sequence[Tensor],
        view: Tensor | None = None,
        dtype: torch.dtype | None = None,
        size: int | None = None,
        crop: Crop | None = None,
        hook: Callable[[Tensor], Tensor] | None = None,
        codes: Tensor | None = None,
    ) -> list[Tensor]:
        """Return the image after each block, up to `size`. `w` is N×z_dim or N×num_ws×z_dim.

        A generator with a coordinate map reads the N×4 `view`, or samples one from its noise, and
        ignores the view's columns in `labels`. `dtype` is the type of the activations. Above
        `crop.resolution`, only the crop is computed. `hook` maps each block's output features.
        `codes` replace the samples of the prior.
        """
        code_maps: list[Tensor] = []
        if self.prior and self.code_inputs:
            if codes is None:
                prior_noise = noise[-1 - self.config.has_coordinate_map]
                codes = self.prior(self.select_labels(labels), prior_noise)
            code_latent, code_maps, code_rgb = self.code_inputs(codes)
            w = w + (code_latent if w.ndim == 2 else code_latent[:, None])
        styles, batch_size, rgb_outputs = self._compute_styles(w, labels), w.shape[0], []
        if self.config.has_coordinate_map and view is None:
            view = sample_central_view(noise[-1][:, 0, 0, :4])
        x = self.constant.to(dtype or w.dtype).expand(batch_size, -1, -1, -1)
        x = x.contiguous(memory_format=torch.channels_last)
        image = None
        for level in range(self._count_blocks(size)):
            block = self.blocks[level]
            assert isinstance(block, SynthesisBlock)
            early, late = styles[2 * level : 2 * level + 2]
            block_noise = noise[max(0, 2 * level - 1) : 2 * level + 1]
            is_padded = self.config.full_edges and level >= FIRST_PADDED_BLOCK
            if is_padded:
                x = F.pad(x, [1] * 4, "replicate")
                block_noise = [F.pad(maps, [2] * 4, "reflect") for maps in block_noise]
            if block.up:
                x = block.up(x, early, block_noise[0])
            if block.coordinate_conv:
                assert view is not None
                coordinates = make_coordinate_map(view, x.shape[-1], noise[-1])
                x = x + block.coordinate_conv(coordinates.to(x.dtype))
            if level < len(code_maps):
                x = x + code_maps[level].to(x.dtype)
            x = block.conv(x, late if level else early, block_noise[-1])
            rgb = block.to_rgb(x, late)
            if level == len(code_maps) - 1:
                rgb = rgb + code_rgb
            if is_padded:
                x, rgb = x[..., 2:-2, 2:-2], rgb[..., 2:-2, 2:-2]
            x = hook(x) if hook else x
            image = rgb if image is None else upsample(image, self.config.full_edges) + rgb
            if crop and crop.resolution == 4 << level:
                x, image = crop.apply(x), crop.apply(image)
                noise = [crop.apply(maps) for maps in noise[: 2 * self._count_blocks(size) - 1]]
            rgb_outputs.append(image)
        return rgb_outputs

    def _compute_styles(self, w: Tensor, labels: Tensor) -> Sequence[Tensor]:
        """Return the `num_ws` style vectors: label embedding and latent."""
        embeddings = self.embed_labels(labels)
        if self.config.encoder != "cat_z":
            ws = [w] * self.num_ws if w.ndim == 2 else w.unbind(1)
            return [torch.cat([embeddings[i // 2], latent], 1) for i, latent in enumerate(ws)]
        z = w[:, None] if w.ndim == 2 else w
        joined = torch.cat([z, embeddings[0][:, None].expand(-1, z.shape[1], -1)], 2)
        mapped = self._run_mapping(joined.flatten(0, 1)).view_as(joined)
        return mapped.expand(-1, self.num_ws, -1).unbind(1)

    def _run_mapping(self, z: Tensor) -> Tensor:
        if not self.mapping:
            return z
        return self.mapping(z * torch.rsqrt(z.square().mean(1, keepdim=True) + 1e-8))

    def _count_blocks(self, size: int | None) -> int:
        return min(size or self.config.size, self.config.size).bit_length() - 2
