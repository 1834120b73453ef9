"""The ten toppings, painted piece by piece into a pizza's albedo and height maps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forno.render.textures import SIZE, X, Y, mix, ramp, sample_color, sample_noise

Piece = tuple[np.ndarray, np.ndarray]  # signed distance (positive inside), secondary color weight


def _draw_salami(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    r = np.hypot(u, v)
    return 1 - r, 0.7 * ramp(noise - 0.9, 1) + 0.4 * ramp(0.65 - r, 0.6)


def _draw_bacon(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    v = v + 0.08 * np.sin(5 * u)
    return np.minimum(0.9 - abs(u), 0.38 - abs(v)) + 0.05 * noise, ramp(np.sin(13 * v) - 0.4, 1)


def _draw_mushroom(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    r = np.hypot(u, v * 1.1)
    cap, stem = np.minimum(1 - r, v + 0.12), np.minimum(0.27 - abs(u), 0.8 - abs(v))
    gills = ramp(0.24 - np.hypot(abs(u) - 0.42, v), 0.2)
    return np.maximum(cap, stem), np.maximum(ramp(r - 0.8, 0.3) * (v > -0.2), gills)


def _draw_onion(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    r = np.hypot(u, v)
    return np.minimum(0.11 - abs(r - 0.88), v + 0.35), ramp(0.85 - r, 0.1)


def _draw_pepper(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    across = v - 0.45 * np.cos(2.2 * u) + 0.2
    return np.minimum(0.18 - abs(across), 0.9 - abs(u)), ramp(-across - 0.04, 0.15)


def _draw_olive(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    return 0.33 - abs(np.hypot(u, v * 1.1) - 0.67), ramp(noise - 1, 1)


def _draw_tomato(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    r = np.hypot(u, v)
    chambers = ramp(0.24 - abs(r - 0.5), 0.15) * ramp(np.cos(5 * np.arctan2(v, u)) + 0.5, 0.6)
    return 1 - r, chambers


def _draw_basil(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    veins = np.maximum(ramp(0.04 - abs(v), 0.08), 0.4 * ramp(np.sin(14 * (u - abs(v))) - 0.7, 1))
    return 0.56 * (1 - u**2) * (1 - 0.3 * u.clip(-1, 1)) - abs(v), veins + 0.35 * (v > 0)


def _draw_arugula(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    v = v + 0.25 * u**2
    blade = (0.13 + 0.07 * np.sin(15 * u)) * ramp(u + 0.4, 0.3) + 0.035
    return np.minimum(blade - abs(v), 1 - abs(u)), ramp(0.03 - abs(v), 0.08)


def _draw_corn(u: np.ndarray, v: np.ndarray, noise: np.ndarray) -> Piece:
    return 1 - np.hypot(u, v * 1.2), ramp(u - 0.4, 1)


@dataclass(frozen=True)
class Topping:
    """Lengths are in pizza radii; colors are hex, to choose from."""

    shape: Callable[[np.ndarray, np.ndarray, np.ndarray], Piece]
    radius: float
    height: float
    piece_count: int
    primary: str
    secondary: str


# In the order of the table's columns.
TOPPINGS = {
    "pepperoni": Topping(_draw_salami, 0.115, 0.012, 24, "a02c18 8e2416 b23c20", "cc5c34 c8603e"),
    "bacon": Topping(_draw_bacon, 0.115, 0.02, 30, "8c3422 a4483a 7a2c1c", "e0a484 d89468"),
    "mushrooms": Topping(_draw_mushroom, 0.11, 0.022, 28, "c4a67c b89870 ccb694", "54381f 684a30"),
    "onions": Topping(_draw_onion, 0.13, 0.02, 32, "7c2c58 8c4468 70284a", "e4c8cc dcc0b4"),
    "peppers": Topping(_draw_pepper, 0.125, 0.028, 28, "38681a 467418 2e5c16", "90a83c 80a034"),
    "black_olives": Topping(_draw_olive, 0.06, 0.03, 28, "1c1616 261a1c", "443638"),
    "tomatoes": Topping(_draw_tomato, 0.145, 0.024, 11, "dc3420 e0442c d42c1c", "ec9444 e8844c"),
    "fresh_basil": Topping(_draw_basil, 0.18, 0.035, 9, "28641e 204c1a 347424", "5c9838 4c8430"),
    "arugula": Topping(_draw_arugula, 0.2, 0.04, 48, "3c7020 4c8028 30601c", "9cbc60"),
    "corn": Topping(_draw_corn, 0.03, 0.022, 110, "f4c018 f0b414 f8cc28", "fce070"),
}
_LAYERS = sorted(TOPPINGS, key=lambda name: (name != "pepperoni", name != "tomatoes",
                 name == "fresh_basil", name in ("corn", "black_olives")))  # fmt: skip


def sample_toppings(rng: np.random.Generator) -> list[str]:
    """Choose up to four, in the order that keeps large pieces from hiding small ones."""
    chosen = rng.permutation(len(_LAYERS))[: rng.choice(5, p=[0.12, 0.26, 0.28, 0.2, 0.14])]
    return [_LAYERS[i] for i in sorted(chosen)]


def scatter_topping(
    rng: np.random.Generator, name: str, albedo: np.ndarray, height: np.ndarray, max_radius: float
) -> None:
    """Add one topping to `albedo` and `height`, within `max_radius` of the center."""
    topping = TOPPINGS[name]
    size = rng.uniform(0.75, 1.25)
    piece_count = round(topping.piece_count * rng.uniform(0.6, 1.3) / size)
    primary, secondary = sample_color(rng, topping.primary), sample_color(rng, topping.secondary)
    noise, warp, start = sample_noise(rng, 3), sample_noise(rng, 12), rng.uniform(0, 2 * np.pi)
    for i in range(piece_count):
        radius = topping.radius * size * rng.uniform(0.88, 1.12)
        # A jittered Fermat spiral: real toppings are spread more evenly than uniform samples.
        distance = np.sqrt((i + 0.5) / piece_count) * (max_radius - 0.6 * radius)
        position = distance * np.exp(1j * (start + 2.4 * i))
        x, y = (float(axis + rng.normal(0, 0.05)) for axis in (position.real, position.imag))
        box = _get_texel_slice(y, 1.3 * radius), _get_texel_slice(x, 1.3 * radius)
        angle = complex(np.exp(1j * rng.uniform(0, 2 * np.pi)))
        local = (X[box] - x + 1j * (Y[box] - y)) * (angle / radius)
        bend = 0.05 * warp[box]
        depth, blend = topping.shape(local.real + bend, local.imag - bend, noise[box])
        depth = depth * radius
        coverage = ramp(depth, 0.009)
        shade = rng.uniform(0.72, 1.15) + 0.06 * noise[box] + bend
        piece = mix(primary, secondary, blend.clip(0, 1)) * shade[..., None]
        # The mesh is too coarse for the shadow and grease around each piece, so paint them.
        halo = mix(albedo[box], albedo[box] * (0.72, 0.58, 0.45), ramp(depth + 0.006, 0.03))
        albedo[box] = mix(halo, piece, coverage)
        height[box] += coverage * (topping.height * rng.uniform(0.6, 1.3) - 0.6 * height[box])


def _get_texel_slice(center: float, radius: float) -> slice:
    return slice(*(max(0, round((center + x + 1) * SIZE / 2)) for x in (-radius, radius)))
