"""A coarse summary of a continuous attribute, which reveals no single image's label."""

import math
from typing import NamedTuple

import numpy as np

from forno.attributes import shorten_float32

QUANTILE_COUNT = 257
MIN_GROUP_SIZE = 10
"""The fewest labels that a stored mean averages, or that share a value which is stored exactly."""
MAX_GROUP_COUNT = 32


class LabelSummary(NamedTuple):
    low: float
    high: float
    quantiles: np.ndarray  # QUANTILE_COUNT values, from `low` to `high`


def summarize_labels(labels: np.ndarray) -> LabelSummary:
    """Interpolate between the means of groups of sorted `labels`, within a rounded range."""
    labels = np.sort(labels).astype(np.float64)
    counts = np.searchsorted(labels, labels, "right") - np.searchsorted(labels, labels)
    is_common = counts >= MIN_GROUP_SIZE  # such as a count of 0, or each star of a rating
    low, high = _round_range(labels)
    low, high = labels[0] if is_common[0] else low, labels[-1] if is_common[-1] else high
    group_count = min(len(labels) // MIN_GROUP_SIZE, MAX_GROUP_COUNT)
    means = [group.mean() for group in np.array_split(labels, group_count)] if group_count else []
    levels = np.linspace(0, 1, QUANTILE_COUNT)
    midpoints = [(index + 0.5) / group_count for index in range(group_count)]
    smooth = np.interp(levels, [0, *midpoints, 1], [low, *means, high])
    ranks = (levels * (len(labels) - 1)).round().astype(int)
    quantiles = np.sort(np.where(is_common[ranks], labels[ranks], smooth))
    low, high = map(shorten_float32, np.array([low, high], np.float32))
    return LabelSummary(low, high, quantiles)


def _round_range(labels: np.ndarray) -> tuple[float, float]:
    """Return round bounds strictly outside the sorted `labels`, but not beyond 0."""
    minimum, maximum = labels[0], labels[-1]
    magnitude = max(-minimum, maximum) or 1
    span = max(maximum - minimum or magnitude, 1e-4 * magnitude)  # float32 must resolve a step
    max_step = span / 4 if len(labels) >= MIN_GROUP_SIZE else span
    power = 10.0 ** math.floor(math.log10(max_step))
    step = power * next((factor for factor in (5, 2) if factor * power <= max_step), 1)
    low, high = step * math.floor(minimum / step - 0.01), step * math.ceil(maximum / step + 0.01)
    return max(low, 0) if minimum >= 0 else low, min(high, 0) if maximum < 0 else high
