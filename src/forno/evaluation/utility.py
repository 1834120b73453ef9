"""The value of generated images as training data for a classifier of real images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from forno.evaluation.bench import Evaluator, Sample
from forno.metrics.prediction import mean_of_known, score_binary

IMAGES_PER_CLASS = (5, 20, 100, None)  # None selects the whole training split
MAX_SYNTHETIC_COUNT = 500
LabelledFeatures = tuple[np.ndarray, np.ndarray]  # N×D features, and N×C labels with NaN


def score_utility(evaluator: Evaluator, sample: Sample, repeats: int) -> dict[str, Any] | None:
    """Train classifiers on real images, on `sample` and on both, and score them on the test split.

    Return None if no binary attribute has both values in the test split.
    """
    reference, is_training = evaluator.reference, evaluator.reference.in_training_split
    columns = [
        column
        for column, attribute in enumerate(evaluator.model.attributes)
        if attribute.is_binary and {0, 1} <= set(reference.labels[~is_training, column].round())
    ]
    if not columns:
        return None
    scale = StandardScaler().fit(reference.features[is_training]).transform
    features, labels = scale(reference.features), reference.labels[:, columns]
    test = features[~is_training], labels[~is_training]
    features, labels = features[is_training], labels[is_training]
    generated, requested = scale(sample.features), sample.values[:, columns]
    synthetic_count, rows = min(MAX_SYNTHETIC_COUNT, len(generated) // 2), []
    sizes = [n for n in IMAGES_PER_CLASS if n is None or n * len(columns) < len(labels)]
    for index, per_class in enumerate(sizes):
        evaluator.progress("Training classifiers", index / len(sizes))
        rng, runs = np.random.default_rng([evaluator.seed, 3]), []
        for _ in range(repeats):
            subset = sample_per_class(labels, per_class, rng)
            drawn = rng.permutation(len(generated))[:synthetic_count]
            real, synthetic = (
                (features[subset], labels[subset]),
                (generated[drawn], requested[drawn]),
            )
            sources = {"real": [real], "synthetic": [synthetic], "both": [real, synthetic]}
            runs.append({name: score_classifier(sets, test) for name, sets in sources.items()})
            runs[-1]["gain"] = runs[-1]["both"] - runs[-1]["real"]
        rows.append({"per_class": per_class, **summarize_repeats(runs)})
    counts = {"test_count": len(test[0]), "training_count": len(labels), "repeats": repeats}
    return {**evaluator.describe_sample(synthetic_count), **counts, "rows": rows}


def sample_per_class(labels: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of up to `count` random positives of each column of N×C `labels`.

    A column with fewer than `count` negatives among them gets more, so that it can be learned.
    """
    order = rng.permutation(len(labels))
    selected = np.full(len(labels), count is None)
    for column in labels[order].T:
        selected[np.flatnonzero(column >= 0.5)[:count]] = True
    for column in labels[order].T if count else ():
        missing_count = max(0, (count or 0) - (column[selected] < 0.5).sum())
        selected[np.flatnonzero((column < 0.5) & ~selected)[:missing_count]] = True
    return np.sort(order[selected])


def score_classifier(training_sets: Sequence[LabelledFeatures], test: LabelledFeatures) -> float:
    """Return the mAP on `test` of a ridge classifier. Each training set has equal total weight."""
    features, labels = map(np.concatenate, zip(*training_sets, strict=True))
    weights = np.concatenate([np.full(len(x), 1 / len(x)) for x, _ in training_sets])
    # An unknown label becomes its column's mean, so that one solve fits all attributes.
    known = np.ma.masked_invalid(labels)
    targets = np.where(np.isnan(labels), np.ma.filled(known.mean(0), 0), labels)
    ridge = Ridge(features.shape[1]).fit(features, targets, weights / weights.mean())
    predictions = ridge.predict(test[0]).reshape(test[1].shape)
    return mean_of_known(s["ap"] for s in map(score_binary, test[1].T, predictions.T)) or 0


def summarize_repeats(runs: Sequence[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Return the mean and the sample standard deviation of each score."""
    scores = {name: [run[name] for run in runs] for name in runs[0]}
    return {
        n: {"mean": float(np.mean(s)), "std": float(np.std(s, ddof=1))} for n, s in scores.items()
    }
