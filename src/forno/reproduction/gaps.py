"""Whether the gap between an ablation and its full system exceeds the spread between seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from forno.attributes import VIEW_RANGES

CONFIDENCE = 0.95
GAP_COLUMNS = ("frechet", "map", "judge_map", "medr", *(f"mae_{name}" for name in VIEW_RANGES))


def compute_gaps(by_seed: Mapping[str, Mapping[int, Mapping[str, float]]]) -> dict[str, Any]:
    """Compare each preset `FULL-no-…` with `FULL`, if the two have at least 3 runs in total."""
    gaps = {}
    for name, seeds in sorted(by_seed.items()):
        full_name, is_ablation, _ = name.partition("-no-")
        ablated, full = list(seeds.values()), list(by_seed.get(full_name, {}).values())
        if is_ablation and full and len(ablated + full) > 2:
            scores = {
                column: estimate_gap(*([run[column] for run in runs] for runs in (ablated, full)))
                for column in GAP_COLUMNS
                if all(column in run for run in ablated + full)
            }
            seed_counts = [len(ablated), len(full)]
            gaps[name] = {"full": full_name, "seed_counts": seed_counts, "scores": scores}
    return gaps


def estimate_gap(ablated: Sequence[float], full: Sequence[float]) -> dict[str, Any]:
    """Return the difference of the means, and the half-width of its confidence interval.

    The variance is pooled, so one of the two samples may have a single value.
    """
    degrees_of_freedom = len(ablated) + len(full) - 2
    variance = sum(len(x) * np.var(x) for x in (ablated, full)) / degrees_of_freedom
    standard_error = np.sqrt(variance * (1 / len(ablated) + 1 / len(full)))
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * standard_error)
    gap = float(np.mean(ablated) - np.mean(full))
    return {"gap": gap, "margin": margin, "exceeds_spread": abs(gap) > margin}
