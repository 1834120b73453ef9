"""Differentiable augmentations."""

import torch
from torch import Tensor

from forno.imaging.geometry import make_pixel_grid, sample_grid
from forno.runtime.rng import StepRNG


def jitter_color(images: Tensor, rng: StepRNG, strength: float = 1) -> Tensor:
    """Change each image's brightness, saturation and contrast."""
    factors = rng.uniform(-strength, strength, len(images), 3, 1, 1)
    brightness, saturation, contrast = factors.split(1, 1)
    gray = images.mean(1, keepdim=True)
    mean = gray.mean((2, 3), keepdim=True)
    saturation, contrast = 1 + 0.3 * saturation, 1 + 0.25 * contrast
    offset = contrast * (1 - saturation) * gray + (1 - contrast) * mean + 0.2 * brightness
    return torch.addcmul(offset, images, contrast * saturation)


def jitter_position(
    images: Tensor, rng: StepRNG, max_offset: float, padding_mode: str = "zeros"
) -> tuple[Tensor, Tensor]:
    """Translate each image by whole pixels, up to `max_offset` of its width.

    Also returns the N×2 offsets, right and down, in widths.
    """
    batch_size, resolution = len(images), images.shape[-1]
    max_pixels = round(max_offset * resolution)
    offsets = rng.integers(-max_pixels, max_pixels + 1, batch_size, 2) / resolution
    grid = make_pixel_grid(resolution, images) - 2 * offsets[:, None, None]
    return sample_grid(images, grid, "nearest", padding_mode), offsets
