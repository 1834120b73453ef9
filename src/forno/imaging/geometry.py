"""Views as ellipses, and warps that transform an image and its view together.

A view is a row (angle, scale, dx, dy) in the units of `VIEW_RANGES`. Image coordinates run
from −1 to 1, right and down, as in `grid_sample`.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.attributes import VIEW_RANGES
from forno.runtime.device import run_without_mps

VIEW_ERROR_UNITS = (12.0, 0.25, 0.07, 0.07)  # errors of these sizes are about equally visible
COORDINATE_CHANNELS = 16
MAX_BACKGROUND_RADIUS = 1.6  # in object radii: coordinates saturate there, and noise is reflected
BOUNDARY_FADE = 0.12  # in object radii
PAPER_VIEW_UNITS = (75.0, 3.0, 0.5, 0.5)


@dataclass(frozen=True)
class Crop:
    """A square crop of half the width, whose `offset` is in pixels at `resolution`."""

    resolution: int
    offset: Tensor  # (left, top): a tensor can change between replays of a CUDA graph

    def apply(self, images: Tensor) -> Tensor:
        """Crop images or feature maps, whose size may be any multiple of `resolution`."""
        zoom = images.shape[-1] // self.resolution
        steps = torch.arange(zoom * self.resolution // 2, device=images.device)
        columns, rows = zoom * self.offset[:, None] + steps
        cropped = images.permute(0, 2, 3, 1).index_select(1, rows).index_select(2, columns)
        return cropped.permute(0, 3, 1, 2)

    def transform_view(self, view: Tensor) -> Tensor:
        """Return the views of `apply`'s images."""
        angle, scale, dx, dy = view.unbind(1)
        x, y = self.offset / self.resolution - 0.25
        return torch.stack([angle, 2 * scale, 2 * (dx - x), 2 * (dy - y)], 1)


def view_to_ellipse(view: Tensor) -> tuple[Tensor, Tensor]:
    """Return the center and the semi-axes of a flat round object, each N×2 as (x, y)."""
    angle, scale = view[:, 0], view[:, 1]
    radii = torch.stack([scale, scale * torch.deg2rad(angle).cos()], 1) / 2
    return 2 * view[:, 2:], radii


def make_pixel_grid(resolution: int, like: Tensor) -> Tensor:
    """Return S×S×2 image coordinates."""
    indices = torch.arange(resolution, dtype=like.dtype, device=like.device)
    steps = (2 * indices + 1) / resolution - 1
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)


def sample_grid(images: Tensor, grid: Tensor, mode: str, padding_mode: str) -> Tensor:
    """`grid_sample` on any device: PyTorch 2.11 has no MPS kernel for its backward pass."""
    return run_without_mps(
        F.grid_sample, images, grid, mode=mode, padding_mode=padding_mode, align_corners=False
    )


def make_object_grid(view: Tensor, resolution: int) -> Tensor:
    """Return N×S×S×2 object coordinates, in which the boundary is the unit circle."""
    center, radii = view_to_ellipse(view)
    return (make_pixel_grid(resolution, view) - center[:, None, None]) / radii[:, None, None]


def make_object_mask(view: Tensor, resolution: int) -> Tensor:
    """Return N×1×S×S weights that fall from 1 to 0 towards the object's boundary."""
    radius = make_object_grid(view, resolution).norm(dim=-1)[:, None]
    return ((1 - radius) / BOUNDARY_FADE).clamp(0, 1)


def compute_boundary_distance(view: Tensor, resolution: int) -> tuple[Tensor, Tensor]:
    """Return each pixel's signed distance outside the boundary, and its Jacobian in the view.

    The shapes are N×S² and N×S²×4. Both are first-order, and exact on the boundary.
    """
    coordinates = make_object_grid(view, resolution).flatten(1, 2)
    radii, angle = view_to_ellipse(view)[1][:, None], view[:, None, :1].deg2rad()
    radius = (coordinates.square().sum(-1, keepdim=True) + 1e-6).sqrt()
    normals = coordinates / radius / radii
    angle_slope = coordinates[..., 1:].square() / radius * angle.tan() * math.pi / 180
    jacobian = torch.cat([angle_slope, -radius / view[:, None, 1:2], -2 * normals], -1)
    gradient_norm = (normals.square().sum(-1, keepdim=True) + 1e-2).sqrt()
    return ((radius - 1) / gradient_norm)[..., 0], jacobian / gradient_norm


