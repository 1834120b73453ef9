"""Camera post-processing of radiance. Nothing here moves a pixel, so labels stay exact."""

import numpy as np

from forno.render.camera import View


def postprocess_radiance(rng: np.random.Generator, radiance: np.ndarray, view: View) -> np.ndarray:
    """Return 8-bit sRGB, after exposure, white balance, vignetting and a tone curve."""
    grid = (np.arange(len(radiance)) + 0.5) / len(radiance) - 0.5
    x, y = rng.uniform(-0.25, 0.25, 2)
    falloff = np.exp(-1.5 * rng.random() ** 2 * ((grid - x) ** 2 + (grid[:, None] - y) ** 2))
    light = radiance.clip(0) * falloff[..., None]

    # Partial auto-exposure, metered on the pizza.
    squared_distance = (grid - view.dx) ** 2 + (grid[:, None] - view.dy) ** 2
    weights = np.exp(-squared_distance * (6 / view.scale) ** 2)
    brightness = np.average(light.max(-1), weights=weights)
    gain = (0.55 / max(brightness, 0.05)) ** 0.75 * 2 ** min(0.4, rng.normal(0, 0.35))
    balance = np.array([1.1, 1, 0.82]) ** rng.normal(-0.1, 0.6) * (1, rng.normal(1, 0.025), 1)
    exposed = light * gain * balance + rng.uniform(0.002, 0.012)  # flare keeps shadows off black

    image = _denoise((exposed / (1 + exposed**4) ** 0.25) ** (1 / 2.2))
    image += rng.uniform(0.1, 0.8) * (image**2 * (3 - 2 * image) - image)
    gray = image.mean(-1, keepdims=True)
    image = gray + (image - gray) * rng.uniform(0.75, 1.1)
    return (image.clip(0, 1) * 255).round().astype(np.uint8)


def _denoise(image: np.ndarray) -> np.ndarray:
    """Apply a 3×3 bilateral filter, which is far cheaper than more samples."""
    size = len(image)
    center = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    padded = np.pad(center, ((0, 0), (1, 1), (1, 1)), "edge")
    neighbors = np.stack([padded[:, y : y + size, x : x + size] for y, x in np.ndindex(3, 3)])
    weights = np.exp(-((neighbors - center) ** 2).sum(1, keepdims=True) / 0.08**2)
    return ((neighbors * weights).sum(0) / weights.sum(0)).transpose(1, 2, 0)
