"""The bundled weights, measured by color alone, independently of any network."""

import numpy as np
import pytest

import forno
from forno.render import render

CENTERED = {"angle": 20, "scale": 1.8, "dx": 0, "dy": 0}


@pytest.fixture(scope="module")
def model():
    return forno.load()


def generate_pixels(model, request):
    generated = (model.generate(CENTERED | request, seed=seed) for seed in range(12))
    return np.stack([image.resize((64, 64)) for image in generated]) / 255


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topping", "has_color"),
    [
        ("pepperoni", lambda r, g, b: r > 1.8 * g),
        ("fresh_basil", lambda r, g, b: g > r),
        ("arugula", lambda r, g, b: g > r),
        ("black_olives", lambda r, g, b: r + g + b < 0.5),
        ("corn", lambda r, g, b: (g > 0.75 * r) & (b < 0.5 * g)),
    ],
)
def test_toppings_bring_their_colors(model, topping, has_color):
    plain, with_topping = (
        has_color(*generate_pixels(model, request)[:, 16:48, 16:48].T).mean()
        for request in ({}, {topping: 1})
    )
    assert with_topping > 1.5 * plain + 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("dx", "dy"), [(-0.2, 0), (0.2, 0), (0, -0.2), (0, 0.2)])
def test_the_pizza_is_where_it_was_requested(model, dx, dy):
    pixels = generate_pixels(model, {"arugula": 1, "scale": 1.2, "dx": dx, "dy": dy})
    r, g, b = pixels.transpose(3, 0, 1, 2)
    _, rows, columns = np.nonzero((g > r) & (g > 1.4 * b))
    assert np.median([columns, rows], 1) / 64 - 0.5 == pytest.approx([dx, dy], abs=0.07)


@pytest.mark.slow
def test_the_regressor_reads_fresh_renders(tmp_path):
    renders = render(tmp_path / "renders", count=16, size=96, seed=77)
    error = np.abs(forno.load_view_reader().read(renders.pixels()) - renders.labels[:, -4:])
    assert (np.median(error, 0) < [5, 0.1, 0.02, 0.02]).all()
