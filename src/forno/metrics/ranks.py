"""Retrieval metrics."""

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity


def median_rank(queries: np.ndarray, items: np.ndarray) -> float:
    """Return MedR: the median rank, from 1, of item i when query i sorts the items by cosine.

    Tied items share their mean rank, so constant features score `chance_rank`.
    """
    similarity = cosine_similarity(queries.astype(np.float64), items.astype(np.float64))
    margin = similarity - similarity.diagonal()[:, None]
    is_tied = abs(margin) <= 1e-14  # a matrix product rounds equal columns differently
    return float(np.median(((margin > 0) & ~is_tied).sum(1) + (is_tied.sum(1) + 1) / 2))


def chance_rank(count: int) -> float:
    """Return the MedR of a random ranking of `count` items."""
    return (count + 1) / 2
