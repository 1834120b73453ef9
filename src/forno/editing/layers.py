"""Layers that add or remove the pieces of one attribute.

Each `image` is 1×3×S×S and shows the object at `SAMPLE_VIEW`. `region` is a boolean mask, at the
segmenter's size, of the pixels that the edit applies to.
"""

import math
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from forno.editing.compositing import Layer
from forno.imaging.conversion import resize_images
from forno.imaging.filters import box_blur, dilate, estimate_alpha, interpolate_holes
from forno.imaging.geometry import make_pixel_grid, sample_grid
from forno.models.color_ranking import estimate_density, quantize_colors
from forno.models.segmenter import INTERIOR_RADIUS, MATTING_RADIUS, Segmenter

COVERAGE_RANGE = (0.12, 0.22)  # of the object's interior
MIN_PIECE_AREA, MAX_PIECE_AREA = 4e-4, 0.02  # likewise; a larger piece is likely several, merged
POSITION_COUNT, SUFFICIENT_CONTRAST = 24, 0.5  # candidates for each piece; a distance in [−1, 1]
SHADOW_OPACITY = 0.3
SEED_QUANTILE, MIN_SEED_LOGIT = 0.98, -5.0
COLOR_TOLERANCE = 9  # in histogram bins: this distance from the samples' pieces costs one logit
OFFSET_COUNT, MATCHING_STRIDE = 240, 4
GENERATED_SOURCE_COUNT, GENERATED_COST, UNUSABLE_COST = 3, 0.2, 0.8


class Piece(NamedTuple):
    score: float
    sample_index: int
    window: tuple[slice, slice]
    alpha: Tensor  # within `window`


def add_pieces(image: Tensor, segmenter: Segmenter, region: Tensor, amount: float) -> Layer:
    """Scatter the best pieces of the segmenter's samples over `image`, relit and with shadows."""
    image, interior = resize_images(image, segmenter.size), segmenter.radius < INTERIOR_RADIUS
    highlights = _measure_highlights(segmenter.samples, interior)
    exposure = (_measure_highlights(image, interior) / highlights) ** 0.6
    relit, background = (segmenter.samples + 1) * exposure - 1, box_blur(image, 0.02)[0]
    pieces = sorted(_find_pieces(segmenter), key=lambda piece: -piece.score)
    color, alpha = torch.zeros_like(image), torch.zeros_like(image[:, :1])
    is_blocked, rng = ~interior, torch.Generator().manual_seed(0)
    coverage = min(max(segmenter.coverage, COVERAGE_RANGE[0]), COVERAGE_RANGE[1])
    remaining_area = amount * coverage * (interior & region).sum()
    # The better pieces are used twice, the second time rotated by 180°, before the worse ones.
    for (_, index, source, piece), axes in product(pieces, [(), (-2, -1)]):
        if remaining_area <= 0:
            break
        pixels, piece = (relit[index, :, *source] * piece).flip(axes), piece.flip(axes)
        contrast = (background - (pixels.sum((1, 2)) / piece.sum())[:, None, None]).norm(dim=0)
        if window := _find_position(piece, is_blocked, region, contrast, rng):
            is_blocked[window] |= piece > 0
            remaining_area -= piece.sum()
            color[0, :, *window] += pixels
            alpha[0, 0, *window] += piece
    shading = box_blur(box_blur(image.mean(1, keepdim=True) + 1.2, 0.08), 0.08)
    shading = (shading / shading[..., interior].median()).sqrt().clamp(0.7, 1.15)
    shadow = SHADOW_OPACITY * box_blur(alpha.roll(1, 2), 0.004) * (1 - alpha)
    return Layer((color + alpha) * shading - alpha - shadow, alpha + shadow)


