"""The perceptual loss of GAN inversion."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.models.gan import Model
from forno.nets.backbones import DEFAULT_BACKBONE, Backbone

STAGES = (0, 1, 2, 3)
MIN_INPUT_SIZE = 96  # smaller images are upscaled, because the backbone's stride is too coarse
PIXEL_WEIGHT = 2.0  # features alone are nearly invariant to the color of large areas


class PerceptualLoss:
    """A loss on colors, and on the features of the backbone that the model trained with."""

    def __init__(self, model: Model, target: Tensor, backbones: Path | str | None) -> None:
        name = model.classifier.backbone if model.classifier else DEFAULT_BACKBONE
        backbone = Backbone(name, MIN_INPUT_SIZE, STAGES, backbones)
        self.backbone = backbone.to(model.runtime.device).freeze(model.runtime.dtype)
        self.target = target
        self._targets: dict[int, list[Tensor]] = {}

    def __call__(self, images: Tensor) -> Tensor:
        """Return the distance of each image, of any size, from the target at that size."""
        size = images.shape[-1]
        target = downsample(self.target, size)
        if size not in self._targets:
            self._targets[size] = self._extract_features(target)
        pairs = zip(self._extract_features(images), self._targets[size], strict=True)
        distance = torch.stack([(a - b).square().sum(1).mean((1, 2)) for a, b in pairs]).mean(0)
        return distance + PIXEL_WEIGHT * (images - target).abs().mean((1, 2, 3))

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        self.backbone.input_size = max(images.shape[-1], MIN_INPUT_SIZE)
        return [F.normalize(x.float(), dim=1, eps=1e-3) for x in self.backbone(images)]


def downsample(images: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(images, images.shape[-1] // size)
