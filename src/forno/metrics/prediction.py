"""Classification and regression metrics. NaN labels are ignored; an undefined score is None."""

from collections.abc import Iterable

import numpy as np
from sklearn.metrics import average_precision_score

Scores = dict[str, float | None]


def score_binary(target: np.ndarray, predicted: np.ndarray) -> Scores:
    """Return the average precision, and as `chance` its expected value for a random ranking."""
    target, predicted = _drop_unknown(target, predicted)
    is_positive = target >= 0.5
    if is_positive.all() or not is_positive.any():  # AP is undefined with one class
        return {"ap": None, "chance": None, "count": len(target)}
    ap = float(average_precision_score(is_positive, predicted))
    return {"ap": ap, "chance": float(is_positive.mean()), "count": len(target)}


def score_continuous(target: np.ndarray, predicted: np.ndarray) -> Scores:
    """Return the root mean square error, the mean absolute error and the correlation."""
    target, predicted = _drop_unknown(target, predicted)
    error = predicted - target
    return {
        "rmse": float(np.sqrt(np.square(error).mean())) if len(error) else None,
        "mae": mean_of_known(abs(error)),
        "correlation": pearson_correlation(target, predicted),
        "count": len(target),
    }


def pearson_correlation(a: np.ndarray, b: np.ndarray) -> float | None:
    """Return Pearson's r, or None if either input is constant."""
    a, b = _drop_unknown(a, b)
    return float(np.corrcoef(a, b)[0, 1]) if len(a) and np.ptp(a) and np.ptp(b) else None


def mean_of_known(scores: Iterable[float | None]) -> float | None:
    """Average the scores that are not None."""
    known = [score for score in scores if score is not None]
    return float(np.mean(known)) if known else None


def _drop_unknown(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~(np.isnan(a) | np.isnan(b))
    return a[known].astype(np.float64), b[known].astype(np.float64)
