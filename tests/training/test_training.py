import json
import logging
import math
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers.datasets import write_discs
from helpers.recipes import build_recipe
from helpers.synchronization import HostReadDetector

import forno
from forno import FornoError
from forno.data.dataset import write_metadata
from forno.imaging.conversion import uint8_to_tensor
from forno.models.training_classifier import load_training_classifier
from forno.progress import ignore_progress
from forno.runtime.device import CPU, select_runtime
from forno.runtime.rng import StepRNG
from forno.storage import run_directory
from forno.storage.run_directory import RunDirectory
from forno.training import loop, monitor
from forno.training.budget import Budget
from forno.training.gan_trainer import GanTrainer
from forno.training.losses import attribute_loss, impute_labels
from forno.training.optimizers import orthogonalize
from forno.training.presets import PRESETS
from forno.training.recipes.projected import ProjectedRecipe
from forno.training.sampler import TrainingSampler

FAST_WITHOUT_VIT = replace(PRESETS["fast"], semantic_backbone=None)
SMALL_PAPER = replace(PRESETS["mpg2021"], backbone="resnet18.a1_in1k", z_dim=16)


def load_model_tensors(run):
    return safetensors.torch.load_file(run / "model.safetensors")


@pytest.mark.slow
def test_fast_learns_a_binary_and_a_continuous_attribute(train):
    # A random ResNet is smooth enough to learn from, which a random MobileNet is not.
    model = train(preset=replace(PRESETS["fast"], backbone="resnet18.a1_in1k"), kimg=1.3, batch=8)

    def compute_mean_color(request, box):
        images = [model.generate(request, seed=seed).crop(box) for seed in range(8)]
        return np.mean(images, (0, 1, 2))

    red, blue = (compute_mean_color({"red": on, "light": 120}, (12, 12, 20, 20)) for on in (1, 0))
    assert red[0] > red[2] + 40
    assert blue[2] > blue[0] + 40
    dark, light = (
        compute_mean_color({"light": level}, (0, 0, 32, 2)).mean() for level in (30, 210)
    )
    assert light > dark + 20


@pytest.mark.parametrize("preset", ["fast", "pizza", "mpg2021"])
@pytest.mark.slow
def test_each_main_preset_writes_a_run_directory(train, tmp_path, preset):
    model = train(preset=preset)
    assert [a.name for a in model.attributes] == ["red", "light"]  # and no pizza views
    assert model.generate("red").size == (32, 32)
    entry = json.loads((tmp_path / "run/log.jsonl").read_text().splitlines()[-1])
    assert entry["images"] == 16
    assert entry["attributes"] > 0
    assert (tmp_path / "run/samples/000000016.jpg").exists()


@pytest.mark.parametrize("preset", ["fast", SMALL_PAPER], ids=["fast", "paper"])
@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(train, tmp_path, preset):
    def interrupt(task, done):
        if "kimg" in task and done >= 0.5:
            os.kill(os.getpid(), signal.SIGINT)

    train("uninterrupted", preset=preset)
    with pytest.raises(KeyboardInterrupt):
        train("interrupted", preset=preset, progress=interrupt)
    assert forno.load(tmp_path / "interrupted").training["images"] == 8
    train("interrupted", preset=preset)
    actual, expected = (
        load_model_tensors(tmp_path / "interrupted"),
        load_model_tensors(tmp_path / "uninterrupted"),
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_the_best_model_is_kept_and_collapse_is_reported(train, tmp_path, monkeypatch, caplog):
    distances = iter([3.0, 1.0, 2.0, 4.0])
    monkeypatch.setattr(monitor, "frechet_distance", lambda *_: next(distances))
    monkeypatch.setattr(monitor, "MAX_TIME_FRACTION", math.inf)
    monkeypatch.setattr(run_directory, "MIN_COLLAPSE_STEP", 4)
    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("forno"), "propagate", True)
    original = ProjectedRecipe.update_generator_ema

    def collapse(self, half_life):
        original(self, half_life)
        for block in self.generator_ema.blocks:
            block.to_rgb.weight.zero_()
        self.generator_ema.code_inputs.rgb.weight.zero_()

    monkeypatch.setattr(ProjectedRecipe, "update_generator_ema", collapse)
    train()
    assert forno.load(tmp_path / "run/best.safetensors").training["images"] == 8
    assert sum("Mode collapse" in r.getMessage() for r in set(caplog.records)) == 1
    assert (tmp_path / "run/quality.png").exists()
    assert run_directory.RunDirectory(tmp_path / "run").read_log()[-1]["diversity"] < 0.6


