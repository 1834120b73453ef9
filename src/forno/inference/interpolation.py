"""Interpolation between two generated images."""

from collections.abc import Sequence

from PIL import Image

from forno.imaging.conversion import tensor_to_images
from forno.models.conditioning import Request
from forno.models.gan import Model


def interpolate_images(
    model: Model,
    requests: Sequence[Request],
    seeds: Sequence[int],
    truncations: Sequence[float],
    attribute_weight: float,
    latent_weight: float,
) -> tuple[Image.Image, dict[str, float]]:
    """Return the interpolated image and its values. Weights of 0 give the first, 1 the second."""
    rows = model.resolve_requests(requests, seeds)
    values = rows[:1].lerp(rows[1:], attribute_weight)
    w, noise = model.interpolate_latents(seeds[0], seeds[1], latent_weight)
    truncation = (1 - latent_weight) * truncations[0] + latent_weight * truncations[1]
    batch = model.synthesize(values, w, noise, min(truncation, 2))
    return tensor_to_images(batch)[0], model.conditions.to_dict(values[0])
