"""Feature distances from real images, beside the scores of other real images."""

from typing import Any

import numpy as np

from forno.errors import FornoError
from forno.evaluation.features import Extractor
from forno.metrics.distances import (
    compute_coverage,
    frechet_distance,
    kernel_distance,
    precision_recall,
)

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 8, 1_000_000


def check_sample_count(count: int, *optional_counts: int) -> None:
    """Reject counts that are out of range. Each of `optional_counts` may also be 0."""
    for value in (count, *filter(None, optional_counts)):
        if not MIN_SAMPLE_COUNT <= value <= MAX_SAMPLE_COUNT:
            limits = f"{MIN_SAMPLE_COUNT} to {MAX_SAMPLE_COUNT:,}"
            raise FornoError(f"A sample count must be from {limits}, got {value:,}.")


def score_realism(
    real: np.ndarray, generated: np.ndarray, extractor: Extractor, seed: int = 0
) -> dict[str, Any]:
    """Score generated features, and as many real ones, against the remaining real ones.

    These scores depend on the sample count, so only equal counts can be compared. "all" is the
    papers' protocol: every generated image against every real image.
    """
    counts = {"count": len(generated), "reference_count": len(real)}
    all_scores = {**counts, **compute_distances(real, generated)}
    baseline, reference = split_real_features(real, len(generated), seed)
    generated = _shuffle_rows(generated, seed)[: len(baseline)]
    return {
        "features": extractor.name,
        "count": len(generated),
        "seed": seed,
        "reference_count": len(reference),
        "names": {"frechet": extractor.frechet_name, "kernel": extractor.kernel_name},
        "generated": compute_distances(reference, generated),
        "real": compute_distances(reference, baseline),
        "all": all_scores,
        # The Fréchet distance of a model that always generates the mean feature vector.
        "real_variance": float(reference.var(0, ddof=1).sum()),
    }


def compute_distances(real: np.ndarray, other: np.ndarray) -> dict[str, float]:
    distances = {"frechet": frechet_distance(real, other), "kernel": kernel_distance(real, other)}
    (precision, recall), coverage = precision_recall(real, other), compute_coverage(real, other)
    return {**distances, "precision": precision, "recall": recall, "coverage": coverage}


def split_real_features(real: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """Return a baseline of `count` random rows of `real`, at most half of them, and the rest."""
    return np.split(_shuffle_rows(real, seed), [min(count, len(real) // 2)])


def _shuffle_rows(rows: np.ndarray, seed: int) -> np.ndarray:
    # Not the random stream of the requests, or the baseline would have the model's labels.
    return rows[np.random.default_rng([seed, 1]).permutation(len(rows))]
