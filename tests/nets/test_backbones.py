"""Loading timm backbones, and the layout of their features."""

from unittest import mock

import pytest
import safetensors.torch
import timm
import torch

from forno import FornoError
from forno.nets.backbones import Backbone


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224.ms_in1k", "mambaout_femto.in1k"])
def test_nhwc_backbones_return_nchw_features(name):
    if not timm.is_model(name):
        pytest.skip(f"timm {timm.__version__} has no {name}")
    backbone = Backbone(name, 64, (0, 2), weights=False).freeze(torch.float32)
    shapes = [features.shape for features in backbone(torch.randn(2, 3, 32, 32))]
    assert shapes == [(2, backbone.channels[0], 16, 16), (2, backbone.channels[1], 4, 4)]


def test_a_vit_loads_from_a_local_directory(tmp_path):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    expected = timm.create_model(name).state_dict()
    safetensors.torch.save_file(expected, tmp_path / f"{name}.safetensors")
    actual = Backbone(name, 64, (1,), tmp_path).network.model.patch_embed.proj.weight
    assert torch.equal(actual, expected["patch_embed.proj.weight"])


def test_an_unavailable_backbone_names_the_cause_and_the_fix(tmp_path):
    with pytest.raises(FornoError, match=r"loaded from .*resnet18\.a1_in1k\.safetensors \(File"):
        Backbone("resnet18.a1_in1k", 64, (1,), tmp_path)
    with (
        mock.patch("timm.create_model", side_effect=ConnectionError()),
        pytest.raises(FornoError, match=r"downloaded \(ConnectionError\).*--backbones"),
    ):
        Backbone("resnet18.a1_in1k", 64, (1,))
