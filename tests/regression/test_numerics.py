"""Results that a refactoring must not change, within another CPU's rounding."""

import numpy as np
import pytest
from helpers.recipes import build_recipe, make_small_preset
from regression import cases

import forno
from forno.storage.migrations import migrate_tensor_name
from forno.training.optimizers import get_parameters

SLOW_CASES = ("fast-mixed-resolution-views", "finish", "mpg2021", "cookgan", "attngan")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return cases.write_inputs(tmp_path_factory.mktemp("regression"))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_CASES)) for name in cases.CASES],
)
def test_three_steps_give_the_pinned_losses_and_weight_updates(inputs, tmp_path, name):
    actual = cases.measure_run(cases.train_case(name, inputs, tmp_path / "run"))
    expected = cases.read_expected("three_steps")[name]
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=0.02, abs=1e-3)


def list_optimizer_parameters(preset, root):
    """Return the parameter names of each optimizer, in its own order."""
    datasets = [root / "views", root / "large"] if preset == "fast" else root / "plain"
    recipe = build_recipe(make_small_preset(preset, backbone=cases.BACKBONE), datasets)
    names = {parameter: name for name, parameter in recipe.named_parameters("networks")}
    return [[names[p] for p in get_parameters(optimizer)] for optimizer in recipe.optimizers]


@pytest.mark.parametrize("preset", ["fast", "mpg2021", "mpg2020", "cookgan", "attngan"])
def test_optimizers_keep_the_parameter_order_of_stored_checkpoints(inputs, preset):
    """Optimizer state is stored by index: parameters of equal shape would swap it silently."""
    stored = cases.read_expected("optimizer_parameters")[preset]
    expected = [[migrate_tensor_name(f"networks.{name}") for name in names] for names in stored]
    assert list_optimizer_parameters(preset, inputs) == expected


def sample_bundled_model(seed):
    """Return every 16th pixel of one image, and the attribute values that the seed samples."""
    model, request = forno.load(**cases.CPU), {"pepperoni": 1, "fresh_basil": 0.5}
    pixels = np.asarray(model.generate(request, seed=seed, truncation=0.9))[8::16, 8::16]
    return {"pixels": pixels.tobytes().hex(), "values": model.values(request, seed=seed)}


@pytest.mark.parametrize("seed", [0, 1, 12345])
def test_the_bundled_model_generates_the_pinned_pixels(seed):
    actual, expected = sample_bundled_model(seed), cases.read_expected("bundled")[str(seed)]
    assert actual["values"] == pytest.approx(expected["values"], abs=1e-4)
    pixels = (list(bytes.fromhex(sample["pixels"])) for sample in (actual, expected))
    np.testing.assert_allclose(*pixels, rtol=0, atol=1)
