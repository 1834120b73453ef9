"""The view regressor: a vote on where the object is, then a fit to its boundary."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.errors import FornoError
from forno.imaging.geometry import (
    PAPER_VIEW_UNITS,
    VIEW_ERROR_UNITS,
    clamp_view,
    compute_boundary_distance,
    make_pixel_grid,
)
from forno.nets.backbones import Backbone, WeightSource
from forno.nets.classifier import Classifier
from forno.runtime.device import run_without_mps

HIDDEN_SIZE = 192
SUBCELLS = 3  # along each side of a cell, at which it measures the distance to the boundary
BOUNDARY_BAND = 0.15  # in half image widths: the distance is observable only this near


@dataclass(frozen=True)
class RegressorConfig:
    backbone: str = "resnet18.a1_in1k"
    input_size: int = 96
    stage: int = -2  # the last stage is large, and too coarse to locate a boundary

    def __post_init__(self) -> None:
        if not 32 <= self.input_size <= 512:
            raise FornoError(f"input_size must be 32 to 512 pixels, not {self.input_size}.")


class ViewPrediction(NamedTuple):
    view: Tensor  # N×4: the result
    coarse_view: Tensor  # N×4: the result of the vote
    votes: Tensor  # cells×N×4
    boundary_distance: Tensor  # N×S×S: each subcell's distance outside the boundary


class ViewRegressor(nn.Module):
    """Maps images to N×4 views.

    Each cell votes for the view, giving the center relative to itself. Cells near the boundary also
    measure how far away it is, and one damped Gauss–Newton step fits the view to that. A pooled
    head would have to learn this geometry.
    """

    units: Tensor

    def __init__(self, config: RegressorConfig, weights: WeightSource = True) -> None:
        super().__init__()
        self.config = config
        self.backbone = Backbone(config.backbone, config.input_size, (config.stage,), weights)
        self.local = nn.Conv2d(self.backbone.channels[0] + 2, HIDDEN_SIZE, 1)
        self.context = nn.Sequential(
            nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.SiLU(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        )
        self.vote = nn.Conv2d(HIDDEN_SIZE, 8, 1)
        self.boundary_head = nn.Conv2d(HIDDEN_SIZE, 2 * SUBCELLS**2, 1)
        self.log_damping = nn.Parameter(torch.full((4,), -2.0))
        self.register_buffer("units", torch.tensor(VIEW_ERROR_UNITS), persistent=False)
        with torch.no_grad():
            self.vote.weight.mul_(0.1)

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images).view

    def predict(self, images: Tensor) -> ViewPrediction:
        features = self.backbone(images)[0].to(self.local.weight.dtype)
        with torch.autocast(images.device.type, enabled=False):  # bf16 cannot hold 0.1°
            grid = make_pixel_grid(features.shape[-1], features).permute(2, 0, 1)
            x = self.local(torch.cat([features, grid.expand(len(features), -1, -1, -1)], 1))
            x = F.silu(x + self.context(x.relu().mean((2, 3)))[..., None, None])
            raw, vote_logits = self.vote(x).flatten(2).chunk(2, 1)
            angle, scale = 35 + 25 * raw[:, :1], 2 + 0.6 * raw[:, 1:2]
            votes = torch.cat([angle, scale, grid.flatten(1) / 2 + 0.3 * raw[:, 2:]], 1)
            coarse = (votes * vote_logits.softmax(2)).sum(2)
            distance, confidence = F.pixel_shuffle(self.boundary_head(x), SUBCELLS).unbind(1)
            distance = BOUNDARY_BAND * distance
            view = self._refine_view(coarse, distance, confidence)
            return ViewPrediction(view, coarse, votes.permute(2, 0, 1), distance)

    def _refine_view(self, coarse: Tensor, distance: Tensor, confidence: Tensor) -> Tensor:
        expected, jacobian = compute_boundary_distance(clamp_view(coarse), distance.shape[-1])
        jacobian = jacobian.detach() * self.units
        weights = compute_boundary_weights(expected) * confidence.flatten(1).sigmoid()
        weighted = (jacobian * weights[..., None]).mT
        hessian = weighted @ jacobian + self.log_damping.exp().diag() / 8
        gradient = weighted @ (distance.flatten(1) - expected)[..., None]
        step = run_without_mps(lambda a, b: torch.linalg.solve_ex(a, b).result, hessian, gradient)
        return coarse + step[..., 0] * self.units


class PooledRegressor(Classifier):
    """The 2021 paper's regressor: four linear outputs, in the paper's units, on pooled features."""

    units: Tensor

    def __init__(self, backbone: str, input_size: int, weights: WeightSource = True) -> None:
        super().__init__(backbone, input_size, len(PAPER_VIEW_UNITS), weights)
        self.register_buffer("units", torch.tensor(PAPER_VIEW_UNITS), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images) * self.units


def compute_boundary_weights(distance: Tensor) -> Tensor:
    """Return 1 on the boundary, falling to 0 outside its band."""
    return (-(distance.detach() / BOUNDARY_BAND).square()).clamp(min=-30).exp()
