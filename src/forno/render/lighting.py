"""Sampling the lighting of a scene."""

from dataclasses import dataclass

import numpy as np

from forno.render import textures
from forno.render.camera import View
from forno.render.textures import choose, linearize, mix, ramp, sample_color, sample_noise


@dataclass(frozen=True, eq=False)
class Light:
    """An environment map, which is also the blurred backdrop, and one directional lamp."""

    environment: np.ndarray  # a panorama with the ceiling in its first row
    irradiance: np.ndarray  # of the lamp, on a surface that faces it
    direction: np.ndarray  # towards the lamp


def sample_light(rng: np.random.Generator, view: View) -> Light:
    """Sample soft, hard or flash lighting, in which a white table has radiance near 1."""
    tilt, azimuth = rng.uniform(0.1, 1.1), rng.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(azimuth), np.sin(azimuth), 1 / np.tan(tilt)])
    lamp_fraction = rng.uniform(0.15, 0.75)
    if rng.random() < 0.12:
        direction, lamp_fraction = np.add(view.eye, (0.4, 0, 1)), 0.8
    direction /= np.linalg.norm(direction)
    warmth = np.array([1.12, 1, 0.8]) ** rng.normal(0.1, 0.6)
    irradiance = np.pi * lamp_fraction / max(direction[2], 0.5) * warmth

    environment = sample_color(rng, "c8bca8 a08c70 706050 b8b8b8")
    for _ in range(3):
        patches = ramp(sample_noise(rng, 12, choose(rng, [12, 30]))[::4, ::2] - 0.6, 0.5)
        environment = mix(environment, textures.sample_hue(rng), patches)
    # Only the lower half and the horizon are ever seen; a uniform ceiling keeps noise low.
    ceiling = ramp(np.linspace(1, -1, len(environment))[:, None] - 0.3, 0.2)
    ceiling_color = np.float32(1.1 - lamp_fraction) / warmth**0.4
    return Light(mix(linearize(environment), ceiling_color, ceiling), irradiance, direction)
