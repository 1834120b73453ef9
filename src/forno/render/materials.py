"""Seamless materials for tables, boards, boxes and paper."""

import numpy as np

from forno.render import textures
from forno.render.mesh import Material
from forno.render.textures import choose, linearize, mix, ramp, sample_color, sample_noise

_WOOD_COLORS = "c89c64 b07c48 8c5830 603820 3c2418 d8b888 a0602c 7c6c5c 70301c"


def make_wood(rng: np.random.Generator, planks: bool = False) -> Material:
    base_color = sample_color(rng, _WOOD_COLORS, 0.12)
    shade = 1 + (sample_noise(rng, 60, 2) + sample_noise(rng, 120, 10)) * rng.uniform(0.03, 0.11)
    if planks:
        width = choose(rng, [32, 64])
        shade *= rng.uniform(0.8, 1.15, textures.SIZE // width).repeat(width)[:, None]
        shade[::width] *= 0.45
    return Material(linearize(base_color * shade[..., None]), choose(rng, [1, 1, 1, 0.55]))


def make_stone(rng: np.random.Generator) -> Material:
    base_color = sample_color(rng, "d8d4cc a09c94 605c58 3c3c40 2c2c2c b8a488", 0.1)
    shade = 1 + sample_noise(rng, choose(rng, [2, 3, 12, 30])) * rng.uniform(0.03, 0.22)
    shade -= ramp(0.1 - abs(sample_noise(rng, 60)), 0.3) * choose(rng, [0, 0.25])
    return Material(linearize(base_color * shade[..., None]))


def make_cloth(rng: np.random.Generator) -> Material:
    """Gingham, stripes or a print."""
    frequency = np.pi * choose(rng, [4, 8, 12, 20])
    rows, columns = (ramp(np.sin(frequency * x), 0.4) for x in (textures.X, textures.Y))
    pattern = choose(rng, [(rows + columns) / 2, rows, ramp(sample_noise(rng, 20) - 0.6, 0.3)])
    print_color = choose(rng, [sample_color(rng, "b81c20"), textures.sample_hue(rng)])
    base_color = choose(rng, [sample_color(rng, "e8e4dc"), textures.sample_hue(rng)])
    return Material(linearize(mix(base_color, print_color, pattern)))


def make_plain(rng: np.random.Generator, base_color: np.ndarray, stains: float = 0) -> Material:
    shade = 1 + 0.03 * sample_noise(rng, 60) + 0.012 * sample_noise(rng, 3)
    if stains:
        shade -= stains * ramp(sample_noise(rng, 12) - 1.5, 1)
    return Material(linearize(base_color * shade[..., None]))


def make_tabletop(rng: np.random.Generator) -> Material:
    kind = rng.random()
    if kind < 0.4:
        return make_wood(rng, planks=kind < 0.25)
    if kind < 0.6:
        return make_stone(rng)
    if kind < 0.7:
        return make_cloth(rng)
    colors = [textures.sample_hue(rng), sample_color(rng, "e4e0d8 dcdce4 302c2c 404048")]
    return make_plain(rng, choose(rng, colors))
