"""View labels against silhouettes, and the fitting of users' models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from forno.render.alignment import align_model
from forno.render.camera import View, sample_view
from forno.render.lighting import Light
from forno.render.mesh import Material, Part, make_mesh, revolve
from forno.render.pizza import make_pizza
from forno.render.scene import render_scene
from forno.render.toppings import TOPPINGS, sample_toppings
from forno.render.tracer import trace_scene

pytest.importorskip("mitsuba")

BLACK = Material(np.zeros(3))
WHITE_ROOM = Light(np.ones((4, 8, 3)), np.zeros(3), np.array([0.0, 0, 1]))
quick = settings(max_examples=12, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


def render_silhouette(view, size=96, parts=None):
    """Return the fraction of each pixel that a black disc of radius 1 covers."""
    parts = parts or [revolve([(0, 0), (1, 0)], BLACK, sides=128)]
    return 1 - trace_scene(parts, WHITE_ROOM, view, size, seed=0).mean(-1)


def fit_ellipse(coverage):
    """Return the center and the semi-axes in frame widths, and the skew, from moments."""
    y, x = (np.indices(coverage.shape).reshape(2, -1) + 0.5) / len(coverage) - 0.5
    weights = coverage.ravel().clip(0)
    moments = np.cov([x, y], aweights=weights, bias=True)
    a, b = 2 * np.sqrt(np.diag(moments) - 1 / 6 / len(coverage) ** 2)  # less the pixel filter's
    return np.average(x, weights=weights), np.average(y, weights=weights), a, b, moments[0, 1]


@quick
@given(st.floats(0, 75), st.floats(1, 1.3), *[st.floats(-0.12, 0.12)] * 2, st.floats(2.5, 6))
def test_a_disc_appears_where_its_labels_say(angle, scale, dx, dy, distance):
    x, y, a, b, skew = fit_ellipse(render_silhouette(View(angle, scale, dx, dy, distance)))
    # The near and far edges, by similar triangles, in frame widths from the disc's center.
    sin, cos = np.sin(np.radians(angle)), np.cos(np.radians(angle))
    near, far = (scale / 4 * cos / (1 + side * sin / (2 * distance)) for side in (-1, 1))
    assert (x, skew) == pytest.approx((dx, 0), abs=0.001)
    assert (y - b, y + b) == pytest.approx((dy - far, dy + near), abs=0.002)
    chord = 2 * a * np.sqrt(1 - ((dy - y) / b) ** 2)
    assert 2 * chord == pytest.approx(scale, abs=0.005)


@quick
@given(st.floats(0, 75), st.integers(-16, 16), st.integers(-16, 16))
def test_cropping_a_image_composes_with_its_labels(angle, right, down):
    wide = render_silhouette(View(angle, 1.5, 0, 0, 2.5), 64)
    crop = wide[16 - down : 48 - down, 16 - right : 48 - right]
    close = render_silhouette(View(angle, 3, right / 32, down / 32, 2.5), 32)
    assert abs(crop - close)[1:-1, 1:-1].mean() < 0.01


def test_views_cover_their_ranges_and_favour_the_center():
    rng = np.random.default_rng(0)
    views = np.array([list(vars(sample_view(rng)).values()) for _ in range(3000)])
    low, high = np.array([0, 1, -0.5, -0.5, 2.5]), np.array([75, 3, 0.5, 0.5, 6])
    fractions = (views - low) / (high - low)
    assert ((fractions >= 0) & (fractions <= 1)).all()
    assert (fractions.min(0) < 0.01).all() and (fractions.max(0) > 0.99).all()
    assert np.median(fractions[:, :2], axis=0) == pytest.approx(0.5, abs=0.04)
    assert (abs(views[:, 2:4]) < 0.25).mean() > 0.7


@quick
@given(seeds)
def test_a_procedural_pizza_is_round_with_its_top_at_the_origin(seed):
    rng = np.random.default_rng(seed)
    (pizza,) = make_pizza(rng, sample_toppings(rng))
    x, y, z = pizza.vertices.T
    radius, sector = np.hypot(x, y), np.degrees(np.arctan2(y, x)) % 360 // 10
    outline = np.array([radius[sector == i].max() for i in range(27)])  # slices go from the end
    assert abs(outline - 1).max() < 0.04
    assert outline.mean() == pytest.approx(1, abs=0.01)
    assert abs(z[radius < 0.01].max()) < 0.001


@pytest.mark.parametrize(
    ("name", "shows"),
    [
        ("pepperoni", lambda r, g, b: (r > 2 * g) & (r < 0.75)),
        ("tomatoes", lambda r, g, b: (r > 2.5 * g) & (r > 0.7)),
        ("onions", lambda r, g, b: b > 1.2 * g),
        ("black_olives", lambda r, g, b: r < 0.15),
        ("corn", lambda r, g, b: (g > 0.65) & (b < 0.15)),
        *[(name, lambda r, g, b: g > 1.3 * r) for name in ("peppers", "fresh_basil", "arugula")],
    ],
)
def test_a_topping_adds_its_color(name, shows):
    def measure_area(toppings):
        (pizza,) = make_pizza(np.random.default_rng(4), toppings)
        return shows(*pizza.material.color[64:192, 64:192].T ** (1 / 2.2)).mean()

    assert name in TOPPINGS
    assert measure_area([name]) > measure_area([]) + 0.02


@pytest.mark.parametrize("seed", range(6))
def test_the_surroundings_fill_the_widest_view(seed):
    rng = np.random.default_rng(seed)
    image = render_scene(rng, make_pizza(rng, []), View(75, 1, 0, 0.5, 2.5), 24)
    assert (image.max(-1) < 6).mean() < 0.02


def make_disc(fraction=1.0, radius=1.0, top=0.0, thickness=0.08):
    """Return a closed disc, or a fraction of one, whose crust rises above `top`."""
    profile = [(0, top), (0.8, top), (0.9, top + 0.06), (1, top), (1, top - thickness)]
    r, z = np.array([*profile, (0, top - thickness)]).T[..., None]
    angles = np.linspace(0, 2 * np.pi * fraction, 91)
    points = np.broadcast_arrays(radius * r * np.cos(angles), radius * r * np.sin(angles), z)
    return make_mesh(np.stack(points, -1), BLACK)


@quick
@given(seeds, st.sampled_from([1, 0.875, 0.75]), st.floats(0.01, 100))
def test_alignment_undoes_any_pose(seed, fraction, scale):
    rng, expected = np.random.default_rng(seed), make_disc(fraction)
    posed = scale * (
        Rotation.from_quat(rng.normal(size=4)).apply(expected.vertices) + rng.random(3)
    )
    (aligned,), has_dish = align_model({"mesh": Part(posed, expected.faces, expected.uv, BLACK)})
    assert not has_dish
    assert aligned.vertices[:, 2] == pytest.approx(expected.vertices[:, 2], abs=0.01)
    radii = [np.hypot(*part.vertices.T[:2]) for part in (aligned, expected)]
    assert radii[0] == pytest.approx(radii[1], abs=0.015)


@pytest.mark.parametrize(
    ("name", "under", "radius"),
    [
        ("Object_2", make_disc(radius=1.3, top=-0.08), 1),  # a board, by its shape
        ("Plate.001", make_disc(radius=1.3, top=-0.01), 1),  # by its name
        (
            "Object_2",
            make_disc(radius=1.3, top=-0.01),
            1.3,
        ),  # a crust, which rises above the cheese
    ],
)
def test_alignment_measures_the_pizza_and_not_its_board(name, under, radius):
    (top, _), has_dish = align_model({"Object_1": make_disc(), name: under})
    assert has_dish == (radius == 1)
    assert np.hypot(*top.vertices.T[:2]).max() == pytest.approx(1 / radius, abs=0.005)
