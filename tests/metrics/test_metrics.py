"""Each score against a closed form or another library."""

import numpy as np
import pytest
import scipy
import torch
from torch_fidelity import metric_fid, metric_kid, metric_prc

from forno import FornoError
from forno.metrics.distances import (
    find_nearest_neighbors,
    frechet_distance,
    kernel_distance,
    precision_recall,
    rms_pairwise_distance,
)
from forno.metrics.prediction import (
    mean_of_known,
    pearson_correlation,
    score_binary,
    score_continuous,
)


@pytest.fixture(scope="module")
def feature_sets():
    """More rows than one block contains."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(600, 6)), rng.normal(0.3, 1, (600, 6)) @ rng.normal(0, 0.5, (6, 6))


def test_the_distances_agree_with_torch_fidelity(feature_sets):
    real, fake = map(torch.tensor, feature_sets)
    moments = map(metric_fid.fid_features_to_statistics, (real, fake))
    (fid,) = metric_fid.fid_statistics_to_metric(*moments, False).values()
    kid = metric_kid.kid_features_to_metric(real, fake, kid_subsets=1, kid_subset_size=600)
    prc = metric_prc.prc_features_to_metric(fake, real)
    assert frechet_distance(*feature_sets) == pytest.approx(fid)
    assert kernel_distance(*feature_sets) == pytest.approx(kid["kernel_inception_distance_mean"])
    assert precision_recall(*feature_sets) == pytest.approx((prc["precision"], prc["recall"]))


@pytest.mark.parametrize("count", [2, 5, 80])
def test_frechet_is_exact_for_singular_covariances(count):
    a = np.random.default_rng(0).normal(size=(count, 40))
    a[:, :10] = a[:, 10:20]
    centered, variance = a - a.mean(0), a.var(0, ddof=1).sum()
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-9)
    assert frechet_distance(centered, 3 * centered + 2) == pytest.approx(4 * variance + 4 * 40)
    assert frechet_distance(centered, np.zeros((3, 40))) == pytest.approx(variance)


def test_a_collapsed_model_has_full_precision_and_minimal_recall(feature_sets):
    real = feature_sets[0]
    assert precision_recall(real, real[[7] * 50]) == pytest.approx((1, 1 / len(real)))


def test_neighbors_and_pairwise_distance_agree_with_scipy(feature_sets):
    np.testing.assert_allclose(
        find_nearest_neighbors(*feature_sets),
        scipy.spatial.KDTree(feature_sets[1]).query(feature_sets[0]),
    )
    pairs = scipy.spatial.distance.pdist(feature_sets[0], "sqeuclidean")
    assert rms_pairwise_distance(feature_sets[0]) == pytest.approx(np.sqrt(pairs.mean()))


@pytest.mark.parametrize("score", [frechet_distance, kernel_distance, precision_recall])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.ones((1, 6)), "at least"),
        (np.ones((9, 5)), "equal D"),
        (np.full((9, 6), np.nan), "finite"),
    ],
)
def test_invalid_features_are_rejected(feature_sets, score, other, message):
    for pair in ((feature_sets[0], other), (other, feature_sets[0])):
        with pytest.raises(FornoError, match=message):
            score(*pair)


def test_prediction_scores_match_their_definitions_and_ignore_nan():
    target, predicted = np.array([1, 0, np.nan, 1, 0]), np.array([0.9, 0.8, 0.75, 0.7, 0.1])
    assert score_binary(target, predicted) == pytest.approx(
        {"ap": 5 / 6, "chance": 0.5, "count": 4}
    )
    assert score_binary(target, np.ones(5))["ap"] == 0.5
    errors = score_continuous(np.array([1, 2, np.nan, 5]), np.array([4.0, -2, 9, 5]))
    assert (errors["rmse"], errors["mae"]) == pytest.approx(((25 / 3) ** 0.5, 7 / 3))
    assert errors["correlation"] == pytest.approx(scipy.stats.pearsonr([1, 2, 5], [4, -2, 5])[0])


def test_an_undefined_score_is_none():
    assert score_binary(np.zeros(3), np.arange(3))["ap"] is None
    assert score_continuous(np.full(3, np.nan), np.arange(3))["rmse"] is None
    assert pearson_correlation(np.ones(3), np.arange(3)) is None
    assert (mean_of_known([None]), mean_of_known([1, None, 2])) == (None, 1.5)
