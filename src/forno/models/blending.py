"""Generation with attributes by region: one pass for each cell of the regions, blended."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from forno.imaging.conversion import resize_images
from forno.imaging.filters import box_blur
from forno.imaging.geometry import make_object_grid, make_object_mask, sample_grid
from forno.nets.generator import Generator

if TYPE_CHECKING:
    from forno.models.gan import Model

SEAM_RADIUS = 0.02  # in widths of the mask
MIN_BLEND_RESOLUTION = 16  # coarser feature maps cannot resolve a region
LABEL_GAIN = 1.5  # a region shows fewer pieces than a whole object, so they must be more distinct


def project_masks(masks: Sequence[np.ndarray], view: Tensor | None, size: int) -> Tensor:
    """Return K×1×size×size weights. With a 1×4 `view`, the masks span the object's bounding box."""
    weights = box_blur(torch.tensor(np.stack(masks))[:, None].float(), SEAM_RADIUS)
    if view is None:
        return resize_images(weights, size)
    grid = make_object_grid(view.cpu(), size).expand(len(masks), -1, -1, -1)
    return sample_grid(weights, grid, "bilinear", "border") * make_object_mask(view.cpu(), size)


def synthesize_cells(
    model: "Model", values: Tensor, masks: Sequence[np.ndarray], w: Tensor,
    noise: Sequence[Tensor], truncation: float,
) -> Tensor:  # fmt: skip
    """Return one image. Row 0 of `values` is its background, and row k + 1 fills `masks[k]`."""
    if not masks:
        return model.synthesize(values, w, noise, truncation)
    view = model.conditions.select_view(values[:1])
    weights = project_masks(masks, view, model.size).to(w.device)

    def blend(background: Tensor, cells: Tensor) -> Tensor:
        cell_weights = resize_images(weights, cells.shape[-1]).to(cells.dtype)
        return background + (cell_weights * (cells - background)).sum(0, keepdim=True)

    background_features: list[Tensor] = []

    def record_features(x: Tensor) -> Tensor:
        background_features.append(x)
        return x

    def blend_features(x: Tensor) -> Tensor:
        """Give each cell's next block the same input, so that shapes continue across seams."""
        background = background_features.pop(0)
        if x.shape[-1] < MIN_BLEND_RESOLUTION:
            return x
        return blend(background, x).expand_as(x).contiguous(memory_format=torch.channels_last)

    def synthesize(rows: Tensor, hook: Callable[[Tensor], Tensor]) -> Tensor:
        options = {"hook": hook} if isinstance(model.generator, Generator) else {}
        batch_w, *batch_noise = (x.repeat_interleave(len(rows), 0) for x in (w, *noise))
        return model.synthesize(rows, batch_w, batch_noise, truncation, **options)

    # A batch rounds differently, and the background must equal the plain request's exactly.
    background, cells = synthesize(values[:1], record_features), values[1:]
    if view is not None:  # without an object, the attributes are unlikely to be pieces
        gains = [1 if attribute.category else LABEL_GAIN for attribute in model.attributes]
        cells = values[:1].lerp(cells, values.new_tensor(gains))
    return blend(background, synthesize(cells, blend_features))
