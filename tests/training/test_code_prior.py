"""The code prior: its fit, its privacy limits, and training with it."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import forno
from forno.nets.prior import CODE_SIZE, RANK, CodePrior
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.training.codes import choose_component_count, fit_prior
from forno.training.presets import PRESETS
from forno.training.recipes.reconstruction import RepeatingRNG


def fit_codes(codes, labels, is_class):
    prior = CodePrior(choose_component_count(len(codes)), labels.shape[1])
    fit_prior(prior, codes[:, None], labels, torch.tensor(is_class))
    return prior


def sample_codes(prior, labels, count=2000):
    noise = torch.randn(count, RANK + len(prior.means), generator=torch.Generator().manual_seed(0))
    return prior(torch.tensor(labels).expand(count, -1), noise).flatten(1)


@pytest.fixture(scope="module")
def mixture_prior():
    """Class 0 has modes at ±10 on axis 0, class 1 on axis 1. The third label adds 3 to axis 2."""
    rng, index = torch.Generator().manual_seed(0), torch.arange(256)
    labels = torch.cat([F.one_hot(index % 2), index[:, None] // 4 % 2], 1).float()
    codes = F.pad(0.3 * torch.randn(256, 8, generator=rng), (0, CODE_SIZE - 8))
    codes[index, index % 2] += 20 * (index // 2 % 2) - 10
    codes[:, 2] += 3 * labels[:, 2]
    return fit_codes(codes, labels, [True, True, False])


@pytest.mark.parametrize("class_index", [0, 1])
def test_samples_cover_both_modes_of_the_requested_class_only(mixture_prior, class_index):
    samples = sample_codes(mixture_prior, [1.0 - class_index, class_index, 0])
    for mode in (-10, 10):
        assert 0.42 < ((samples[:, class_index] - mode).abs() < 2).float().mean() < 0.55
    assert (samples[:, 1 - class_index].abs() < 2).float().mean() > 0.99


def test_a_binary_attribute_shifts_every_code_equally(mixture_prior):
    change = sample_codes(mixture_prior, [1.0, 0, 1]) - sample_codes(mixture_prior, [1.0, 0, 0])
    assert change[:, 2].mean() == pytest.approx(3, abs=0.2)
    assert change.std(0).max() < 1e-2


@pytest.mark.parametrize("image_count", [50, 300])
def test_the_stored_tensors_do_not_span_a_training_code(image_count):
    """This includes an outlier that is also the only image with its label."""
    codes, labels = torch.randn(image_count, CODE_SIZE), torch.zeros(image_count, 1)
    codes[0], labels[0] = 3 * codes[0], 1
    prior = fit_codes(codes, labels, [False])
    stored = torch.cat([prior.regression, prior.means, prior.bases.flatten(0, 1)])
    _, values, vectors = torch.linalg.svd(stored, full_matrices=False)
    explained = (F.normalize(codes) @ vectors[values > 1e-3].T).square().sum(1)
    assert not prior.regression.any()
    assert explained.max() < 0.8


def test_repeating_rng_repeats_only_its_own_samples():
    rng = StepRNG(CPU, 0)
    repeating = RepeatingRNG(rng)
    first = repeating.normal(4, 2)
    assert torch.equal(repeating.normal(4, 2), first)
    assert not torch.equal(rng.normal(4, 2), first)


def test_an_untrained_default_model_varies_its_code_with_the_seed(train):
    generator = train().generator
    noise = generator.sample_noise(16, torch.Generator().manual_seed(0))

    def compute_code_std(truncation):
        truncated = generator.truncate(generator.w_avg, noise, truncation)[1]
        return float(generator.prior(torch.zeros(16, 2), truncated[-1]).std(0).mean())

    assert compute_code_std(1) > 0.1
    assert compute_code_std(0.5) == pytest.approx(compute_code_std(1) / 2, rel=1e-3)


def test_a_parent_without_a_prior_gains_one(train):
    parent = train("parent", preset=replace(PRESETS["fast"], code_prior=False))
    child = train("child", init=parent)
    assert parent.generator.prior is None
    assert child.generator.prior.bases.any()
    assert child.generator.code_inputs.conv8.weight.any()


@pytest.mark.slow
def test_a_model_with_a_prior_exports_to_onnx(train, tmp_path):
    pytest.importorskip("onnxruntime")
    model = train()
    assert model.generator.prior
    assert forno.export(tmp_path / "model.onnx", model=model) < 1e-3


@pytest.mark.parametrize(("image_count", "scale"), [(1, 1), (2, 1), (5, 1), (70, 0)])
def test_few_or_identical_codes_give_finite_samples(image_count, scale):
    codes, labels = scale * torch.randn(image_count, CODE_SIZE), torch.zeros(image_count, 1)
    assert sample_codes(fit_codes(codes, labels, [False]), [0.0], 8).isfinite().all()
