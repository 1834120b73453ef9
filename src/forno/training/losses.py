"""Loss terms, as functions of tensors."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.imaging import geometry
from forno.nets.conv_double_backward import enable_double_backward
from forno.runtime.rng import StepRNG

CONTINUOUS_WEIGHT = 8  # balances gradients: values have a std of 0.5, and logits of several units


def attribute_loss(
    outputs: Tensor, labels: Tensor, is_binary: Tensor, negative_weight: float = 1
) -> Tensor:
    """Mean cross-entropy (binary) or squared error (continuous) over the labels other than NaN."""
    is_known, labels = ~labels.isnan(), labels.nan_to_num()
    weights = negative_weight + (1 - negative_weight) * labels
    cross_entropy = F.binary_cross_entropy_with_logits(outputs, labels, weights, reduction="none")
    losses = torch.where(is_binary, cross_entropy, CONTINUOUS_WEIGHT * (outputs - labels).square())
    return (losses * is_known).sum() / is_known.sum().clamp(min=1)


def impute_labels(
    labels: Tensor, outputs: Tensor, is_binary: Tensor, rng: StepRNG, categories: Sequence[Tensor]
) -> Tensor:
    """Replace each NaN with a sample from the distribution that the classifier's `outputs` give.

    `categories` holds the column indices of each category, whose imputed labels sum to 1.
    """
    uniform, outputs = rng.uniform(0, 1, *labels.shape), outputs.detach()
    imputed = torch.where(is_binary, uniform < outputs.sigmoid(), outputs)
    for columns in categories:
        # Gumbel-max sampling among the unknown classes.
        scores = F.logsigmoid(outputs) - (-uniform.clamp(min=1e-9).log()).log()
        known = labels[:, columns]
        selected = scores[:, columns].masked_fill(~known.isnan(), -torch.inf).argmax(1, True)
        remainder = (1 - known.nansum(1, True)).clamp(min=0)
        imputed[:, columns] = torch.zeros_like(known).scatter(1, selected, remainder).to(imputed)
    return torch.where(labels.isnan(), imputed, labels)


def to_paper_units(view: Tensor) -> Tensor:
    """Return angle ÷ 75, scale ÷ 3, and the offsets in half frames."""
    columns = zip(view.unbind(1), geometry.PAPER_VIEW_UNITS, strict=True)
    return torch.stack([column / unit for column, unit in columns], 1)


def view_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """A Charbonnier loss, which an image without a clear object boundary cannot dominate."""
    columns = zip((predicted - target).unbind(-1), geometry.VIEW_ERROR_UNITS, strict=True)
    error = torch.stack([column / unit for column, unit in columns])
    return (error.square() + 0.01).sqrt().mean()


def masked_background_loss(images: Tensor, view: Tensor, visibility_mask: Tensor) -> Tensor:
    """L1 distance of masked background pixels, which no discriminator sees, from visible ones.

    The target color is an inverse-distance weighted mean of the visible background.
    """
    size, grid_size = images.shape[-1], 16
    is_background = (geometry.make_object_grid(view, size).norm(dim=-1) > 1.15)[:, None]
    mask = visibility_mask * (is_background + 1e-3)
    sums = F.avg_pool2d(torch.cat([images.detach() * mask, mask], 1), size // grid_size).flatten(2)
    coordinates = geometry.make_pixel_grid(grid_size, images).flatten(0, 1)
    kernel = ((coordinates[:, None] - coordinates).square().sum(-1) + 0.05) ** -2
    colors, weights = (sums @ kernel).unflatten(2, (grid_size, grid_size)).split(3, 1)
    target = F.interpolate(colors / (weights + 1e-9), size, mode="bilinear")
    return ((images - target).abs() * (1 - visibility_mask) * is_background).mean()


def r1_penalty(discriminator: Callable[[Tensor], Tensor], real_images: Tensor) -> Tensor:
    """Mean ‖∇D(y)‖² over real images y (Mescheder et al., 2018)."""
    real_images = real_images.detach().requires_grad_()
    with enable_double_backward():
        logits = discriminator(real_images)
    (gradient,) = torch.autograd.grad(logits.sum(), real_images, create_graph=True)
    return gradient.square().sum((1, 2, 3)).mean()


def clip_per_sample_gradients(gradient: Tensor) -> Tensor:
    """Clip each sample's gradient norm to 2 times the median norm of the batch."""
    norms = gradient.square().sum((1, 2, 3), keepdim=True).sqrt()
    median = norms.flatten().sort().values[len(norms) // 2]
    return gradient * (2 * median / (norms + 1e-12)).clamp(max=1)
