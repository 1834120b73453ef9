"""Ablation gaps, the relabelling experiment, and the 2020 paper's figures."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import reference
from helpers.datasets import write_discs
from helpers.features import THUMBNAIL_EXTRACTOR
from helpers.models import build_untrained_model, run_cli
from helpers.recipes import build_recipe, make_small_preset, spy
from PIL import Image
from scipy.stats import ttest_ind

import forno
from forno import FornoError
from forno.data.dataset import write_metadata
from forno.reproduction import api
from forno.reproduction.gaps import compute_gaps, estimate_gap
from forno.reproduction.markdown import render_gaps
from forno.reproduction.published import FAST_ABLATIONS

BACKBONE = "test_resnet.r160_in1k"


@pytest.mark.parametrize("counts", [(1, 3), (3, 3), (5, 2)])
def test_a_gap_exceeds_the_spread_if_a_t_test_rejects(counts):
    rng, outcomes = np.random.default_rng(0), set()
    for shift in (-9, -3, 0, 3, 9):
        ablated, full = rng.normal(shift, 1, counts[0]), rng.normal(0, 1, counts[1])
        actual, expected = estimate_gap(ablated, full), ttest_ind(ablated, full)
        interval = actual["gap"] - actual["margin"], actual["gap"] + actual["margin"]
        assert interval == pytest.approx(expected.confidence_interval())
        assert actual["exceeds_spread"] == (expected.pvalue < 0.05)
        outcomes.add(actual["exceeds_spread"])
    assert outcomes == {False, True}


def test_the_gap_table_compares_each_ablation_with_its_own_system():
    runs = {
        "fast": [(400, 0.5), (410, 0.6), (420, 0.7)],
        "fast-no-cr": [(405, 0.0), (415, 0.1), (425, 0.2)],
        "mpg2020": [(900, 0.5)],
        "mpg2020-no-cr": [(100, 0.1)],  # two runs give no spread
        "mpg2021-no-ar": [(1, 0.1), (2, 0.2), (3, 0.3)],  # its full system has no run
    }
    gaps = compute_gaps({
        name: {seed: {"frechet": a, "map": b} for seed, (a, b) in enumerate(scores)}
        for name, scores in runs.items()
    })  # fmt: skip
    expected = "| fast-no-cr | 3 and 3 | +5.00 ± 22.7 | **−0.500 ± 0.227** |"
    assert render_gaps(gaps).splitlines()[2:] == [expected]


def test_all_seeds_gives_every_ablation_every_seed(discs, tmp_path, monkeypatch):
    for name in ("build_shared_networks", "prepare_shared_networks", "_complete_run"):
        monkeypatch.setattr(api, name, complete_run := Mock())
    options = {"rows": ["ablations"], "seeds": [4, 5], "features": THUMBNAIL_EXTRACTOR}
    forno.reproduce(discs, tmp_path, all_seeds=True, **options)
    expected = [(name, seed) for seed in (4, 5) for name in FAST_ABLATIONS]
    assert [call.args[1] for call in complete_run.call_args_list] == expected


def test_each_labelling_is_scored_by_networks_trained_on_it(tmp_path, monkeypatch):
    monkeypatch.setattr("forno.nets.retrieval.HIDDEN_SIZE", 16)
    before, after = (forno.open_dataset(write_discs(tmp_path / name, 18)) for name in "ab")
    labels = before.labels.copy()
    labels[:6, 0] = 0
    write_metadata(
        before.directory, before.files, before.attributes, labels, held_out=before.held_out
    )
    paths = before.directory, after.directory, tmp_path / "out"
    results = forno.compare_labels(*paths, kimg=0.002, backbone=BACKBONE, size=32, backbones=False)
    assert json.loads((tmp_path / "out/labels.json").read_text()) == {"version": 1, **results}
    assert [(r["positives"], r["empty"]) for r in results.values()] == [
        ({"red": 6}, 12),
        ({"red": 9}, 9),
    ]
    for side, scores in results.items():
        training = forno.load_classifier(tmp_path / f"out/{side}-classifier.safetensors").training
        assert scores["classifier"] == {"images": 8, **training["held_out"]}
        assert scores["retrieval"]["lists"] == 2
    assert "--overwrite" in run_cli("compare-labels", *paths[:2], "--out", paths[2])
    write_metadata(after.directory, after.files, after.attributes, after.labels)
    with pytest.raises(FornoError, match=r"The test split of .* two different sets"):
        forno.compare_labels(*paths[:2], tmp_path / "unscored")


def test_each_model_adds_the_attributes_in_order(discs, tmp_path):
    models = {name: build_untrained_model(forno.open_dataset(discs)) for name in ("a", "b")}
    models["b"].generator.constant.neg_()
    grid = forno.compare_models(models, ["red"], seed=3)
    expected = [
        model.generate(request, seed=3) for model in models.values() for request in ([], ["red"])
    ]
    assert (grid.images, grid.captions) == (expected, ["a", "+ red", "b", "+ red"])
    models["a"].save(path := tmp_path / "a.safetensors")
    message = run_cli("compare-models", path, "--add", "green", "--out", tmp_path / "grid.png")
    assert "a.safetensors: " in message and "green" in message


def test_interpolation_is_linear_in_the_embeddings_and_in_z(discs, tmp_path, monkeypatch):
    recipe = build_recipe(make_small_preset("mpg2020-no-cr", mapping_layers=2), discs)
    model = forno.Model(recipe.generator_ema, recipe.sampler.conditions, recipe.runtime, {})
    requests = {"red": 1, "light": 30}, {"red": 0, "light": 210}
    grid = forno.interpolate(model, *requests, steps=3, rows=3, seed=5)
    assert grid.images[0] == model.generate(requests[0], seed=5)
    assert grid.images[-1] == model.generate(requests[1], seed=6)

    calls = spy(monkeypatch, model.generator, "map_latents")
    model.sample_latents([5, 6])
    p = {name: tensor.double() for name, tensor in model.generator.state_dict().items()}
    w = reference.mapping(p, calls[0][0][0].double().mean(0), 2, 0.01)
    labels = model.conditions.normalize(model.resolve_requests(requests, [5, 5])).double()
    t = [sum(reference.embedding(p, i // 2, row) for row in labels) / 2 for i in range(8)]
    expected = reference.paint(p, [torch.cat([x, w]) for x in t], [0] * 7)  # no noise strength yet
    expected = (127.5 * (expected.permute(1, 2, 0) + 1)).clamp(0, 255)
    np.testing.assert_allclose(grid.images[4], expected, atol=1)

    model.save(tmp_path / "model.safetensors")
    command = "interpolate", "--model", tmp_path, "--second", "", "--out", tmp_path / "grid.png"
    assert "no region" in run_cli(*command, "--first", "red:left")
    assert run_cli(*command, "--first", "red", "--steps", 2, "--rows", 2, "--no-captions") is None
    assert Image.open(tmp_path / "grid.png").size == (268, 268)