def _find_position(
    piece: Tensor, is_blocked: Tensor, region: Tensor, contrast: Tensor, rng: torch.Generator
) -> tuple[slice, slice] | None:
    """Return a random free window that puts most of `piece` in `region`, preferably visibly."""
    (height, width), mask, windows = piece.shape, piece > 0, []
    limits = torch.tensor(is_blocked.shape) - torch.tensor(piece.shape) + 1
    for top, left in (torch.rand(POSITION_COUNT, 2, generator=rng) * limits).long().tolist():
        window = slice(top, top + height), slice(left, left + width)
        if not is_blocked[window][mask].any() and region[window][mask].float().mean() > 0.5:
            windows.append(window)
    return max(
        windows, key=lambda w: min(float(contrast[w].mean()), SUFFICIENT_CONTRAST), default=None
    )


def _find_pieces(segmenter: Segmenter) -> list[Piece]:
    """Return the samples' connected components. Confident, convex and large ones score highest."""
    pieces, total_area = [], float((segmenter.radius < INTERIOR_RADIUS).sum())
    alphas = segmenter.alphas[:, 0] * (segmenter.radius < 1)
    for index, (alpha, logits) in enumerate(zip(alphas, segmenter.logits, strict=True)):
        # Matting drops highlights and pale centers, which belong to the piece around them.
        mask = ndimage.binary_fill_holes(ndimage.binary_closing(alpha > 0.4))
        mask = ndimage.binary_opening(mask)
        alpha = alpha.maximum(torch.from_numpy(ndimage.binary_erosion(mask)))
        labels = ndimage.grey_dilation(ndimage.label(mask)[0], 3)  # with the antialiased edge
        for label, window in enumerate(ndimage.find_objects(labels), 1):
            piece = alpha[window] * torch.from_numpy(labels[window] == label)
            if (area := float(piece.sum())) > MIN_PIECE_AREA * total_area:
                confidence = float((logits[0][window] * piece).sum()) / area
                size = -abs(math.log(area / (MAX_PIECE_AREA * total_area)))
                perimeter = sum(float(piece.diff(dim=axis).abs().sum()) for axis in (0, 1))
                compactness = 4 * math.sqrt(area) / max(perimeter, 1)
                pieces.append(Piece(confidence / 2 + size + 5 * compactness, index, window, piece))
    return pieces


def _measure_highlights(images: Tensor, interior: Tensor) -> Tensor:
    """Estimate each image's illuminant, N×3×1×1, from the object's bright pixels."""
    return images[..., interior].quantile(0.9, 2)[..., None, None] + 1.3


def remove_pieces(image: Tensor, segmenter: Segmenter, region: Tensor, amount: float) -> Layer:
    """Inpaint the fraction `amount` of the attribute's pieces, at the resolution of `image`."""
    small, size = resize_images(image, segmenter.size), image.shape[-1]
    holes = _find_holes(small, segmenter)
    labels = torch.from_numpy(ndimage.label(holes[0, 0])[0])
    selected = holes * region * (labels * 0.618 % 1 < amount)  # a low-discrepancy sequence
    fill, offsets = _copy_texture(interpolate_holes(small, 1 - holes), holes, segmenter)
    detail = (image - resize_images(small, size)) * (1 - resize_images(holes, size))
    grid = make_pixel_grid(size, image) - F.interpolate(offsets, size).permute(0, 2, 3, 1)
    fill = resize_images(fill, size) + sample_grid(detail, grid, "nearest", "zeros")
    alpha = resize_images((1.5 * box_blur(selected, 0.004)).clamp(0, 1), size)
    return Layer(fill * alpha, alpha)


