"""Spatial codes, and the mixture of low-rank Gaussians that the generator samples them from."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.nets.layers import EqualizedConv2d, EqualizedLinear, upsample

CODE_SHAPE = (16, 8, 8)
CODE_SIZE = math.prod(CODE_SHAPE)
COLOR_CHANNELS = 5  # the remaining channels are principal components of backbone features
FEATURE_CHANNELS = 256  # backbone features are cropped or zero-padded to this many channels
RANK = 24
SHARPNESS = 30  # a softmax selects the component, so that interpolation is continuous
MAX_LOGIT_GAP = 7  # `project` ignores components that are this much less likely than the best


def encode_colors(images: Tensor) -> Tensor:
    """Return N×5×8×8 luminance, its two gradients and two chroma channels, at about unit scale."""
    thumbnails = F.avg_pool2d(images, images.shape[-1] // 16)
    a, b, c, d = F.pixel_unshuffle(thumbnails.mean(1, keepdim=True), 2).unbind(1)
    red, green, blue = F.avg_pool2d(thumbnails, 2).unbind(1)
    luminance = [0.8 * (a + b + c + d), 1.5 * (a - b + c - d), 1.5 * (a + b - c - d)]
    return torch.stack([*luminance, 3 * (red - blue), 2.5 * (red + blue - 2 * green)], 1)


class CodePrior(nn.Module):
    """code = labels · regression + means[k] + z · bases[k], with z standard normal.

    Only the classes of a category influence the component k, so changing any other attribute
    keeps the layout.
    """

    projection: Tensor  # from backbone features, and a constant, to the code's feature channels
    regression: Tensor
    class_logits: Tensor
    logits: Tensor
    means: Tensor
    bases: Tensor  # each component's rows are orthogonal, and scaled by their standard deviations

    def __init__(self, component_count: int, label_count: int) -> None:
        super().__init__()
        shapes = {
            "projection": (FEATURE_CHANNELS + 1, CODE_SHAPE[0] - COLOR_CHANNELS),
            "regression": (max(label_count, 1), CODE_SIZE),
            "class_logits": (max(label_count, 1), component_count),
            "logits": (component_count,),
            "means": (component_count, CODE_SIZE),
            "bases": (component_count, RANK, CODE_SIZE),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, labels: Tensor, noise: Tensor) -> Tensor:
        """Return codes for N×(RANK + components) normal `noise`: z, then the selection of k."""
        uniform = (0.5 + 0.5 * torch.erf(noise[:, RANK:] / math.sqrt(2))).clamp(1e-6, 1 - 1e-4)
        scores = self._compute_logits(labels) - (-uniform.log()).log()  # Gumbel-max sampling
        weights = (SHARPNESS * scores).softmax(1)
        return self.decode(labels, weights * (weights > 1e-6), noise[:, :RANK])  # no denormals

    def decode(self, labels: Tensor, weights: Tensor, z: Tensor) -> Tensor:
        """Return the codes for N×components `weights` and N×RANK coefficients `z`."""
        variation = (weights[:, :, None] * z[:, None]).flatten(1) @ self.bases.flatten(0, 1)
        codes = labels @ self.regression + weights @ self.means + variation
        return codes.unflatten(1, CODE_SHAPE)

    def project(self, labels: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the one-hot `weights` and the `z` with which `decode` approximates `codes`."""
        residuals = codes.flatten(1) - labels @ self.regression
        logits = self._compute_logits(labels)
        is_unlikely = logits < logits.amax(1, keepdim=True) - MAX_LOGIT_GAP
        distances = self.means.square().sum(1) - 2 * residuals @ self.means.T
        index = distances.masked_fill(is_unlikely, math.inf).argmin(1)
        bases = self.bases[index]
        z = (bases @ (residuals - self.means[index])[..., None])[..., 0]
        weights = torch.zeros_like(logits).scatter(1, index[:, None], 1)
        return weights, z / (bases.square().sum(2) + 1e-6)

    def _compute_logits(self, labels: Tensor) -> Tensor:
        return self.logits + labels @ self.class_logits


class CodeInputs(nn.Module):
    """Linear maps from a code to the latent, the 4 to 16 px blocks and the 16 px RGB output."""

    def __init__(self, channels: Sequence[int], z_dim: int) -> None:
        super().__init__()
        in_channels = CODE_SHAPE[0]
        self.latent = EqualizedLinear(4 * in_channels, z_dim)
        self.conv4 = EqualizedConv2d(4 * in_channels, channels[0], 1, linear=True)
        self.conv8 = EqualizedConv2d(in_channels, channels[1], 1, linear=True)
        self.conv16 = EqualizedConv2d(in_channels, channels[2], 3, linear=True, gain=0.5)
        self.rgb = EqualizedConv2d(in_channels, 3, 1, linear=True, gain=0.1)

    def forward(self, codes: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        upsampled = upsample(codes, full_edges=True)  # a pixel shuffle leaves a periodic pattern
        maps = [self.conv4(F.pixel_unshuffle(codes, 2)), self.conv8(codes), self.conv16(upsampled)]
        return self.latent(F.avg_pool2d(codes, 4).flatten(1)), maps, self.rgb(upsampled)
