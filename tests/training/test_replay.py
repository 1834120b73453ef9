"""`keep_attributes`: fine-tuning with the parent's own images."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers.datasets import write_discs
from helpers.models import build_painting_model, build_untrained_model, paint_requested_disc
from helpers.recipes import spy

import forno
from forno import Attribute, FornoError
from forno.data.dataset import write_metadata
from forno.progress import ignore_progress
from forno.runtime.device import CPU, select_runtime
from forno.runtime.rng import StepRNG
from forno.storage.run_directory import RunDirectory
from forno.training import replay
from forno.training.budget import Budget
from forno.training.config import RunConfig
from forno.training.presets import PRESETS
from forno.training.sampler import TrainingSampler

RUNTIME = select_runtime("cpu", "float32")


def write_new_dataset(directory, attributes=None, size=32):
    """Write six images that have the first of `attributes`, and not the others."""
    attributes = attributes or [Attribute("new")]
    dataset = forno.open_dataset(write_discs(directory, 6, size, seed=1))
    write_metadata(directory, dataset.files, attributes, np.eye(len(attributes))[[0] * 6])
    return forno.open_dataset(directory)


def load_sampler(parent, dataset, directory, **options):
    config = RunConfig(
        replace(PRESETS["fast"], batch=4),
        [dataset],
        RunDirectory(directory),
        RUNTIME,
        parent=parent,
    )
    datasets = replay.add_replay_dataset(config, Budget(images=400), ignore_progress).datasets
    return TrainingSampler(datasets, None, ignore_progress, mirror=False, **options)


@pytest.fixture
def parent(discs):
    return build_untrained_model(forno.open_dataset(discs))


def test_batches_mix_new_images_with_correctly_labelled_images_of_the_parent(
    discs, tmp_path, monkeypatch
):
    parent = build_painting_model(forno.open_dataset(discs), paint_requested_disc)
    monkeypatch.setattr(replay, "Model", type(parent))
    sampler = load_sampler(parent, write_new_dataset(tmp_path / "new"), tmp_path)
    assert [a.name for a in sampler.conditions.attributes] == ["red", "light", "new"]
    old, new = parent.attributes[1], sampler.conditions.attributes[1]
    assert new.low <= old.low < old.high <= new.high
    for oversample in (False, True):
        batch = sampler.sample(1000, StepRNG(CPU, 0), RUNTIME, oversample=oversample)
        is_replayed = batch.labels[:, 2] == 0
        assert is_replayed.float().mean() == pytest.approx(0.6, abs=0.05)
        assert batch.labels[~is_replayed, :2].isnan().all()
        red, _, blue = batch.images[is_replayed, :, 16, 16].T
        assert torch.equal(red > blue, batch.labels[is_replayed, 0] == 1)
        assert set(batch.labels[is_replayed, 0].tolist()) == {0, 1}


@pytest.mark.parametrize(("category", "expected"), [("species", 0), ("color", np.nan)])
def test_a_new_class_is_absent_unless_its_category_is_new(discs, tmp_path, category, expected):
    classes = tuple(Attribute(name, category="species") for name in ("cat", "dog"))
    labels = np.eye(2, dtype=np.float32)[np.arange(64) % 2]
    original = replace(forno.open_dataset(discs), attributes=classes, labels=labels)
    added = [Attribute(name, category=category) for name in ("first", "second")]
    dataset = write_new_dataset(tmp_path / "new", added)
    sampler = load_sampler(build_untrained_model(original), dataset, tmp_path)
    assert sampler.conditions.attributes == (*classes, *added)
    replayed = sampler.labels[sampler.store.is_replayed]
    assert (replayed[:, :2].sum(1) == 1).all()
    np.testing.assert_equal(replayed[:, 2:].numpy(), expected)


def test_a_smaller_parent_is_replayed_at_its_own_resolution(parent, tmp_path):
    dataset = write_new_dataset(tmp_path / "new", size=64)
    sampler = load_sampler(parent, dataset, tmp_path)
    assert (sampler.size, sampler.full_size, len(sampler), sampler.real_count) == (32, 64, 46, 6)
    with pytest.raises(FornoError, match="needs images of 64 px"):
        load_sampler(parent, dataset, tmp_path, mixed_resolution=False)


def test_view_control_is_kept_if_the_new_images_have_views(train, tmp_path):
    dataset = forno.open_dataset(write_discs(tmp_path / "views", 8, views=True))
    parent = build_untrained_model(dataset)
    sampler = load_sampler(parent, dataset, tmp_path)
    assert sampler.conditions.has_view and sampler.views.isfinite().all()
    with pytest.raises(FornoError, match="Give its regressor as --view-model"):
        train(init=parent, keep_attributes=True)
    with pytest.raises(FornoError, match="needs --init"):
        train(keep_attributes=True)


@pytest.mark.slow
def test_a_run_keeps_the_attributes_and_resumes_without_its_parent(train, tmp_path, monkeypatch):
    def interrupt(task, fraction):
        if "kimg" in task:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(replay, "MIN_IMAGE_COUNT", 4)
    data = write_new_dataset(tmp_path / "new").directory
    parent = train("parent", write_discs(tmp_path / "old", 6), kimg=0.004)
    with pytest.raises(FornoError, match="keep_attributes was False"):
        train("parent", keep_attributes=True)
    options = {"data": data, "kimg": 0.008, "init": parent, "keep_attributes": True}
    expected = train("uninterrupted", **options).generator
    with pytest.raises(KeyboardInterrupt):
        train(progress=interrupt, **options)
    calls = spy(monkeypatch, RunDirectory, "read_checkpoint")
    actual = train(data=data, kimg=0.008)
    assert len(calls) == 1
    torch.testing.assert_close(actual.generator.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert [a.name for a in actual.attributes] == ["red", "light", "new"] and expected.prior
    checkpoint = safetensors.torch.load_file(tmp_path / "run/checkpoint.safetensors")
    weights = checkpoint["networks.discriminator.classifier.out.weight"]
    # Both rows start at 0, and Adam's first updates have the size of the learning rate.
    assert weights[2].abs().max() / weights[1].abs().max() == pytest.approx(8, rel=0.1)
    assert (actual.training["photos"], actual.training["replayed"]) == (6, 4)
    (tmp_path / "run/replay.safetensors").unlink()
    with pytest.raises(FornoError, match=r"replay\.safetensors is missing"):
        train(data=data)
