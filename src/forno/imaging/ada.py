"""Adaptive discriminator augmentation (Karras et al., 2020), with its geometry and color."""

import math

import torch
from torch import Tensor, nn

from forno.imaging.geometry import make_pixel_grid, sample_grid
from forno.runtime.rng import StepRNG

TARGET_MEAN_SIGN = 0.6  # mean sign of the real images' logits
PROBABILITY_STEP = 1.2e-6  # change in the probability for each real image
UPDATE_INTERVAL = 256  # real images between updates


class AdaptiveAugment(nn.Module):
    """Applies each transform with a `probability` that rises while the discriminator overfits."""

    probability: Tensor
    sign_sum: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("probability", torch.zeros(()))
        self.register_buffer("sign_sum", torch.zeros(()))

    def forward(self, images: Tensor, rng: StepRNG) -> Tensor:
        images = _augment_geometry(images, rng, self.probability)
        return _augment_color(images, rng, self.probability)

    def update_probability(self, mean_sign: Tensor, batch_size: int, step: int) -> None:
        """Accumulate one step's `mean_sign`, and periodically move it towards the target."""
        step_count = math.ceil(UPDATE_INTERVAL / batch_size)
        self.sign_sum += mean_sign
        if (step + 1) % step_count == 0:
            direction = (self.sign_sum / step_count - TARGET_MEAN_SIGN).sign()
            self.probability += direction * PROBABILITY_STEP * step_count * batch_size
            self.probability.clamp_(0, 1)
            self.sign_sum.zero_()


def _drop_rows(parameters: Tensor, rng: StepRNG, probability: Tensor) -> Tensor:
    """Set each row of N×1×1×C `parameters` to 0, the identity, with 1 − `probability`."""
    return parameters * (rng.uniform(0, 1, len(parameters), 1, 1, 1) < probability)


def _augment_geometry(images: Tensor, rng: StepRNG, probability: Tensor) -> Tensor:
    resolution, scalar, vector = images.shape[-1], (len(images), 1, 1, 1), (len(images), 1, 1, 2)

    def gate(parameters: Tensor) -> Tensor:
        return _drop_rows(parameters, rng, probability)

    def sample_angle() -> Tensor:  # two rotations, which together have `probability`
        angle = rng.uniform(-math.pi, math.pi, *scalar)
        return _drop_rows(angle, rng, 1 - (1 - probability).sqrt())

    # The inverse transforms, from output coordinates to input coordinates.
    grid = make_pixel_grid(resolution, images) - 2 * gate(0.125 * rng.normal(*vector))
    grid = _rotate_grid(grid, sample_angle())
    stretch = gate(0.2 * rng.normal(*scalar))
    grid = _rotate_grid(grid * torch.cat([stretch, -stretch], 3).exp2(), sample_angle())
    grid = grid * gate(0.2 * rng.normal(*scalar)).exp2()
    grid = grid - 2 / resolution * gate((resolution * rng.uniform(-0.125, 0.125, *vector)).round())
    grid = _rotate_grid(grid, math.pi / 2 * gate(rng.integers(0, 4, *scalar)))
    grid[..., :1] *= 1 - 2 * gate(rng.integers(0, 2, *scalar))
    return sample_grid(images, grid, "bilinear", "reflection")


def _rotate_grid(grid: Tensor, angle: Tensor) -> Tensor:
    (x, y), cos, sin = grid.split(1, 3), angle.cos(), angle.sin()
    return torch.cat([cos * x - sin * y, sin * x + cos * y], 3)


def _augment_color(images: Tensor, rng: StepRNG, probability: Tensor) -> Tensor:
    scalar = (len(images), 1, 1, 1)
    parameters = (
        0.2 * rng.normal(*scalar),
        0.5 * rng.normal(*scalar),
        rng.integers(0, 2, *scalar),
        rng.uniform(-math.pi, math.pi, *scalar),
        rng.normal(*scalar),
    )
    gated = (_drop_rows(parameter, rng, probability) for parameter in parameters)
    brightness, contrast, luma_flip, hue, saturation = gated
    images = (images + brightness) * contrast.exp2()
    gray = images.mean(1, keepdim=True)
    chroma = images - gray
    rotated = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)  # 90° about gray
    chroma = hue.cos() * chroma + hue.sin() * rotated
    return (1 - 2 * luma_flip) * gray + saturation.exp2() * chroma
