"""A discriminator on the features of frozen backbones, as in Projected GAN (Sauer et al., 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.imaging.geometry import COORDINATE_CHANNELS, make_coordinate_map
from forno.nets.backbones import Backbone
from forno.nets.discriminator import Discriminator, append_minibatch_std
from forno.nets.layers import SLOPE

BACKBONE_STAGES, TRANSFORMER_STAGES = (1, 2, 3, 4), (5, 11)
CLASSIFIER_STAGES = slice(2, 4)  # the last two of the first backbone
CLASSIFIER_CHANNELS, PIXEL_CHANNELS, THUMBNAIL_SIZE = 128, 64, 8
MAX_Z_SCORE = 10  # an outlier image can drive features to thousands, which destabilizes a step


class FeatureNormalizer(nn.Module):
    """Scales each channel of each stage to about zero mean and unit variance on real images."""

    gain: Tensor
    shift: Tensor

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.channels = list(channels)
        self.register_buffer("gain", torch.ones(sum(channels)))
        self.register_buffer("shift", torch.zeros(sum(channels)))

    def fit(self, stages: Sequence[Tensor]) -> None:
        for x, gain, shift in zip(stages, *self._split_buffers(self.gain.dtype), strict=True):
            std, mean = torch.std_mean(x.float(), (0, 2, 3), keepdim=True)
            gain.copy_(1 / (std + 0.1 * std.mean() + 1e-12))  # bounded for a constant channel
            shift.copy_(-mean * gain)

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        terms = zip(stages, *self._split_buffers(stages[0].dtype), strict=True)
        return [F.hardtanh((x * a).add_(b), -MAX_Z_SCORE, MAX_Z_SCORE) for x, a, b in terms]

    def _split_buffers(self, dtype: torch.dtype) -> list[Sequence[Tensor]]:
        buffers = (self.gain, self.shift)
        return [v.to(dtype).view(1, -1, 1, 1).split(self.channels, 1) for v in buffers]


class DiscriminatorHead(nn.Module):
    """Maps one stage's features to a logit per patch, conditioned on the labels and the view."""

    def __init__(
        self, in_channels: int, resolution: int, label_count: int, has_view: bool, width: int
    ) -> None:
        super().__init__()
        width = width if resolution > 10 else 2 * width
        kernel_size, stride = (3, 2) if resolution > 20 else (1, 1)
        self.input_conv = nn.Conv2d(in_channels, width, kernel_size, stride, kernel_size // 2)
        self.coordinate_conv = (
            nn.Conv2d(COORDINATE_CHANNELS, width, 1, bias=False) if has_view else None
        )
        strides = [2] * ((resolution // stride).bit_length() - 3) or [1]  # down to 4–7 px
        self.body = nn.ModuleList(nn.Conv2d(width, width, 3, stride, 1) for stride in strides)
        self.out = nn.Conv2d(width + 1, 1, 3, padding=1)
        self.projection = nn.Linear(label_count, width, bias=False) if label_count else None

    def forward(self, features: Tensor, labels: Tensor, view: Tensor | None) -> Tensor:
        x = self.input_conv(features)
        if self.coordinate_conv is not None and view is not None:
            x = x + self.coordinate_conv(make_coordinate_map(view, x.shape[-1]))
        x = F.leaky_relu_(x, SLOPE)
        for conv in self.body:
            x = F.leaky_relu_(conv(x), SLOPE)
        logits = self.out(append_minibatch_std(x))
        if self.projection is not None:  # Miyato and Koyama, 2018
            direction = self.projection(labels)[..., None, None] / x.shape[1] ** 0.5
            logits = logits + (x * direction).sum(1, keepdim=True)
        return logits.float()


class AttributeHead(nn.Module):
    """A classifier with a nonlinearity before its spatial pooling, so it detects small objects."""

    def __init__(self, channels: Sequence[int], output_count: int) -> None:
        super().__init__()
        self.stage_convs = nn.ModuleList(nn.Conv2d(c, CLASSIFIER_CHANNELS, 1) for c in channels)
        self.out = nn.Linear(CLASSIFIER_CHANNELS * len(channels), output_count)
        nn.init.zeros_(self.out.weight)

    def forward(self, stages: Sequence[Tensor], dropout_mask: Tensor | float = 1) -> Tensor:
        pairs = zip(self.stage_convs, stages, strict=True)
        pooled = torch.cat([conv(x).relu().mean((2, 3)) for conv, x in pairs], 1)
        return self.out(pooled * dropout_mask).float()


class ProjectedDiscriminator(nn.Module):
    """Heads and a classifier on frozen `backbones`, and a pixel discriminator, for `size` px."""

    instance_noise_std: Tensor  # of the Gaussian noise that the recipe adds to its inputs

    def __init__(
        self, backbones: list[Backbone], size: int, label_count: int, has_view: bool, width: int,
        has_pixel_discriminator: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.backbones = backbones  # a plain list excludes them from the state dict
        self.size, self.label_count = size, label_count
        device, input_size = backbones[0].mean.device, backbones[0].input_size
        stages = self.run_backbones(torch.zeros(1, 3, input_size, input_size, device=device))
        channels = [x.shape[1] for x in stages]
        shapes = [(3, THUMBNAIL_SIZE), *((x.shape[1], x.shape[2]) for x in stages)]
        self.normalizer = FeatureNormalizer(channels)
        self.heads = nn.ModuleList(
            DiscriminatorHead(*shape, label_count, has_view, width) for shape in shapes
        )
        self.classifier = AttributeHead(channels[CLASSIFIER_STAGES], max(label_count, 1))
        # It removes high-frequency artifacts to which the backbones are insensitive.
        widths = [max(8, PIXEL_CHANNELS >> max(0, i - 1)) for i in range(size.bit_length() - 2)]
        self.pixel_discriminator = Discriminator(widths) if has_pixel_discriminator else None
        self.register_buffer("instance_noise_std", torch.zeros(()))
        self.to(device)
        self.heads.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run_backbones(self, images: Tensor) -> list[Tensor]:
        return [stage for backbone in self.backbones for stage in backbone(images)]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return each head's input: a thumbnail, as backbones nearly ignore color, then stages."""
        thumbnail = 3 * F.avg_pool2d(images, images.shape[-1] // THUMBNAIL_SIZE)
        return [thumbnail, *self.normalizer(self.run_backbones(images))]

    def forward(self, features: list[Tensor], labels: Tensor, view: Tensor | None) -> list[Tensor]:
        """Return the patch logits of each head."""
        return [head(x, labels, view) for head, x in zip(self.heads, features, strict=True)]

    def classify(self, features: list[Tensor], dropout_mask: Tensor | float = 1) -> Tensor:
        """Return N×A logits of binary attributes and normalized values of continuous ones."""
        return self.classifier(features[1:][CLASSIFIER_STAGES], dropout_mask)[:, : self.label_count]
