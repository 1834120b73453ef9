"""The stand-alone classifier, and its file."""

import re

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers.datasets import draw_disc
from helpers.models import build_untrained_model, run_cli
from sklearn.metrics import average_precision_score

import forno
from forno import Attribute, FornoError
from forno.data.dataset import write_metadata
from forno.models.classifier import load_classifier
from forno.storage.weights import load_weights, save_weights
from forno.training.classifier import train_classifier

SMALL_BACKBONE = "resnet18.a1_in1k"
OPTIONS = {"backbone": SMALL_BACKBONE, "size": 32, "device": "cpu"}


@pytest.fixture(scope="module")
def trained(discs, backbones, tmp_path_factory):
    path = tmp_path_factory.mktemp("classifier") / "classifier.safetensors"
    train_classifier(
        discs, path, kimg=0.8, backbones=backbones, backbone=SMALL_BACKBONE, device="cpu"
    )
    return path


def copy_with_labels(directory, discs, attributes, labels, held_out=None):
    directory.mkdir()
    files = forno.open_dataset(discs).files
    for file in files:
        (directory / file).write_bytes((discs / file).read_bytes())
    write_metadata(directory, files, attributes, labels, held_out=held_out)
    return directory


@pytest.mark.slow
def test_the_classifier_learns_both_attribute_kinds_and_scores_the_test_split(trained, discs):
    reader, dataset = load_classifier(trained), forno.open_dataset(discs)
    expected, actual = (
        dataset.labels[dataset.held_out],
        reader.read(dataset.pixels()[dataset.held_out]),
    )
    assert (actual[:, 0].round() == expected[:, 0]).all()
    error = np.sqrt(np.square(actual[:, 1] - expected[:, 1]).mean())
    assert error < 0.7 * dataset.labels[:, 1].std()
    scores = reader.training["held_out"]
    assert scores["photos"] == len(expected)
    assert scores["map"] == average_precision_score(expected[:, 0], actual[:, 0])
    assert scores["chance"] == pytest.approx(expected[:, 0].mean())
    assert scores["attributes"]["light"]["rmse"] == pytest.approx(error, rel=0.1)

    colors = [(220, 30, 30), (30, 30, 220)]
    large = np.stack([draw_disc((20, 1.4, 0, 0), c, (120,) * 3, 100) for c in colors])
    assert reader.read(large)[:, 0].round().tolist() == [1, 0]


@pytest.mark.slow
def test_held_out_labels_are_never_learnt(discs, backbones, tmp_path):
    dataset, tensors = forno.open_dataset(discs), []
    for flipped in (0, 1):
        labels = abs(dataset.labels[:, 0] - flipped * dataset.held_out)
        directory = copy_with_labels(
            tmp_path / str(flipped), discs, [Attribute("red")], labels, dataset.held_out
        )
        train_classifier(directory, directory / "out", kimg=0.03, backbones=backbones, **OPTIONS)
        tensors.append(load_weights(directory / "out", "classifier")[1])
    torch.testing.assert_close(*tensors, atol=0, rtol=0)


@pytest.mark.slow
def test_only_the_paper_preset_trains_every_layer(trained, discs, backbones, tmp_path, capsys):
    arguments = ["train-classifier", discs, "--out", tmp_path / "paper", "--backbones", backbones]
    assert (
        run_cli(
            *arguments,
            "--preset",
            "paper",
            "--backbone",
            SMALL_BACKBONE,
            "--size",
            32,
            "--kimg",
            0.2,
        )
        is None
    )
    assert re.search(r"red: AP .*\n  light: RMSE .*\nmAP ", capsys.readouterr().out)
    first = safetensors.torch.load_file(backbones / f"{SMALL_BACKBONE}.safetensors")[
        "conv1.weight"
    ].half()
    for path, kept in ((trained, True), (tmp_path / "paper", False)):
        now = load_weights(path, "classifier")[1]["backbone.network.conv1.weight"]
        assert torch.equal(now, first) == kept


@pytest.mark.slow
def test_errors_are_reported_before_training(trained, discs, tmp_path):
    blank = copy_with_labels(tmp_path / "blank", discs, [Attribute("red")], np.full(64, np.nan))
    out = tmp_path / "out"
    assert "no labels to learn" in run_cli("train-classifier", blank, "--out", out)
    assert "--overwrite" in run_cli("train-classifier", discs, "--out", trained)
    assert "is a directory" in run_cli("train-classifier", discs, "--out", tmp_path)
    assert "is a file" in run_cli("train-classifier", discs, "--out", trained / "inside")
    assert "fast, paper" in run_cli("train-classifier", discs, "--out", out, "--preset", "best")
    with pytest.raises(FornoError, match="contains a classifier, not a view regressor"):
        forno.load_view_reader(trained)


@pytest.mark.parametrize(
    "change",
    [
        {"input_size": 10**6},
        {"size": 10**6},
        {"backbone": "resnet200"},
        {"backbone": "hf-hub:some/where"},
        {"scale": [1]},
        {"attributes": None},
        {"attributes": [{"name": "a"}] * 3, "center": [0] * 3, "scale": [1] * 3},
    ],
)
@pytest.mark.slow
def test_invalid_headers_are_rejected(trained, tmp_path, change):
    header, tensors = load_weights(trained, "classifier")
    header["network"] |= change
    save_weights(tmp_path / "invalid", "classifier", header, tensors)
    with pytest.raises(FornoError, match="invalid is corrupt"):
        load_classifier(tmp_path / "invalid")


@pytest.mark.slow
def test_predict_uses_a_custom_classifier(trained, discs, tmp_path, capsys):
    build_untrained_model(forno.open_dataset(discs)).save(tmp_path / "model.safetensors")
    paths = [discs / "0.png", discs / "1.png"]
    assert run_cli("predict", *paths, "--model", tmp_path, "--classifier", trained) is None
    lines = capsys.readouterr().out.splitlines()
    blue, red = (int(line.split("red ")[1].split("%")[0]) for line in lines)
    assert blue < 50 < red
