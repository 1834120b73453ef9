"""Losses on the tokens of a frozen, self-supervised vision transformer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.imaging.conversion import resize_images
from forno.nets.backbones import WeightSource, create_timm_model
from forno.runtime.device import Runtime

INPUT_SIZES = {32: 64, 64: 64, 128: 96}  # for each image size; otherwise 128
PATCH_WEIGHT = 0.3  # relative to the class token
KERNEL_SCALE = 4  # of the cosine similarity, in the exponential kernel


class SemanticLoss(nn.Module):
    """Compares the directions of tokens, which are centered on their mean over real images.

    A code does not determine the position of each detail, so an L1 loss alone favors blur. The
    class token is nearly invariant to position, and rewards a sharp image of the same content.
    """

    token_mean: Tensor

    def __init__(self, name: str, size: int, weights: WeightSource, runtime: Runtime) -> None:
        super().__init__()
        self.input_size, self.runtime = INPUT_SIZES.get(size, 128), runtime
        network = create_timm_model(name, weights, num_classes=0, img_size=self.input_size)
        network.to(runtime.device, runtime.dtype).eval().requires_grad_(False)
        self.forward_features = network.forward_features  # not a submodule, so never stored
        self.mean, self.std = (
            torch.tensor(network.pretrained_cfg[key], device=runtime.device)[:, None, None]
            for key in ("mean", "std")
        )
        self.register_buffer("token_mean", torch.zeros_like(network.pos_embed[0]).float())

    def fit(self, real: Tensor) -> None:
        self.token_mean.copy_(self._extract_tokens(real).mean(0))

    def forward(self, fake: Tensor, real: Tensor, is_paired: Tensor) -> dict[str, Tensor]:
        """Return the distance of the paired images, and that of the distributions, by log key."""
        fake, real = (
            F.normalize(self._extract_tokens(x) - self.token_mean, dim=2) for x in (fake, real)
        )
        distances = 1 - (fake * real).sum(2)
        distances = distances[:, 0] + PATCH_WEIGHT * distances[:, 1:].mean(1)
        return {
            "semantic": (distances * is_paired).mean(),
            "mmd": compute_mmd(fake[:, 0], real[:, 0]),
        }

    def _extract_tokens(self, images: Tensor) -> Tensor:
        images = (resize_images(images, self.input_size) / 2 + 0.5 - self.mean) / self.std
        return self.forward_features(images.to(self.runtime.dtype)).float()


def compute_mmd(fake: Tensor, real: Tensor) -> Tensor:
    """Return half the squared maximum mean discrepancy of unit vectors, without its real term."""
    within, between = ((KERNEL_SCALE * fake @ x.T).exp() / KERNEL_SCALE for x in (fake, real))
    return within.triu(1).sum() / max(1, len(fake) * (len(fake) - 1)) - between.mean()
