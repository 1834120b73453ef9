"""Attribute predictors that score a model, and whether the generator was trained against each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

from forno.evaluation.reference_set import Predict, ReferenceSet
from forno.models import predictor
from forno.models.gan import Model

TITLES = {
    "judge": "Independent judge",
    "view_regressor": "Independent view regressor",
    "training_classifier": "The paper's protocol (training classifier)",
    "training_regressor": "The paper's protocol (training view regressor)",
}


@dataclass(frozen=True, eq=False)
class Judge:
    """`predict(images_uint8, features)` returns one column for each attribute index in `columns`.

    Binary attributes are probabilities, and continuous attributes are in their own units.
    """

    key: str
    independent: bool
    columns: list[int]
    predict: Predict

    def __repr__(self) -> str:
        return f"Judge({self.key!r})"


def fit_probe_judges(model: Model, reference: ReferenceSet) -> list[Judge]:
    """Return a judge with a linear probe for each labelled attribute, or [] if there is none."""
    scaler, probes = StandardScaler(), {}
    features = scaler.fit_transform(reference.features[~reference.held_out])
    for column, labels in enumerate(reference.labels[~reference.held_out].T):
        known, is_binary = ~np.isnan(labels), model.attributes[column].is_binary
        targets = labels[known] >= 0.5 if is_binary else labels[known]
        if len(np.unique(targets)) > 1:
            classifier = LogisticRegression(C=2 / features.shape[1], max_iter=1000)
            probe = classifier if is_binary else RidgeCV(np.logspace(-1, 5, 7))
            probes[column] = probe.fit(features[known], targets)

    def predict(_: np.ndarray, features: np.ndarray) -> np.ndarray:
        scaled = scaler.transform(features).astype(np.float64)
        outputs = np.stack([scaled @ p.coef_.ravel() + p.intercept_ for p in probes.values()], 1)
        return predictor.logits_to_probabilities(model, list(probes), outputs)

    return [Judge("judge", True, list(probes), predict)] if probes else []


def load_network_judges(
    model: Model, backbones: Path | str | None, view_model: Path | str | None
) -> list[Judge]:
    """Return the model's stored classifier, `view_model`, and the regressor that trained it."""

    def wrap(key: str, network: predictor.ColumnPredictor) -> Judge:
        return Judge(
            key, not network.used_in_training, network.columns, lambda x, _: network.read(x)
        )

    classifiers = predictor.load_content_predictors(model, backbones)
    return [wrap("training_classifier", classifier) for classifier in classifiers] + [
        wrap("training_regressor" if regressor.used_in_training else "view_regressor", regressor)
        for regressor in predictor.load_view_predictors(model, view_model)
    ]