@pytest.mark.parametrize("preset", [FAST_WITHOUT_VIT, SMALL_PAPER], ids=["fast", "paper"])
def test_the_model_file_holds_the_classifier_it_was_trained_against(
    discs, backbones, tmp_path, preset
):
    recipe, batch = initialize_recipe(preset, discs, backbones)
    recipe.train_step([(batch, StepRNG(CPU, 0))], 50, 0)
    GanTrainer(recipe).build_model().save(tmp_path / "model.safetensors")
    runtime = recipe.runtime
    stored = load_training_classifier(forno.load(tmp_path), runtime, backbones)
    with torch.no_grad():
        if preset.recipe == "paper":
            expected = recipe.frozen_classifier(batch.images)
        else:
            expected = recipe.discriminator.classify(
                recipe.discriminator.extract_features(batch.images)
            )
    torch.testing.assert_close(
        stored(batch.images), expected, atol=0.05 * float(expected.std(0).min()), rtol=0
    )


@pytest.mark.slow
def test_seeds_differ_and_the_callers_random_state_is_kept(train, tmp_path):
    before = torch.get_rng_state()
    train("a"), train("b", seed=1)
    assert torch.equal(before, torch.get_rng_state())
    a, b = (load_model_tensors(tmp_path / run)["generator.constant"] for run in "ab")
    assert not torch.allclose(a, b)


@pytest.mark.slow
def test_a_run_rejects_other_settings_data_and_processes(train, tmp_path):
    train()
    before = (tmp_path / "run/checkpoint.safetensors").read_bytes()
    other = write_discs(tmp_path / "other", 16, seed=1)
    for change, cause in [
        ({"seed": 1}, "seed was 0"),
        ({"preset": "mpg2021"}, "preset was fast"),
        ({"width": 24}, "width was 16"),
        ({"data": other}, "datasets was"),
    ]:
        with pytest.raises(FornoError, match=cause):
            train(kimg=1, **change)
    with (
        RunDirectory(tmp_path / "run").acquire_lock(),
        pytest.raises(FornoError, match="Another process"),
    ):
        train(kimg=1)
    assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == before


def test_a_model_without_its_checkpoint_is_not_overwritten(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/model.safetensors").write_text("mine")
    with pytest.raises(FornoError, match="no checkpoint"):
        train()
    assert (tmp_path / "run/model.safetensors").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "quick"}, "fast, pizza, long, polish, finish, fast-no-mapping"),
        ({"minutes": 1}, "not both"),
        ({"kimg": float("nan")}, "above zero"),
        ({"kimg": None, "minutes": 0.0001}, "time ran out"),
        ({"batch": 0}, "--batch"),
        ({"precision": "half"}, "bf16 or float32"),
        ({"backbones": "nowhere"}, "could not be loaded"),
    ],
)
def test_invalid_options_are_reported(train, options, cause):
    with pytest.raises(FornoError, match=cause):
        train(**options)


@pytest.mark.parametrize("failing_steps", [1, 100])
@pytest.mark.slow
def test_a_non_finite_loss_never_reaches_the_saved_weights(
    train, tmp_path, monkeypatch, failing_steps
):
    original, failures = ProjectedRecipe.compute_gradients, []

    def inject_nan(self, batch, rng, step):
        if step == 2 and len(failures) < failing_steps:
            failures.append(step)
            batch = replace(batch, images=batch.images * torch.nan)
        return original(self, batch, rng, step)

    monkeypatch.setattr(ProjectedRecipe, "compute_gradients", inject_nan)
    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
    if failing_steps == 1:
        assert train().training["images"] == 16
    else:
        with pytest.raises(FornoError, match="non-finite"):
            train()
    for name in ("model", "checkpoint"):
        saved = safetensors.torch.load_file(tmp_path / f"run/{name}.safetensors")
        assert all(tensor.isfinite().all() for tensor in saved.values())


@pytest.mark.parametrize("preset", ["fast", SMALL_PAPER], ids=["fast", "paper"])
@pytest.mark.slow
def test_unlabelled_images_train_alone_or_beside_labelled_ones(train, discs, tmp_path, preset):
    bare = write_discs(tmp_path / "bare", 16, seed=5)
    write_metadata(bare, forno.open_dataset(bare).files, [], np.zeros((16, 0)))
    assert train("alone", bare, preset=preset).attributes == ()
    both = train("both", [discs, bare], preset=preset)
    assert [a.name for a in both.attributes] == ["red", "light"]
    assert both.training["photos"] == 57 + 16


