"""Rejection sampling of generated images whose labels a classifier does not confirm."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from forno.data.categories import get_class_names
from forno.errors import FornoError
from forno.inference.label_sampler import get_requested_categories
from forno.models.classifier import AttributeReader, load_classifier
from forno.models.gan import Model
from forno.models.predictor import load_content_predictors
from forno.runtime.rng import derive_seed

MAX_ATTEMPTS = 10
_RETRY_STREAM = 101  # distinct from the random streams of `Model` and `LabelSampler`


class Verifier:
    """Generates images with `model`, and counts how many `classifier` confirms."""

    def __init__(
        self,
        model: Model,
        classifier: AttributeReader | Path | str | None,
        backbones: Path | str | None,
    ) -> None:
        if isinstance(classifier, Path | str):
            classifier = load_classifier(classifier, device=str(model.runtime.device))
        self.model, self.image_count, self.first_attempt_count = model, 0, 0
        self.unconfirmed_indices: list[int] = []
        self.names: list[str] = []
        self.predict: Callable[[np.ndarray], np.ndarray]
        if classifier:
            self.predict, self.names = classifier.read, [a.name for a in classifier.attributes]
        elif predictors := load_content_predictors(model, backbones):
            self.predict = predictors[0].read
            self.names = [model.attributes[index].name for index in predictors[0].columns]
        self.attributes = [a for a in model.attributes if a.is_binary and a.name in self.names]
        if not self.attributes:
            raise FornoError("--verify needs a --classifier for the model's binary attributes.")

    def generate(
        self, request: Mapping[str, float], seed: int, **style: Any
    ) -> tuple[Image.Image, Mapping[str, float], int]:
        """Return the first confirmed image, or else the best one, with its request and seed."""
        values = self.model.values(request, seed=seed)
        # Retries keep a sampled class, or the difficult classes would become rarer.
        sampled = set(get_class_names(self.model.attributes))
        sampled -= get_requested_categories(self.model.attributes, request)
        classes = {a.name: values[a.name] for a in self.model.attributes if a.category in sampled}
        request = {**classes, **request}
        attempts = []
        for attempt in range(MAX_ATTEMPTS):
            attempt_seed = derive_seed(seed, _RETRY_STREAM, attempt) if attempt else seed
            image = self.model.generate(request, seed=attempt_seed, **style)
            attempts.append((margin := self._compute_margin(image, values), image, attempt_seed))
            if margin >= 0:
                self.first_attempt_count += not attempt
                break
        else:
            self.unconfirmed_indices.append(self.image_count)
        self.image_count += 1
        _, image, seed = max(attempts, key=lambda attempt: attempt[0])
        return image, request, seed

    def _compute_margin(self, image: Image.Image, values: Mapping[str, float]) -> float:
        """Return the worst label's distance from its decision boundary, negative if it is wrong.

        A class must be the most probable of its category. Fractional amounts are not checked.
        """
        scores = dict(zip(self.names, self.predict(np.asarray(image)[None])[0], strict=True))
        margins = [
            (scores[a.name] - 0.5) * (2 * values[a.name] - 1)
            for a in self.attributes
            if not a.category and values[a.name] in (0, 1)
        ]
        for names in get_class_names(self.attributes).values():
            best_absent = max((scores[name] for name in names if not values[name]), default=0)
            margins += [scores[name] - best_absent for name in names if values[name] == 1]
        return min(margins, default=0)

    def format_report(self) -> str:
        total, failed = self.image_count, len(self.unconfirmed_indices)
        report = (
            f"The classifier confirmed {self.first_attempt_count / total:.0%} of the images at the "
            f"first attempt, and {total - failed:,} of {total:,} within {MAX_ATTEMPTS} attempts."
        )
        return report + f" For the other {failed:,}, the best attempt was written." * bool(failed)
