"""Attribute control: each judge's accuracy on generated images, and on held-out real images."""

from typing import Any

import numpy as np

from forno.evaluation.bench import Evaluator, Sample
from forno.evaluation.judges import TITLES, Judge
from forno.metrics.prediction import mean_of_known, score_binary, score_continuous


def control(bench: Evaluator, sample: Sample) -> dict[str, Any]:
    """Score each judge's predictions for `sample` against the requested values."""
    judges = {
        judge.key: {
            "title": TITLES[judge.key],
            "independent": judge.independent,
            "generated": score_predictions(bench, judge, sample.values, predictions),
            "photos": _score_held_out(bench, judge),
        }
        for judge, predictions in sample.predictions.items()
    }
    return {**bench.describe_sample(len(sample.values)), "judges": judges}


def score_predictions(
    evaluator: Evaluator, judge: Judge, targets: np.ndarray, predictions: np.ndarray
) -> dict[str, Any]:
    """Score each attribute that `judge` predicts, and average over the binary attributes."""
    binary, continuous = {}, {}
    for column, predicted in zip(judge.columns, predictions.T, strict=True):
        attribute = evaluator.model.attributes[column]
        if attribute.is_binary:
            binary[attribute.name] = score_binary(targets[:, column], predicted)
        else:
            continuous[attribute.name] = score_continuous(targets[:, column], predicted)
    keys = {"map": "ap", "chance": "chance"}
    means = {name: mean_of_known(s[key] for s in binary.values()) for name, key in keys.items()}
    return {"count": len(targets), **means, "flags": binary, "numbers": continuous}


def _score_held_out(evaluator: Evaluator, judge: Judge) -> dict[str, Any] | None:
    """Score `judge` on real images, unless no held-out image has a label that it predicts."""
    reference = evaluator.reference
    # The training networks have seen the images that were held out only for this report.
    unseen = reference.held_out if judge.independent else ~reference.in_training_split
    indices = np.flatnonzero(unseen & ~np.isnan(reference.labels[:, judge.columns]).all(1))
    if not len(indices):
        return None
    predictions = reference.predict(judge.predict, indices, evaluator.progress)
    return score_predictions(evaluator, judge, reference.labels[indices], predictions)
