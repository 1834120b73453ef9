"""The scene around a pizza: dishes, tables and background clutter."""

import numpy as np

from forno.render import materials
from forno.render.camera import View
from forno.render.lighting import sample_light
from forno.render.mesh import Material, Part, make_box, make_mesh, revolve
from forno.render.postprocess import postprocess_radiance
from forno.render.textures import choose, linearize, sample_color, sample_hue
from forno.render.tracer import trace_scene

Dish = tuple[list[Part], float, float]  # parts on z = 0, the height of the pizza, and a radius


def render_scene(
    rng: np.random.Generator, pizza: list[Part], view: View, size: int, has_dish: bool = False
) -> np.ndarray:
    """`has_dish` means that `pizza` includes its own plate or board."""
    angle = rng.uniform(0, 2 * np.pi)
    bottom = min(part.vertices[:, 2].min() for part in pizza)
    dish_radius = max(np.hypot(*p.vertices.T[:2]).max() for p in pizza) if has_dish else None
    parts = [part.transform(angle=angle) for part in pizza] + _make_props(rng, bottom, dish_radius)
    radiance = trace_scene(parts, sample_light(rng, view), view, size, int(rng.integers(2**31)))
    return postprocess_radiance(rng, radiance, view)


def _make_props(rng: np.random.Generator, bottom: float, dish_radius: float | None) -> list[Part]:
    """Return the props around a pizza whose lowest point is at height `bottom`.

    A pizza with its own dish, of radius `dish_radius`, gets no other.
    """
    own_dish: Dish = ([], 0, max(dish_radius or 0, 1.04))
    parts, dish_height, radius = choose(rng, _DISHES)(rng) if dish_radius is None else own_dish
    # The dish is off-center, so that a regressor cannot infer the view from it.
    max_offset = min(0.2, 0.5 * (radius - 1.03))
    x, y = rng.uniform(-max_offset, max_offset, 2)
    extent = choose(rng, [40, 40, radius + rng.uniform(1, 4)])
    corners = np.array([[(x, y, 0) for y in (-40, extent)] for x in (-40, 40)])
    top = make_mesh(corners, materials.make_tabletop(rng), span=rng.uniform(1.5, 3), smooth=False)
    parts.append(top.transform(angle=rng.uniform(-1.7, 1.7)))
    for i in range(rng.integers(7)):
        parts += _make_clutter(rng, radius, 0.002 * (i + 1))
    return [part.transform(x, y, bottom - dish_height - 0.002) for part in parts]


def _sample_radius(rng: np.random.Generator) -> float:
    return 1.04 + 0.55 * rng.random() ** 2.2


def _make_china(rng: np.random.Generator) -> Material:
    is_white = rng.random() < 0.75
    color = sample_color(rng, "ecebe6 e4e4ec f0e8d8", 0.03) if is_white else sample_hue(rng)
    return Material(linearize(color))


def _make_steel(rng: np.random.Generator) -> Material:
    return Material(linearize(sample_color(rng, "b8b8b8 98989c 706c68 383434 282828")), 0.45)


def _make_plate(rng: np.random.Generator) -> Dish:
    radius = _sample_radius(rng) + 0.02
    well = max(1.0, radius * 0.8)
    lip = 0.05 + (radius - well) * rng.uniform(0.1, 0.35)
    profile = [(0, 0.04), (well, 0.04), (well + 0.4 * (radius - well), lip - 0.005), (radius, lip),
               (radius, lip - 0.02), (0.7 * radius, 0)]  # fmt: skip
    parts = [revolve(profile, _make_china(rng), 64)]
    if rng.random() < 0.25:
        band = [(radius - rng.uniform(0.015, 0.05), lip + 0.002), (radius, lip + 0.002)]
        parts.append(revolve(band, Material(linearize(sample_hue(rng))), 64))
    return parts, 0.04, radius


def _make_pan(rng: np.random.Generator) -> Dish:
    radius, wall = _sample_radius(rng), choose(rng, [0.04, 0.05, 0.14])
    profile = [(0, 0.015), (radius - 0.02, 0.015), (radius + 0.01, wall), (radius + 0.04, wall),
               (radius, 0)]  # fmt: skip
    return [revolve(profile, _make_steel(rng), choose(rng, [64, 64, 64, 64, 4]))], 0.015, radius


def _make_board(rng: np.random.Generator) -> Dish:
    radius, height = _sample_radius(rng), rng.uniform(0.04, 0.12)
    material = choose(rng, [materials.make_wood] * 4 + [materials.make_stone])(rng)
    if rng.random() < 0.55:
        parts = [revolve([(0, height), (radius, height), (radius, 0)], material, 64, span=1.6)]
    else:
        parts = [make_box(radius * rng.uniform(1, 1.4), radius, height, material, span=1.6)]
    if rng.random() < 0.5:
        parts.append(make_box(0.6, 0.14, height - 0.002, material).transform(radius + 0.4))
    angle = rng.uniform(0, 2 * np.pi)
    return [part.transform(angle=angle) for part in parts], height, radius


