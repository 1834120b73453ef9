"""What training reads from its datasets: flips, splits, corrections, ranges and categories."""

import numpy as np
import pytest
import torch
from helpers.datasets import write_discs
from PIL import Image, ImageDraw, ImageOps

import forno
from forno import Attribute
from forno.data.dataset import write_metadata
from forno.labelling.corrections import Corrections
from forno.progress import ignore_progress
from forno.runtime.device import CPU, select_runtime
from forno.runtime.rng import StepRNG
from forno.training.auxiliary import DatasetSplits
from forno.training.datasets import DataConfig
from forno.training.losses import impute_labels
from forno.training.sampler import TrainingSampler


def load_sampler(*directories, **options):
    return TrainingSampler(
        [forno.open_dataset(path) for path in directories], None, ignore_progress, **options
    )


def write_arrows(directory, name):
    """Write 80 triangles of random direction, position and size, with the one label `name`."""
    rng, labels = np.random.default_rng(0), []
    directory.mkdir()
    for index in range(80):
        (x, y), radius, sign = rng.uniform(16, 48, 2), rng.uniform(9, 15), rng.choice([-1, 1])
        image = Image.new("RGB", (64, 64), tuple(rng.integers(150, 255, 3)))
        base = x - sign * radius
        corners = [(x + sign * radius, y), (base, y - radius), (base, y + radius)]
        ImageDraw.Draw(image).polygon(corners, tuple(rng.integers(0, 140, 3)))
        image.save(directory / f"{index}.png")
        values = {
            "facingleft": sign < 0,
            "yaw": sign * radius,
            "dx": x,
            "dy": y,
            "big": radius > 12,
        }
        labels.append([values[name]])
    attribute = Attribute(name, "flag" if name in ("facingleft", "big") else "number")
    write_metadata(directory, [f"{i}.png" for i in range(80)], [attribute], np.array(labels, float))
    return directory


@pytest.mark.parametrize(
    ("name", "probability"), [("facingleft", 0), ("yaw", 0), ("dx", 0), ("dy", 0.5), ("big", 0.5)]
)
def test_flips_are_disabled_for_labels_that_they_change(tmp_path, name, probability):
    directory = write_arrows(tmp_path / "arrows", name)
    assert load_sampler(directory).config.flip_probability == probability
    assert (
        DatasetSplits(
            directory, select_runtime("cpu"), ignore_progress
        ).sampler.config.flip_probability
        == probability
    )
    assert (
        load_sampler(
            directory, config=DataConfig(detect_flip_sensitivity=False)
        ).config.flip_probability
        == 0.5
    )


def test_view_labels_do_not_disable_flips(tmp_path):
    assert load_sampler(write_discs(tmp_path / "discs", views=True)).config.flip_probability == 0.5


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("flipped", [False, True])
def test_larger_copies_of_test_images_are_excluded(discs, tmp_path, mixed, flipped):
    large = forno.open_dataset(write_discs(tmp_path / "large", 64, 64))
    write_metadata(large.directory, large.files, large.attributes, large.labels)  # none held out
    for path in large.directory.glob("*.png") if flipped else ():
        ImageOps.mirror(Image.open(path)).save(path)
    is_used = load_sampler(discs, large.directory, mixed_resolution=mixed).store.is_used[64:]
    assert is_used.tolist() == (~forno.open_dataset(discs).held_out).tolist()


def test_a_stored_split_that_separates_flipped_copies_does_not_leak(tmp_path):
    directory = write_discs(tmp_path / "discs", 18)
    ImageOps.mirror(Image.open(directory / "8.png")).save(directory / "0.png")
    assert np.flatnonzero(~load_sampler(directory).store.is_used).tolist() == [0, 8, 17]
    assert len(load_sampler(directory, config=DataConfig(strict_leak_check=False))) == 16


def test_auxiliary_trainers_use_corrected_labels(tmp_path):
    dataset = forno.open_dataset(write_discs(tmp_path / "discs", 18))
    for file in ("0.png", "8.png"):
        Corrections(dataset).record(file, "red", 1)
    splits = DatasetSplits(dataset.directory, select_runtime("cpu"), ignore_progress)
    assert splits.sampler.labels[:3, 0].tolist() == [1, 1, 0]
    assert splits.test_labels[0, 0] == 1


def test_test_labels_do_not_affect_the_stored_attributes(tmp_path):
    dataset = forno.open_dataset(write_discs(tmp_path / "discs", 18))
    expected = load_sampler(dataset.directory).conditions
    dataset.labels[dataset.held_out, 1] = [-5000, 5000]
    write_metadata(
        dataset.directory,
        dataset.files,
        dataset.attributes,
        dataset.labels,
        held_out=dataset.held_out,
    )
    actual = load_sampler(dataset.directory).conditions
    assert actual.attributes == expected.attributes
    torch.testing.assert_close(actual.get_tensors(), expected.get_tensors())


def test_joined_datasets_keep_categories(discs, tmp_path):
    other = forno.open_dataset(write_discs(tmp_path / "other", 12, seed=1))
    classes = [Attribute(name, category="animal") for name in ("cat", "dog", "fox")]
    write_metadata(other.directory, other.files, classes, np.eye(3)[np.arange(12) % 3])
    sampler = load_sampler(discs, other.directory)
    assert sampler.conditions.attributes[2:] == tuple(classes)
    assert [columns.tolist() for columns in sampler.categories] == [[2, 3, 4]]


def test_imputed_classes_are_one_hot_with_the_classifiers_probabilities():
    nan, probabilities = torch.nan, torch.tensor([0.6, 0.3, 0.1])
    labels = torch.tensor([[nan, nan, nan], [0, nan, nan], [nan, 1, nan]]).repeat(2000, 1)
    logits, is_binary = probabilities.logit().expand(6000, 3), torch.ones(3, dtype=torch.bool)
    imputed = impute_labels(labels, logits, is_binary, StepRNG(CPU, 0), [torch.arange(3)])
    assert (imputed.sort(1).values == torch.tensor([0, 0, 1])).all()
    expected = torch.tensor([[0.6, 0.3, 0.1], [0, 0.75, 0.25], [0, 1, 0]])
    torch.testing.assert_close(imputed.view(2000, 3, 3).mean(0), expected, atol=0.04, rtol=0)
