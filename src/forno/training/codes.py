"""Encode real images as spatial codes, and fit the generator's prior to those codes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor

from forno.nets.prior import CODE_SHAPE, FEATURE_CHANNELS, RANK, CodePrior, encode_colors

MAX_COMPONENTS, IMAGES_PER_COMPONENT = 64, 32
CLUSTERING_RANK = 32
# These limits keep every stored statistic an aggregate of many images.
MIN_COMPONENT_IMAGES, MIN_LABEL_IMAGES, IMAGES_PER_DIMENSION = 16, 10, 3
MAX_NORM = 1.3  # times the median
MAX_EXCESS_LEVERAGE, SHRINKAGE, MAX_ITERATIONS = 0.27, 0.75, 8


def choose_component_count(image_count: int) -> int:
    return min(MAX_COMPONENTS, max(1, image_count // IMAGES_PER_COMPONENT))


def pool_features(stages: Sequence[Tensor]) -> Tensor:
    """Return N×8×8×(FEATURE_CHANNELS + 1) features. The last channel is 1."""
    side = CODE_SHAPE[-1]
    maps = torch.cat([F.interpolate(x.float(), side, mode="bilinear") for x in stages], 1)
    features = F.pad(maps.permute(0, 2, 3, 1), (0, FEATURE_CHANNELS - maps.shape[1]))
    return F.pad(features, (0, 1), value=1)


def encode_images(images: Tensor, features: Tensor, prior: CodePrior) -> Tensor:
    """Return the codes of `images`, whose `features` come from `pool_features`."""
    return torch.cat([encode_colors(images), (features @ prior.projection).permute(0, 3, 1, 2)], 1)


def fit_projection(prior: CodePrior, features: Tensor) -> None:
    """Standardize the feature channels of the code. An inherited projection keeps its axes."""
    rows, axes = features.flatten(0, 2)[:, :-1].cpu(), prior.projection[:-1].cpu()
    if not axes.any():
        std = rows.std(0)
        std += 0.01 * std.mean() + 1e-6
        axes = _compute_principal_axes((rows - rows.mean(0)) / std, axes.shape[1]) / std[:, None]
    variance, mean = torch.var_mean(rows @ axes, 0)
    prior.projection.copy_(torch.cat([axes, -mean[None]]) / (variance.mean() + 1e-6).sqrt())


def fit_prior(prior: CodePrior, codes: Tensor, labels: Tensor, is_class: Tensor) -> None:
    """Fit to images×flips×CODE_SIZE `codes` and images×labels `labels`, in which NaN is unknown."""
    image_count, flip_count = codes.shape[:2]
    image_ids = torch.arange(image_count).repeat_interleave(flip_count)
    mean = codes.mean((0, 1))
    residuals = _clip_norms(codes.flatten(0, 1) - mean)
    mean, residuals = mean + residuals.mean(0), residuals - residuals.mean(0)
    axes = _compute_robust_axes(residuals, image_ids, image_count // IMAGES_PER_DIMENSION)
    residuals = residuals @ axes  # all that follows stays within this subspace

    label_means = labels.nanmean(0).nan_to_num()
    is_supported = ((labels - labels.nanmedian(0).values).abs() > 0).sum(0) >= MIN_LABEL_IMAGES
    inputs = ((labels - label_means).nan_to_num().clamp(-1.5, 1.5) * is_supported)[image_ids]
    gram = inputs.T @ inputs + flip_count * torch.eye(inputs.shape[1])
    regression = torch.linalg.solve(gram, inputs.T @ residuals)
    residuals = residuals - inputs @ regression
    prior.regression.copy_(regression @ axes.T)
    mean = mean - label_means @ regression @ axes.T

    classes = (labels.nan_to_num() * (is_class & is_supported))[image_ids]
    rms_norm = residuals.square().sum(1).mean().sqrt()
    points = torch.cat([residuals[:, :CLUSTERING_RANK], classes * rms_norm], 1)
    members = _cluster_points(points, image_ids, len(prior.means))
    counts = F.pad(members.float(), (0, len(prior.means) - members.shape[1]))
    logits = (counts.mean(0) + 1e-20).log()
    class_counts = classes.T @ counts + 1e-4 * counts.mean(0) + 1e-24
    prior.logits.copy_(logits)
    prior.class_logits.copy_(F.normalize(class_counts, p=1, dim=1).log() - logits)
    prior.bases.zero_()
    for index, is_member in enumerate(members.T):
        rows = residuals[is_member]
        prior.means[index] = mean + rows.mean(0) @ axes.T
        rank = min(RANK, len(image_ids[is_member].unique()) // 2)
        rows = _clip_norms(rows - rows.mean(0))
        basis = _compute_robust_axes(rows, image_ids[is_member], rank)
        basis = basis * (rows @ basis).square().mean(0).sqrt()
        prior.bases[index, : basis.shape[1]] = (axes @ basis).T


def _cluster_points(points: Tensor, image_ids: Tensor, count: int) -> Tensor:
    """Return a points×clusters mask. Clusters of too few images are merged into the others."""
    count = min(count, choose_component_count(len(image_ids.unique())), len(points.unique(dim=0)))
    centers = KMeans(count, n_init=1, random_state=0).fit(points.numpy()).cluster_centers_
    distances = torch.cdist(points, torch.from_numpy(centers))
    while True:
        members = F.one_hot(distances.argmin(1), distances.shape[1]).bool()
        sizes = torch.tensor([len(image_ids[is_member].unique()) for is_member in members.T])
        if len(sizes) == 1 or sizes.min() >= MIN_COMPONENT_IMAGES:
            return members
        distances = distances[:, torch.arange(len(sizes)) != sizes.argmin()]


def _clip_norms(rows: Tensor) -> Tensor:
    return rows.renorm(2, 0, MAX_NORM * float(rows.norm(dim=1).median()))


def _compute_robust_axes(rows: Tensor, image_ids: Tensor, count: int) -> Tensor:
    """Return principal axes, after shrinking each image that would have an axis of its own."""
    max_leverage = count / len(image_ids.unique()) + MAX_EXCESS_LEVERAGE
    for _ in range(MAX_ITERATIONS):
        axes = _compute_principal_axes(rows, count)
        leverages = F.normalize(rows @ axes, dim=0).square().sum(1)
        is_outlier = image_ids.bincount(leverages)[image_ids] > max_leverage
        if not is_outlier.any():
            break
        rows = rows.where(~is_outlier[:, None], SHRINKAGE * rows)
    return axes


def _compute_principal_axes(rows: Tensor, count: int) -> Tensor:
    """Return at most `count` columns, by decreasing variance of the centered `rows`."""
    if len(rows) < rows.shape[1]:  # each method is the faster one for its shape
        return torch.linalg.svd(rows.double(), full_matrices=False).Vh[:count].T.float()
    return torch.linalg.eigh((rows.T @ rows).double()).eigenvectors.flip(1)[:, :count].float()
