"""Stored configurations, the `init` warmup, and time budgets on a simulated clock."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.datasets import write_discs
from helpers.recipes import SMALL_BACKBONE, build_recipe, make_small_preset, spy
from PIL import Image

import forno
from forno.labelling.corrections import Corrections
from forno.storage.run_directory import RunDirectory
from forno.training import monitor, recipes
from forno.training.auxiliary import predict_until_deadline, start_training_budget
from forno.training.budget import Budget
from forno.training.monitor import Monitor
from forno.training.optimizers import make_adam
from forno.training.presets import PRESETS, Preset
from forno.training.supervised import SupervisedTrainer


@pytest.mark.slow
def test_a_run_resumes_with_its_stored_configuration(train, tmp_path, monkeypatch):
    parent = train("parent", kimg=0.004)
    train(preset="pizza", seed=3, mirror=False, init=parent, backbone=SMALL_BACKBONE, kimg=0.004)
    expected = RunDirectory(tmp_path / "run").read_settings()
    monkeypatch.setitem(PRESETS, "pizza", replace(PRESETS["pizza"], head_width=32, z_dim=8))
    train(preset="pizza", seed=3, mirror=False, init=parent, kimg=0.008)
    assert train(width=None, batch=None, kimg=0.012).training["images"] == 12
    assert RunDirectory(tmp_path / "run").read_settings() == expected
    assert forno.load(tmp_path / "run").classifier.backbone == SMALL_BACKBONE
    for name, value in (("mirror", True), ("backbone", "resnet50.a1_in1k")):
        with pytest.raises(forno.FornoError, match=f"{name} was"):
            train(**{name: value})


@pytest.mark.slow
def test_tensorboard_gets_the_log_and_the_samples(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(tensorboard=True, kimg=0.004)
    (entry,) = RunDirectory(tmp_path / "run").read_log()
    reader = events.EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    for tag in ("loss/generator", "quality/distance"):
        (event,) = reader.Scalars(tag)
        assert (event.step, event.value) == pytest.approx((4, entry[tag.split("/")[1]]), abs=1e-3)
    (image,) = reader.Images("samples")
    with Image.open(tmp_path / "run/samples/000000004.jpg") as expected:
        assert (image.width, image.height) == expected.size


@pytest.mark.slow
def test_new_and_resumed_runs_apply_corrections_in_the_same_units(train, tmp_path, monkeypatch):
    dataset = forno.open_dataset(write_discs(tmp_path / "discs", 16))
    calls = spy(monkeypatch, recipes, "TrainingSampler")
    Corrections(dataset).record("0.png", "red", 1)
    train(data=dataset.directory, kimg=0.004)
    Corrections(dataset).record("1.png", "light", 900)
    train(data=dataset.directory, kimg=0.008)
    (_, first), (_, resumed) = calls
    assert first.labels[0, 0] == 1
    assert resumed.labels[1, 1] == resumed.conditions.normalize(torch.tensor([0, 900.0]))[1]
    assert torch.equal(resumed.labels[2:], first.labels[2:])


@pytest.mark.parametrize("step_count", [1, 4])
@pytest.mark.slow
def test_a_short_fine_tuning_run_changes_the_generator(train, step_count):
    parent = train("parent", kimg=0.004)
    child = train(init=parent, kimg=0.004 * step_count)
    assert not torch.equal(*(model.generator.blocks[0].conv.weight for model in (parent, child)))


@pytest.mark.parametrize(
    ("step_count", "fraction", "frozen_count"), [(40, 0.25, 11), (1000, 0.25, 80), (100, 1, 80)]
)
def test_the_warmup_scales_with_the_budget(discs, step_count, fraction, frozen_count):
    recipe = build_recipe(make_small_preset("fast", init_warmup_fraction=fraction), discs)
    recipe.config, rates = replace(recipe.config, parent=object()), []
    for step in range(step_count):
        recipe.update_schedules(step, step / step_count)
        rates.append(recipe.optimizers[0].param_groups[0]["lr"])
    assert np.flatnonzero(rates)[0] == frozen_count


class Clock:
    def __init__(self):
        self.seconds = time.monotonic()

    def delay(self, function, seconds):
        def call(*arguments, **options):
            self.seconds += seconds
            return function(*arguments, **options)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "monotonic", lambda: clock.seconds)
    return clock


@pytest.mark.parametrize("step_seconds", [2, 7])
@pytest.mark.slow
def test_a_slow_run_ends_within_its_minutes(train, tmp_path, monkeypatch, clock, step_seconds):
    for name, value in {"BATCH_COUNT": 8, "GRID_ROWS": 4, "GRID_COLUMNS": 10}.items():
        monkeypatch.setattr(monitor, name, value)
    for owner, name, cost in [
        (recipes.Recipe, "train_step", 1),
        (Monitor, "_extract_features", 0.05),
        (forno.Model, "generate", 0.1),
        (RunDirectory, "write_checkpoint", 0.1),
    ]:
        monkeypatch.setattr(owner, name, clock.delay(getattr(owner, name), cost * step_seconds))
    start_time = clock.seconds
    train(kimg=None, minutes=1)
    assert 40 < clock.seconds - start_time <= 60
    assert json.loads((tmp_path / "run/log.jsonl").read_text())["step"] >= 3


@pytest.mark.parametrize(("image_count", "is_complete"), [(200, True), (5000, False)])
def test_slow_fitting_and_scoring_end_within_the_budget(clock, image_count, is_complete):
    network, budget = torch.nn.Linear(1, 1), Budget.from_options(1, None, 1)
    loss = clock.delay(lambda *_: network.weight.sum(), 3)
    optimizers, ignore = [make_adam(network.parameters(), 0.1, (0.9, 0.99))], lambda *_: None
    remaining = start_training_budget(budget)
    trainer = SupervisedTrainer("", loss, network, optimizers, 32, scored_count=image_count)
    assert trainer.train(remaining, ignore) >= 320
    rows = np.arange(image_count)
    scored = predict_until_deadline(clock.delay(np.negative, 1.2), rows, budget, ignore)
    assert budget.remaining_seconds > 0
    assert scored.tolist() == (-rows[: len(scored)]).tolist()
    assert (len(scored) == image_count) == is_complete


@pytest.mark.parametrize(
    ("name", "field"), [("fast", "view_weight"), ("mpg2021", "head_width"), ("attngan", "encoder")]
)
def test_a_preset_rejects_the_fields_of_other_recipes(name, field):
    with pytest.raises(TypeError, match=field):
        replace(PRESETS[name], **{field: 1})


def test_augment_and_the_abstract_preset_are_rejected(train):
    with pytest.raises(forno.FornoError, match="--augment is for"):
        train(augment=True)
    with pytest.raises(forno.FornoError, match="abstract"):
        train(preset=Preset("custom"))
