"""A procedural pizza: albedo and height maps on a round mesh of radius 1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from forno.render import textures
from forno.render.mesh import Material, Part, make_mesh
from forno.render.textures import SIZE, choose, linearize, mix, ramp, sample_color, sample_noise
from forno.render.toppings import scatter_topping

_R, _ANGLE = np.hypot(textures.X, textures.Y), np.arctan2(textures.Y, textures.X)


def make_pizza(rng: np.random.Generator, toppings: Sequence[str]) -> list[Part]:
    crust_width = rng.uniform(0.06, 0.22)
    albedo = _paint_cheese(rng, 1 - crust_width)
    height = (sample_noise(rng, 14) + 0.5 * sample_noise(rng, 6)) * rng.uniform(0.003, 0.008)
    edge = _R - (1 - crust_width) + sample_noise(rng, 16) * rng.uniform(0.006, 0.022)
    albedo = mix(albedo, _paint_crust(rng, crust_width), ramp(edge, rng.uniform(0.015, 0.07)))
    for name in toppings:
        scatter_topping(rng, name, albedo, height, 1 - crust_width)
    albedo *= (1 + sample_noise(rng, 3) * rng.uniform(0.025, 0.075))[..., None]

    slice_count = choose(rng, [0, 0, 0, 4, 6, 8, 8])
    if slice_count:
        slice_angle = 2 * np.pi / slice_count
        offset = (_ANGLE + slice_angle / 2) % slice_angle - slice_angle / 2
        gap = abs(offset) * _R + 0.003 * sample_noise(rng, 8)
        cut = ramp(rng.uniform(0.002, 0.01) - gap, 0.014) * rng.uniform(0.3, 0.9)
        albedo = mix(albedo, sample_color(rng, "5c2410 802c14"), cut)
    is_partial = slice_count and rng.random() < 0.15
    missing_fraction = rng.integers(1, slice_count // 4 + 1) / slice_count if is_partial else 0
    material = Material(linearize(albedo), roughness=rng.uniform(0.3, 0.6))
    points = _make_surface(rng, height, crust_width, 1 - missing_fraction)
    return [_perturb_outline(rng, make_mesh(points, material))]


def _paint_cheese(rng: np.random.Generator, inner_radius: float) -> np.ndarray:
    sauce = sample_color(rng, "b03818 bc4820 9c2c14 c45828 8c3018")
    sauce = mix(sauce, sample_color(rng, "dc7c38 d86830"), ramp(sample_noise(rng, 8) - 0.6, 2.5))
    style = choose(rng, ["melted"] * 2 + ["mottled"] * 2 + ["pools"] * 2 + ["white", "red"])
    cheese = sample_color(rng, "f0e4c4 ecdcb4 f0e8d8" if style == "pools" else
                    "ecd094 e8c470 f0dcac e4b45c e8d4a8", 0.03)  # fmt: skip
    if style == "pools":
        pools = sample_noise(rng, choose(rng, [20, 30])) - rng.uniform(-0.3, 0.5)
        coverage = ramp(pools, rng.uniform(0.2, 0.8))
    else:
        bias = {"melted": 1.3, "mottled": 0.5, "white": 3, "red": -0.5}[style]
        blotches = 0.8 * sample_noise(rng, choose(rng, [5, 8, 12])) + 0.5 * sample_noise(rng, 20)
        coverage = ramp(blotches + bias, rng.uniform(1, 2.5))
        golden = ramp(sample_noise(rng, choose(rng, [6, 12])) - 0.3, 2) * rng.uniform(0.2, 0.9)
        cheese = mix(cheese, sample_color(rng, "dc9430 d88838 d8a448"), golden)
    if style != "white":
        distance = inner_radius - rng.uniform(0, 0.08) - _R + 0.025 * sample_noise(rng, 12)
        coverage *= ramp(distance, 0.08)
    albedo = mix(sauce, cheese, coverage)
    albedo *= (1 + sample_noise(rng, 12) * rng.uniform(0.02, 0.09))[..., None]
    blisters = ramp(sample_noise(rng, choose(rng, [5, 8])) - rng.uniform(0.9, 2.3), 1)
    albedo = mix(albedo, sample_color(rng, "8c4818 a05c20 5c3014"), 0.85 * blisters)
    herbs = ramp(sample_noise(rng, 2) + 0.4 * sample_noise(rng, 30) - rng.uniform(1.8, 4), 0.6)
    return mix(albedo, sample_color(rng, "44401c 503018"), herbs)


def _paint_crust(rng: np.random.Generator, crust_width: float) -> np.ndarray:
    crest = 1 - abs(_R - 1 + crust_width / 2) / crust_width * 2
    heat = 0.7 * sample_noise(rng, 30) + 0.4 * sample_noise(rng, 6) + crest
    baked = ramp(heat + rng.uniform(-1.2, 0.8), 3)
    dough = sample_color(rng, "e4c490 dcb478 e8d0a8 d4a464", 0.04)
    albedo = mix(dough, sample_color(rng, "b46c2c a05c28 c88440 8c5024"), baked)
    spots = 0.85 * sample_noise(rng, choose(rng, [6, 12])) + 0.55 * sample_noise(rng, 30)
    return mix(albedo, sample_color(rng, "281a14 3c2416"), ramp(spots - rng.uniform(0.4, 2.8), 1.1))


def _make_surface(
    rng: np.random.Generator, height: np.ndarray, crust_width: float, fraction: float
) -> np.ndarray:
    """Return rings of points over `fraction` of the circle, widest at z = 0."""
    angle = np.linspace(0, 2 * np.pi * fraction, 97)
    arch = np.linspace(np.pi, 0, 7)[1:]
    flat = np.linspace(0.001, 1 - crust_width, 28)
    radius = np.concatenate([flat, 1 - crust_width / 2 * (1 - np.cos(arch)), [0.985]])[:, None]
    profile = np.concatenate([0 * flat, np.sin(arch), [0]])[:, None]
    crust_height = profile * crust_width * rng.uniform(0.15, 0.55)
    x, y = radius * np.cos(angle), radius * np.sin(angle)
    texel = tuple(((axis + 1) * SIZE / 2).astype(int).clip(0, SIZE - 1) for axis in (y, x))
    relief = height[texel] * ramp(radius - 0.04, 0.08) * ramp(0.97 - radius, 0.06)
    z = relief + crust_height * (1 + 0.18 * sample_noise(rng, 30)[texel])
    bottom = -rng.uniform(0.025, 0.08)
    z[-1] = bottom
    points = np.stack([x, y, z], -1)
    if fraction < 1:  # close the cut faces
        points = np.concatenate([points[:, :1], points, points[:, -1:]], 1)
        points[:, [0, -1], 2] = bottom
    return points


def _perturb_outline(rng: np.random.Generator, part: Part) -> Part:
    """Add harmonics to the outline, preserving its center and its mean radius."""
    angle = np.arctan2(part.vertices[:, 1], part.vertices[:, 0])
    # No second harmonic: an oval would look like a tilt.
    waves = np.arange(3, 10)[:, None]
    sizes, phases = rng.uniform(0, 0.025) / waves, rng.uniform(0, 2 * np.pi, waves.shape)
    stretch = 1 + (sizes * np.cos(waves * angle + phases)).sum(0)
    return replace(part, vertices=part.vertices * np.stack([stretch, stretch, stretch**0], -1))
