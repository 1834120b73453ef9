"""Categories: mutually exclusive classes, stored as one binary attribute each."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from helpers.categories import ATTRIBUTES, LABELS, PETS, build_categorical_model
from helpers.models import run_cli
from helpers.studio import make_client

import forno
from forno import FornoError
from forno.data.categories import expand_class_corrections
from forno.data.dataset import write_metadata


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    build_categorical_model().save(
        path := tmp_path_factory.mktemp("categories") / "model.safetensors"
    )
    return path


@pytest.fixture(scope="module")
def model(model_path):
    return forno.load(model_path, device="cpu", precision="float32")


def get_pets(values):
    return [values[attribute.name] for attribute in PETS]


def test_a_dataset_stores_categories_in_its_sidecar(tmp_path):
    write_metadata(tmp_path, ["a.png"], ATTRIBUTES, LABELS[:1])
    assert forno.open_dataset(tmp_path).attributes == ATTRIBUTES
    header = (tmp_path / "metadata.csv").read_text(encoding="utf-8-sig").splitlines()[0]
    assert header == "file_name,cat,dog,fish,size_1,size_2,collar"


@pytest.mark.parametrize(
    ("request_values", "expected"), [({}, [0.6, 0.3, 0.1]), ({"cat": 0}, [0, 0.75, 0.25])]
)
def test_an_unspecified_class_is_sampled_by_training_frequency(model, request_values, expected):
    rows = model.resolve_requests([request_values] * 1000, range(1000))
    assert Counter(map(tuple, rows.sort().values.tolist())) == {(0, 0, 0, 0, 1, 1): 1000}
    assert rows[:, :3].mean(0).tolist() == pytest.approx(expected, abs=0.04)
    assert not rows[:, 5].any()


@pytest.mark.parametrize(
    ("request_values", "expected"),
    [
        ({"Class": "Fish"}, [0, 0, 1]),
        ("fish", [0, 0, 1]),
        ({"cat": 0, "dog": 0}, [0, 0, 1]),
        ({"cat": 0, "dog": 1, "fish": 0, "class": "dog"}, [0, 1, 0]),
        ({"cat": 0.7, "dog": 0.3}, [0.7, 0.3, 0]),
        ({"cat": 0.25, "dog": 0}, [0.25, 0, 0.75]),
    ],
)
def test_a_request_selects_or_blends_classes(model, request_values, expected):
    assert get_pets(model.values(request_values)) == expected


@pytest.mark.parametrize("value", [2, 2.0, "2", "size_2"])
def test_a_numbered_class_is_selected_by_its_number(model, value):
    assert model.conditions.validate_request({"size": value}) == {"size_2": 1}


@pytest.mark.parametrize(
    ("request_values", "message"),
    [
        ("cat,dog", "one class, but the request has cat=1, dog=1"),
        ({"class": "cat", "dog": 0.5}, "sum to 1"),
        ({"class": "cat", "cat": 0}, "cat is given twice"),
        ({"cat": 0, "dog": 0, "fish": 0}, "excludes every class"),
        ({"class": "collar"}, "one of cat, dog, fish, not 'collar'"),
        ("class", "Set class to one of cat, dog, fish."),
        ({"collar": "cat"}, "collar must be a number from 0 to 1, not 'cat'"),
    ],
)
def test_an_impossible_request_is_rejected(model, request_values, message):
    with pytest.raises(FornoError, match=message):
        model.values(request_values)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"class": "cat"}, [1, 0, 0]),
        ({"fish": 0.25}, [0, 0.75, 0.25]),
        ({"collar": 1}, [0, 1, 0]),
        ({"dog": 0, "cat": 0}, [0, 0, 1]),
    ],
)
def test_a_change_takes_its_weight_from_the_current_class(model, changes, expected):
    changed = model.conditions.apply_changes(model.values("dog"), changes)
    assert get_pets(model.values(changed)) == expected


def test_partly_unknown_labels_are_completed_to_one_class(model):
    labels = torch.tensor([[np.nan, 1, np.nan, 0, np.nan, np.nan]] * 20)
    assert model.fill_unknown(labels, range(20)).tolist() == [[0, 1, 0, 0, 1, 0]] * 20


@pytest.mark.parametrize("pets", [[1, 1, 0], [0, 0, 0]])
def test_classes_that_the_labels_contradict_become_independent(pets, caplog):
    model = build_categorical_model(np.vstack([LABELS, np.float32([*pets, 1, 0, 0])]))
    assert [a.category for a in model.attributes] == [None] * 3 + ["size"] * 2 + [None]
    assert get_pets(model.values("cat,dog")) == [1, 1, 0]
    assert "several classes of 'class' or none" in caplog.text


def test_the_command_selects_classes_and_its_table_repeats_the_images(model_path, tmp_path):
    def generate(name, *options):
        return run_cli("generate", "--model", model_path, "--out", tmp_path / name, *options)

    assert generate("set", "--set", "class=fish", "--set", "size=2") is None
    dataset = forno.open_dataset(tmp_path / "set")
    assert (dataset.attributes, dataset.labels.tolist()) == (ATTRIBUTES, [[0, 0, 1, 0, 1, 0]])
    assert generate("with", "--with", "fish,size_2") is None
    assert generate("table", "--from", tmp_path / "set/metadata.csv") is None
    images = {(tmp_path / name / "000000.png").read_bytes() for name in ("set", "with", "table")}
    assert len(images) == 1
    assert "one class" in generate("two", "--with", "cat,dog")
    assert "one class" in generate("two", "--set", "class=cat", "--set", "class=dog")


def test_http_requests_select_and_blend_classes(model):
    first, second = ({"attributes": {"class": name, "size": 1}} for name in ("cat", "fish"))
    with make_client({"pets": model}) as client:
        response = client.post("/api/generate", json=second)
        assert json.loads(response.headers["Forno-Values"]) == {"fish": 1, "size_1": 1}
        response = client.post("/api/blend", json={"first": first, "second": second})
        assert json.loads(response.headers["Forno-Values"]) == {
            "cat": 0.5,
            "fish": 0.5,
            "size_1": 1,
        }
        assert client.post("/api/generate", json={"attributes": ["cat", "dog"]}).status_code == 400
        attributes = client.get("/api/studio").json()["models"][0]["attributes"]
        assert [a["category"] for a in attributes] == [a.category for a in ATTRIBUTES]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dog": 1}, {"cat": 0, "dog": 1, "fish": 0}),
        ({"cat": 0}, {"cat": 0, "dog": np.nan, "fish": np.nan}),
        ({"cat": 0, "dog": 1}, {"cat": 0, "dog": 1, "fish": 0}),
        ({"dog": 1, "cat": 0}, {"cat": 0, "dog": 1, "fish": 0}),
        ({"dog": 0, "collar": 1}, {"dog": 0, "collar": 1}),
    ],
)
def test_a_correction_of_a_cat_updates_the_other_classes(changes, expected):
    changes = {("a.png", name): value for name, value in changes.items()}
    expanded = expand_class_corrections(changes, ["a.png"], ATTRIBUTES, LABELS[:1])
    np.testing.assert_equal({name: value for (_, name), value in expanded.items()}, expected)
