"""A ranking of generated pixels by color, which gives the segmenter its positive examples."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from forno.imaging.conversion import resize_images
from forno.imaging.filters import box_blur

BINS_PER_UNIT, BIN_COUNT, KERNEL_SIGMA = (12, 32, 16), 61, 2  # the density estimate's histogram
DENSITY_FLOOR = 1e-5  # per bin: it limits the ratio for colors that no negative has
MODE_COUNT, MODE_SIGMA = 4, 7  # in bins
PASTED_FRACTION = 0.08  # of the interior
LOGIT_MARGIN = 2.5  # by which the classifier must prefer a later mode to the highest one


def compute_log_colors(images: Tensor) -> Tensor:
    """Return log intensity and two chromaticities, at half the resolution of `images`."""
    red, green, blue = (F.avg_pool2d(images, 2) + 1.1).log().unbind(1)
    return torch.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], 1)


def rank_pixels(
    positives: Tensor,
    negatives: Tensor,
    interior: Tensor,
    classify: Callable[[Tensor], Tensor] | None,
) -> Tensor:
    """Return N×1×S×S scores, high at the color that is most specific to the N `positives`.

    Correlated colors are specific too, such as the sauce that comes with basil. So the pixels of
    each mode of the density ratio are pasted on `negatives`, and `classify`, which maps images to
    the attribute's logits, selects the mode.
    """
    size, interior = positives.shape[-1], interior[::2, ::2]
    bins, negative_bins = map(quantize_colors, (positives, negatives))
    densities = [estimate_density(x[:, interior])[*bins.unbind(3)] for x in (bins, negative_bins)]
    ratios = ((densities[0] + 1e-9) / (densities[1] + DENSITY_FLOOR)).log() - 100 * ~interior
    rankings, remaining = [], ratios.clone()
    for _ in range(MODE_COUNT):
        mode = bins.flatten(0, 2)[remaining.argmax()]
        distances = (bins - mode).square().sum(3) / MODE_SIGMA**2
        rankings.append(resize_images((ratios - distances)[:, None], size))
        remaining[distances < 4] = -100
    if classify is None:
        return rankings[0]
    logits, pasted_count = [], int(PASTED_FRACTION * 4 * interior.sum())
    for ranking in (x[::2] for x in rankings):
        thresholds = ranking.flatten(1).topk(pasted_count).values[:, -1, None, None, None]
        images = positives[::2].where(ranking >= thresholds, negatives[: len(ranking)])
        logits.append(float(classify(images).mean()))
    logits[0] += LOGIT_MARGIN
    return rankings[np.argmax(logits)]


def quantize_colors(images: Tensor) -> Tensor:
    """Return N×S/2×S/2×3 histogram indices."""
    colors = box_blur(compute_log_colors(images), 1 / 128).permute(0, 2, 3, 1)
    bins = (colors * torch.tensor(BINS_PER_UNIT)).round().long() + BIN_COUNT // 2
    return bins.clamp(0, BIN_COUNT - 1)


def estimate_density(bins: Tensor) -> Tensor:
    """Return the smoothed, normalized histogram of the N×P×3 `bins`."""
    counts = np.histogramdd(bins.flatten(0, 1).numpy(), BIN_COUNT, [(0, BIN_COUNT)] * 3)[0]
    return torch.from_numpy(ndimage.gaussian_filter(counts / counts.sum(), KERNEL_SIGMA)).float()
