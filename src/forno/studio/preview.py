"""Low-resolution previews, which skip a generator's high-resolution blocks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from forno.imaging.conversion import resize_images
from forno.models.gan import Model
from forno.nets.generator import Generator

PREVIEW_SIZE, CACHE_SIZE = 64, 32
CALIBRATION_IMAGE_COUNT, RIDGE_PENALTY = 8, 1e-3


class PreviewModel(Model):
    """Approximates the images of `model`, downscaled to `PREVIEW_SIZE`.

    Training need not constrain the RGB output of an intermediate block. So the colors that the
    skipped blocks would add are regressed on the features of the last block that runs.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model.generator, model.conditions, model.runtime, model.training)
        seeds = range(CALIBRATION_IMAGE_COUNT)
        extremes = [{a.name: a.high} for a in model.attributes[model.conditions.content_slice]]
        requests = [extremes[i * len(extremes) // len(seeds)] if extremes else {} for i in seeds]
        values = model.resolve_requests(requests, seeds)
        rgb, features = self._run_blocks(
            values, model.sample_latents(seeds), model.sample_noise(seeds)
        )
        targets = resize_images(2 * model.generate_batch(requests) - 1, self.size) - rgb.cpu()
        x, y = (maps.movedim(1, -1).flatten(0, 2).cpu().double() for maps in (features, targets))
        gram = x.T @ x
        gram += RIDGE_PENALTY * gram.diagonal().mean() * torch.eye(len(gram))
        self._color_weights = torch.linalg.solve(gram, x.T @ y).float().to(rgb.device)
        self._cache: dict[tuple[Any, ...], Tensor] = {}  # least recently used first

    @property
    def size(self) -> int:
        return PREVIEW_SIZE

    def synthesize(
        self, values: Tensor, w: Tensor, noise: Sequence[Tensor], truncation: float = 1.0,
        **options: Any,
    ) -> Tensor:  # fmt: skip
        """Ignore the hook that blends regions' features, so that a stroke only changes the masks.

        The image of each region is then cached, and painting needs no generator pass.
        """
        images = []
        for rows in zip(*(x.split(1) for x in (values, w, *noise)), strict=True):
            key = (truncation, *(row.numpy(force=True).tobytes() for row in rows[:3]))
            if (image := self._cache.pop(key, None)) is None:
                rgb, features = self._run_blocks(rows[0], rows[1], rows[2:], truncation)
                image = rgb + (features.movedim(1, -1) @ self._color_weights).movedim(-1, 1)
            self._cache[key] = image
            images.append(image)
        self._cache = dict(list(self._cache.items())[-CACHE_SIZE:])
        return torch.cat(images)

    def _run_blocks(self, *inputs: Any) -> tuple[Tensor, Tensor]:
        """Return the RGB output at `size`, and the regression's inputs: RGB, features and 1."""
        outputs = []

        def record_output(x: Tensor) -> Tensor:
            outputs.append(x)
            return x

        rgb = super().synthesize(*inputs, size=self.size, hook=record_output)
        return rgb, torch.cat([rgb, outputs[-1].float(), torch.ones_like(rgb[:, :1])], 1)


def build_preview_model(model: Model) -> Model:
    """Return `model` itself if it is a baseline, or no larger than a preview."""
    has_preview = isinstance(model.generator, Generator) and model.size > PREVIEW_SIZE
    return PreviewModel(model) if has_preview else model
