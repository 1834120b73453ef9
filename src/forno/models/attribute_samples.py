"""Images generated with and without one binary attribute, cached on disk by their inputs."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from forno.imaging.conversion import resize_images, tensor_to_images, uint8_to_tensor
from forno.storage.cache import load_or_compute
from forno.storage.weights import compute_fingerprint

if TYPE_CHECKING:
    from forno.models.gan import Model

SAMPLE_VIEW = {"angle": 25.0, "scale": 2.0, "dx": 0.0, "dy": 0.0}  # the object spans the width
POSITIVE_COUNT, NEGATIVE_COUNT, TRUNCATION = 10, 24, 0.7
MAX_LABEL = 2.0  # a label above 1 exaggerates the attribute, which makes faint pieces distinct


def generate_positives(model: "Model", name: str, size: int) -> Tensor:
    """Return N×3×size×size images whose label `name` rises from 1 to `MAX_LABEL`."""
    values = _resolve_values(model, [{name: 1}] * POSITIVE_COUNT)
    column = [attribute.name for attribute in model.attributes].index(name)
    values[:, column] = torch.linspace(1, MAX_LABEL, POSITIVE_COUNT)
    return _generate_images(model, values, TRUNCATION, size)


def generate_negatives(model: "Model", name: str, size: int) -> Tensor:
    """Return images without `name`. Most have one other attribute, and so are hard negatives.

    The requests barely depend on `name`, so all attributes share the cached images.
    """
    requests = [{}, {}, *({a.name: 1} for a in model.attributes if a.is_binary)]
    requests = [request | {name: 0} for request in islice(cycle(requests), NEGATIVE_COUNT)]
    return _generate_images(model, _resolve_values(model, requests), 1.0, size)


def _resolve_values(model: "Model", requests: Sequence[Mapping[str, float]]) -> Tensor:
    view = SAMPLE_VIEW if model.conditions.has_view else {}
    return model.resolve_requests([{**view, **r} for r in requests], range(len(requests)))


def _generate_images(model: "Model", values: Tensor, truncation: float, size: int) -> Tensor:
    """Generate row i of the N×A `values` with seed i."""

    def generate_image(seed: int) -> np.ndarray:
        latents = model.sample_latents([seed]), model.sample_noise([seed])
        image = model.synthesize(values[[seed]], *latents, truncation)
        return np.asarray(tensor_to_images(resize_images(image, size))[0])

    generator, images = model.generator, []
    settings = compute_fingerprint(generator), generator.config, model.runtime, truncation, size
    for seed, labels in enumerate(model.conditions.normalize(values).tolist()):
        digest = hashlib.sha256(repr((settings, seed, labels)).encode()).hexdigest()
        images.append(load_or_compute(digest, partial(generate_image, seed)))
    return uint8_to_tensor(torch.from_numpy(np.stack(images)))
