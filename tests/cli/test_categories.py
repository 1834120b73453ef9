"""A category, from class directories through training to each use of the model."""

import numpy as np
import pytest
from helpers.datasets import draw_disc
from helpers.features import THUMBNAIL_EXTRACTOR
from helpers.studio import make_client, shorten_inversion

import forno
from forno.inference.onnx_export import build_metadata

pytestmark = pytest.mark.slow
COLORS = {"blue": 6, "green": 12, "red": 18}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("categories"), np.random.default_rng(0)
    for color, image_count in COLORS.items():
        (directory := root / "photos" / color).mkdir(parents=True)
        for index in range(image_count):
            view = rng.uniform([0, 1, -0.2, -0.2], [60, 1.7, 0.2, 0.2])
            background = tuple(rng.integers(256, size=3).tolist())
            draw_disc(view, color, background, 32).save(directory / f"{index}.png")
    forno.prepare(root / "photos", root / "dataset", size=32, holdout=0.2)
    return forno.open_dataset(root / "dataset")


@pytest.fixture(scope="module")
def model(dataset, backbones, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("categories") / "run"
    options = {"kimg": 0.008, "width": 8, "batch": 4, "backbones": backbones}
    forno.train(dataset.directory, run_directory, device="cpu", **options)
    return forno.load(run_directory, device="cpu", precision="float32")


@pytest.fixture
def synthesized_values(model, monkeypatch):
    """Every row of values that reaches the generator through `synthesize`."""
    rows, synthesize = [], model.synthesize

    def record_values(values, *args):
        rows.extend(values.tolist())
        return synthesize(values, *args)

    monkeypatch.setattr(model, "synthesize", record_values)
    return rows


def test_training_stores_the_class_frequencies_of_the_training_split(dataset, model):
    assert [(a.name, a.category) for a in model.attributes] == [(c, "class") for c in COLORS]
    expected = dataset.labels[~dataset.held_out].mean(0)
    assert model.conditions.frequencies.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("axis", "expected"),
    [("class", np.eye(3).tolist()), ("blue", [[0, 1, 0], [0.5, 0.5, 0], [1, 0, 0]])],
)
def test_a_traversal_interpolates_between_classes(model, synthesized_values, axis, expected):
    forno.traverse(model, axis, request="green", steps=3)
    assert synthesized_values == expected


def test_evaluation_requests_only_classes_that_sum_to_one(
    dataset, model, synthesized_values, backbones, tmp_path
):
    options = {"features": THUMBNAIL_EXTRACTOR, "count": 16, "backbones": backbones}
    forno.evaluate(dataset.directory, tmp_path / "report", model=model, **options)
    assert np.sum(synthesized_values, 1) == pytest.approx(1)


def test_an_edit_replaces_the_class(
    dataset, model, synthesized_values, backbones, tmp_path, monkeypatch
):
    shorten_inversion(monkeypatch)
    photo = dataset.directory / dataset.files[0]
    inversion = forno.edit(photo, tmp_path, {"class": "red"}, model=model, backbones=backbones)
    assert sorted(inversion.values.values()) == [0, 0, 1] and not inversion.values["red"]
    assert synthesized_values[-1] == [0, 0, 1]


def test_an_export_describes_the_category(model):
    attributes = build_metadata(model, 1)["attributes"]
    assert [a["category"] for a in attributes] == ["class"] * 3
    assert [a["frequency"] for a in attributes] == pytest.approx(
        model.conditions.frequencies.tolist()
    )


def test_correcting_a_class_in_the_studio_clears_the_others(dataset, model):
    with make_client({"discs": model}, dataset=dataset) as client:
        for color in ("green", "red", "green", "blue"):
            response = client.patch("/api/labels/photos/0", json={"attribute": color, "value": 1})
            assert response.json()["labels"] == {name: name == color for name in COLORS}
