"""`--compile` must trace each network without graph breaks, and change no gradient."""

from functools import partial

import pytest
import torch
from helpers.datasets import write_discs
from helpers.recipes import build_recipe, make_small_preset

from forno.nets import layers
from forno.training.optimizers import get_parameters


@pytest.mark.parametrize("name", ["mpg2020", "fast"])
@pytest.mark.slow
def test_a_compiled_step_has_the_eager_gradients(discs, tmp_path, monkeypatch, name):
    # This backend traces both passes as the real one does, and needs no C++ compiler.
    tracing = partial(torch.compile, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", tracing)
    # Take the paths that a GPU would.
    monkeypatch.setattr(
        layers, "_is_compiling_for_cuda", lambda x: torch.compiler.is_dynamo_compiling()
    )
    data = [discs, write_discs(tmp_path / "large", 16, 64, seed=1)] if name == "fast" else discs
    actual = []
    for compile in (False, True):
        recipe = build_recipe(make_small_preset(name, z_dim=4), data, compile=compile)
        gradients = []
        for update in recipe.compute_gradients(
            *recipe.sample_micro_batches(0)[0], 0
        ):  # step 0 has R1
            weights = get_parameters(*update.optimizers)
            gradients.append(torch.cat([w.grad.flatten() for w in weights if w.grad is not None]))
            recipe.zero_grad()
        actual.append(gradients)
    for eager, compiled in zip(*actual, strict=True):
        assert (compiled - eager).norm() < 1e-3 * eager.norm()
