"""Batch generation."""

import numpy as np
import pytest
import torch
from helpers.categories import build_categorical_model

from forno import FornoError


def test_a_batch_equals_single_images_and_can_be_trained_on(monkeypatch):
    monkeypatch.setattr("forno.models.gan.BATCH_PIXELS", {"cpu": 2 * 32**2})
    model, requests, seeds = build_categorical_model(), ["cat", {"collar": 0.5}, ()], [7, 0, 9]
    images = model.generate_batch(requests, seeds=np.array(seeds), truncation=0.7)
    for image, request, seed in zip(images, requests, seeds, strict=True):
        expected = np.asarray(model.generate(request, seed=seed, truncation=0.7))
        assert abs(255 * image.permute(1, 2, 0).numpy() - expected).max() < 0.51
    assert torch.equal(
        model.generate_batch(requests), model.generate_batch(requests, seeds=range(3))
    )
    torch.nn.Conv2d(3, 1, 1)(images).sum().backward()  # an inference tensor would raise


@pytest.mark.parametrize(
    ("requests", "seeds", "message"),
    [("cat", None, "list"), ({"cat": 1}, None, "list"), (["cat"], 3, "integers"),
     (["cat"], [0.5], "integers"), (["cat"], [1, 2], "2 seeds")],
)  # fmt: skip
def test_invalid_batch_arguments_are_rejected(requests, seeds, message):
    with pytest.raises(FornoError, match=message):
        build_categorical_model().generate_batch(requests, seeds=seeds)
