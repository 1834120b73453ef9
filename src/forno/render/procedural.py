"""The image source of procedurally generated pizzas."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from forno.render.camera import sample_view
from forno.render.mesh import Part
from forno.render.pizza import make_pizza
from forno.render.scene import render_scene
from forno.render.source import SampleMetadata, is_held_out, make_rng
from forno.render.toppings import TOPPINGS, sample_toppings

VIEWS_PER_PIZZA = 4  # each on another table; they share the cost of building the mesh


class Procedural:
    toppings: Sequence[str] = tuple(TOPPINGS)
    required_packages: Sequence[str] = ("mitsuba",)

    def compute_fingerprint(self) -> str:
        return "procedural"

    def sample_metadata(self, seed: int, index: int) -> SampleMetadata:
        model = index // VIEWS_PER_PIZZA
        labels = [float(name in _sample_toppings(seed, model)) for name in TOPPINGS]
        view = sample_view(make_rng(seed, index, "view"))
        return SampleMetadata(f"pizza {model:06d}", is_held_out(model), view, labels)

    def render_image(self, seed: int, index: int, size: int) -> np.ndarray:
        parts = _make_pizza(seed, index // VIEWS_PER_PIZZA)
        view = self.sample_metadata(seed, index).view
        return render_scene(make_rng(seed, index, "scene"), parts, view, size)


@lru_cache(1)
def _sample_toppings(seed: int, model: int) -> list[str]:
    return sample_toppings(make_rng(seed, model, "toppings"))


@lru_cache(1)
def _make_pizza(seed: int, model: int) -> list[Part]:
    return make_pizza(make_rng(seed, model, "pizza"), _sample_toppings(seed, model))
