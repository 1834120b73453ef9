"""Mixed-resolution training, and fine-tuning."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from helpers.datasets import draw_disc, write_discs
from helpers.recipes import build_recipe, make_small_preset
from hypothesis import given, settings
from hypothesis import strategies as st

import forno
from forno import FornoError
from forno.data.dataset import write_metadata
from forno.imaging.geometry import Crop
from forno.models.training_classifier import load_training_classifier
from forno.nets import projected
from forno.nets.generator import Generator, GeneratorConfig
from forno.progress import ignore_progress
from forno.runtime.device import CPU, select_runtime
from forno.runtime.rng import StepRNG
from forno.storage import model_paths
from forno.training import warm_start
from forno.training.presets import PRESETS
from forno.training.sampler import TrainingSampler

FROZEN = replace(PRESETS["fast"], init_warmup_fraction=1)  # short runs leave the generator as it is


def load_sampler(*directories, **options):
    return TrainingSampler(
        [forno.open_dataset(directory) for directory in directories],
        None,
        ignore_progress,
        **options,
    )


def test_a_generated_crop_equals_that_region_of_the_full_image():
    generator = Generator(GeneratorConfig((8,) * 6, 0, 8, 8, 1, has_coordinate_map=True)).double()
    for name, weight in generator.named_parameters():
        if name.endswith("noise_strength"):
            weight.data.fill_(0.5)
    noise = [maps.double() for maps in generator.sample_noise(2, torch.Generator())]
    inputs = (torch.randn(2, 8).double(), torch.zeros(2, 0), noise)
    crop = Crop(32, torch.tensor([5, 9]))
    full, cropped = generator(*inputs), generator.forward_rgb_outputs(*inputs, crop=crop)[-1]
    inner = slice(12, -12)  # the border sees padding, as a frame's own border does
    torch.testing.assert_close(cropped[..., inner, inner], full[..., 48:88, 32:72])


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 16), st.integers(0, 16), st.floats(0, 60), st.floats(-0.2, 0.2))
def test_a_crop_transforms_the_view_like_the_image(left, top, angle, shift):
    def render_disc(view, size):
        pixels = np.array(draw_disc(view, "white", "black", size)) / 255
        return torch.tensor(pixels).movedim(2, 0)[None]

    view, crop = [angle, 1.3, shift, -shift / 2], Crop(32, torch.tensor([left, top]))
    expected = render_disc(crop.transform_view(torch.tensor([view]))[0].tolist(), 32)
    assert (crop.apply(render_disc(view, 64)) - expected).abs().mean() < 0.01


def test_high_resolution_crops_come_only_from_full_size_images(discs, tmp_path):
    large = forno.open_dataset(write_discs(tmp_path / "large", 9, 128, seed=1))
    write_metadata(large.directory, large.files, [forno.Attribute("large")], np.ones((9, 1)))
    sampler = load_sampler(discs, large.directory)
    batch = sampler.sample(400, StepRNG(CPU, 0), select_runtime("cpu"), crop_count=40)
    assert (sampler.size, sampler.full_size) == (32, 128)
    assert batch.images.shape[-1] == 32
    assert (batch.labels[:, 2] == 1).float().mean() == pytest.approx(9 / 66, abs=0.05)
    assert batch.high_resolution_crops.images.shape == (40, 3, 64, 64)
    assert (batch.high_resolution_crops.labels[:, 2] == 1).all()
    assert len(load_sampler(discs, large.directory, mixed_resolution=False)) == 9


@pytest.mark.parametrize(("small", "sizes", "count"), [(8, (32, 64), 20), (1, (64, 64), 19)])
def test_an_upsampled_image_counts_at_its_source_resolution(tmp_path, small, sizes, count):
    (tmp_path / "mixed").mkdir()
    for index in range(20):
        image = draw_disc((0, 1, 0, 0), "red", (9 * index,) * 3, 40 if index < small else 60)
        image.save(tmp_path / f"mixed/{index}.png")
    forno.prepare(tmp_path / "mixed", tmp_path / "dataset", size=64, holdout=0)
    sampler = load_sampler(tmp_path / "dataset")
    assert ((sampler.size, sampler.full_size), len(sampler)) == (sizes, count)
    assert sampler.store.is_full_size.sum() == 20 - small


def test_an_image_held_out_at_one_size_is_excluded_at_another(discs, tmp_path):
    large = forno.open_dataset(write_discs(tmp_path / "large", 64, 64))
    write_metadata(large.directory, large.files, large.attributes, large.labels)  # none held out
    assert len(load_sampler(discs, large.directory)) == 2 * 57


@pytest.mark.slow
def test_mixed_resolutions_train_the_high_resolution_blocks(train, discs, tmp_path):
    both = [discs, write_discs(tmp_path / "large", 16, 64, seed=1)]
    early, late = train("a", both, kimg=0.004), train("b", both, kimg=0.012)
    assert late.generate("red").size == (64, 64)
    assert not torch.equal(*(m.generator.blocks[-1].conv.weight for m in (early, late)))


def generate_tensor(model, request, size=32):
    tensor = torch.tensor(np.array(model.generate(request, seed=3))).permute(2, 0, 1).float()
    return F.adaptive_avg_pool2d(tensor, size)


@pytest.mark.slow
def test_a_fine_tuned_model_starts_with_its_parents_output(train, tmp_path):
    parent = train("parent", kimg=0.04, precision="float32")
    # The same attribute with another range and column index, beside a new one.
    data = forno.open_dataset(write_discs(tmp_path / "other", 16, seed=1))
    attributes = [forno.Attribute("light", "number", 100, 140), forno.Attribute("new")]
    labels = np.stack([np.linspace(100, 140, 16), np.arange(16) % 2], 1)
    write_metadata(data.directory, data.files, attributes, labels)
    preset = replace(FROZEN, code_prior=False)  # keeps the parent's prior, without a new fit
    child = train(
        "child", data.directory, preset=preset, init=tmp_path / "parent", precision="float32"
    )
    assert [a.name for a in child.attributes] == ["light", "new"]
    assert child.training["parent"]["images"] == 40
    for light in (100, 140):
        difference = generate_tensor(child, {"light": light}) - generate_tensor(
            parent, {"light": light}
        )
        assert difference.abs().max() <= 1
    assert (
        generate_tensor(parent, {"light": 100}) - generate_tensor(parent, {"light": 140})
    ).abs().max() > 2


@pytest.mark.slow
def test_the_bundled_model_is_fine_tuned_at_other_sizes_without_views(train, tmp_path):
    small = train("small", preset=FROZEN, init="bundled", width=None)
    assert [a.name for a in small.attributes] == ["red", "light"]
    grown = train(
        "grown", write_discs(tmp_path / "large", 16, 64), preset=FROZEN, init=small, width=None
    )
    assert (small.size, grown.size) == (32, 64)
    before, after = (
        generate_tensor(model, {"light": 99}, 8)[:, 1:-1, 1:-1] for model in (small, grown)
    )
    assert (before - after).abs().mean() < 0.25 * before.std()


@pytest.mark.slow
def test_a_widened_model_starts_with_the_same_output_and_then_uses_its_new_channels(
    train, tmp_path, monkeypatch
):
    monkeypatch.setattr("forno.training.recipes.projected.INIT_FREEZE_STEPS", 5)
    large = write_discs(tmp_path / "large", 16, 64)
    parent = train("parent", large, kimg=0.04, precision="float32")
    options = {"preset": FROZEN, "init": parent, "width": 80, "precision": "float32"}
    child = train("child", large, **options)
    assert child.generator.config.channels == (80, 80, 80, 48, 32)
    for request in ({"red": 0}, {"red": 1}):
        assert (
            generate_tensor(child, request, 64) - generate_tensor(parent, request, 64)
        ).abs().max() <= 1
    child = train("child", large, kimg=0.04, **options)
    assert all(block.conv.weight[:16, 16:].any() for block in child.generator.blocks)


@pytest.mark.slow
def test_init_is_part_of_a_runs_settings(train, tmp_path):
    train("parent")
    train(init=tmp_path / "parent")
    with pytest.raises(FornoError, match="has width 16"):
        train("narrow", init=tmp_path / "parent", width=8)
    with pytest.raises(FornoError, match="init was"):
        train(init="bundled")


@pytest.mark.parametrize("named_by_fingerprint", [False, True])
@pytest.mark.slow
def test_a_run_resumes_after_an_upgrade_has_changed_the_bundled_model(
    train, tmp_path, monkeypatch, named_by_fingerprint
):
    old, new = train("old"), train("new", width=32, kimg=0.008)
    monkeypatch.setattr(model_paths, "BUNDLED_DIRECTORY", tmp_path)
    monkeypatch.setattr(
        warm_start, "FIRST_BUNDLED_FINGERPRINT", warm_start.compute_fingerprint(old.generator)
    )
    old.save(tmp_path / "pizza.safetensors")
    train(init=old if named_by_fingerprint else "bundled", width=None)
    shutil.copytree(tmp_path / "run", tmp_path / "twin")
    expected = train("twin", init="bundled", width=None, kimg=0.032)
    new.save(tmp_path / "pizza.safetensors")
    resumed = train(init="bundled", width=None, kimg=0.032)
    assert resumed.training["parent"] == old.training
    assert not torch.equal(*(m.generator.blocks[-1].conv.weight for m in (old, resumed)))
    torch.testing.assert_close(resumed.generator.state_dict(), expected.generator.state_dict())


@pytest.mark.slow
def test_the_long_preset_adds_heads_and_stores_only_the_first_backbones_classifier(
    train, backbones, tmp_path
):
    name, weights = "test_vit.r160_in1k", shutil.copytree(backbones, tmp_path / "weights")
    network = timm.create_model(name)
    safetensors.torch.save_file(network.state_dict(), weights / f"{name}.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(projected, "TRANSFORMER_STAGES", (2, 5))  # this one has six blocks
        model = train(preset=replace(PRESETS["long"], transformer=name), backbones=weights)
    state = safetensors.torch.load_file(tmp_path / "run/checkpoint.safetensors")
    assert {key.split(".")[3] for key in state if ".discriminator.heads." in key} == set("0123456")
    classify = load_training_classifier(model, model.runtime, backbones)
    assert classify(torch.zeros(3, 3, 32, 32)).shape == (3, 2)


@pytest.mark.slow
def test_negative_label_weight_lowers_only_the_generators_attribute_loss(train, tmp_path):
    def log_first_step(out, **changes):
        train(out, preset=replace(PRESETS["polish"], transformer=None, **changes), kimg=0.004)
        return json.loads((tmp_path / out / "log.jsonl").read_text())

    weighted, unweighted = (
        log_first_step("weighted"),
        log_first_step("unweighted", negative_label_weight=1),
    )
    assert weighted["attributes"] < unweighted["attributes"]
    assert weighted["classifier"] == unweighted["classifier"]


def test_lr_multipliers_scale_the_updates(discs):
    def flatten_parameters(network):
        return torch.cat([weight.detach().flatten() for weight in network.parameters()])

    def measure_updates(multiplier):
        recipe = build_recipe(
            make_small_preset(
                "fast",
                discriminator_lr_multiplier=multiplier,
                generator_lr_multiplier=1 / multiplier,
            ),
            discs,
        )
        networks = recipe.discriminator.heads, recipe.generator
        before = list(map(flatten_parameters, networks))
        recipe.train_step(recipe.sample_micro_batches(0), 0, 0)
        return np.array(
            [(flatten_parameters(n) - old).norm() for n, old in zip(networks, before, strict=True)]
        )

    assert measure_updates(2) / measure_updates(1) == pytest.approx([2, 0.5], rel=0.02)