def _make_pizza_box(rng: np.random.Generator) -> Dish:
    half, wall = rng.uniform(1.04, 1.25), rng.uniform(0.14, 0.24)
    color = sample_color(rng, "b89060 a88054 c8a878 e4e0d4 dcd8d0")
    card = materials.make_plain(rng, color, stains=0.15)
    tray = [(0, 0.01), (half, 0.01), (half, wall), (half + 0.025, wall), (half + 0.025, 0)]
    lean = rng.uniform(0.2, 1.4)
    lid = np.array([[(x, half + up * np.cos(lean), wall + up * np.sin(lean)) for x in (-half, half)]
                    for up in (0, 2 * half)])  # fmt: skip
    parts = [revolve(tray, card, 4), make_mesh(lid, card, smooth=False)]
    angle = rng.normal(0, 0.3)  # the lid stays behind the pizza
    return [part.transform(angle=angle) for part in parts], 0.01, half + 0.15


def _make_paper(rng: np.random.Generator) -> Dish:
    half = _sample_radius(rng)
    y, x = np.mgrid[-half:half:10j, -half:half:10j]
    creases = rng.random(x.shape) * 0.12 * (np.hypot(x, y) - 1.15).clip(0, 1)
    material = materials.make_plain(rng, sample_color(rng, "ece8e0 e0d0b0 c8a478"), stains=0.15)
    material = materials.make_cloth(rng) if rng.random() < 0.2 else material
    paper = make_mesh(np.stack([x, y, 0.016 + creases], -1), material, smooth=False)
    return [paper.transform(angle=rng.uniform(0, np.pi))], 0.016, half


def _make_no_dish(rng: np.random.Generator) -> Dish:
    return [], 0.0, 1.04


_DISHES = [_make_plate] * 5 + [_make_pan] * 3 + [_make_board] * 3 + [_make_pizza_box] * 2
_DISHES += [_make_paper, _make_no_dish]


def _make_clutter(rng: np.random.Generator, radius: float, height: float) -> list[Part]:
    kind = choose(rng, ["glass", "glass", "cutlery", "cutlery", "napkin", "plate", "bowl"])
    azimuth = rng.uniform(0, 2 * np.pi)
    if kind == "glass":
        size, top = rng.uniform(0.17, 0.28), rng.uniform(0.4, 1.1)
        wall = [(0.8 * size, 0), (size, top), (0.9 * size, top), (0.85 * size, 0.7 * top)]
        glass = choose(rng, [sample_color(rng, "c0c4c4 c88c20 401810 284828"), sample_hue(rng)])
        drink = Material(linearize(sample_color(rng, "30140c d09828 601018 d8d4c8")))
        parts = [revolve(wall, Material(linearize(glass), 0.35), 20)]
        parts.append(revolve([(0, 0.7 * top), wall[-1]], drink, 20))
        azimuth /= 2  # tall objects stay on the far side, where they occlude nothing
    elif kind == "cutlery":
        size, steel = 0.25, _make_steel(rng)
        parts = [make_box(0.035, 0.45, 0.03, steel).transform(y=-0.2)]
        tines = choose(rng, [[(0.07, 0.02)], [(0.014, x) for x in (-0.06, -0.02, 0.02, 0.06)]])
        parts += [make_box(width, 0.2, 0.025, steel).transform(x, 0.42) for width, x in tines]
    elif kind == "napkin":
        size = rng.uniform(0.3, 0.55)
        color = choose(rng, [sample_color(rng, "ecebe6"), sample_hue(rng)])
        parts = [make_box(size, 1.4 * size, height, Material(linearize(color)))]
        size *= 0.6
    else:
        size, depth = (rng.uniform(0.55, 0.9), 0.08) if kind == "plate" else (0.3, 0.2)
        parts = [revolve([(0, 0.02), (0.7 * size, 0.02), (size, depth)], _make_china(rng), 32)]
        food = Material(linearize(sample_color(rng, "a83018 487028 e0c890 784420")))
        if depth > 0.1:
            parts.append(revolve([(0, depth), (0.3 * size, depth), (0.6 * size, 0)], food, 9))
    distance = radius + size + rng.exponential(0.4)
    angle = azimuth + rng.normal(0, 0.2)
    x, y = distance * np.cos(azimuth), distance * np.sin(azimuth)
    return [part.transform(x, y, angle=angle) for part in parts]
