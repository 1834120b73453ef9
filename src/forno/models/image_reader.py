"""Batched inference from uint8 images to attribute values."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import expit
from torch import Tensor

from forno.attributes import Attribute
from forno.imaging.conversion import limit_resolution, uint8_to_tensor
from forno.progress import Progress, ignore_progress
from forno.runtime.device import Runtime

BATCH_SIZE = 64


class ImageReader:
    """Predicts `attributes` with `forward`, from images downscaled to at most `size` pixels.

    `forward` returns logits for binary attributes and (value − center) ÷ scale for the others.
    Without `normalization`, which is (center, scale), it returns the final values.
    """

    task = "Classifying"

    def __init__(
        self,
        forward: Callable[[Tensor], Tensor],
        attributes: Sequence[Attribute],
        runtime: Runtime,
        size: int | None = None,
        normalization: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        self.attributes, self.runtime = tuple(attributes), runtime
        self._forward, self._max_size, self._normalization = forward, size, normalization

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.attributes)} attributes>"

    def read(self, pixels: np.ndarray, progress: Progress = ignore_progress) -> np.ndarray:
        """Map N×S×S×3 uint8 to N×A probabilities, and continuous values in their own units."""
        outputs = run_in_batches(
            self._forward, pixels, self.runtime, self.task, progress, self._max_size
        )
        if self._normalization is None:
            return outputs
        center, scale = np.array(self._normalization, np.float64)  # float32 sigmoids tie at 1
        return apply_sigmoid(self.attributes, outputs * scale + center)


def apply_sigmoid(attributes: Sequence[Attribute], outputs: np.ndarray) -> np.ndarray:
    """Convert the binary attributes' logits among N×A `outputs` to probabilities."""
    return np.where([attribute.is_binary for attribute in attributes], expit(outputs), outputs)


@torch.no_grad()
def run_in_batches(
    network: Callable[[Tensor], Tensor],
    pixels: np.ndarray,
    runtime: Runtime,
    task: str,
    progress: Progress,
    size: int | None = None,
) -> np.ndarray:
    """Return `network`'s output for N×S×S×3 uint8 `pixels`, downscaled to at most `size`."""
    outputs = []
    for start in range(0, len(pixels), BATCH_SIZE):
        batch = runtime.to_device(torch.tensor(pixels[start : start + BATCH_SIZE]))
        outputs.append(network(limit_resolution(uint8_to_tensor(batch), size)))
        progress(task, start / len(pixels))
    return torch.cat(outputs).cpu().numpy()
