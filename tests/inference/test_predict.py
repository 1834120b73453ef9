"""Attribute prediction for image files, and the table that `prepare` reads back."""

import numpy as np
import pytest
import torch
from helpers.datasets import draw_disc, write_discs
from helpers.models import build_untrained_model, run_cli
from PIL import Image

import forno
from forno.models.gan import StoredClassifier
from forno.nets.classifier import Classifier
from forno.storage.weights import BUNDLED_DIRECTORY


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return forno.open_dataset(write_discs(tmp_path_factory.mktemp("p") / "discs", 6, views=True))


@pytest.fixture(scope="module")
def classifier(backbones):
    torch.manual_seed(0)
    return Classifier("mobilenetv3_large_100.ra_in1k", 32, 2, backbones).eval()


@pytest.fixture(scope="module")
def model(dataset, classifier):
    model = build_untrained_model(dataset)
    name = "mobilenetv3_large_100.ra_in1k"
    model.classifier = StoredClassifier("paper", name, 32, classifier.state_dict())
    model.training = {"view_regressor": forno.load_view_reader().fingerprint}
    return model


def test_predictions_match_the_networks_in_users_units(model, dataset, classifier):
    pixels = dataset.pixels()
    predictions = forno.Predictor(model).read([Image.fromarray(p).convert("RGBA") for p in pixels])
    assert list(predictions[0]) == ["red", "light", "angle", "scale", "dx", "dy"]
    with torch.no_grad():
        logit, light = classifier(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).numpy().T
    train_values = dataset.labels[:, 1]
    views = forno.load_view_reader(precision="float32").read(pixels)
    expected = np.c_[
        1 / (1 + np.exp(-logit)), train_values.mean() + 2 * train_values.std() * light, views
    ]
    np.testing.assert_allclose([[*row.values()] for row in predictions], expected, 1e-2, 1e-3)


def test_only_attributes_with_a_network_are_predicted(dataset):
    bare_model, image = build_untrained_model(dataset), Image.new("RGB", (50, 20))
    assert forno.Predictor(bare_model).read([image, image]) == [{}, {}]
    with pytest.raises(forno.FornoError, match="no classifier"):
        forno.predict(dataset.directory, model=bare_model)
    predictor = forno.Predictor(
        bare_model, view_model=BUNDLED_DIRECTORY / "pizza-views.safetensors"
    )
    assert list(predictor.read([image])[0]) == ["angle", "scale", "dx", "dy"]


def test_prepare_reads_the_table(model, dataset, tmp_path):
    image_directory, table = tmp_path / "image_directory", tmp_path / "labels.csv"
    (image_directory / "sub").mkdir(parents=True)
    names = ["=1+1.png", "a, é.png", "sub/b.jpg"]
    for name in names:  # every offset is from 0 to 1, and must still be read as a number
        image = draw_disc((50, 1.2, 0.2, 0.2), "orange", "black", 64)
        image.resize((80, 60)).save(image_directory / name)
    (image_directory / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    predictions = forno.predict(image_directory, table, model=model)
    assert list(predictions) == names
    assert "\n=" not in table.read_text("utf-8")

    prepared = forno.prepare(image_directory, tmp_path / "dataset", labels=table).dataset
    assert prepared.model_labelled
    assert [a.kind for a in prepared.attributes] == [a.kind for a in model.attributes]
    expected = [[row["red"] > 0.5, *list(row.values())[1:]] for row in predictions.values()]
    np.testing.assert_allclose(prepared.labels, expected, 1e-5)


def test_the_command_distinguishes_files_with_the_same_name(
    model, dataset, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model.save("model.safetensors")
    for directory, pixels in zip("ab", dataset.pixels(), strict=False):
        (tmp_path / directory).mkdir()
        Image.fromarray(pixels).save(f"{directory}/1.png")
    (tmp_path / "a" / "2.png").write_text("")
    assert run_cli("predict", "a", "b/1.png", "--model", tmp_path) is None
    output = capsys.readouterr()
    assert [line.split(": red ")[0] for line in output.out.splitlines()] == ["a/1.png", "b/1.png"]
    assert "Skipped a/2.png" in output.err


def test_invalid_inputs_are_reported(model, dataset, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("user data")
    for arguments, options, message in [
        ([tmp_path / "gone.jpg"], {}, "no image, directory or ZIP file"),
        ([notes], {}, "notes.txt .it is not an image"),
        ([dataset.directory, notes], {}, "--overwrite"),
        (
            [dataset.directory, dataset.directory / "metadata.csv"],
            {"overwrite": True},
            "is an input",
        ),
        ([dataset.directory], {"fit": "stretch"}, "stretch"),
    ]:
        with pytest.raises(forno.FornoError, match=message):
            forno.predict(*arguments, model=model, **options)
    assert notes.read_text() == "user data"
