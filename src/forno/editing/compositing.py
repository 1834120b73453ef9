"""Low-resolution layers, and their composition over a photo at its own size."""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from forno.imaging.conversion import image_to_tensor
from forno.imaging.filters import box_blur
from forno.imaging.geometry import make_pixel_grid, sample_grid, view_to_ellipse

MIN_CHANGE, FULL_CHANGE = 0.08, 0.3  # color differences, in [−1, 1], that give alpha 0 and 1
CHANGE_BLUR, SEAM_WIDTH = 1 / 64, 1 / 16  # in layer widths


class Box(NamedTuple):
    """A rectangle in fractions of a photo's width and height. It may extend beyond the photo."""

    left: float = 0
    top: float = 0
    right: float = 1
    bottom: float = 1

    def locate_object(self, view: Tensor, aspect: float = 1) -> "Box":
        """Return the bounding box of the object at this box's `view`, `aspect` times as high."""
        center, radii = (x[0].numpy(force=True) for x in view_to_ellipse(view))
        corners = (center + np.outer([-1, 1], radii * [1, aspect]) + 1) / 2
        return Box(*(self[:2] + corners * np.subtract(self[2:], self[:2])).ravel().tolist())

    def invert(self) -> "Box":
        """Return the whole photo, in fractions of this box."""
        corners = (np.array([[0], [1]]) - self[:2]) / np.subtract(self[2:], self[:2])
        return Box(*corners.ravel().tolist())


class Layer(NamedTuple):
    """Maps a pixel x to x · (1 − alpha) + color. `color` is 1×3×S×S and `alpha` is 1×1×S×S."""

    color: Tensor
    alpha: Tensor

    def multiply(self, weights: Tensor) -> "Layer":
        return Layer(self.color * weights, self.alpha * weights)


def _find_overlap(
    box: Box, size: tuple[int, int], source_size: tuple[int, int]
) -> tuple[tuple[slice, slice], tuple[int, int], tuple[float, float, float, float]]:
    """Stretch a source over `box`. Return the covered slices, their size, and the source box."""
    corners = np.reshape(box, (2, 2)) * size
    pixels = np.array([np.ceil(corners[0] - 1e-6), corners[1] + 1e-6]).astype(int).clip(0, size)
    source = ((pixels - corners[0]) / (corners[1] - corners[0])).clip(0, 1) * source_size
    (left, top), (right, bottom) = pixels.tolist()
    return np.s_[top:bottom, left:right], (right - left, bottom - top), tuple(source.ravel())


def crop_box(photo: Image.Image, box: Box, size: int) -> Tensor:
    """Return `box` as a 1×3×size×size image. Beyond its edges, the photo is reflected."""
    (rows, columns), shape, source = _find_overlap(box.invert(), (size, size), photo.size)
    if min(shape) < 1:
        return torch.zeros(1, 3, size, size)
    pixels = np.asarray(photo.resize(shape, Image.Resampling.BICUBIC, source))
    padding = [(rows.start, size - rows.stop), (columns.start, size - columns.stop), (0, 0)]
    return image_to_tensor(np.pad(pixels, padding, "reflect"))


def composite_layer(photo: Image.Image, layer: Layer, box: Box) -> Image.Image:
    """Return `photo` with `layer` stretched over `box`. Where the layer is 0, no pixel changes."""
    region, shape, source = _find_overlap(box, photo.size, (layer.alpha.shape[-1],) * 2)
    if min(shape) < 1:
        return photo

    def resize(plane: Tensor) -> np.ndarray:
        image = Image.fromarray(plane.numpy(force=True))
        return np.asarray(image.resize(shape, Image.Resampling.BICUBIC, source))

    pixels, transparency = np.array(photo), 1 - resize(layer.alpha[0, 0])
    for channel, plane in enumerate(127.5 * (layer.color + layer.alpha)[0]):
        blended = pixels[*region, channel] * transparency + resize(plane)
        pixels[*region, channel] = blended.round().clip(0, 255)
    return Image.fromarray(pixels)


def make_difference_layer(before: Tensor, after: Tensor, frame: Box) -> Layer:
    """Return `after` where it differs much from `before`, and only their difference elsewhere."""
    change = box_blur((after - before).square().mean(1, keepdim=True), CHANGE_BLUR).sqrt()
    alpha = ((change - MIN_CHANGE) / (FULL_CHANGE - MIN_CHANGE)).clamp(0, 1)
    # Fade out at the edges of `frame` that lie inside the photo.
    grid = make_pixel_grid(after.shape[-1], after)
    is_inner = torch.tensor([frame.left, frame.top, 1 - frame.right, 1 - frame.bottom]) > 1e-3
    distances = torch.cat([1 + grid, 1 - grid], 2).masked_fill(~is_inner, math.inf).amin(2)
    layer = Layer(after - (1 - alpha) * before, alpha)
    return layer.multiply((distances / SEAM_WIDTH).clamp(max=1))


def warp_photo(
    photo: Image.Image, source: Box, target: Box, fill: Tensor, frame: Box
) -> Image.Image:
    """Map `source` to `target`. Uncovered pixels come from `fill`, an image of `frame`."""
    scale = np.subtract(source[2:], source[:2]) / np.subtract(target[2:], target[:2])
    shift = source[:2] - scale * target[:2]
    extent = tuple((np.array([shift, shift + scale]) * photo.size).ravel())
    warped = photo.transform(photo.size, Image.Transform.EXTENT, extent, Image.Resampling.BICUBIC)
    grid = (make_pixel_grid(fill.shape[-1], fill)[None] + 1) / 2
    coordinates = grid * fill.new_tensor(scale) + fill.new_tensor(shift)
    visible = ((coordinates - 0.5).abs().amax(3) <= 0.5)[None].float()
    alpha = 1 - visible * (2 * box_blur(visible, SEAM_WIDTH) - 1).clamp(0, 1)
    start, end = fill.new_tensor(frame).view(2, 2)
    fill = sample_grid(fill, 2 * (grid - start) / (end - start) - 1, "bilinear", "border")
    return composite_layer(warped, Layer(fill * alpha, alpha), Box())