def test_test_images_are_never_sampled_and_rare_labels_are_oversampled(tmp_path):
    dataset = forno.open_dataset(write_discs(tmp_path / "discs", 100))
    labels = np.stack([np.arange(100) < 2, np.arange(100)], 1)
    write_metadata(
        dataset.directory, dataset.files, dataset.attributes, labels, held_out=np.arange(100) >= 80
    )
    sampler = TrainingSampler([forno.open_dataset(dataset.directory)], None, ignore_progress)
    plain, balanced = (
        sampler.sample(3000, StepRNG(CPU, 0), select_runtime("cpu"), oversample=on).labels
        for on in (False, True)
    )
    assert len(plain[:, 1].unique()) == len(balanced[:, 1].unique()) == 80
    assert plain[:, 0].mean() == pytest.approx(2 / 80, abs=0.01)
    assert balanced[:, 0].mean() > 2 * plain[:, 0].mean()


def initialize_recipe(preset, data, backbones):
    recipe = build_recipe(replace(preset, width=16, batch=4), data, backbones=backbones)
    recipe.initialize(Budget(images=1), ignore_progress, None)
    return recipe, recipe.sampler.sample(4, StepRNG(CPU, 0), recipe.runtime)


@pytest.mark.parametrize("preset", [PRESETS["fast"], SMALL_PAPER], ids=["fast", "paper"])
def test_a_step_never_reads_a_tensor_on_the_host(discs, preset):
    recipe, batch = initialize_recipe(preset, discs, backbones=False)
    recipe.train_step([(batch, StepRNG(CPU, 0))], 0, 0)
    with HostReadDetector() as reads:
        recipe.train_step([(batch, StepRNG(CPU, 1))], 16, 0)
    assert reads.operations == []


def test_the_ema_covers_every_parameter_with_the_papers_decay(discs, backbones):
    preset = replace(SMALL_PAPER, style_mixing=0.9, ema_ramp_up=False)
    recipe, batch = initialize_recipe(preset, discs, backbones)
    before = {name: weight.clone() for name, weight in recipe.generator_ema.named_parameters()}
    recipe.train_step([(batch, StepRNG(CPU, 0))], 1, 0)
    decay, after = 0.5 ** (32 / 10_000), dict(recipe.generator_ema.named_parameters())
    for name, trained in recipe.generator.named_parameters():
        expected = decay * before[name].double() + (1 - decay) * trained.double()
        torch.testing.assert_close(after[name].double(), expected, rtol=2e-7, atol=1e-9)
    assert not torch.equal(after["encoders.0.weight"], before["encoders.0.weight"])


def test_unknown_labels_have_no_loss_and_are_imputed_from_the_classifier():
    outputs = torch.tensor([[0.0, 2.0], [30.0, 5.0]])
    labels = torch.tensor([[1.0, 0.5], [torch.nan, torch.nan]])
    is_binary = torch.tensor([True, False])
    assert attribute_loss(outputs, labels, is_binary) == pytest.approx((np.log(2) + 8 * 1.5**2) / 2)
    assert impute_labels(labels, outputs, is_binary, StepRNG(CPU, 0), []).tolist() == [
        [1, 0.5],
        [1, 5],
    ]


def test_negative_weight_applies_only_to_binary_attributes():
    labels, is_binary = torch.tensor([[1.0, 0.0, -0.5]]), torch.tensor([True, True, False])
    loss = attribute_loss(torch.zeros(1, 3), labels, is_binary, negative_weight=0.25)
    assert loss == pytest.approx((1.25 * np.log(2) + 8 * 0.5**2) / 3)


def test_orthogonalize_keeps_the_singular_vectors_and_equalizes_the_values():
    matrix = torch.randn(16, 144) * torch.logspace(0, -1, 16)[:, None]
    u, _, vt = torch.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalize(matrix, torch.float32) @ vt.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.25


@pytest.mark.slow
def test_no_view_drops_a_tables_views(train, tmp_path):
    model = train(data=write_discs(tmp_path / "viewed", views=True), view=False)
    assert [attribute.name for attribute in model.attributes] == ["red", "light"]


@pytest.mark.parametrize(
    ("name", "allowed", "mirrored"),
    [("red", True, True), ("red", False, False), ("faces_left", True, False)],
)
def test_images_are_flipped_only_if_every_label_is_invariant(tmp_path, name, allowed, mirrored):
    dataset = forno.open_dataset(write_discs(tmp_path / "data", names=(name, "light")))
    sampler = TrainingSampler([dataset], None, ignore_progress, mirror=allowed)
    images = sampler.sample(32, StepRNG(CPU, 0), select_runtime("cpu")).images
    originals = uint8_to_tensor(torch.from_numpy(dataset.pixels()))
    unchanged = (images[:, None] == originals).flatten(2).all(2).any(1)
    assert unchanged.any() and unchanged.all() != mirrored
