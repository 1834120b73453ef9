"""The correlation of every requested attribute with every predicted one (2021, appendix C)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forno.errors import FornoError
from forno.evaluation.bench import Evaluator
from forno.metrics.prediction import pearson_correlation

STEP_COUNT = 6


@dataclass(frozen=True, eq=False, repr=False)
class Dependence:
    """When input i is `requested[i, n]`, output o is predicted as `predicted[o, i, n]`."""

    inputs: list[str]
    outputs: dict[str, str]  # attribute name → key of the judge that predicts it
    requested: np.ndarray
    predicted: np.ndarray

    def compute_correlations(self) -> list[list[float | None]]:
        """Return Pearson's r, with a row for each output and a column for each input."""
        return [list(map(pearson_correlation, self.requested, row)) for row in self.predicted]

    def summary(self) -> dict[str, Any]:
        correlations = self.compute_correlations()
        return {"inputs": self.inputs, "outputs": self.outputs, "correlation": correlations}


def dependence(bench: Evaluator, count: int = 24) -> Dependence:
    """Sweep each input over its range, with the same `count` requests and latents at each value."""
    if not bench.judges:
        raise FornoError("No judge can predict this model's attributes.")
    attributes, base = bench.model.attributes, bench.requests(count)
    # Independent judges come first, but a view regressor predicts views better than a probe.
    ranked = sorted(bench.judges, key=lambda judge: judge.key != "view_regressor")
    best = dict(sorted({c: judge for judge in ranked[::-1] for c in judge.columns}.items()))
    judges = [judge for judge in ranked if judge in best.values()]
    points, predicted = np.array([np.linspace(a.low, a.high, STEP_COUNT) for a in attributes]), []
    for column in range(len(attributes)):
        by_point = [
            [sample.predictions[judge][:, judge.columns.index(c)] for c, judge in best.items()]
            for sample in bench.sweep_attribute(base, column, points[column], judges, "Sweeping")
        ]
        predicted.append(np.concatenate(by_point, axis=1))
    inputs = [attribute.name for attribute in attributes]
    outputs = {inputs[column]: judge.key for column, judge in best.items()}
    return Dependence(inputs, outputs, points.repeat(count, 1), np.stack(predicted, 1))
