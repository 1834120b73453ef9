"""Feature extractors, their cache and `compare`."""

import json
import os
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch_fidelity
from helpers.datasets import write_discs
from helpers.features import THUMBNAIL_EXTRACTOR
from helpers.models import (
    build_untrained_model,
    run_cli,
)
from PIL import Image
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

import forno
from forno import FornoError
from forno.data.photos import read_photo
from forno.evaluation.features import DINOV2, Extractor, load_extractor
from forno.runtime.device import select_runtime
from forno.storage.cache import get_cache_directory

CPU = select_runtime("cpu", "float32")


def test_features_are_cached_by_content(tmp_path):
    extracted = []
    counting = Extractor(
        "counted", lambda x: extracted.extend(x) or THUMBNAIL_EXTRACTOR.extract(x), key="one"
    )
    first = write_discs(tmp_path / "first", 12)
    second = shutil.copytree(first, tmp_path / "second")

    def count_extractions(extractor):
        extracted.clear()
        forno.compare(first, second, features=extractor)
        return len(extracted)

    assert [
        count_extractions(counting),
        count_extractions(counting),
        count_extractions(replace(counting, key="two")),
    ] == [12, 0, 12]
    Image.new("RGB", (32, 32)).save(second / "3.png")
    assert count_extractions(counting) == 12
    for path in get_cache_directory().iterdir():
        path.write_bytes(path.read_bytes()[:200])
    assert count_extractions(counting) == 24


def test_compare_decodes_each_image_once(discs, monkeypatch):
    spy = Mock(wraps=read_photo)
    for module in ("comparison", "feature_cache"):
        monkeypatch.setattr(f"forno.evaluation.{module}.read_photo", spy)
    assert forno.compare(discs, discs, features=THUMBNAIL_EXTRACTOR)["all"]["count"] == 64
    assert spy.call_count == 2 * 64


def test_compare_skips_corrupt_files_and_uses_the_median_size(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        "forno.evaluation.comparison.load_extractor", lambda *_: THUMBNAIL_EXTRACTOR
    )
    directory = write_discs(tmp_path / "discs", 10)
    (directory / "forno.json").unlink()
    Image.new("RGB", (16, 16)).save(directory / "0-favicon.png")
    (directory / "empty.jpg").touch()
    (directory / "cut.png").write_bytes((directory / "1.png").read_bytes()[:100])
    assert run_cli("compare", directory, directory) is None
    output = capsys.readouterr().out
    for text in ("Compared at 32 px", "11 images against 11", "empty.jpg: it", "cut.png: it"):
        assert text in output


@pytest.mark.slow
def test_the_commands_run_offline_and_do_not_label_dinov2_scores_as_fid(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    safetensors.torch.save_file(timm.create_model(DINOV2).state_dict(), f"{DINOV2}.safetensors")
    build_untrained_model(forno.open_dataset(write_discs(tmp_path / "discs", 18))).save(
        "model.safetensors"
    )
    (tmp_path / "loose").mkdir()
    for index in range(8):
        Image.new("RGB", (60, 40 + index), (30 * index, 0, 0)).save(f"loose/{index}.jpg")
    assert run_cli("compare", "discs", "loose", "--backbones", ".", "--out", "scores.json") is None
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["size"], scores["all"]["count"], scores["all"]["reference_count"]) == (32, 8, 18)
    monkeypatch.setattr("forno.evaluation.bench.load_extractor", lambda *_: THUMBNAIL_EXTRACTOR)
    arguments = [
        "evaluate",
        "discs",
        "--model",
        ".",
        "--count",
        8,
        "--sweep-count",
        0,
        "--out",
        "out",
    ]
    assert run_cli(*arguments) is None
    assert "--overwrite" in run_cli(*arguments)
    output = capsys.readouterr().out
    assert "DINOv2" in output and "Independent judge" in output and "FID" not in output


@pytest.mark.slow
def test_inception_features_match_torch_fidelity(discs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # the library has no other way to skip its download
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, weights := tmp_path / "inception.pth")
        network = FeatureExtractorInceptionV3("inception", ["2048"], weights)
    for weight in network.parameters():
        weight *= 2.4 if weight.ndim == 4 else 1  # keeps activations alive
    torch.save(network.state_dict(), weights)
    library = torch_fidelity.utils.create_feature_extractor(
        "inception-v3-compat", ["2048"], cuda=False, feature_extractor_weights_path=str(weights)
    )
    images_uint8 = forno.open_dataset(discs).pixels()[:2]
    (expected,) = library(torch.tensor(images_uint8).permute(0, 3, 1, 2).contiguous())
    extractor = load_extractor("inception", 32, CPU, inception_weights=weights)
    assert extractor.frechet_name == "FID" and not expected[0].allclose(expected[1], rtol=0.01)
    np.testing.assert_allclose(
        extractor.extract(images_uint8), expected, atol=1e-4 * expected.max().item()
    )


def test_inception_weights_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"fc.weight": Payload()}, tmp_path / "payload.pth")
    with pytest.raises(FornoError, match="plain weights"):
        load_extractor("inception", 32, CPU, inception_weights=tmp_path / "payload.pth")
    assert not (tmp_path / "ran").exists()
