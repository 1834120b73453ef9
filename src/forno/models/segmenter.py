"""Segmentation of one binary attribute, learned from images generated with and without it."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from forno.imaging.conversion import resize_images
from forno.imaging.filters import box_blur, estimate_alpha
from forno.imaging.geometry import make_object_grid, make_pixel_grid, sample_grid, warp_to_view
from forno.models import color_ranking
from forno.models.attribute_samples import SAMPLE_VIEW, generate_negatives, generate_positives
from forno.models.training_classifier import load_training_classifier
from forno.nets.backbones import DEFAULT_BACKBONE, Backbone
from forno.storage.cache import load_or_compute
from forno.storage.weights import compute_fingerprint

if TYPE_CHECKING:
    from forno.models.gan import Model

INTERIOR_RADIUS = 0.85  # in object radii: it excludes a crust or rim
POINT_COUNT, TOP_POINT_COUNT = 1024, 40  # for each image
HIDDEN_SIZE, STEP_COUNT, LEARNING_RATE, NEGATIVE_WEIGHT = 32, 100, 0.02, 5.0
COLOR_FEATURE_COUNT = 9
RANK_MARGIN = 4.5  # a point that ranks this far below the top points is a negative
MATTING_RADIUS = 0.02  # in image widths
PIECE_COVERAGE_RANGE = (0.01, 0.5)  # of the interior; beyond it, an attribute is not made of pieces

_segmenters: "WeakKeyDictionary[Model, dict[str, Segmenter]]" = WeakKeyDictionary()
_classifiers: "WeakKeyDictionary[Model, Callable[[Tensor], Tensor] | None]" = WeakKeyDictionary()


def get_segmenter(model: "Model", name: str, backbones: Path | str | None) -> "Segmenter":
    """Return the segmenter of the attribute `name`. It is trained once, and cached on disk."""
    if name not in (cache := _segmenters.setdefault(model, {})):
        cache[name] = Segmenter(model, name, backbones)
    return cache[name]


@lru_cache(4)
def _load_backbone(name: str, size: int, backbones: Path | str | None) -> Backbone:
    backbone = Backbone(name, size, (1, 2), backbones)
    if name == DEFAULT_BACKBONE:  # timm would run the blocks after the last output too
        del backbone.network.blocks[backbone.network.feature_info.get("stage")[-1] :]
    return backbone.freeze(torch.float32)


class Segmenter:
    """A per-pixel classifier of colors and early backbone features, for generated or real images.

    `samples` are generated images that have the attribute, with their `logits` and `alphas`, and
    `negatives` lack it. `radius` is each pixel's distance from the object's center. All of it is
    on the CPU.
    """

    @torch.inference_mode(False)
    def __init__(self, model: "Model", name: str, backbones: Path | str | None) -> None:
        self.size, backbone = min(max(model.size, 64), 256), DEFAULT_BACKBONE
        is_missing = backbones and not Path(backbones, f"{backbone}.safetensors").exists()
        if is_missing and model.classifier:
            backbone = model.classifier.backbone
        self._backbone = _load_backbone(backbone, self.size, backbones)
        grid = make_object_grid(torch.tensor([[*SAMPLE_VIEW.values()]]), self.size)[0]
        self.radius = grid.norm(dim=2) * model.conditions.has_view
        self.samples = generate_positives(model, name, self.size)
        self.negatives = generate_negatives(model, name, self.size)
        rng = torch.Generator().manual_seed(0)
        count = COLOR_FEATURE_COUNT + sum(self._backbone.channels)
        shapes = [(count, HIDDEN_SIZE), (HIDDEN_SIZE,), (HIDDEN_SIZE,), ()]
        self._weights = [0.1 * torch.randn(shape, generator=rng) for shape in shapes]
        digest = hashlib.sha256(compute_fingerprint(self._backbone).encode())
        for source in (__file__, color_ranking.__file__):  # a new method invalidates the cache
            digest.update(Path(source).read_bytes())
        for images in (self.samples, self.negatives):
            digest.update(images[..., ::4, ::4].numpy().tobytes())
        weights = load_or_compute(
            digest.hexdigest(), lambda: self._fit(self._rank_pixels(model, name, backbones), rng)
        )
        vector_to_parameters(torch.from_numpy(weights), self._weights)
        digest.update(b"samples")
        maps = load_or_compute(digest.hexdigest(), self._segment_samples)
        self.logits, self.alphas = torch.from_numpy(maps).float()
        self.coverage = float(self.alphas[..., self.radius < INTERIOR_RADIUS].mean())
        self.has_pieces = PIECE_COVERAGE_RANGE[0] < self.coverage < PIECE_COVERAGE_RANGE[1]

    def _segment_samples(self) -> np.ndarray:
        logits = self.predict_logits(self.samples)
        alphas = estimate_alpha(self.samples, (logits > 0.5).float(), MATTING_RADIUS)
        return torch.stack([logits, alphas]).half().numpy()

    @torch.no_grad()
    def predict_logits(self, images: Tensor) -> Tensor:
        """Map N×3×size×size images at `SAMPLE_VIEW` to N×1×size×size logits."""
        grid = make_pixel_grid(self.size // 2, images)[None]
        logits = [self._classify(self._extract_features(x, grid)) for x in images.split(1)]
        return resize_images(torch.cat(logits)[:, None], self.size)

    def predict_mask(self, image: Tensor, view: Tensor | None) -> Tensor:
        """Map a 1×3×S×S image with the 1×4 `view` to a 1×1×S×S boolean mask."""
        sample_view, small = (
            torch.tensor([[*SAMPLE_VIEW.values()]]),
            resize_images(image, self.size),
        )
        logits = self.predict_logits(
            small if view is None else warp_to_view(small, view, sample_view)[0]
        )
        seeds = ((logits > 0) & (self.radius < 0.95)).float()
        seeds = seeds if view is None else warp_to_view(seeds, sample_view, view)[0]
        seeds = (resize_images(seeds, image.shape[-1]) > 0.5).float()
        return estimate_alpha(image, seeds, MATTING_RADIUS) > 0.5

    def _extract_features(self, images: Tensor, grid: Tensor) -> Tensor:
        """Return the N×H×W×C features at the N×H×W×2 `grid`."""
        color = color_ranking.compute_log_colors(images)
        maps = [box_blur(color, 1 / 128), color, box_blur(color, 3 / 128), *self._backbone(images)]
        features = [sample_grid(x, grid, "bilinear", "border") for x in maps]
        return torch.cat(features, 1).permute(0, 2, 3, 1)

    def _classify(self, features: Tensor) -> Tensor:
        w1, b1, w2, b2 = self._weights
        return F.silu(features @ w1 + b1) @ w2 + b2

    def _sample_features(self, images: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return N×POINT_COUNT×C features of random points in the interior, and their grid."""
        points = make_pixel_grid(self.size, images)[self.radius < INTERIOR_RADIUS]
        grid = points[torch.randint(len(points), (len(images), 1, POINT_COUNT), generator=rng)]
        # Real photos vary more than generated ones, in saturation, exposure and white balance.
        noise = torch.randn(len(images), 5, 1, 1, generator=rng)
        images = images.lerp(images.mean(1, True), 0.1 + 0.15 * noise[:, :1])
        gain = (0.15 * noise[:, 1:2] + 0.07 * noise[:, 2:]).exp()
        images = ((images + 1) * gain - 1).clamp(-1, 1)
        features = map(self._extract_features, images.split(1), grid.split(1))
        return torch.cat(list(features))[:, 0], grid

    def _rank_pixels(self, model: "Model", name: str, backbones: Path | str | None) -> Tensor:
        if model not in _classifiers:
            _classifiers[model] = load_training_classifier(model, model.runtime, backbones)
        classifier = _classifiers[model]
        column = [attribute.name for attribute in model.attributes].index(name)
        classify = classifier and (lambda x: classifier(x.to(model.runtime.device))[:, column])
        interior = self.radius < INTERIOR_RADIUS
        return color_ranking.rank_pixels(self.samples, self.negatives, interior, classify)

    @torch.enable_grad()
    def _fit(self, ranking: Tensor, rng: torch.Generator) -> np.ndarray:
        """Return the weights from multiple-instance learning.

        Only the points of each sample that are highest in `ranking` are positives.
        """
        positives, grid = self._sample_features(self.samples.repeat(2, 1, 1, 1), rng)
        negatives, _ = self._sample_features(self.negatives, rng)
        ranks = sample_grid(ranking.repeat(2, 1, 1, 1), grid, "nearest", "border")[:, 0, 0]
        negatives = negatives.flatten(0, 1)
        mean, std = negatives.mean(0), negatives.std(0) + 1e-3
        positives, negatives = (positives - mean) / std, (negatives - mean) / std
        is_context = ranks < (ranks.quantile(0.96) - RANK_MARGIN).maximum(ranks.median())
        negatives = torch.cat([negatives, positives[is_context]])
        self._weights = [nn.Parameter(weight) for weight in self._weights]
        optimizer = torch.optim.AdamW(self._weights, weight_decay=0.1)
        for step in range(STEP_COUNT):
            rows = torch.randint(len(positives), (4,), generator=rng)
            with torch.no_grad():
                scores = ranks[rows] + 0.3 * self._classify(positives[rows]).clamp(-5, 0)
            indices = rows[:, None], scores.topk(TOP_POINT_COUNT).indices
            top = positives[indices][~is_context[indices]]
            batch = negatives[torch.randint(len(negatives), (2048,), generator=rng)]
            loss = NEGATIVE_WEIGHT * F.softplus(self._classify(batch)).mean()
            (loss + F.softplus(-self._classify(top)).sum() / indices[1].numel()).backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEP_COUNT)
            optimizer.step()
            optimizer.zero_grad()
        w1, b1, w2, b2 = self._weights  # the standardization is folded into the first layer
        weights = [w1 / std[:, None], b1 - mean / std @ w1, w2, b2]
        return parameters_to_vector(weights).numpy(force=True)
