"""Synthetic datasets of discs."""

import numpy as np
from PIL import Image, ImageDraw

from forno.attributes import VIEW_RANGES, Attribute
from forno.data.dataset import write_metadata


def draw_disc(view, color, background, size):
    """Draw a view from its definition, with Pillow."""
    angle, scale, dx, dy = view
    canvas_size = 4 * size
    x, y, radius_x = (0.5 + dx) * canvas_size, (0.5 + dy) * canvas_size, scale * canvas_size / 4
    radius_y = radius_x * np.cos(np.radians(angle))
    image = Image.new("RGB", (canvas_size, canvas_size), background)
    ImageDraw.Draw(image).ellipse([x - radius_x, y - radius_y, x + radius_x, y + radius_y], color)
    return image.reduce(4)


def write_discs(directory, count=64, size=32, *, views=False, seed=0, names=("red", "light")):
    """Discs that are red or blue, on a background whose lightness is a number."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    attributes = [Attribute(names[0]), Attribute(names[1], "number", 20, 220)]
    attributes += [
        Attribute(name, "number", *limits) for name, limits in VIEW_RANGES.items()
    ] * views
    rows = []
    for index in range(count):
        red, light = index % 2, int(rng.integers(20, 221))
        view = rng.uniform([0, 1, -0.15, -0.15], [60, 1.7, 0.15, 0.15])
        color = (220, 30, 30) if red else (30, 30, 220)
        draw_disc(view, color, (light,) * 3, size).save(directory / f"{index}.png")
        rows.append([red, light, *view][: len(attributes)])
    files = [f"{index}.png" for index in range(count)]
    write_metadata(directory, files, attributes, np.array(rows), held_out=np.arange(count) % 9 == 8)
    return directory
