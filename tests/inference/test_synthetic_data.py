"""Label sampling, verification and `GeneratedDataset`."""

import csv
import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.categories import ATTRIBUTES, build_categorical_model
from helpers.models import build_untrained_model
from PIL import Image

import forno
from forno import FornoError
from forno.inference.label_sampler import LabelSampler

# Columns: cat, dog, fish, size_1, size_2, collar. Only dogs have collars, and 3 in 4 of them.
ROWS = {
    (1, 0, 0, 1, 0, 0): 75,
    (0, 1, 0, 0, 1, 1): 15,
    (0, 1, 0, 0, 1, 0): 5,
    (0, 0, 1, 1, 0, 0): 5,
}
LABELS = np.float32([row for row, count in ROWS.items() for _ in range(count)])


@pytest.fixture(scope="module")
def model():
    return build_categorical_model()


def make_dataset(directory, labels=LABELS, attributes=ATTRIBUTES):
    files = tuple(f"{index}.png" for index in range(len(labels)))
    return forno.Dataset(directory, files, attributes, labels, np.zeros(len(labels), bool))


def sample_labels(model, like, request=(), balance=False, count=300):
    sampler = LabelSampler(model.conditions, like, balance)
    requests = [sampler.sample(request, seed) for seed in range(count)]
    return model.resolve_requests(requests, range(count)).numpy()


def test_like_follows_the_joint_distribution_given_the_request(model, tmp_path):
    dataset = make_dataset(tmp_path)
    labels = sample_labels(model, dataset)
    assert set(map(tuple, labels)) == set(ROWS)
    assert labels.mean(0) == pytest.approx(LABELS.mean(0), abs=0.07)
    assert set(map(tuple, sample_labels(model, dataset, ["collar"]))) == {(0, 1, 0, 0, 1, 1)}
    dogs = sample_labels(model, dataset, {"class": "dog"})
    assert dogs.mean(0) == pytest.approx([0, 1, 0, 0, 1, 0.75], abs=0.07)


def test_a_combination_absent_from_like_is_generated_with_one_warning(model, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(
        "forno.inference.label_sampler.logger.warning", lambda *a: warnings.append(a)
    )
    labels = sample_labels(model, make_dataset(tmp_path), ["cat", "collar"], count=20)
    assert (labels[:, [0, 1, 2, 5]] == [1, 0, 0, 1]).all() and len(warnings) == 1


def test_like_ignores_the_test_split_and_imputes_unknown_labels(model, tmp_path):
    labels = np.float32([[1]] + [[np.nan]] * 9 + [[0]] * 10)
    dataset = replace(make_dataset(tmp_path, labels, ATTRIBUTES[-1:]), held_out=labels[:, 0] == 0)
    sampled = sample_labels(model, dataset, count=30)
    assert sampled[:, 5].all() and (sampled[:, :3].sum(1) == 1).all()


def test_like_conditions_on_a_continuous_value(discs, tmp_path):
    dataset = forno.open_dataset(discs)
    light = np.linspace(20, 220, 100)
    like = make_dataset(tmp_path, np.float32([light > 120, light]).T, dataset.attributes)
    model = build_untrained_model(dataset)
    assert (sample_labels(model, like, {"light": 200}, count=20) == [1, 200]).all()
    assert (sample_labels(model, like, ["red"], count=20)[:, 1] > 120).all()


def test_balance_evens_out_classes_and_rare_attributes(model, tmp_path):
    classes = make_dataset(tmp_path, LABELS[:, :3], ATTRIBUTES[:3])
    collars = make_dataset(tmp_path, LABELS[:, 5:], ATTRIBUTES[5:])
    for like in (classes, None):
        assert sample_labels(model, like, balance=True, count=30)[:, :3].sum(0).tolist() == [10] * 3
    assert sample_labels(model, collars, balance=True, count=30)[:, 5].sum() == 15
    labels = sample_labels(model, None, {"cat": 0}, balance=True, count=30)
    assert labels[:, :3].sum(0).tolist() == [0, 15, 15]


def test_verify_resamples_rejected_images_and_records_their_seeds(model, tmp_path):
    def predict(pixels):  # confirms a collar in about half of the images, and never a fish
        return np.array([[1, 0.5, 0, pixels.sum() % 2]])

    classifier = SimpleNamespace(read=predict, attributes=(*ATTRIBUTES[:3], ATTRIBUTES[5]))
    requests = [["cat", "collar"]] * 8 + [["fish"]]
    paths = forno.generate(tmp_path, requests, model=model, verify=True, classifier=classifier)
    assert all(np.asarray(Image.open(path)).sum() % 2 for path in paths[:8])
    rows = list(csv.DictReader((tmp_path / "metadata.csv").read_text().splitlines()))
    seeds = [int(row.pop("generation_seed")) for row in rows]
    for row, seed in zip(rows, seeds, strict=True):
        image = Image.open(tmp_path / row.pop("file_name"))
        assert image.tobytes() == model.generate(row, seed=seed).tobytes()
    record = json.loads((tmp_path / "generation.json").read_text())
    assert record["unconfirmed"] == [8]
    assert 0 < record["confirmed_at_first_attempt"] == (np.arange(8) == seeds[:8]).sum() < 8


def test_dataset_items_equal_the_generated_files(model, tmp_path):
    options = {"like": make_dataset(tmp_path), "balance": True, "seed": 5, "truncation": 0.8}
    forno.generate(tmp_path / "out", [()] * 4, model=model, **options)
    expected = forno.open_dataset(tmp_path / "out")
    dataset = pickle.loads(pickle.dumps(forno.GeneratedDataset(model, 4, **options)))
    images, labels = map(torch.stack, zip(*dataset, strict=True))
    np.testing.assert_allclose(images.permute(0, 2, 3, 1), expected.pixels() / 255, atol=1e-6)
    np.testing.assert_array_equal(labels, expected.labels)
    torch.nn.Conv2d(3, 1, 1)(images).sum().backward()  # inference tensors would raise
    assert torch.equal(dataset[-1][0], images[3])


@pytest.mark.slow
def test_dataset_works_in_loader_workers_with_a_transform(model):
    plain = forno.GeneratedDataset(model, 4)
    negated = forno.GeneratedDataset(model, 4, transform=torch.neg)
    batches = list(torch.utils.data.DataLoader(negated, batch_size=2, num_workers=2))
    actual = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    images, labels = map(torch.stack, zip(*plain, strict=True))
    torch.testing.assert_close(actual, [-images, labels], atol=1.1 / 255, rtol=0)


@pytest.mark.parametrize(
    "options",
    [{"length": "4"}, {"length": -1}, {"seed": 0.5}, {"model": 3}, {"transform": 3}, {"like": 3}],
)
def test_dataset_rejects_invalid_arguments(model, options):
    with pytest.raises(FornoError, match=f"{next(iter(options))} must be"):
        forno.GeneratedDataset(**{"model": model, "length": 4} | options)
