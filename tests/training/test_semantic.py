"""The semantic loss, and runs that use it."""

import shutil
import signal

import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from helpers.recipes import make_small_preset

from forno.runtime.device import select_runtime
from forno.storage.run_directory import RunDirectory
from forno.training.recipes.semantic import SemanticLoss, compute_mmd

SMALL_VIT = "test_vit.r160_in1k"
PRESET = make_small_preset("fast", semantic_backbone=SMALL_VIT)


@pytest.fixture(scope="module")
def vit_backbones(backbones, tmp_path_factory):
    directory = tmp_path_factory.mktemp("semantic")
    shutil.copy(backbones / f"{PRESET.backbone}.safetensors", directory)
    weights = timm.create_model(SMALL_VIT).state_dict()
    safetensors.torch.save_file(weights, directory / f"{SMALL_VIT}.safetensors")
    return directory


def test_the_loss_is_the_cosine_distance_of_centered_tokens(vit_backbones):
    loss = SemanticLoss(SMALL_VIT, 64, vit_backbones, select_runtime("cpu", "float32"))
    fake, real = torch.rand(2, 5, 3, 64, 64) * 2 - 1
    loss.fit(real)
    # This network's normalization maps images to [−1, 1], which they already are in.
    fake_tokens, real_tokens = (loss.forward_features(x).double() for x in (fake, real))
    a, b = (x - real_tokens.mean(0) for x in (fake_tokens, real_tokens))
    distances = 1 - (a * b).sum(2) / (a.norm(dim=2) * b.norm(dim=2))
    expected = distances[:, 0] + 0.3 * distances[:, 1:].mean(1)
    actual = loss(fake, real, torch.tensor([1, 0, 1, 1, 0]).bool())["semantic"]
    assert actual.item() == pytest.approx(expected[[0, 2, 3]].sum().item() / 5, abs=1e-3)
    assert list(loss.state_dict()) == ["token_mean"]


def test_the_mmd_is_lowest_for_the_real_distribution():
    def sample(mean, std):
        return F.normalize(mean + std * torch.randn(400, 8))

    real = sample(1, 1)
    matching, collapsed, diffuse, shifted = (
        compute_mmd(sample(*parameters), real)
        for parameters in ((1, 1), (1, 0.3), (1, 3), (torch.arange(8) % 2, 0.7))
    )
    assert matching < min(collapsed, diffuse, shifted) - 0.1
    assert compute_mmd(real[:1], real[:1]).isfinite()


def test_a_run_with_the_loss_resumes_bit_for_bit(train, vit_backbones, tmp_path):
    def interrupt(task, fraction):
        if task.startswith("Training") and fraction > 0.3:
            signal.raise_signal(signal.SIGINT)

    options = {"preset": PRESET, "backbones": vit_backbones}
    expected = train("whole", **options).generator.state_dict()
    with pytest.raises(KeyboardInterrupt):
        train("resumed", progress=interrupt, **options)
    assert RunDirectory(tmp_path / "resumed").read_log()[-1]["images"] < 16
    actual = train("resumed", **options).generator.state_dict()
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert RunDirectory(tmp_path / "resumed").read_log()[-1]["semantic"] > 0


def test_an_offline_run_without_the_vit_warns_and_resumes(train, tmp_path, caplog):
    train()
    assert "vit_small_patch16_224.dino.safetensors is missing" in caplog.text
    train(kimg=0.02, preset="fast")
    entry = RunDirectory(tmp_path / "run").read_log()[-1]
    assert entry["images"] == 20
    assert "semantic" not in entry
