"""Attribute prediction with the classifier and view regressor of a trained model."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from forno.data.photos import resize_to_square
from forno.errors import FornoError
from forno.models.classifier import AttributeReader
from forno.models.gan import Model
from forno.models.image_reader import ImageReader, apply_sigmoid
from forno.models.training_classifier import load_training_classifier
from forno.models.view_reader import ViewReader, load_view_reader

BATCH_SIZE = 32
logger = logging.getLogger("forno")


class ColumnPredictor(NamedTuple):
    """An `ImageReader.read`, with the indices of the model's attributes that it predicts."""

    columns: list[int]
    read: Callable[[np.ndarray], np.ndarray]
    used_in_training: bool = True


class Predictor:
    """Predicts `attributes`: those of the model's that it has a network for. Thread-safe.

    `view_model` replaces the bundled view regressor, and `classifier` the model's own.
    """

    def __init__(
        self,
        model: Model,
        *,
        backbones: Path | str | None = None,
        view_model: Path | str | None = None,
        classifier: AttributeReader | None = None,
    ) -> None:
        self.size, self.backbones = model.size, backbones
        predictors = [] if classifier else load_content_predictors(model, backbones)
        predictors += load_view_predictors(model, view_model)[:1]
        self._read_functions = [predictor.read for predictor in predictors]
        self.attributes = tuple(model.attributes[c] for p in predictors for c in p.columns)
        if classifier:
            self.size = max(self.size, classifier.size)
            self.attributes = classifier.attributes + self.attributes
            self._read_functions.insert(0, classifier.read)

    def __repr__(self) -> str:
        return f"<Predictor: {len(self.attributes)} attributes>"

    def read(self, pictures: Sequence[Image.Image]) -> list[dict[str, float]]:
        """Return the probabilities and continuous values of each image's center crop."""
        names, rows = [attribute.name for attribute in self.attributes], []
        for start in range(0, len(pictures), BATCH_SIZE):
            batch = [image.convert("RGB") for image in pictures[start : start + BATCH_SIZE]]
            pixels = np.stack([np.asarray(resize_to_square(image, self.size)) for image in batch])
            columns = [read(pixels) for read in self._read_functions]
            rows += np.hstack([np.empty((len(batch), 0)), *columns]).tolist()
        return [dict(zip(names, row, strict=True)) for row in rows]


def load_content_predictors(model: Model, backbones: Path | str | None) -> list[ColumnPredictor]:
    """Return the classifier stored in the model, if there is one."""
    classify = load_training_classifier(model, model.runtime, backbones)
    conditions, content = model.conditions, model.conditions.content_slice
    if classify is None or not content.stop:
        return []
    normalization = conditions.center[content].tolist(), conditions.scale[content].tolist()
    reader = ImageReader(classify, model.attributes[content], model.runtime, None, normalization)
    return [ColumnPredictor(list(range(content.stop)), reader.read)]


def load_view_predictors(model: Model, view_model: Path | str | None) -> list[ColumnPredictor]:
    """Return the regressor `view_model`, and the bundled one if the model was trained with it."""
    if view_model is not None and not model.conditions.has_view:
        raise FornoError("This model has no view control, so --view-model has nothing to read.")
    fingerprint = model.training.get("view_regressor") if model.conditions.has_view else None

    def load_reader(path: Path | str | None) -> ViewReader:
        precision = "bf16" if model.runtime.dtype == torch.bfloat16 else "float32"
        return load_view_reader(path, device=str(model.runtime.device), precision=precision)

    readers = [] if view_model is None else [load_reader(view_model)]
    if fingerprint and all(reader.fingerprint != fingerprint for reader in readers):
        if (bundled := load_reader(None)).fingerprint == fingerprint:
            readers.append(bundled)
        else:
            logger.warning("The regressor that trained this model can be given as --view-model.")
    columns = list(range(len(model.attributes)))[model.conditions.view_slice]
    return [ColumnPredictor(columns, r.read, r.fingerprint == fingerprint) for r in readers]


def logits_to_probabilities(model: Model, columns: list[int], outputs: np.ndarray) -> np.ndarray:
    """`apply_sigmoid` for the model's attributes at the indices `columns`."""
    return apply_sigmoid([model.attributes[column] for column in columns], outputs)
