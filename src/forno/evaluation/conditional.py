"""Realism and control at fixed views: the papers' c-FID and c-mAP (2021, appendix E)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forno.attributes import VIEW_RANGES, find_attribute_index
from forno.errors import FornoError
from forno.evaluation.bench import Evaluator
from forno.evaluation.control import score_predictions
from forno.evaluation.realism import check_sample_count, split_real_features
from forno.metrics.distances import make_frechet_distance
from forno.metrics.prediction import mean_of_known
from forno.models.gan import Model

Ranges = Mapping[str, tuple[float, float]]
MAX_POSITIVE_LABELS = 3


def get_training_views(model: Model) -> dict[str, np.ndarray]:
    """Return the midpoints between the training data's quantiles of each view attribute."""
    if not model.conditions.has_view:
        raise FornoError("This model has no view control.")
    quantiles = model.conditions.quantiles[-len(VIEW_RANGES) :].double().numpy()
    return dict(zip(VIEW_RANGES, (quantiles[:, 1:] + quantiles[:, :-1]) / 2, strict=True))


def get_three_sigma_ranges(model: Model) -> Ranges:
    """Return each view attribute's mean ± 3σ in the training data, clipped to its full range."""
    return {
        name: tuple((v.mean() + np.array([-3, 3]) * v.std()).clip(*VIEW_RANGES[name]).tolist())
        for name, v in get_training_views(model).items()
    }


def conditional_scores(
    bench: Evaluator, ranges: Ranges | None = None, count: int = 64, steps: int = 10
) -> dict[str, Any]:
    """Fix each view attribute in `ranges` at `steps` evenly spaced values; score `count` images.

    `ranges` defaults to mean ± 3σ. As in the paper, an image has 0 to 3 random binary attributes,
    and its other view attributes are uniform within 3σ.
    """
    model, three_sigma = bench.model, get_three_sigma_ranges(bench.model)
    ranges = three_sigma if ranges is None else ranges
    check_sample_count(count)
    if steps < 2:
        raise FornoError(f"steps must be at least 2, got {steps}.")
    for name, bounds in ranges.items():
        for bound in bounds:
            model.conditions.validate_request({name: bound})
    baseline, reference = split_real_features(bench.reference.features, count, bench.seed)
    compute_distance, attributes = make_frechet_distance(reference), {}
    base = _sample_requests(bench, len(baseline), three_sigma)
    for name, (low, high) in ranges.items():
        column, points = find_attribute_index(name, model.attributes), np.linspace(low, high, steps)
        name, frechet = model.attributes[column].name, []
        maps: dict[str, list[float]] = {}
        errors: dict[str, list[float]] = {}
        for sample in bench.sweep_attribute(base, column, points, bench.judges, "Scoring views:"):
            frechet.append(compute_distance(sample.features))
            for judge, predictions in sample.predictions.items():
                scores = score_predictions(bench, judge, sample.values, predictions)
                if scores["map"] is not None:
                    maps.setdefault(judge.key, []).append(scores["map"])
                if name in scores["numbers"]:
                    errors.setdefault(judge.key, []).append(scores["numbers"][name]["rmse"])
        attributes[name] = {
            "values": points.tolist(),
            "frechet": frechet,
            "map": maps,
            "rmse": errors,
            "c_frechet": mean_of_known(frechet),
            "c_map": {key: mean_of_known(values) for key, values in maps.items()},
            "c_rmse": {key: float(np.sqrt(np.square(e).mean())) for key, e in errors.items()},
        }
    real_scores = {"reference_count": len(reference), "real_frechet": compute_distance(baseline)}
    return {**bench.describe_sample(len(base)), **real_scores, "attributes": attributes}


def score_views(evaluator: Evaluator, count: int = 64) -> dict[str, Any]:
    """Return `conditional_scores` over the full ranges ("full") and within 3σ ("usual")."""
    full = conditional_scores(evaluator, VIEW_RANGES, count)
    # Where 3σ covers the full range, the images would be identical.
    ranges = get_three_sigma_ranges(evaluator.model).items()
    usual = conditional_scores(evaluator, {n: r for n, r in ranges if r != VIEW_RANGES[n]}, count)
    usual["attributes"] = full["attributes"] | usual["attributes"]
    return {"full": full, "usual": usual}


def _sample_requests(evaluator: Evaluator, count: int, ranges: Ranges) -> np.ndarray:
    rng, values = np.random.default_rng([evaluator.seed, 2]), evaluator.requests(count)
    binary = [i for i, a in enumerate(evaluator.model.attributes) if a.is_binary and not a.category]
    ranks, max_count = rng.random((count, len(binary))).argsort(1), MAX_POSITIVE_LABELS
    values[:, binary] = ranks < rng.integers(0, min(max_count, len(binary)) + 1, (count, 1))
    low, high = np.array(list(ranges.values())).T
    values[:, evaluator.model.conditions.view_slice] = rng.uniform(low, high, (count, len(ranges)))
    return values
