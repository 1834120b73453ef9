"""Filters for N×C×H×W images and masks. Each `radius` is a fraction of the width."""

import torch
import torch.nn.functional as F
from torch import Tensor


def box_blur(maps: Tensor, radius: float) -> Tensor:
    half = max(1, round(radius * maps.shape[-1]))
    for kernel, padding in (((1, 2 * half + 1), (0, half)), ((2 * half + 1, 1), (half, 0))):
        maps = F.avg_pool2d(maps, kernel, 1, padding, count_include_pad=False)
    return maps


def dilate(mask: Tensor, radius: float) -> Tensor:
    """Grow a binary mask, with rounded corners."""
    return (box_blur(box_blur(mask, 0.7 * radius), 0.7 * radius) > 0.06).to(mask.dtype)


def interpolate_holes(images: Tensor, weights: Tensor) -> Tensor:
    """Fill the pixels whose `weights` are 0 smoothly from the others (push-pull interpolation)."""
    if images.shape[-1] == 1:
        return images
    coarse_weights = F.avg_pool2d(weights, 2, ceil_mode=True)
    coarse = F.avg_pool2d(images * weights, 2, ceil_mode=True) / coarse_weights.clamp(min=1e-6)
    coarse = interpolate_holes(coarse, (2 * coarse_weights).clamp(max=1))
    return torch.lerp(F.interpolate(coarse, images.shape[2:], mode="bilinear"), images, weights)


def estimate_alpha(images: Tensor, seeds: Tensor, radius: float) -> Tensor:
    """Grow the binary mask `seeds` to the edges of similar color, by about `radius` at most.

    Each pixel is projected on the line from the local background color to the local foreground's.
    """
    band = dilate(seeds, radius)
    foreground, background = interpolate_holes(images, seeds), interpolate_holes(images, 1 - band)
    foreground = box_blur(foreground, radius / 2)
    contrast = foreground - background
    alpha = ((images - background) * contrast).sum(1, True) / (
        contrast.square().sum(1, True) + 0.01
    )
    return (2.5 * alpha - 0.6).clamp(0, 1) * (2 * box_blur(band, radius / 3) - 1).clamp(0, 1)
