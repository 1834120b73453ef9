"""Out-of-fold label predictions from features, and the probability that each label is wrong."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special, stats
from sklearn.linear_model import LogisticRegression

from forno.attributes import Attribute
from forno.progress import Progress, ignore_progress
from forno.runtime.rng import derive_seed

FOLD_COUNT = 5
_PENALTIES = (0.1, 0.5, 2.5, 12.5, 62.5)  # multiplied by the feature count
_OUTLIER_PRIOR = 0.05


def assign_folds(image_count: int, duplicates: list[list[int]], seed: int) -> np.ndarray:
    """Return each image's fold. Duplicates have the same one, or their labels would leak."""
    group_ids = np.arange(image_count)
    for group in duplicates:
        group_ids[group] = group[0]
    distinct, inverse = np.unique(group_ids, return_inverse=True)
    return np.random.default_rng(derive_seed(seed)).permutation(len(distinct))[inverse] % FOLD_COUNT


def cross_validate(
    features: np.ndarray,
    labels: np.ndarray,
    attributes: Sequence[Attribute],
    folds: np.ndarray,
    progress: Progress = ignore_progress,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a prediction of every label, and the probability that each known one is wrong."""
    known_mask, targets = ~np.isnan(labels), labels.astype(np.float64)
    for index, attribute in enumerate(attributes):
        if not attribute.is_binary and known_mask[:, index].any():
            # Winsorize, so that one misplaced decimal point does not dominate the fit.
            limits = np.nanquantile(targets[:, index], (0.02, 0.98), method="nearest")
            targets[:, index] = targets[:, index].clip(*limits)
    scores = _predict_ridge(features, targets, folds, progress)
    predictions, error_probabilities = np.full((2, *labels.shape), np.nan, np.float32)
    for index in np.flatnonzero(known_mask.any(axis=0)).tolist():
        known, label = known_mask[:, index], labels[:, index].astype(np.float64)
        score = _select_penalty(scores[:, :, index], targets[:, index], known)
        if attributes[index].is_binary:
            predictions[:, index] = probabilities = _calibrate_scores(score, label, known)
            error_probabilities[:, index] = abs(label - probabilities)
        else:
            target = targets[known, index]
            slope = np.mean(score[known] * (target - target.mean()))
            predictions[:, index] = estimate = target.mean() + slope * score
            error_probabilities[known, index] = _score_outliers(label[known], estimate[known])
    return predictions, error_probabilities


def _predict_ridge(
    features: np.ndarray, targets: np.ndarray, folds: np.ndarray, progress: Progress
) -> np.ndarray:
    """Return penalties × images × attributes scores, each fitted on the other folds.

    Unknown labels are imputed with the mean, so all attributes share one factorization.
    """
    x = features - features.mean(axis=0)
    x /= x.std(axis=0) + 1e-6
    gram, identity = x.T @ x, np.eye(x.shape[1], dtype=x.dtype)
    scores = np.zeros((len(_PENALTIES), *targets.shape), np.float32)
    for fold in np.unique(folds):
        progress("Predicting labels", fold / FOLD_COUNT)
        is_test = folds == fold
        y = np.ma.masked_invalid(np.where(is_test[:, None], np.nan, targets))
        xty = x.T @ ((y - y.mean(axis=0)) / y.std(axis=0)).filled(0).astype(x.dtype)
        x_test = x[is_test]
        xtx = gram - x_test.T @ x_test
        for index, penalty in enumerate(_PENALTIES):
            factor = linalg.cho_factor(xtx + penalty * len(gram) * identity, check_finite=False)
            scores[index, is_test] = x_test @ linalg.cho_solve(factor, xty)
    return scores


def _select_penalty(scores: np.ndarray, target: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the standardized row most correlated with `target`, or zeros if none is positively."""
    scores = scores - scores[:, known].mean(axis=1, keepdims=True)
    scores /= scores[:, known].std(axis=1, keepdims=True) + 1e-20
    covariances = scores[:, known] @ (target[known] - target[known].mean())
    return scores[covariances.argmax()] * (covariances.max() > 0)


def _calibrate_scores(score: np.ndarray, label: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Convert scores to probabilities by Platt scaling."""
    x, y = score[:, None], label[known] >= 0.5
    if y.all() or not y.any():
        return np.full(len(score), y.mean())
    return LogisticRegression().fit(x[known], y).predict_proba(x)[:, 1]


def _score_outliers(values: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Return the posterior of a uniform outlier, against Student-t noise around the estimate."""
    span, errors = np.ptp(values), values - estimates
    if not span:
        return np.zeros(len(values))
    std = max(stats.median_abs_deviation(errors, scale="normal"), 1e-3 * span)
    log_likelihood = stats.t.logpdf(errors, df=4, loc=np.median(errors), scale=std)
    return special.expit(special.logit(_OUTLIER_PRIOR) - np.log(span) - log_likelihood)
