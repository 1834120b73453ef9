"""Detect attributes whose value a horizontal flip changes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forno.imaging.conversion import uint8_to_tensor

MAX_IMAGES, INPUT_SIZE = 1536, 32
RIDGE_PENALTIES = (0.03, 0.3, 3)  # in units of the Gram matrix's mean eigenvalue
# The threshold is MIN_Z_SCORE / sqrt(label count), clamped to this range.
MIN_Z_SCORE, CORRELATION_RANGE = 4.5, (0.25, 0.8)


def find_flip_sensitive_labels(images_uint8: np.ndarray, labels: Tensor) -> Tensor:
    """Return a mask of the columns of N×A `labels` (NaN is unknown) that depend on orientation.

    The features f(x) − f(flip(x)) change sign under a flip, so they carry no linear information
    about a flip-invariant label. A label is sensitive if ridge regression on them predicts it.
    """
    is_known = ~labels.isnan()
    targets = (labels - labels.nanmean(0)).nan_to_num()
    chunks = [_extract_odd_features(chunk) for chunk in torch.tensor(images_uint8).split(64)]
    correlation = torch.zeros(labels.shape[1])
    for feature_chunks in zip(*chunks, strict=True):
        features = torch.cat(feature_chunks)
        basis, singular_values, _ = torch.linalg.svd(features, full_matrices=False)
        eigenvalues = singular_values.square()
        for penalty in RIDGE_PENALTIES:
            weighted = basis * eigenvalues / (eigenvalues + penalty * eigenvalues.mean() + 1e-6)
            # Leave-one-out predictions, in closed form.
            leverage = (weighted * basis).sum(1, keepdim=True)
            predicted = (weighted @ (basis.T @ targets) - leverage * targets) / (1 - leverage)
            predicted = predicted.where(is_known, torch.nan)
            predicted = (predicted - predicted.nanmean(0)).nan_to_num()
            correlation = correlation.maximum(F.cosine_similarity(predicted, targets, dim=0))
    label_count = is_known.sum(0)
    threshold = (MIN_Z_SCORE / label_count.sqrt()).clamp(*CORRELATION_RANGE)
    return (correlation > threshold) & (label_count > 2)


def _extract_odd_features(images_uint8: Tensor) -> list[Tensor]:
    """Return f(x) − f(flip(x)) for three f: color layout, edge layout and local shape.

    The convolutions have fixed random weights, so no download is needed.
    """
    images = F.adaptive_avg_pool2d(uint8_to_tensor(images_uint8), INPUT_SIZE)
    images, rng = torch.cat([images, images.flip(3)]), torch.Generator().manual_seed(0)
    kernels = torch.randn(32, 3, 3, 3, generator=rng)
    edges = F.conv2d(images, kernels - kernels.mean((2, 3), keepdim=True)).abs()
    edges = F.avg_pool2d(edges / (edges.mean((1, 2, 3), keepdim=True) + 1e-3), 2)
    kernels = torch.randn(96, 32, 4, 4, generator=rng)
    shapes = F.conv2d(edges, kernels - kernels.mean((2, 3), keepdim=True)).relu().square()
    features = (
        F.avg_pool2d(images, 4),
        F.adaptive_avg_pool2d(edges.mean(1), 8),
        shapes.mean((2, 3)).sqrt(),
    )
    return [torch.sub(*feature.flatten(1).chunk(2)) for feature in features]
