"""The 2020 paper's Figures 7 and 9."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import torch
from torch import Tensor

from forno.data.regions import RegionalAmount
from forno.errors import FornoError
from forno.imaging.conversion import tensor_to_images
from forno.imaging.grid import ImageGrid, check_grid_shape
from forno.models.conditioning import Request
from forno.models.gan import Model
from forno.progress import Progress, ignore_progress


def compare_models(
    models: Mapping[str, Model],
    additions: Sequence[str],
    *,
    seed: int = 0,
    truncation: float = 1.0,
    captions: bool = True,
    progress: Progress = ignore_progress,
) -> ImageGrid:
    """Return a row for each named model, whose column i has the first i of `additions`.

    Every image has the same `seed`. Images are resized to the first model's size.
    """
    column_count, images, texts = len(additions) + 1, [], []
    check_grid_shape(len(models), column_count)
    for name, model in models.items():
        for count in range(column_count):
            try:
                images.append(model.generate(additions[:count], seed=seed, truncation=truncation))
            except FornoError as error:
                raise FornoError(f"{name}: {error}") from error
            texts.append(
                f"+ {additions[count - 1]}" if count else "/".join(PurePath(name).parts[-2:])
            )
            progress("Generating", len(images) / (len(models) * column_count))
    return ImageGrid(images, texts if captions else [], column_count)


@torch.inference_mode()
def interpolate(
    model: Model,
    first: Request,
    second: Request,
    *,
    steps: int = 7,
    rows: int = 5,
    seed: int = 0,
    truncation: float = 1.0,
    captions: bool = True,
    progress: Progress = ignore_progress,
) -> ImageGrid:
    """Interpolate the label embeddings t from `first` to `second` down, and z across.

    z goes from that of `seed` to that of the next seed. `traverse` interpolates the encoders'
    inputs and the mapping network's output instead.
    """
    generator = model.require_mpg_generator("Interpolating embeddings")
    check_grid_shape(rows, steps)
    if rows < 2:
        raise FornoError(f"rows must be at least 2, got {rows}.")
    requests = [model.conditions.validate_request(request) for request in (first, second)]
    if any(isinstance(value, RegionalAmount) for r in requests for value in r.values()):
        raise FornoError("An embedding describes the whole image, so a request takes no region.")
    endpoints = model.resolve_requests(requests, [seed, seed])
    labels = model.conditions.normalize(endpoints.to(model.runtime.device))
    embeddings, images, texts = generator.embed_labels(labels), [], []
    unmapped_model = _override_generator(model, map_latents=lambda z: z)
    for row_weight in torch.linspace(0, 1, rows).tolist():
        blended = [_lerp_rows(embedding, row_weight) for embedding in embeddings]
        row_model = _override_generator(model, embed_labels=lambda _, blended=blended: blended)
        # A coordinate map and a code prior read the values, not their embeddings.
        values = _lerp_rows(endpoints, row_weight)
        for weight in torch.linspace(0, 1, steps).tolist():
            z, noise = unmapped_model.interpolate_latents(seed, seed + 1, weight)
            image = row_model.synthesize(values, generator.map_latents(z), noise, truncation)
            images += tensor_to_images(image)
            texts.append(f"t {row_weight:.0%}, z {weight:.0%}")
            progress("Interpolating", len(images) / (rows * steps))
    return ImageGrid(images, texts if captions else [], steps)


def _lerp_rows(pair: Tensor, weight: float) -> Tensor:
    return pair[:1].lerp(pair[1:], weight)


def _override_generator(model: Model, **methods: Any) -> Model:
    """Return a copy of `model` that shares its weights, with these generator `methods` replaced."""
    overridden = copy.copy(model)
    overridden.generator = copy.copy(model.generator)
    vars(overridden.generator).update(methods)
    return overridden
