"""3×3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), for CPUs.

Each 4×4 tile of the output is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for the kernel g and the input window d.
The sum over channels is then one matrix product for each interpolation point. In place of 144
multiplications per tile, stride 1 (padding 1) takes 36, and stride 2 (no padding) takes 81.

The transforms are sparse matrices whose columns are the pixels of channels-last maps.
`embedding_bag` applies one in a single pass, including the padding and the change of layout.
"""

import math
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_SIZE = 4
CHUNK_TILE_COUNT = 512  # batches are split, which bounds the index tables and temporary tensors

Operand = Literal["input", "kernel", "output"]  # of the convolution that is not transposed


def count_tiles(length: int) -> int:
    return -(-length // TILE_SIZE)


def _make_toom_cook_matrices(points: list[float], tap_count: int) -> list[Tensor]:
    """Return Bᵀ, G and A of the 1D algorithm that interpolates at `points` and at infinity."""
    nodes = torch.tensor(points, dtype=torch.float64)
    window, kernel, output = (
        torch.cat([nodes[:, None] ** torch.arange(count), torch.eye(count)[-1:]])
        for count in (len(points) + 1, tap_count, TILE_SIZE)
    )
    return [F.hardshrink(window.inverse().T, 1e-9), kernel, output]


@cache
def _make_matrices(stride: int) -> dict[Operand, Tensor]:
    """Return the 1D transform of each operand, as points×pixels."""
    if stride == 1:  # these points have a smaller rounding error than ±1 and ±2
        window, kernel, output = _make_toom_cook_matrices([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], 3)
        return {"input": window, "kernel": kernel, "output": output}
    # Polyphase form: the even pixels have a filter of two taps, and the odd pixels of one.
    window, kernel, output = _make_toom_cook_matrices([0, 1, -1, 1 / 2], 2)
    return {
        "input": torch.block_diag(window, torch.eye(4))[:, [0, 5, 1, 6, 2, 7, 3, 8, 4]],
        "kernel": torch.block_diag(kernel, torch.ones(4, 1))[:, [0, 2, 1]],
        "output": torch.cat([output, torch.eye(4)]),
    }


def _list_coefficients(operand: Operand, stride: int, length: int) -> list[Tensor]:
    """Return the tile, point, pixel and value of each non-zero coefficient along one axis."""
    matrix = _make_matrices(stride)[operand]
    step, padding = (TILE_SIZE * stride, 2 - stride) if operand == "input" else (TILE_SIZE, 0)
    tile_count = count_tiles(length // stride if operand == "input" else length)
    tile, point, offset = matrix.expand(tile_count, -1, -1).nonzero().T
    pixel = tile * step + offset - padding
    is_inside = (pixel >= 0) & (pixel < length)
    return [values[is_inside] for values in (tile, point, pixel, matrix[point, offset])]


class _SparseTransform(NamedTuple):
    """A matrix in CSR format."""

    offsets: Tensor
    columns: Tensor
    values: Tensor

    def multiply(self, rows: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns, rows, self.offsets, mode="sum", per_sample_weights=self.values,
            include_last_offset=True,
        )  # fmt: skip


@lru_cache(maxsize=128)
def _build_transform(
    operand: Operand, stride: int, shape: tuple[int, ...], dtype: torch.dtype, is_adjoint: bool
) -> _SparseTransform:
    """Map N×H×W pixels (`shape`) to tiles×points, or with `is_adjoint`, points×tiles to pixels."""
    image_count, height, width = shape
    tile_y, point_y, y, value_y = (v[:, None] for v in _list_coefficients(operand, stride, height))
    tile_x, point_x, x, value_x = _list_coefficients(operand, stride, width)
    tiles_per_row, points_per_axis = int(tile_x.max()) + 1, len(_make_matrices(stride)[operand])
    tile, point = tile_y * tiles_per_row + tile_x, point_y * points_per_axis + point_x
    pixel, tiles_per_image = y * width + x, int(tile.max()) + 1
    # Pad both counts to odd numbers with zeros: strides of large powers of 2 alias in the cache.
    point_count = points_per_axis**2 | 1
    tile_count = image_count * tiles_per_image | (operand != "kernel")
    if is_adjoint:
        rows, rows_per_image = pixel, height * width
        columns, columns_per_image = point * tile_count + tile, tiles_per_image
    else:
        rows, rows_per_image = tile * point_count + point, tiles_per_image * point_count
        columns, columns_per_image = pixel, height * width
    order = rows.flatten().argsort(stable=True)
    columns = columns.flatten()[order] + columns_per_image * torch.arange(image_count)[:, None]
    counts = rows.flatten().bincount(minlength=rows_per_image).repeat(image_count)
    counts = F.pad(counts, (1, 0 if is_adjoint else tile_count * point_count - len(counts)))
    values = (value_y * value_x).flatten()[order].to(dtype).repeat(image_count)
    return _SparseTransform(counts.cumsum(0).int(), columns.flatten().int(), values)


def _transform(maps: Tensor, operand: Operand, stride: int) -> Tensor:
    """Map N×C×H×W to points×tiles×C."""
    pixels, point_count = maps.permute(0, 2, 3, 1), len(_make_matrices(stride)[operand]) ** 2
    matrix = _build_transform(operand, stride, pixels.shape[:3], maps.dtype, False)
    rows = matrix.multiply(pixels.detach().contiguous().flatten(0, 2))
    return rows.unflatten(0, (-1, point_count | 1)).transpose(0, 1)[:point_count]


def _transform_adjoint(points: Tensor, operand: Operand, stride: int, *shape: int) -> Tensor:
    """Map points×tiles×C to N×C×H×W, where `shape` is N, H and W."""
    matrix = _build_transform(operand, stride, shape, points.dtype, True)
    return matrix.multiply(points.flatten(0, 1)).unflatten(0, shape).permute(0, 3, 1, 2)


def convolve(
    x: Tensor, weight: Tensor, stride: int, transposed: bool, *, bias: Tensor | None = None,
    needs_output: bool = True, cotangent: Tensor | None = None,
) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
    """Return the convolution y of `x`, and the gradient of ⟨y, `cotangent`⟩ for `weight`.

    Both are optional, and they share the transform of `x`. With a `stride` of 2, the larger of
    `x` and y must have an odd height and width.
    """
    source: Operand = "output" if transposed else "input"
    target: Operand = "input" if transposed else "output"
    size = [n * stride + stride - 1 if transposed else n // stride for n in x.shape[2:]]
    tiles_per_image = math.prod(map(count_tiles, x.shape[2:] if transposed else size))
    chunk_size = max(1, CHUNK_TILE_COUNT // tiles_per_image)
    kernels = _transform(weight, "kernel", stride) if needs_output else None
    outputs, output, gradient = [], None, None
    for start in range(0, len(x), chunk_size):
        chunk = x[start : start + chunk_size]
        points = _transform(chunk, source, stride)
        if kernels is not None:
            products = points @ (kernels if transposed else kernels.mT)
            output = _transform_adjoint(products, target, stride, len(chunk), *size)
            outputs.append(output if bias is None else output.add_(bias[:, None, None]))
        if cotangent is not None:
            other = _transform(cotangent[start : start + chunk_size], target, stride)
            left, right = (points.mT, other) if transposed else (other.mT, points)
            gradient = left @ right if gradient is None else gradient.baddbmm_(left, right)
    if gradient is not None:
        gradient = _transform_adjoint(gradient, "kernel", stride, len(weight), 3, 3)
    return torch.cat(outputs) if len(outputs) > 1 else output, gradient
