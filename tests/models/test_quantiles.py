"""A model stores the distribution of its continuous labels, and no single label."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.models import build_untrained_model
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from forno import Attribute
from forno.models.quantiles import summarize_labels
from forno.storage.weights import load_weights


@pytest.mark.parametrize("label_count", [1, 2, 3, 9, 10, 40, 257, 1000])
def test_a_model_file_holds_no_exact_label(label_count, tmp_path):
    labels = np.random.default_rng(0).normal(70, 15, (label_count, 1)).astype(np.float32)
    attributes = [Attribute("weight", "number", float(labels.min()), float(labels.max()))]
    build_untrained_model(SimpleNamespace(attributes=attributes, labels=labels)).save(
        tmp_path / "model"
    )
    header, tensors = load_weights(tmp_path / "model", "model")
    low, high = header["attributes"][0]["low"], header["attributes"][0]["high"]
    mean, std = tensors["center"], tensors["scale"] / 2
    stored = [torch.tensor([low, high]), tensors["quantiles"][0], mean, mean - std, mean + std]
    assert np.abs(torch.cat(stored).numpy() - labels).min() > 1e-5
    assert low < labels.min() and labels.max() < high


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.linspace(51.3, 97.2, 50), (50, 100)),
        (np.linspace(50, 100, 50), (40, 110)),
        (np.linspace(0.03, 0.91, 50), (0, 1)),
        (np.linspace(-9.5, -0.01, 50), (-10, 0)),
        ([61.7, 83.2], (60, 100)),
        ([61.7], (50, 100)),
        ([0.1] * 10, (0.1, 0.1)),
    ],
)
def test_a_range_is_rounded_outwards(labels, expected):
    assert summarize_labels(np.float32(labels))[:2] == expected


def test_values_that_many_images_share_stay_discrete():
    summary = summarize_labels(np.repeat(np.float32([1, 2, 5]), [10, 60, 30]))
    values, counts = np.unique(summary.quantiles, return_counts=True)
    assert (summary.low, summary.high, values.tolist()) == (1, 5, [1, 2, 5])
    assert counts / counts.sum() == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


def test_a_skewed_distribution_keeps_its_shape():
    labels = np.random.default_rng(0).lognormal(3, 1.5, 2000).astype(np.float32)
    assert stats.ks_2samp(summarize_labels(labels).quantiles, labels).statistic < 0.03


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.floats(-(2.0**60), 2.0**60, width=32), min_size=1, max_size=30), st.integers(1, 12)
)
def test_quantiles_ascend_within_a_range_that_covers_the_labels(values, repeat_count):
    labels = np.float32(values + values[:1] * (repeat_count - 1))
    low, high, quantiles = (np.float32(field) for field in summarize_labels(labels))
    assert low <= labels.min() and labels.max() <= high
    assert (quantiles[0], quantiles[-1]) == (low, high) and (np.diff(quantiles) >= 0).all()
