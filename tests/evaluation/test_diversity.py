"""Mode collapse, copying, coverage and the value of generated images as training data."""

import numpy as np
import pytest
from helpers.datasets import write_discs
from helpers.features import THUMBNAIL_EXTRACTOR
from helpers.models import build_painting_model, paint_requested_disc
from PIL import Image, ImageFilter
from scipy.spatial.distance import cdist

import forno
from forno.evaluation.bench import open_bench
from forno.evaluation.formatting import format_report, format_utility
from forno.evaluation.utility import sample_per_class, score_utility
from forno.metrics import diversity
from forno.metrics.distances import compute_coverage
from forno.metrics.diversity import make_thumbnails


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return forno.open_dataset(write_discs(tmp_path_factory.mktemp("diversity") / "discs", 90))


def make_random_images(count, seed):
    grids = np.random.default_rng(seed).integers(60, 160, (count, 6, 6, 3), np.uint8)
    return np.stack([Image.fromarray(grid).resize((32, 32)) for grid in grids])


def apply_random_tint(image, rng):
    return (np.asarray(image) * rng.uniform(0.4, 0.8, 3) + rng.uniform(0, 60, 3)).astype(np.uint8)


def test_structural_diversity_ignores_tint_and_differences_between_requests():
    rng, layouts = np.random.default_rng(0), make_random_images(6, 0)
    real = [make_thumbnails(make_random_images(100, seed)) for seed in (1, 2)]

    def score(*groups):
        return diversity.compute_structural_diversity(list(map(make_thumbnails, groups)), real)

    tinted = np.array([[apply_random_tint(layout, rng) for _ in range(16)] for layout in layouts])
    assert score(tinted[0], tinted[1]) < 0.1
    assert score(tinted[:3, :5].reshape(15, 32, 32, 3), tinted[3:, :5].reshape(15, 32, 32, 3)) < 0.1
    assert score(make_random_images(16, 3), make_random_images(16, 4)) == pytest.approx(1, abs=0.1)
    assert score(layouts[:1], layouts[:1]) is None


def test_copies_of_fifty_images_are_detected_after_a_flip_blur_and_tint():
    rng, training = np.random.default_rng(0), make_random_images(50, 0)
    blurred = [
        Image.fromarray(x[:, ::-1]).filter(ImageFilter.GaussianBlur(1)) for x in training[:20]
    ]
    generated = np.array(
        [*(apply_random_tint(x, rng) for x in blurred), *make_random_images(80, 1)]
    )
    fractions = diversity.compute_copy_fractions(*map(make_thumbnails, (generated, training)))
    assert fractions == (0.2, 0)


def test_coverage_matches_its_definition():
    real, generated = np.random.default_rng(0).normal([[[0]], [[0.8]]], 1, (2, 60, 4))
    radii = np.sort(cdist(real, real))[:, 5]
    expected = (cdist(real, generated) <= radii[:, None]).any(1).mean()
    assert 0 < compute_coverage(real, generated) == expected < 1


def test_evaluate_reports_one_tinted_image_per_request_as_mode_collapse(dataset, tmp_path):
    def paint_tinted_disc(values, rng):
        return apply_random_tint(paint_requested_disc(values, np.random.default_rng(1)), rng)

    report = forno.evaluate(
        dataset.directory, tmp_path, model=build_painting_model(dataset, paint_tinted_disc),
        features=THUMBNAIL_EXTRACTOR, count=100, sweep_count=0, repeats=2,
    )  # fmt: skip
    assert report["variety"]["structural"] < 0.1 < 0.5 < report["variety"]["ratio"]
    assert "Note: Mode collapse" in "\n".join(format_report(report))
    assert "Mode collapse:" in (tmp_path / "report.html").read_text("utf-8")
    counts = [report["realism"]["all"][key] for key in ("count", "reference_count")]
    assert (counts, report["realism"]["count"]) == ([100, 90], 45)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_utility_separates_correct_from_inverted_labels(dataset, is_inverted):
    model = build_painting_model(
        dataset, lambda v, rng: paint_requested_disc([abs(is_inverted - v[0]), v[1]], rng)
    )
    evaluator = open_bench(dataset.directory, model, features=THUMBNAIL_EXTRACTOR)
    utility = score_utility(evaluator, evaluator.sample(evaluator.requests(64), []), 3)
    assert utility["test_count"] == dataset.held_out.sum()
    assert [row["per_class"] for row in utility["rows"]] == [5, 20, None]
    row = utility["rows"][-1]
    assert row["real"] == {"mean": pytest.approx(1), "std": 0}
    assert (row["synthetic"]["mean"] < 0.5) == (format_utility(row) == "hurts") == is_inverted


def test_a_subset_has_the_requested_count_of_each_class():
    labels, rng = np.eye(3)[np.arange(90) % 3], np.random.default_rng(0)
    assert labels[sample_per_class(labels, 5, rng)].sum(0).tolist() == [5, 5, 5]
    assert sorted(labels[sample_per_class(labels[:, :1], 2, rng), 0]) == [0, 0, 1, 1]
    assert len(sample_per_class(labels, None, rng)) == 90
