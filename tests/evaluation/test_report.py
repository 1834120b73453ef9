"""Reports on models whose faults are known, with thumbnails as features."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from helpers.datasets import write_discs
from helpers.features import THUMBNAIL_EXTRACTOR
from helpers.models import (
    build_painting_model,
    build_untrained_model,
    paint_requested_disc,
)
from PIL import Image

import forno
from forno import FornoError
from forno.data.dataset import write_metadata
from forno.evaluation.bench import open_bench
from forno.evaluation.conditional import conditional_scores, get_three_sigma_ranges
from forno.evaluation.control import control
from forno.evaluation.dependence import dependence
from forno.evaluation.judges import load_network_judges
from forno.labelling.corrections import Corrections
from forno.models.gan import StoredClassifier
from forno.models.view_reader import save_view_reader
from forno.nets.classifier import Classifier
from forno.nets.view_regressor import RegressorConfig, ViewRegressor

OPTIONS = {"features": THUMBNAIL_EXTRACTOR, "count": 100, "view_count": 0, "sweep_count": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return forno.open_dataset(write_discs(tmp_path_factory.mktemp("plain") / "discs", 360))


@pytest.fixture(scope="module")
def view_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("viewed") / "discs"
    return forno.open_dataset(write_discs(directory, 180, views=True))


@pytest.mark.slow
def test_findings_identify_faulty_models(dataset, tmp_path):
    images_uint8, labels = dataset.pixels()[~dataset.held_out], dataset.labels[~dataset.held_out]

    def copy_training_image(values, rng):
        return images_uint8[rng.choice(np.argsort(abs(labels - values) @ [1000, 1])[:8])]

    models = {
        "good": build_painting_model(dataset, paint_requested_disc),
        "untrained": build_untrained_model(dataset),
        "unconditional": build_painting_model(
            dataset, lambda _, rng: paint_requested_disc(rng.choice(labels), rng)
        ),
        "copying": build_painting_model(dataset, copy_training_image),
        "collapsed": build_painting_model(
            dataset, lambda values, _: paint_requested_disc(values, np.random.default_rng(1))
        ),
    }
    reports = {
        name: forno.evaluate(dataset.directory, tmp_path / name, model=model, **OPTIONS)
        for name, model in models.items()
    }
    findings = {name: set(report["findings"]) for name, report in reports.items()}
    assert findings["good"] == set()
    assert "unrealistic" in findings["untrained"]
    assert findings["unconditional"] == {"ignores_labels"}
    assert findings["copying"] == {"repeats_photos", "mode_collapse"}  # 8 images per request
    assert findings["collapsed"] == {"little_variety", "mode_collapse"}
    good = reports["good"]
    assert good["control"]["judges"]["judge"]["generated"]["map"] == 1
    assert good["control"]["judges"]["judge"]["photos"]["count"] == dataset.held_out.sum()
    assert good["realism"]["count"] + good["realism"]["reference_count"] == len(dataset.files)
    assert good == json.loads((tmp_path / "good" / "report.json").read_text())
    assert good == forno.evaluate(
        dataset.directory, tmp_path / "2", model=models["good"], **OPTIONS
    )


def test_the_judge_is_not_fitted_on_held_out_images(dataset, tmp_path):
    directory = shutil.copytree(dataset.directory, tmp_path / "flipped")
    labels = dataset.labels.copy()
    labels[dataset.held_out, 0] = 1 - labels[dataset.held_out, 0]
    write_metadata(directory, dataset.files, dataset.attributes, labels, held_out=dataset.held_out)
    evaluators = [
        open_bench(f, build_untrained_model(dataset), features=THUMBNAIL_EXTRACTOR)
        for f in (dataset.directory, directory)
    ]
    np.testing.assert_array_equal(
        *(b.judges[0].predict(None, b.reference.features) for b in evaluators)
    )


def test_entangled_attributes_correlate_off_the_diagonal(dataset):
    def paint_entangled_disc(values, rng):
        return paint_requested_disc([values[0], 220 - 200 * values[0]], rng)

    def compute_correlations(paint):
        evaluator = open_bench(
            dataset.directory, build_painting_model(dataset, paint), features=THUMBNAIL_EXTRACTOR
        )
        return dependence(evaluator, 8).compute_correlations()

    np.testing.assert_allclose(compute_correlations(paint_requested_disc), np.eye(2), atol=0.15)
    np.testing.assert_allclose(
        compute_correlations(paint_entangled_disc), [[1, 0], [-1, 0]], atol=0.15
    )


def test_conditional_scores_find_the_views_at_which_a_model_fails(view_dataset):
    def paint_low_angles(values, rng):
        return (
            paint_requested_disc(values, rng)
            if values[2] < 50
            else Image.new("RGB", (32, 32), "green")
        )

    model = build_painting_model(view_dataset, paint_low_angles)
    evaluator = open_bench(view_dataset.directory, model, features=THUMBNAIL_EXTRACTOR)
    angle = conditional_scores(evaluator, {"angle": (0, 60)}, 32, steps=4)["attributes"]["angle"]
    assert angle["values"] == [0, 20, 40, 60]
    assert angle["frechet"][3] > 3 * max(angle["frechet"][:3])
    assert angle["map"]["judge"][:3] == [1, 1, 1] and angle["map"]["judge"][3] < 0.8
    assert angle["c_frechet"] == pytest.approx(np.mean(angle["frechet"]))
    dx = view_dataset.labels[:, 4]
    expected = (dx.mean() - 3 * dx.std(), dx.mean() + 3 * dx.std())
    assert get_three_sigma_ranges(model)["dx"] == pytest.approx(expected, abs=0.01)
    with pytest.raises(FornoError, match="from 0 to 75"):
        conditional_scores(evaluator, {"angle": (0, 90)})


def test_the_training_classifier_is_reported_separately_in_attribute_units(dataset):
    network, model = (
        Classifier("resnet18.a1_in1k", 32, 2, weights=False),
        build_untrained_model(dataset),
    )
    torch.nn.init.zeros_(network.head.weight)
    torch.nn.init.zeros_(network.head.bias)  # so it always predicts the mean
    model.classifier = StoredClassifier("paper", "resnet18.a1_in1k", 32, network.state_dict())
    evaluator = open_bench(dataset.directory, model, features=THUMBNAIL_EXTRACTOR)
    judges = control(evaluator, evaluator.sample(evaluator.requests(8), evaluator.judges))["judges"]
    assert [judge["independent"] for judge in judges.values()] == [True, False]
    error = abs(dataset.labels[dataset.held_out, 1] - dataset.labels[:, 1].mean()).mean()
    scores = judges["training_classifier"]["photos"]
    assert scores["numbers"]["light"]["mae"] == pytest.approx(error, rel=1e-4)


@pytest.mark.slow
def test_the_bundled_regressor_scores_only_the_models_that_it_trained(
    view_dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr("forno.models.view_reader.BUNDLED_DIRECTORY", tmp_path)
    bundled, other = tmp_path / "pizza-views.safetensors", tmp_path / "other.safetensors"
    for path in (bundled, other):
        save_view_reader(path, ViewRegressor(RegressorConfig(input_size=32), weights=False), {})
    model = build_untrained_model(view_dataset)

    def get_judge_keys(trainer, view_model):
        model.training = {"view_regressor": trainer and forno.load_view_reader(trainer).fingerprint}
        return [judge.key for judge in load_network_judges(model, None, view_model)]

    assert get_judge_keys(None, None) == get_judge_keys(other, None) == []
    assert get_judge_keys(other, other) == ["training_regressor"]
    assert get_judge_keys(bundled, other) == ["view_regressor", "training_regressor"]


@pytest.mark.slow
def test_the_page_is_self_contained_and_escapes_names(tmp_path):
    names = ("<script>alert(1)</script>", "$\\frac{$,披萨={{7*7}}")
    directory = write_discs(tmp_path / "<i>", 32, views=True, names=names)
    model = build_untrained_model(forno.open_dataset(directory))
    model.training = {"preset": "<i>"}
    options = {"features": THUMBNAIL_EXTRACTOR, "count": 8, "view_count": 8, "sweep_count": 8}
    report = forno.evaluate(directory, tmp_path / "out", model=model, **options)
    page = BeautifulSoup((tmp_path / "out" / "report.html").read_text("utf-8"), "html.parser")
    assert not page.select("script, i, link") and all(name in page.text for name in names)
    assert [image["src"][:11] for image in page.select("img")] == ["data:image/"] * 9
    assert "FID" not in page.text
    json.dumps(report, allow_nan=False)
    assert np.shape(report["dependence"]["correlation"]) == (6, 6)
    for section in ("realism", "control", "variety", "memorisation", "dependence"):
        assert (report[section]["features"], report[section]["seed"]) == (
            THUMBNAIL_EXTRACTOR.name,
            0,
        )


def test_the_page_embeds_no_real_image(dataset, tmp_path):
    """The real discs are red or blue and the generated images gray, so any color is a leak."""
    model = build_painting_model(
        dataset, lambda _, rng: np.full((32, 32, 3), rng.integers(256), np.uint8)
    )
    forno.evaluate(dataset.directory, tmp_path / "out", model=model, **OPTIONS)
    page = BeautifulSoup((tmp_path / "out/report.html").read_text("utf-8"), "html.parser")
    assert page.select("img")
    for element in page.select("img"):
        image = Image.open(io.BytesIO(base64.b64decode(element["src"].partition(",")[2])))
        assert np.ptp(np.asarray(image.convert("RGB")), axis=2).max() < 8


def test_evaluation_applies_saved_corrections(tmp_path):
    dataset = forno.open_dataset(write_discs(tmp_path / "discs", 18))
    Corrections(dataset).record("0.png", "red", 1)
    reference = open_bench(
        dataset.directory, build_untrained_model(dataset), features=THUMBNAIL_EXTRACTOR
    ).reference
    assert reference.labels[:3, 0].tolist() == [1, 1, 0]
    assert reference.held_out.sum() >= 3  # the dataset's own 2 are too few


@pytest.mark.parametrize("labelled", [False, True])
def test_a_dataset_without_labels_or_a_split_gets_a_report(dataset, tmp_path, labelled):
    directory = write_discs(tmp_path / "unlabelled", 20)
    write_metadata(directory, dataset.files[:20], [], np.empty((20, 0)))
    model = build_untrained_model(dataset if labelled else forno.open_dataset(directory))
    report = forno.evaluate(
        directory, tmp_path / "out", model=model, features=THUMBNAIL_EXTRACTOR, count=16
    )
    assert (report["realism"]["count"], report["control"]["judges"]) == (10, {})
    assert ("unjudged" in report["findings"]) == labelled
    assert report["variety"]["count"] * len(report["variety"]["requests"]) == 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 3}, "8 to"),
        ({"sweep_count": -1}, "8 to"),
        ({"repeats": 1}, "repeats must be"),
        ({"photos": 5}, "at least 16"),
        ({"seed": -1}, "negative"),
        ({"features": "clip"}, "dinov2 or inception"),
        ({"inception_weights": "a.pth"}, "--features inception"),
        ({"features": "dinov2", "backbones": "nowhere"}, "--backbones"),
        ({"view_model": "a.safetensors"}, "no view control"),
    ],
)
def test_invalid_options_raise_and_write_nothing(dataset, tmp_path, options, message):
    with pytest.raises(FornoError, match=message):
        forno.evaluate(
            dataset.directory,
            tmp_path / "out",
            model=build_untrained_model(dataset),
            **OPTIONS | options,
        )
    assert not (tmp_path / "out").exists()


def test_a_large_model_is_compared_at_the_dataset_resolution(dataset):
    def paint_large_disc(values, rng):
        return paint_requested_disc(values, rng).resize((96, 96), Image.Resampling.BICUBIC)

    large, small = (
        open_bench(
            dataset.directory, build_painting_model(dataset, paint), features=THUMBNAIL_EXTRACTOR
        )
        for paint in (paint_large_disc, paint_requested_disc)
    )
    actual, expected = (b.sample(b.requests(16), []).features for b in (large, small))
    np.testing.assert_allclose(actual, expected, atol=0.02)
