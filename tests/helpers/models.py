"""Small models whose behaviour is known, and a way to run commands."""

import sys
from unittest import mock

import numpy as np
import pytest
import torch

from forno import Attribute, Model
from forno.attributes import VIEW_RANGES
from forno.cli import main
from forno.imaging.conversion import uint8_to_tensor
from forno.models.conditioning import Conditions
from forno.nets.generator import Generator, GeneratorConfig
from forno.runtime.device import select_runtime
from forno.runtime.rng import fork_seeded_rng
from helpers.datasets import draw_disc


def build_untrained_model(dataset, model_class=Model):
    """A random generator for a dataset's attributes."""
    views = any(attribute.name == "angle" for attribute in dataset.attributes)
    labels = len(dataset.attributes) - 4 * views
    with fork_seeded_rng(0):
        generator = Generator(GeneratorConfig((8,) * 4, labels, 8, 8, 1, has_coordinate_map=views))
    for name, weight in generator.requires_grad_(False).named_parameters():
        weight *= 0.2 if name.endswith("rgb.weight") else 1
        weight += 0.2 * ("noise" in name)
    attributes = [*dataset.attributes[:labels]]
    attributes += [Attribute(name, "number", *span) for name, span in VIEW_RANGES.items()] * views
    conditions = Conditions.fit(attributes, torch.tensor(dataset.labels), views)
    return model_class(generator, conditions, select_runtime("cpu", "float32"), {})


def build_painting_model(dataset, paint):
    """A model whose images are `paint(values, rng)`, where the seed fixes `rng`."""

    class PaintingModel(Model):
        def synthesize(self, values, w, noise, truncation=1, **options):
            rngs = [np.random.default_rng(int(abs(maps.sum()) * 1e6)) for maps in noise[0]]
            return uint8_to_tensor(torch.tensor(np.stack(list(map(paint, values.tolist(), rngs)))))

    return build_untrained_model(dataset, PaintingModel)


def paint_requested_disc(values, rng):
    """Paint as `write_discs` does."""
    red, light, *view = values
    view = view or rng.uniform([0, 1, -0.15, -0.15], [60, 1.7, 0.15, 0.15])
    color = (round(30 + 190 * red), 30, round(220 - 190 * red))
    return draw_disc(view, color, (round(light),) * 3, 32)


def run_cli(*words):
    """Run `forno`, and return its error message, if any."""
    argv = ["forno", *map(str, words)]
    with mock.patch.object(sys, "argv", argv), pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code or None