def _find_holes(image: Tensor, segmenter: Segmenter) -> Tensor:
    """Return a mask that covers the attribute's pieces with a margin."""
    # Real pieces can be larger than generated ones, so a zoomed-out copy is segmented too.
    margin, interior = segmenter.size // 4, segmenter.radius[::2, ::2] < INTERIOR_RADIUS
    zoomed = resize_images(F.pad(image, [margin] * 4, "reflect"), segmenter.size)
    logits, zoomed_logits = segmenter.predict_logits(torch.cat([image, zoomed])).split(1)
    logits = logits.maximum(F.pad(resize_images(zoomed_logits, 6 * margin), [-margin] * 4))
    is_confident = logits > 0
    bins, logits = quantize_colors(image), F.avg_pool2d(logits, 2)[0, 0]
    is_piece = segmenter.alphas[:, 0, ::2, ::2] * interior > 0.5
    expected_color = quantize_colors(segmenter.samples)[is_piece].median(0).values
    logits -= (bins[0] - expected_color).square().sum(2) / COLOR_TOLERANCE**2
    # The most confident pixels give the pieces' color in this photo, which finds the other pieces.
    threshold = logits[interior].quantile(SEED_QUANTILE).clamp(min=MIN_SEED_LOGIT)
    if not (seeds := interior & (logits >= threshold)).any():
        return torch.zeros_like(image[:, :1])
    seed_density, density = (
        estimate_density(bins[:, mask])[*bins.unbind(3)] + 1e-9 for mask in (seeds, interior)
    )
    scores = 2 * (seed_density / density).log().clamp(max=1.5) + 0.4 * (logits - threshold) + 2
    holes = resize_images(box_blur(scores[None].clamp(-4, 4), 1 / 128), segmenter.size) > 0
    holes = (holes | is_confident) & (segmenter.radius < INTERIOR_RADIUS + 0.07)
    holes = estimate_alpha(image, holes.float(), MATTING_RADIUS) > 0.25
    holes = torch.from_numpy(ndimage.binary_fill_holes(holes[0, 0]))[None, None]
    return dilate(holes.float(), 0.012) * (segmenter.radius < 0.98)


def _copy_texture(image: Tensor, holes: Tensor, segmenter: Segmenter) -> tuple[Tensor, Tensor]:
    """Fill `holes` from the translated source that matches best around each pixel.

    The sources are `image` and, where it has too little texture left, the smoothest generated
    images that lack the attribute. Also returns the translations, as 1×2×H×W grid offsets.
    """
    size, rng = image.shape[-1], torch.Generator().manual_seed(0)
    interior, generated = segmenter.radius < INTERIOR_RADIUS, segmenter.negatives
    generated = generated[generated[..., interior].std(2).sum(1).argsort()[:GENERATED_SOURCE_COUNT]]
    details, generated_details = (x - box_blur(x, 0.06) for x in (image, generated))
    is_known = interior & (holes[0, 0] == 0)
    contrast = details[..., is_known].std() / generated_details[..., interior].std()
    generated = image - details + contrast.nan_to_num().clamp(max=2) * generated_details
    sources = torch.cat([image, generated])
    penalties = torch.cat(
        [UNUSABLE_COST * holes, torch.full_like(generated[:, :1], GENERATED_COST)]
    )
    penalties = penalties.masked_fill(~interior, UNUSABLE_COST)
    maps = F.avg_pool2d(torch.cat([sources, penalties], 1), MATCHING_STRIDE)
    limit = size // (3 * MATCHING_STRIDE)
    offsets = torch.randint(-limit, limit + 1, (OFFSET_COUNT, 2), generator=rng)
    source_indices = torch.arange(OFFSET_COUNT) % (3 * len(sources))
    source_indices[source_indices >= len(sources)] = 0
    pairs = zip(source_indices, offsets.tolist(), strict=True)
    shifted = torch.stack([maps[index].roll(offset, (2, 1)) for index, offset in pairs])
    error = (shifted[:, :3] - maps[:1, :3]).square().sum(1, keepdim=True)
    is_hole = F.avg_pool2d(holes, MATCHING_STRIDE)
    costs = error * (1 - 0.7 * is_hole) + shifted[:, 3:] * is_hole
    best = box_blur(box_blur(costs, 0.045), 0.045).argmin(0)
    fill, offsets = torch.zeros_like(image), MATCHING_STRIDE * offsets
    for index in best[is_hole[0] > 0].unique().tolist():
        weight = resize_images((best == index)[None].float(), size)
        shifted = sources[source_indices[index]].roll(offsets[index].tolist(), (2, 1))
        fill += weight * (shifted - image)
    fill += image
    # As in Poisson blending, the mismatch at the border of a hole is interpolated over it.
    fill += interpolate_holes(image - fill, 1 - holes)
    return fill, 2 / size * offsets[best].permute(0, 3, 1, 2)
