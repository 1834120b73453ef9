"""Small datasets and networks, built at run time so that the tests need no download."""

import signal

import pytest
import safetensors.torch
import timm
import torch
from helpers.datasets import write_discs
from helpers.recipes import SMALL_INPUT_SIZES, reduced_monitoring  # noqa: F401

import forno
from forno.training.recipes import projected

# A shell's background jobs inherit an ignored SIGINT, and the interruption tests raise it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    return write_discs(tmp_path_factory.mktemp("data") / "discs")


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """A directory of random weights, with batch norm statistics that prevent vanishing outputs."""
    directory = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    for name in ("mobilenetv3_large_100.ra_in1k", "resnet18.a1_in1k", "resnet50.a1_in1k"):
        network = timm.create_model(name)
        images = torch.nn.functional.interpolate(torch.randn(16, 3, 4, 4), 64, mode="bilinear")
        torch.optim.swa_utils.update_bn([images], network)
        safetensors.torch.save_file(network.state_dict(), directory / f"{name}.safetensors")
    return directory


@pytest.fixture
def train(discs, backbones, tmp_path, monkeypatch):
    # The backbone takes most of a tiny run's time.
    monkeypatch.setattr(projected, "BACKBONE_INPUT_SIZES", SMALL_INPUT_SIZES)

    def run_training(out="run", data=discs, **options):
        options = {"kimg": 0.016, "width": 16, "batch": 4, "backbones": backbones} | options
        return forno.train(data, tmp_path / out, device="cpu", **options)

    return run_training
