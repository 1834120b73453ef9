"""The papers' presets with a small budget: the EMA and the pretraining."""

import pytest
import torch
from helpers.recipes import build_recipe, make_small_preset, spy

from forno.storage.run_directory import RunDirectory
from forno.storage.weights import save_weights
from forno.training.budget import Budget
from forno.training.config import resolve_config
from forno.training.presets import StyleGan2Preset

BACKBONE = "test_resnet.r160_in1k"


@pytest.mark.parametrize(
    ("is_stored", "initial_fraction"), [(False, 0), (True, 0.5 ** (3 / 312.5))]
)
def test_only_a_stored_runs_ema_keeps_its_initial_weights(
    discs, tmp_path, is_stored, initial_fraction
):
    preset = make_small_preset("mpg2020-no-cr")
    if is_stored:
        config = build_recipe(preset, discs).config
        settings = {k: v for k, v in config.get_settings().items() if k != "ema_ramp_up"}
        run = RunDirectory(tmp_path)
        save_weights(run.checkpoint_path, "checkpoint", {"settings": settings}, {})
        preset = resolve_config(
            config.datasets, run, config.distributed, preset=preset, overrides={}, seed=None,
            init=None, view=None, view_model=None, corrections=None, device="cpu", precision="auto",
            keep_attributes=False,
        ).preset  # fmt: skip
    assert isinstance(preset, StyleGan2Preset)
    recipe = build_recipe(preset, discs)
    average, current = recipe.generator_ema.constant.fill_(1), recipe.generator.constant.detach()
    current.zero_()
    for step in range(3):
        recipe.on_step_end(step, {})
    torch.testing.assert_close(average, torch.full_like(average, initial_fraction))
    average.fill_(1)
    recipe.on_step_end(10_000, {})
    assert float(average.mean()) == pytest.approx(0.5 ** (32 / 10_000))  # the authors' decay


@pytest.mark.parametrize("name", ["mpg2020", "attngan"])
def test_pretraining_sees_its_fraction_of_a_small_budget(discs, monkeypatch, name):
    recipe = build_recipe(make_small_preset(name, backbone=BACKBONE), discs)
    calls = spy(monkeypatch, recipe.sampler, "sample")
    recipe.initialize(Budget(images=70), lambda *_: None, None)
    assert [len(batch.images) for _, batch in calls] == [11]  # 15%, rounded up
