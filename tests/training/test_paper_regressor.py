"""`train-view --preset paper`, and the bundled regressor's identity."""

import numpy as np
import pytest
import torch
from helpers.datasets import draw_disc, write_discs
from helpers.models import run_cli
from helpers.recipes import spy

import forno
from forno.imaging.conversion import uint8_to_tensor
from forno.nets.view_regressor import PooledRegressor
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.training import view_regressor
from forno.training.supervised import SupervisedTrainer


def draw_discs(views):
    images = [draw_disc(view, "white", "black", 64) for view in views.tolist()]
    return uint8_to_tensor(torch.tensor(np.stack(images)))


def test_augmentation_moves_the_labels_and_rotates_about_the_objects_center():
    views = torch.tensor([[60, 1.2, 0.1, -0.05]]).repeat(32, 1)
    images, targets = view_regressor.augment_as_paper(draw_discs(views), views, StepRNG(CPU, 0))
    rotations = []
    for image, (angle, scale, *offset) in zip(images, targets.tolist(), strict=True):
        points = (np.argwhere(image[0].numpy() > 0)[:, ::-1] + 0.5) / 64 - 0.5
        variances, axes = np.linalg.eigh(np.cov(points.T))
        minor, major = 2 * np.sqrt(variances)  # the semi-axes of a filled ellipse
        assert points.mean(0) == pytest.approx(offset, abs=0.005)
        assert 4 * major == pytest.approx(scale, abs=0.03)
        assert np.degrees(np.arccos(minor / major)) == pytest.approx(angle, abs=2)
        rotations.append(np.degrees(np.arctan(axes[1, 1] / axes[0, 1])))
    assert -21 < min(rotations) < -10 and 10 < max(rotations) < 21


def test_the_paper_preset_minimizes_the_squared_error_of_a_pooled_network(tmp_path, monkeypatch):
    data, path = write_discs(tmp_path / "discs", 9, views=True), tmp_path / "views.safetensors"
    batches = spy(monkeypatch, view_regressor, "augment_as_paper")
    outputs = spy(monkeypatch, PooledRegressor, "forward")
    steps = spy(monkeypatch, SupervisedTrainer, "train_step")
    reader = forno.train_view_reader(
        data, path, preset="paper", backbone="test_resnet.r160_in1k", size=32, kimg=0.064,
        backbones=False, device="cpu",
    )  # fmt: skip
    (((trainer, *_), losses),), ((_, (_, targets)),) = steps, batches
    errors = (outputs[0][1] - targets) / torch.tensor([75, 3, 0.5, 0.5])
    assert errors.shape == (64, 4)
    torch.testing.assert_close(losses["loss"], errors.square().mean())
    assert {(type(o), o.defaults["lr"]) for o in trainer.optimizers} == {(torch.optim.Adam, 1e-4)}
    dataset = forno.open_dataset(data)
    errors = abs(reader.read(dataset.pixels()[8:]) - dataset.labels[8:, -4:])[0]
    assert list(reader.training["rmse"].values()) == pytest.approx(errors, rel=1e-4)
    message = run_cli("train-view", data, "--preset", "paper", "--photos", data, "--out", path)
    assert "omit --photos" in message


def test_the_regressor_that_stored_runs_and_models_name_is_still_bundled():
    """They hold only this fingerprint. docs/views.md says what a replacement must keep."""
    assert forno.load_view_reader(device="cpu").fingerprint == "c65244083fe2c9f8"