def make_coordinate_map(
    view: Tensor, resolution: int, object_noise: Tensor | None = None
) -> Tensor:
    """Encode views as N×COORDINATE_CHANNELS×S×S maps, followed by the warped `object_noise`."""
    coordinates = make_object_grid(view, resolution)
    radius = coordinates.norm(dim=-1, keepdim=True)
    rings = [torch.tanh((edge - radius) * resolution / 4) for edge in (0.8, 1.0, 1.25)]
    # Few images show what lies far from the object, so its coordinates are clamped.
    clamped = coordinates / (radius / MAX_BACKGROUND_RADIUS).clamp(min=1)
    waves = [wave(clamped * omega) for omega in (1.0, math.pi) for wave in (torch.sin, torch.cos)]
    angle, scale = view[:, 0, None, None, None], view[:, 1, None, None, None]
    constants = [(angle / 20 - 1.5).expand_as(radius), (2 * scale - 4).expand_as(radius)]
    ramps = [2 * radius.clamp(max=MAX_BACKGROUND_RADIUS) - 2, clamped]
    maps = torch.cat([*rings, *waves, *constants, *ramps], -1).permute(0, 3, 1, 2)
    if object_noise is not None:
        grid = coordinates / MAX_BACKGROUND_RADIUS
        warped = sample_grid(object_noise, grid, "bilinear", "reflection")
        maps = torch.cat([maps, 1.5 * warped], 1)  # interpolation leaves 2/3 of the std
    return maps.contiguous(memory_format=torch.channels_last)


def flip_images(images: Tensor, is_flipped: Tensor) -> Tensor:
    """Flip horizontally the images where `is_flipped` is true."""
    return torch.where(is_flipped[:, None, None, None], images.flip(3), images)


def flip_view(view: Tensor, is_flipped: Tensor) -> Tensor:
    """Return the views of `flip_images`'s images."""
    angle, scale, dx, dy = view.unbind(1)
    return torch.stack([angle, scale, torch.where(is_flipped, -dx, dx), dy], 1)


def warp_to_view(images: Tensor, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Scale and translate images so that their `source` views become the `target` views.

    Also returns an N×1×H×W mask: 1 where the source has pixels. The rest is gray.
    """
    center, radii = view_to_ellipse(source)
    resolution = images.shape[-1]
    grid = make_object_grid(target, resolution) * radii[:, None, None] + center[:, None, None]
    warped = sample_grid(images, grid, "bicubic", "border")
    visible = (grid.abs().amax(-1) <= 1)[:, None].to(images.dtype)
    return warped.clamp(-1, 1) * visible, visible


def compute_visible_fraction(source: Tensor, target: Tensor) -> Tensor:
    """Return the fraction of each `warp_to_view` result that is not gray."""
    (center, radii), (new_centre, new_radii) = view_to_ellipse(source), view_to_ellipse(target)
    low, high = ((edge - center) / radii * new_radii + new_centre for edge in (-1, 1))
    return ((high.clamp(-1, 1) - low.clamp(-1, 1)) / 2).prod(1)


def clamp_view(view: Tensor) -> Tensor:
    """Return the nearest views within `VIEW_RANGES`."""
    columns = zip(view.unbind(1), VIEW_RANGES.values(), strict=True)
    return torch.stack([column.clamp(*limits) for column, limits in columns], 1)


def sample_central_view(samples: Tensor) -> Tensor:
    """Map N×4 normal samples to views near the middle of their ranges."""
    angle, scale, dx, dy = samples.tanh().unbind(1)
    return torch.stack([30 + 22 * angle, 2 + 0.5 * scale, 0.06 * dx, 0.06 * dy], 1)


def transform_view(view: Tensor, zoom: Tensor, shift: Tensor) -> Tensor:
    """Return the views after the object grows `zoom` times (N) and moves by `shift` (N×2)."""
    return torch.cat([view[:, :1], view[:, 1:2] * zoom[:, None], view[:, 2:] + shift], 1)
