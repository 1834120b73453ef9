"""Conversions between image tensors (N×3×H×W, −1 to 1), uint8 arrays and Pillow images."""

import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from forno.runtime.device import run_without_mps
from forno.storage.atomic import atomic_write

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def uint8_to_tensor(pixels: Tensor) -> Tensor:
    """Convert N×H×W×3 uint8 to a channels-last batch."""
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1


def image_to_tensor(image: Image.Image | np.ndarray) -> Tensor:
    """Convert one RGB image to a batch of one."""
    return uint8_to_tensor(torch.tensor(np.asarray(image))[None])


def tensor_to_images(batch: Tensor) -> list[Image.Image]:
    pixels = ((batch + 1) * 127.5).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)
    return [Image.fromarray(image) for image in pixels.cpu().numpy()]


def save_png(image: Image.Image, file: Path | BinaryIO) -> None:
    """Use Huffman coding only: generated images have no repeated strings for LZ77 to match."""
    image.save(file, "PNG", compress_level=1, compress_type=zlib.Z_HUFFMAN_ONLY)


def save_image(image: Image.Image, path: Path, *, durable: bool = True) -> None:
    """Write `image` atomically, in the format of the suffix of `path`."""
    with atomic_write(path, durable=durable) as temporary_path:
        if path.suffix.lower() == ".png":
            save_png(image, temporary_path)
        else:
            image.save(temporary_path, quality=92)


def limit_resolution(images: Tensor, size: int | None) -> Tensor:
    """Downscale to at most `size`: networks trained on small images mispredict sharp ones."""
    if size and size < images.shape[-1]:
        return resize_images(images, size, "bicubic")
    return images


def resize_images(images: Tensor, size: int | tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Resize, with antialiasing if downscaling, for which MPS has no backward kernel."""
    if images.shape[-1] <= (size if isinstance(size, int) else size[1]):
        return F.interpolate(images, size, mode=mode)
    return run_without_mps(F.interpolate, images, size=size, mode=mode, antialias=True)
